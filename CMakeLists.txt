cmake_minimum_required(VERSION 3.25)
project(rotaq VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Training-free vector compression, for search and for KV caches")

option(ROTAQ_TESTS "Build the C++ tests" OFF)
option(ROTAQ_FUZZ "Build the fuzzers, which need clang" OFF)
option(ROTAQ_PYTHON "Build the Python module" OFF)
option(ROTAQ_CUDA "Build the GPU back end" OFF)
option(ROTAQ_LLAMA_CPP "Build the plug-in for the llama.cpp under CMAKE_PREFIX_PATH" OFF)
option(ROTAQ_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# GCC for Windows does not align the stack for AVX.
if(MSVC OR (WIN32 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang))
  message(FATAL_ERROR "On Windows rotaq needs Clang: configure with -DCMAKE_CXX_COMPILER=clang++.")
endif()
include(cmake/dependencies.cmake)

# What the library, its tests and its bindings are all compiled with.
add_library(rotaq_internal INTERFACE)
target_include_directories(rotaq_internal INTERFACE src)
# No contraction: a fused multiply-add rounds differently, and codes must match on every machine.
target_compile_options(rotaq_internal INTERFACE
  -ffp-contract=off -fno-math-errno -Wall -Wextra $<$<BOOL:${ROTAQ_WERROR}>:-Werror>)
target_compile_definitions(rotaq_internal INTERFACE
  $<$<PLATFORM_ID:Windows>:NOMINMAX WIN32_LEAN_AND_MEAN>)

add_library(rotaq)
add_library(rotaq::rotaq ALIAS rotaq)
add_subdirectory(src)
target_compile_features(rotaq PUBLIC cxx_std_20)
target_compile_definitions(rotaq PRIVATE ROTAQ_VERSION="${PROJECT_VERSION}")
target_include_directories(rotaq PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(rotaq SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(rotaq PRIVATE $<BUILD_INTERFACE:rotaq_internal> hwy::hwy Threads::Threads)
# The kernels are unrolled by hand, so more optimization only makes the build slower.
target_compile_options(rotaq PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(rotaq PROPERTIES POSITION_INDEPENDENT_CODE ON DEFINE_SYMBOL ""
  WINDOWS_EXPORT_ALL_SYMBOLS ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(BUILD_SHARED_LIBS AND (ROTAQ_TESTS OR ROTAQ_PYTHON OR ROTAQ_LLAMA_CPP))
  message(FATAL_ERROR "The tests, bindings and plug-in use internals: set BUILD_SHARED_LIBS=OFF.")
elseif(BUILD_SHARED_LIBS AND LINUX)
  target_link_options(rotaq PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()
if(ROTAQ_CUDA)
  # Machine code for Ampere, Ada and Hopper, and PTX for what came later.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
endif()
if(ROTAQ_CUDA OR ROTAQ_TESTS)
  add_subdirectory(src/cuda)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(ROTAQ_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(ROTAQ_PYTHON AND ROTAQ_TESTS)
  # The C++ and C calls that the benchmark times.
  add_library(bench_native MODULE bench/native.cc)
  target_link_libraries(bench_native PRIVATE rotaq rotaq_internal)
  set_target_properties(bench_native PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/bench)
endif()
if(ROTAQ_LLAMA_CPP)
  add_subdirectory(integrations/llama_cpp)
endif()
if(ROTAQ_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/cuda)
endif()
if(ROTAQ_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
