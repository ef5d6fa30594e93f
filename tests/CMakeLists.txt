# Tests are built unoptimised: they compile in half the time, and the code under test is unchanged.
add_compile_options(-O0)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC headrace_store GTest::gmock GTest::gtest rapidcheck)

foreach(layer base store tensor image serve bench)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${layer}_test ${sources})
  target_link_libraries(${layer}_test PRIVATE headrace_${layer} test_support)
  add_test(NAME ${layer} COMMAND ${layer}_test --gtest_brief=1)
  set_tests_properties(${layer} PROPERTIES TIMEOUT 600 ENVIRONMENT
                       "HEADRACE_PROGRAM=$<TARGET_FILE:headrace>;RC_PARAMS=seed=1")
endforeach()

# The built-in store is one of those that the conformance suite runs on.
target_link_libraries(store_test PRIVATE headrace_serve)
