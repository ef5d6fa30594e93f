headrace_layer(bench headrace_tensor headrace_image headrace_serve PkgConfig::yaml-cpp)
