headrace_layer(tensor headrace_store PkgConfig::libdeflate PkgConfig::libzstd)
