# Sets `left_out` to the sources of this folder that the build does without. NVIDIA's libraries are
# loaded at run time, so only their headers are needed here.
file(GLOB cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
set(left_out ${CMAKE_CURRENT_LIST_DIR}/absent.cpp)
if(NOT TILECAST_CUDA)
  list(REMOVE_ITEM cuda_sources ${left_out})
  set(left_out ${cuda_sources})
  return()
endif()

find_program(TILECAST_NVCC nvcc HINTS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin REQUIRED)
cmake_path(GET TILECAST_NVCC PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
find_path(TILECAST_CUDA_INCLUDE cublasLt.h HINTS ${toolkit}/include REQUIRED)
find_path(TILECAST_CUDNN_INCLUDE cudnn.h HINTS ${TILECAST_CUDA_INCLUDE} REQUIRED)

# The files that generated kernels include, as string literals.
file(GLOB headers CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cuh)
set(names "")
set(texts "")
foreach(header IN LISTS headers ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/expr/element_functions-inl.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND names "\"${name}\", ")
  string(APPEND texts "R\"text(${text})text\",\n")
endforeach()
file(CONFIGURE OUTPUT cuda_headers.inc @ONLY CONTENT
  "constexpr std::array kHeaderNames{@names@};\nconstexpr std::array kHeaderTexts{@texts@};\n")
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/compiler.cpp PROPERTY
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
set_property(SOURCE ${cuda_sources} APPEND PROPERTY COMPILE_OPTIONS
  -isystem${TILECAST_CUDA_INCLUDE} -isystem${TILECAST_CUDNN_INCLUDE})
