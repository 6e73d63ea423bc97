# Unity builds, since a short file spends most of its time on headers. They are on unless
# CMAKE_UNITY_BUILD says otherwise. CMake's own would leave out every source with options of its own.
set(TILECAST_UNITS ON)
if(DEFINED CMAKE_UNITY_BUILD)
  set(TILECAST_UNITS ${CMAKE_UNITY_BUILD})
endif()
set(CMAKE_UNITY_BUILD OFF)

# Adds the sources that follow to `target` as one unit, which takes the options that they have by now.
function(tilecast_unit target name)
  if(NOT TILECAST_UNITS)
    target_sources(${target} PRIVATE ${ARGN})
    return()
  endif()
  set(unit ${PROJECT_BINARY_DIR}/units/${name}.cpp)
  foreach(property IN ITEMS COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
    set(all "")
    foreach(source IN LISTS ARGN)
      get_property(values SOURCE ${source} PROPERTY ${property})
      list(APPEND all ${values})
    endforeach()
    list(REMOVE_DUPLICATES all)
    set_property(SOURCE ${unit} PROPERTY ${property} ${all})
  endforeach()
  # Otherwise no compiler reports a dead constant in an included file.
  set_property(SOURCE ${unit} APPEND PROPERTY COMPILE_OPTIONS
               $<$<CXX_COMPILER_ID:GNU>:-Wunused-const-variable=2>)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"  // NOLINT(bugprone-suspicious-include)\n")
  list(JOIN ARGN "" text)
  file(CONFIGURE OUTPUT ${unit} CONTENT "@text@" @ONLY)
  target_sources(${target} PRIVATE ${unit})
endfunction()
