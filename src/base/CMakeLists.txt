headrace_layer(base PkgConfig::fmt PkgConfig::libcrypto PkgConfig::libisal PkgConfig::nlohmann_json
               Threads::Threads)
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}")
