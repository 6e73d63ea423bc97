file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cpp)
add_library(tilecast STATIC ${kernels})
add_library(tilecast::tilecast ALIAS tilecast)
target_compile_features(tilecast PUBLIC cxx_std_23)
target_include_directories(tilecast PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(tilecast PRIVATE XXH_INLINE_ALL TILECAST_VERSION="${PROJECT_VERSION}")

# No contraction, so that a formula rounds alike wherever it is inlined. The other two change no
# result: they let loops with conditions and square roots vectorise.
target_compile_options(tilecast PRIVATE
  -ffp-contract=off -fno-trapping-math -fno-math-errno -fopenmp-simd)

# Highway's NEON target turns on the crypto extension, which no kernel uses. GCC inlines its
# vectors' constructors into standard containers only if those have it too.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND NOT CMAKE_CXX_FLAGS MATCHES "-m(arch|cpu)=")
  target_compile_options(tilecast PRIVATE -march=armv8-a+crypto)
endif()

# Outside the kernels, size and build time count for more than unrolled loops.
list(REMOVE_ITEM sources ${kernels})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${TILECAST_COVERAGE})
set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS ${TILECAST_KERNEL_CHECKS})

# The profiler's page, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profiler/report.html)
file(READ profiler/report.html page)
file(CONFIGURE OUTPUT report_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(SOURCE profiler/json.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# The text that jitted kernels start with, likewise.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  dsl/jit_prelude.inc expr/element_functions-inl.h)
file(READ dsl/jit_prelude.inc prelude)
file(READ expr/element_functions-inl.h functions)
file(CONFIGURE OUTPUT jit_text.inc CONTENT "R\"text(@prelude@@functions@)text\"" @ONLY)
set_property(SOURCE dsl/jit_source.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

include(cuda/sources.cmake)

# A unit for each folder. Highway compiles a kernel's file once for each target, so those stay apart.
list(TRANSFORM sources REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  file(GLOB members ${folder}/*.cpp)
  list(REMOVE_ITEM members ${left_out})
  cmake_path(GET folder FILENAME name)
  tilecast_unit(tilecast ${name} ${members})
endforeach()

# What code that includes the library's own headers needs.
add_library(tilecast_internal INTERFACE)
target_include_directories(tilecast_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tilecast_internal INTERFACE fmt::fmt tilecast_highway tilecast_protozero)

target_link_libraries(tilecast PRIVATE
  $<BUILD_INTERFACE:tilecast_internal> $<BUILD_INTERFACE:tilecast_xxhash>
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
  Threads::Threads ${CMAKE_DL_LIBS})
