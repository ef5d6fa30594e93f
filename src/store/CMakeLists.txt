headrace_layer(store headrace_base PkgConfig::libcurl PkgConfig::pugixml)
