# A user's project, with a libprotobuf and an onnx.ModelProto of its own.
cmake_minimum_required(VERSION 4.4)
project(program LANGUAGES CXX)

if(TILECAST_FOLDER)
  add_subdirectory(${TILECAST_FOLDER} ${TILECAST_FOLDER}/build)
else()
  find_package(tilecast 0.1 REQUIRED)
endif()
find_package(Protobuf REQUIRED)

add_executable(program main.cpp onnx.proto)
protobuf_generate(TARGET program)
target_include_directories(program SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_compile_options(program PRIVATE -Wall -Wextra -Werror)
target_link_libraries(program PRIVATE tilecast::tilecast protobuf::libprotobuf)
install(TARGETS program)
