headrace_layer(image headrace_store PkgConfig::libjpeg PkgConfig::spng PkgConfig::libwebp
               PkgConfig::libgif PkgConfig::stb PkgConfig::libdeflate PkgConfig::libhwy
               PkgConfig::libarchive)
# Highway includes this file once more for each instruction set.
set_property(SOURCE resize/vector.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
