find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE)
tilecast_unit(_core bindings ${sources})
target_link_libraries(_core PRIVATE tilecast tilecast_internal)
target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-O2>)

if(SKBUILD)
  tilecast_ship_licences(nanobind ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses)
  install(TARGETS _core LIBRARY DESTINATION tilecast)
else()
  # The build folder holds an importable package: the module, and links to the Python sources.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/tilecast)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tilecast
       tilecast/*.py tilecast/*.pyi)
  foreach(module IN LISTS modules)
    cmake_path(GET module PARENT_PATH folder)
    file(MAKE_DIRECTORY ${package}/${folder})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tilecast/${module} ${package}/${module} SYMBOLIC)
  endforeach()
  # PyTorch finds the back end there by the entry point that pyproject.toml gives an installed one.
  file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^tilecast = .*:backend")
  string(REPLACE "\"" "" backend "${backend}")
  set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tilecast_build-${PROJECT_VERSION}.dist-info)
  file(WRITE ${metadata}/METADATA
       "Metadata-Version: 2.1\nName: tilecast-build\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${backend}\n")
endif()
