headrace_layer(serve headrace_store PkgConfig::pugixml PkgConfig::libssl)
target_include_directories(headrace_serve SYSTEM PUBLIC ${BOOST_HEADERS})
