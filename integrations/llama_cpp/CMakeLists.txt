# ggml's own package file also looks for all that its back ends were built with (BLAS, Vulkan), which
# the plug-in does not need. So only the version is read from it.
find_file(GGML_CONFIG ggml-config.cmake PATH_SUFFIXES lib/cmake/ggml lib64/cmake/ggml
          lib/${CMAKE_LIBRARY_ARCHITECTURE}/cmake/ggml)
if(NOT GGML_CONFIG)
  message(FATAL_ERROR "ROTAQ_LLAMA_CPP needs an installed llama.cpp. Set CMAKE_PREFIX_PATH to the "
                      "folder that holds its include/ggml.h and lib/cmake/ggml.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${GGML_CONFIG})
file(READ ${GGML_CONFIG} config)
string(REGEX MATCH "set\\(GGML_VERSION \"([^\"]*)" _ "${config}")
set(version ${CMAKE_MATCH_1})
string(REGEX MATCH "set\\(GGML_BUILD_COMMIT \"([^\"]*)" _ "${config}")
set(commit ${CMAKE_MATCH_1})

string(REGEX MATCH "^[0-9]+" major "${version}")
option(ROTAQ_UNTESTED_GGML "Build for a ggml whose back-end tables may differ from tables.h" OFF)
if(NOT version MATCHES "^(0\\.12|1\\.0)\\." AND NOT ROTAQ_UNTESTED_GGML)
  message(FATAL_ERROR "The plug-in is tested with ggml 0.12 and 1.0, and this is ${version}. To try "
                      "it anyway, set ROTAQ_UNTESTED_GGML=ON and run the plug-in's tests.")
endif()

cmake_path(SET libraries NORMALIZE ${GGML_CONFIG}/../../..)
find_library(GGML_LIBRARY ggml PATHS ${libraries} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(GGML_BASE_LIBRARY ggml-base PATHS ${libraries} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_path(GGML_HEADERS ggml-backend.h PATHS ${libraries}/../include ${libraries}/../../include
          NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(ggml-rotaq MODULE ${sources})
target_include_directories(ggml-rotaq SYSTEM PRIVATE ${GGML_HEADERS})
target_compile_definitions(ggml-rotaq PRIVATE
  ROTAQ_GGML_MAJOR=${major} ROTAQ_GGML_VERSION="${version}" ROTAQ_GGML_COMMIT="${commit}")
target_link_libraries(ggml-rotaq PRIVATE rotaq rotaq_internal ${GGML_LIBRARY} ${GGML_BASE_LIBRARY})
# Its copy of rotaq stays its own, since it takes over that copy's threads.
target_link_options(ggml-rotaq PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
# With no search path, it can only get the ggml that its host has loaded, and never a second one.
set_target_properties(ggml-rotaq PROPERTIES SKIP_BUILD_RPATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(SKBUILD)
  add_dependencies(_core ggml-rotaq)
  install(TARGETS ggml-rotaq LIBRARY DESTINATION rotaq COMPONENT python)
else()
  include(GNUInstallDirs)
  install(TARGETS ggml-rotaq LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
