# The C++ example, built inside tilecast's own build or alone against an installed tilecast.
cmake_minimum_required(VERSION 3.21)
project(tilecast_examples LANGUAGES CXX)

if(NOT TARGET tilecast::tilecast)
  find_package(tilecast REQUIRED)
endif()

find_path(STB_INCLUDE_DIR stb_image_resize.h PATH_SUFFIXES stb)
find_library(STB_LIBRARY stb)
if(NOT STB_INCLUDE_DIR OR NOT STB_LIBRARY)
  message(STATUS "Skipping the classify example: it needs stb (libstb-dev on Debian)")
  return()
endif()

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_20)
target_include_directories(classify SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(classify PRIVATE tilecast::tilecast ${STB_LIBRARY})
