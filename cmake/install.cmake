# Installs the static library, its headers and the package that find_package(tilecast) reads.
include(CMakePackageConfigHelpers)

# The system's fmt is found again by the package. A fetched one goes into the archive.
set(TILECAST_SYSTEM_PACKAGES Threads)
get_target_property(imported fmt::fmt IMPORTED)
if(imported)
  list(APPEND TILECAST_SYSTEM_PACKAGES fmt)
  target_link_libraries(tilecast PRIVATE $<INSTALL_INTERFACE:fmt::fmt>)
else()
  target_sources(tilecast PRIVATE $<TARGET_OBJECTS:fmt>)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilecast)
file(CONFIGURE OUTPUT tilecast-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
foreach(tilecast_package IN ITEMS @TILECAST_SYSTEM_PACKAGES@)
  find_dependency(${tilecast_package})
endforeach()
include(${CMAKE_CURRENT_LIST_DIR}/tilecast-targets.cmake)
]])
write_basic_package_version_file(tilecast-config-version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS tilecast EXPORT tilecast-targets)
install(DIRECTORY include/tilecast TYPE INCLUDE)
install(EXPORT tilecast-targets NAMESPACE tilecast:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/tilecast-config.cmake
              ${PROJECT_BINARY_DIR}/tilecast-config-version.cmake DESTINATION ${package_dir})
