# The builds of `make sanitize` and `make fuzz`, which need Clang.
set(TILECAST_SANITIZE "" CACHE STRING "The sanitizer to build with: address or thread")
if(NOT TILECAST_SANITIZE)
  return()
endif()

if(TILECAST_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  # In unrolled kernels these checks take most of the build's time, and add little to those of
  # addresses. Kernels take operands of any alignment.
  set(TILECAST_KERNEL_CHECKS -fno-sanitize=null,alignment,object-size,pointer-overflow
      -fno-sanitize-address-use-after-scope)
  # libFuzzer's counters. The kernels' would slow every run and tell it little.
  set(TILECAST_COVERAGE -fsanitize-coverage=inline-8bit-counters,pc-table)
else()
  set(sanitizers -fsanitize=${TILECAST_SANITIZE})
endif()
# Instrumented loops do not vectorise, whatever their pragmas ask.
add_compile_options(${sanitizers} -O1 -gline-tables-only -fno-omit-frame-pointer -Wno-pass-failed)
# Python loads the same shared runtime first.
add_link_options(${sanitizers} -shared-libsan)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir
                OUTPUT_VARIABLE resources OUTPUT_STRIP_TRAILING_WHITESPACE)
set(CMAKE_BUILD_RPATH ${resources}/lib/linux)
