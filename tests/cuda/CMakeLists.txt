# One library under the names of four. With its folder on LD_LIBRARY_PATH, tilecast finds a GPU.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_emulator MODULE)
tilecast_unit(cuda_emulator emulator ${sources})
set(folder ${PROJECT_BINARY_DIR}/emulator)
set_target_properties(cuda_emulator PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET default)
target_include_directories(cuda_emulator PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(cuda_emulator SYSTEM PRIVATE
  ${TILECAST_CUDA_INCLUDE} ${TILECAST_CUDNN_INCLUDE})
find_library(TILECAST_NVRTC nvrtc HINTS ${TILECAST_CUDA_INCLUDE}/.. PATH_SUFFIXES lib64 lib REQUIRED)
target_compile_definitions(cuda_emulator PRIVATE
  REAL_NVRTC="${TILECAST_NVRTC}" HOST_COMPILER="${CMAKE_CXX_COMPILER}" KERNEL_FOLDER="${folder}/kernels"
  HOST_PRIMITIVES="${CMAKE_CURRENT_SOURCE_DIR}/primitives.cuh")
target_compile_options(cuda_emulator PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(cuda_emulator PRIVATE ${CMAKE_DL_LIBS})

file(MAKE_DIRECTORY ${folder})
foreach(name IN ITEMS libcuda.so.1 libnvrtc.so.13 libcublasLt.so.13 libcudnn.so.9)
  file(CREATE_LINK libcuda_emulator.so ${folder}/${name} SYMBOLIC)
endforeach()
