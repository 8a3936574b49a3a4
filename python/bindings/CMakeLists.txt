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

# The GPU's part of the module, or nothing in its place.
foreach(part cuda absent)
  add_library(_core_${part} OBJECT EXCLUDE_FROM_ALL cuda/${part}.cc)
  target_link_libraries(_core_${part} PRIVATE nanobind-static rotaq rotaq_internal)
  target_compile_options(_core_${part} PRIVATE $<$<CONFIG:Release>:-Os>)
  set_target_properties(_core_${part} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endforeach()
target_link_libraries(_core PRIVATE $<IF:$<BOOL:${ROTAQ_CUDA}>,_core_cuda,_core_absent>
                                    $<$<BOOL:${ROTAQ_CUDA}>:rotaq::cuda>)

if(ROTAQ_TESTS)
  # The same module on the emulated device, for a copy of the package in that folder.
  nanobind_add_module(_core_emulated NB_SUPPRESS_WARNINGS NOSTRIP $<TARGET_OBJECTS:_core>)
  target_link_libraries(_core_emulated PRIVATE _core_cuda rotaq_cuda_emulated)
  set_target_properties(_core_emulated PROPERTIES EXCLUDE_FROM_ALL ON OUTPUT_NAME _core
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated/rotaq)
endif()
# Each file names its functions after the methods of its class, so the names repeat.
set_target_properties(_core PROPERTIES UNITY_BUILD OFF)
