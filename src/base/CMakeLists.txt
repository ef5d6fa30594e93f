headrace_layer(base PkgConfig::fmt PkgConfig::libcrypto PkgConfig::libisal PkgConfig::nlohmann_json
               PkgConfig::libhwy Threads::Threads)
# Highway includes this file once more for each instruction set.
set_property(SOURCE crc64.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}")
