# Each dependency is the system's package where there is one, and otherwise a pinned release.
include(FetchContent)

# Makes `target` available from CMake package `name`, or from `tag` of a GitHub repository built
# with the given NAME=VALUE options.
macro(tilecast_dependency name target repository tag)
  if(NOT TARGET ${target})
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

function(tilecast_fetch name repository tag)
  # A subdirectory that does not exist keeps FetchContent from adding the project itself.
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/${tag}.tar.gz
                       DOWNLOAD_EXTRACT_TIMESTAMP ON SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source BINARY_DIR binary)
  set(fetched_source ${source} PARENT_SCOPE)
  set(fetched_binary ${binary} PARENT_SCOPE)
endfunction()

# The same for a library that is used as headers alone, found by one of them. `folder` holds them
# in the repository. Defines the target tilecast_<name>.
function(tilecast_headers name header repository tag folder)
  find_path(TILECAST_${name}_INCLUDE ${header})
  set(directory ${TILECAST_${name}_INCLUDE})
  if(NOT directory)
    tilecast_fetch(${name} ${repository} ${tag})
    set(directory ${fetched_source}/${folder})
  endif()
  add_library(tilecast_${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(tilecast_${name} INTERFACE ${directory})
endfunction()

find_package(Threads REQUIRED)
tilecast_headers(highway hwy/highway.h google/highway 1.2.0 .)
tilecast_headers(protozero protozero/pbf_reader.hpp mapbox/protozero v1.7.1 include)
tilecast_headers(xxhash xxhash.h Cyan4973/xxHash v0.8.3 .)
tilecast_dependency(fmt fmt::fmt fmtlib/fmt 11.1.4 FMT_INSTALL=OFF)
tilecast_dependency(nlohmann_json nlohmann_json::nlohmann_json nlohmann/json v3.12.0)

# Debian 12's CMake package for cpuinfo names files that do not exist, so look for the library.
find_library(TILECAST_CPUINFO_LIBRARY cpuinfo)
find_path(TILECAST_CPUINFO_INCLUDE cpuinfo.h)
if(TILECAST_CPUINFO_LIBRARY AND TILECAST_CPUINFO_INCLUDE AND NOT TARGET cpuinfo::cpuinfo)
  add_library(cpuinfo::cpuinfo UNKNOWN IMPORTED)
  set_target_properties(cpuinfo::cpuinfo PROPERTIES IMPORTED_LOCATION ${TILECAST_CPUINFO_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${TILECAST_CPUINFO_INCLUDE})
endif()
tilecast_dependency(cpuinfo cpuinfo::cpuinfo
  pytorch/cpuinfo d6108819d1d41c749b076e250be454c4559cb771
  CPUINFO_LIBRARY_TYPE=static CPUINFO_BUILD_TOOLS=OFF CPUINFO_BUILD_UNIT_TESTS=OFF
  CPUINFO_BUILD_MOCK_TESTS=OFF CPUINFO_BUILD_BENCHMARKS=OFF)
