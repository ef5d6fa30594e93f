# Finds every library, then names all that are missing in one message.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

set(missing "")
# What the installed library links to.
set(library_dependencies fmt libcurl libcrypto pugixml nlohmann_json libjpeg libpng libwebp libhwy
                         libarchive libdeflate libisal libzstd)
set(fmt_minimum ">=9")
set(libhwy_minimum ">=1")
set(libcurl_minimum ">=7.80")
set(libcrypto_minimum ">=3")
foreach(library ${library_dependencies} libssl yaml-cpp CLI11)
  pkg_check_modules(${library} QUIET IMPORTED_TARGET GLOBAL ${library}${${library}_minimum})
  if(NOT ${library}_FOUND)
    list(APPEND missing ${library}${${library}_minimum})
  endif()
endforeach()
find_package(GIF 5 QUIET)
if(NOT GIF_FOUND)
  list(APPEND missing giflib)
endif()
find_path(BOOST_HEADERS boost/beast.hpp)
if(NOT BOOST_HEADERS)
  list(APPEND missing "Boost headers")
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  list(APPEND missing "GCC (12 or later)")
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
                      "On Debian 12 and later, scripts/install-packages installs them. On any "
                      "Linux, these take them from conda-forge instead, through micromamba:\n"
                      "  scripts/with-toolchain make demo   # the program\n"
                      "  make wheel                         # the Python package, into dist/")
endif()
