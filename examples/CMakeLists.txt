# The C++ examples, built inside tilecast's own build or alone against an installed tilecast.
cmake_minimum_required(VERSION 4.4)
project(tilecast_examples LANGUAGES CXX)

if(NOT TARGET tilecast::tilecast)
  find_package(tilecast REQUIRED)
endif()

# A plugin takes tilecast's headers, and none of its code.
add_library(median_plugin MODULE median_plugin.cpp)
set_target_properties(median_plugin PROPERTIES PREFIX "")
target_compile_features(median_plugin PRIVATE cxx_std_23)
target_include_directories(median_plugin PRIVATE
  $<TARGET_PROPERTY:tilecast::tilecast,INTERFACE_INCLUDE_DIRECTORIES>)

find_path(STB_INCLUDE_DIR stb_image_resize.h PATH_SUFFIXES stb)
find_library(STB_LIBRARY stb)
if(NOT STB_INCLUDE_DIR OR NOT STB_LIBRARY)
  message(STATUS "Skipping the classify example: it needs stb (libstb-dev on Debian)")
  return()
endif()

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_23)
target_include_directories(classify SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(classify PRIVATE tilecast::tilecast ${STB_LIBRARY})
