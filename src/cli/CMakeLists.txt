file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(headrace ${sources})
target_link_libraries(headrace PRIVATE headrace_bench PkgConfig::CLI11)
# Nothing here is hot, and CLI11 is slow to optimise.
target_compile_options(headrace PRIVATE -O0)
set_target_properties(headrace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS headrace DESTINATION headrace/bin)
else()
  install(TARGETS headrace)
endif()
