headrace_layer(image headrace_store PkgConfig::libjpeg PkgConfig::libpng PkgConfig::libwebp
               GIF::GIF PkgConfig::libdeflate PkgConfig::libhwy PkgConfig::libarchive)
# Highway includes these files once more for each instruction set.
set_property(SOURCE codecs/jpeg/entropy.cpp codecs/jpeg/vector.cpp resize/vector.cpp
                    steps/filter_kernels.cpp steps/kernels.cpp
             PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
# Fused multiply-adds would give other bits on the processors that have them.
set_property(SOURCE steps/kernels.cpp PROPERTY COMPILE_OPTIONS -ffp-contract=off)
