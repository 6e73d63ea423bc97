# Each dependency is the system's package where there is one, and otherwise a pinned release.
# Without a network, TILECAST_SOURCES in the environment names a folder of those releases.
include(FetchContent)

# Makes `target` available from CMake package `name`, or from `tag` of a GitHub repository built
# with the given NAME=VALUE options.
macro(tilecast_dependency name target repository tag)
  if(NOT TARGET ${target} AND NOT TILECAST_FETCH)
    find_package(${name} CONFIG QUIET)
  endif()
  if(NOT TARGET ${target})
    foreach(option IN ITEMS ${ARGN})
      string(REPLACE "=" ";" pair "${option}")
      list(GET pair 0 key)
      list(GET pair 1 value)
      set(${key} ${value} CACHE STRING "")
    endforeach()
    tilecast_fetch(${name} ${repository} ${tag})
    add_subdirectory(${fetched_source} ${fetched_binary} EXCLUDE_FROM_ALL SYSTEM)
  endif()
endmacro()

# A wheel carries the licences in `folder`, for code that is compiled into it.
function(tilecast_ship_licences name folder)
  if(SKBUILD_STATE STREQUAL "wheel")
    file(GLOB licences LIST_DIRECTORIES OFF ${folder}/LICENSE*)
    install(FILES ${licences} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${name})
  endif()
endfunction()

function(tilecast_fetch name repository tag)
  if(DEFINED ENV{TILECAST_SOURCES})
    string(TOUPPER ${name} key)
    set(FETCHCONTENT_SOURCE_DIR_${key} $ENV{TILECAST_SOURCES}/${name} CACHE PATH "")
  endif()
  # A subdirectory that does not exist keeps FetchContent from adding the project itself.
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/${tag}.tar.gz
                       SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source BINARY_DIR binary)
  tilecast_ship_licences(${name} ${source})
  set(fetched_source ${source} PARENT_SCOPE)
  set(fetched_binary ${binary} PARENT_SCOPE)
endfunction()

# The same for a library that is used as headers alone, found by one of them. `folder` holds them
# in the repository. Defines the target tilecast_<name>.
function(tilecast_headers name header repository tag folder)
  if(NOT TILECAST_FETCH)
    find_path(TILECAST_${name}_INCLUDE ${header})
  endif()
  set(directory ${TILECAST_${name}_INCLUDE})
  if(NOT directory)
    tilecast_fetch(${name} ${repository} ${tag})
    set(directory ${fetched_source}/${folder})
  endif()
  add_library(tilecast_${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(tilecast_${name} INTERFACE ${directory})
endfunction()

find_package(Threads REQUIRED)
tilecast_headers(highway hwy/highway.h google/highway 1.4.0 .)
tilecast_headers(protozero protozero/pbf_reader.hpp mapbox/protozero v1.8.2 include)
tilecast_headers(xxhash xxhash.h Cyan4973/xxHash v0.8.4 .)
tilecast_dependency(fmt fmt::fmt fmtlib/fmt 12.2.1 FMT_INSTALL=OFF)
tilecast_dependency(nlohmann_json nlohmann_json::nlohmann_json nlohmann/json v3.12.0)
