find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# NOMINSIZE: the linker takes shared templates from here first, so their flags reach every layer.
# NB_DOMAIN: a wheel has its own libstdc++, so it shares no types or exceptions with other modules.
nanobind_add_module(_core NOMINSIZE STABLE_ABI NB_DOMAIN headrace NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE headrace_tensor headrace_image)

if(SKBUILD)
  install(TARGETS _core DESTINATION headrace)
else()
  # A development build imports the package from the source tree.
  set_target_properties(_core PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/headrace)
  # The type stub is checked in, so that wheels and editors have it; building keeps it current.
  nanobind_add_stub(core_stub MODULE _core DEPENDS _core
                    PYTHON_PATH ${PROJECT_SOURCE_DIR}/python/headrace
                    OUTPUT ${PROJECT_SOURCE_DIR}/python/headrace/_core.pyi)
endif()
