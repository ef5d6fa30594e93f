# Installs the loaders as headrace::headrace, for find_package(headrace).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The C++ interface. Every other header is internal.
set(public_headers
    base/buffer.h base/bytes.h base/checksum.h base/counters.h base/error.h base/random.h
    base/version.h image/cell.h store/operations.h store/store.h store/wake.h
    tensor/box.h tensor/checkpoint.h tensor/dtype.h tensor/index.h tensor/load.h
    tensor/plan_summary.h tensor/save.h tensor/sharding.h tensor/source.h tensor/target.h
    tensor/value.h
    image/dataset.h image/decoder.h image/loader.h image/pixels.h image/transform.h
    image/steps/amount.h image/steps/step.h image/steps/steps.h)

# Installed headers live under headrace/, so that they cannot clash with a user's own.
set(include_root ${PROJECT_BINARY_DIR}/include)
foreach(header ${public_headers})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/${header})
  file(READ src/${header} text)
  string(REPLACE "#include \"" "#include \"headrace/" text "${text}")
  file(WRITE ${include_root}/headrace/${header} "${text}")
endforeach()
install(DIRECTORY ${include_root}/headrace TYPE INCLUDE)

add_library(headrace_library INTERFACE)
target_link_libraries(headrace_library INTERFACE headrace_tensor headrace_image)
target_compile_features(headrace_library INTERFACE cxx_std_20)
set_target_properties(headrace_library PROPERTIES EXPORT_NAME headrace)
install(TARGETS headrace_library headrace_base headrace_store headrace_tensor headrace_image
        EXPORT headrace-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
install(EXPORT headrace-targets NAMESPACE headrace:: DESTINATION ${package_folder})
configure_file(cmake/headrace-config.cmake.in headrace-config.cmake @ONLY)
write_basic_package_version_file(headrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/headrace-config.cmake
              ${PROJECT_BINARY_DIR}/headrace-config-version.cmake DESTINATION ${package_folder})
