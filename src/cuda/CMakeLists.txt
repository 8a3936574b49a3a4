# The GPU back end. Its host code knows CUDA only through runtime.cc, so the tests' emulation, which
# has that file and the kernels compiled for the CPU, links the same objects.
file(GLOB host_sources CONFIGURE_DEPENDS *.cc)
list(FILTER host_sources EXCLUDE REGEX "/runtime[.]cc$")
add_library(rotaq_cuda_host OBJECT EXCLUDE_FROM_ALL ${host_sources})
target_link_libraries(rotaq_cuda_host PRIVATE rotaq rotaq_internal)
target_compile_options(rotaq_cuda_host PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(rotaq_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)

if(NOT ROTAQ_CUDA)
  return()
elseif(BUILD_SHARED_LIBS)
  message(FATAL_ERROR "The GPU back end uses internals: set BUILD_SHARED_LIBS=OFF.")
endif()

find_package(CUDAToolkit 12 REQUIRED)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
add_library(rotaq_cuda STATIC runtime.cc ${kernels} $<TARGET_OBJECTS:rotaq_cuda_host>)
add_library(rotaq::cuda ALIAS rotaq_cuda)
target_include_directories(rotaq_cuda PRIVATE ..)
target_link_libraries(rotaq_cuda PUBLIC rotaq PRIVATE CUDA::cudart_static)
# No contraction, as on the host. Warning 554 is about a conversion that Strided<const T> never needs.
# CMake 3.25.1 does not know that nvcc has C++20.
set(nvcc_options -std=c++20 --fmad=false --expt-relaxed-constexpr --diag-suppress=554
                 -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(ROTAQ_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(rotaq_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
set_target_properties(rotaq_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_NAME cuda)
