headrace_layer(image headrace_store PkgConfig::libjpeg PkgConfig::spng PkgConfig::libwebp
               PkgConfig::libhwy PkgConfig::libarchive)
