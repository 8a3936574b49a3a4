find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOSTRIP ${sources})
target_link_libraries(_core PRIVATE rotaq rotaq_internal)
install(TARGETS _core LIBRARY DESTINATION rotaq COMPONENT python EXCLUDE_FROM_ALL)
if(NOT SKBUILD)
  # Beside the Python source, so that PYTHONPATH=python imports the package.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/rotaq)
endif()
