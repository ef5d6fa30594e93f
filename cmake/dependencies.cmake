# Finds every library, then names all that are missing in one message.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

set(missing "")
# What the installed library links to.
set(library_dependencies fmt libcurl libcrypto pugixml nlohmann_json libjpeg spng libwebp libhwy
                         libarchive libdeflate libisal libzstd libgif stb)
set(libcurl_minimum ">=7.80")
set(libcrypto_minimum ">=3")
foreach(library ${library_dependencies} libssl yaml-cpp CLI11)
  pkg_check_modules(${library} QUIET IMPORTED_TARGET GLOBAL ${library}${${library}_minimum})
  if(NOT ${library}_FOUND)
    list(APPEND missing ${library}${${library}_minimum})
  endif()
endforeach()
find_package(Boost 1.74 CONFIG QUIET)
if(NOT Boost_FOUND)
  list(APPEND missing "Boost headers (1.74 or later)")
endif()
if(HEADRACE_TESTS)
  foreach(package GTest rapidcheck)
    find_package(${package} CONFIG QUIET)
    if(NOT ${package}_FOUND)
      list(APPEND missing ${package})
    endif()
  endforeach()
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Headrace needs the development files of: ${missing}.\n"
                      "On Debian and Ubuntu, scripts/install-packages installs them.")
endif()
