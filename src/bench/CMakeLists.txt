headrace_layer(bench headrace_tensor headrace_image headrace_serve PkgConfig::yaml-cpp)

set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
add_custom_target(headrace_embed BYPRODUCTS ${embedded}
                  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${embedded}
                          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
target_sources(headrace_bench PRIVATE ${embedded})
