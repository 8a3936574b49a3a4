find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
if(NOT LINUX)
  list(FILTER sources EXCLUDE REGEX crash_test)  # It forks, and needs the linker's --wrap.
endif()
add_executable(rotaq_tests ${sources})
target_link_options(rotaq_tests PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--wrap=pwrite,--wrap=fsync>)
target_link_libraries(rotaq_tests PRIVATE rotaq rotaq_internal GTest::gmock_main)
target_compile_definitions(rotaq_tests PRIVATE ROTAQ_GOLDEN="${PROJECT_SOURCE_DIR}/tests/golden")
# The tests spend their time in the library, so they are compiled for a quick build.
target_compile_options(rotaq_tests PRIVATE -O1)
target_precompile_headers(rotaq_tests PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
gtest_discover_tests(rotaq_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
