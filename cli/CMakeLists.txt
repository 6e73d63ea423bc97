tilecast_dependency(CLI11 CLI11::CLI11 CLIUtils/CLI11 v2.7.2)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilecast_cli)
tilecast_unit(tilecast_cli cli ${sources})
set_target_properties(tilecast_cli PROPERTIES
  OUTPUT_NAME tilecast RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(tilecast_cli PRIVATE
  tilecast tilecast_internal CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(tilecast_cli PRIVATE $<$<CONFIG:Release>:-O1>)

if(SKBUILD)
  install(TARGETS tilecast_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS tilecast_cli)
endif()
