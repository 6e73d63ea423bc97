tilecast_dependency(GTest GTest::gtest_main google/googletest v1.18.0 INSTALL_GTEST=OFF)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(tilecast_tests)
tilecast_unit(tilecast_tests tests ${sources})
target_include_directories(tilecast_tests PRIVATE .)
target_link_libraries(tilecast_tests PRIVATE tilecast tilecast_internal GTest::gtest_main)
target_compile_definitions(tilecast_tests PRIVATE
  TILECAST_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/python/data")
target_compile_options(tilecast_tests PRIVATE $<$<CONFIG:Release>:-O1>)

add_library(probe_plugin MODULE plugins/probe.cpp)
set_target_properties(probe_plugin PROPERTIES PREFIX "")
target_include_directories(probe_plugin PRIVATE ${PROJECT_SOURCE_DIR}/include)

# A target that the CPU lacks falls back to the best that it has.
foreach(isa IN ITEMS avx512 avx2 baseline)
  add_test(NAME cpp_${isa} COMMAND tilecast_tests --gtest_brief=1)
  set_tests_properties(cpp_${isa} PROPERTIES ENVIRONMENT TILECAST_ISA=${isa})
endforeach()

add_executable(allocation_tests exhaustion/allocations.cpp)
target_link_libraries(allocation_tests PRIVATE tilecast GTest::gtest_main)
target_compile_definitions(allocation_tests PRIVATE
  TILECAST_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/python/data")
target_compile_options(allocation_tests PRIVATE $<$<CONFIG:Release>:-O1>)
add_test(NAME allocations COMMAND allocation_tests --gtest_brief=1)

add_subdirectory(fuzz)

if(TILECAST_CUDA)
  add_subdirectory(cuda)
endif()
