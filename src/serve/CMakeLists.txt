headrace_layer(serve headrace_store Boost::headers PkgConfig::pugixml PkgConfig::libssl)
