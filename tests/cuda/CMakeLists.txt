# One suite, linked twice: with the emulation, and with the real back end if that is built. The
# first is made only on request: `--target rotaq_emulated_tests`.
find_package(GTest CONFIG REQUIRED)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/kernels/*.cu)
foreach(kernel ${kernels})
  cmake_path(GET kernel STEM name)
  file(CONFIGURE OUTPUT ${name}_kernel.cc CONTENT "#include \"cuda/kernels/${name}.cu\"\n")
  list(APPEND wrappers ${CMAKE_CURRENT_BINARY_DIR}/${name}_kernel.cc)
endforeach()
# A GPU faults on a misaligned access, and so must these.
set_source_files_properties(${wrappers} PROPERTIES COMPILE_OPTIONS
  "-O1;-Wno-unknown-pragmas;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")

add_library(rotaq_cuda_emulated STATIC EXCLUDE_FROM_ALL
  emulation/blocks.cc emulation/streams.cc ${PROJECT_SOURCE_DIR}/src/cuda/runtime.cc ${wrappers}
  $<TARGET_OBJECTS:rotaq_cuda_host>)
target_include_directories(rotaq_cuda_emulated BEFORE PUBLIC emulation)
target_compile_definitions(rotaq_cuda_emulated PRIVATE ROTAQ_DLPACK_DEVICE=1 PUBLIC ROTAQ_EMULATED)
target_compile_options(rotaq_cuda_emulated PRIVATE -fno-strict-aliasing)
target_link_libraries(rotaq_cuda_emulated PUBLIC rotaq PRIVATE rotaq_internal)
set_target_properties(rotaq_cuda_emulated PROPERTIES POSITION_INDEPENDENT_CODE ON)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
add_library(rotaq_cuda_suite OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(rotaq_cuda_suite PRIVATE ../cpp)
target_link_libraries(rotaq_cuda_suite PUBLIC rotaq rotaq_internal GTest::gmock_main)
target_compile_options(rotaq_cuda_suite PRIVATE -O0)

add_executable(rotaq_emulated_tests EXCLUDE_FROM_ALL device.cc)
target_link_libraries(rotaq_emulated_tests PRIVATE rotaq_cuda_suite rotaq_cuda_emulated)
if(ROTAQ_CUDA)
  find_package(CUDAToolkit REQUIRED)
  add_executable(rotaq_cuda_tests device.cc)
  target_link_libraries(rotaq_cuda_tests PRIVATE rotaq_cuda_suite rotaq_cuda CUDA::cudart_static)
endif()
