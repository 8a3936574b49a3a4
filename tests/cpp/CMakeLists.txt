find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
add_executable(rotaq_tests ${sources})
target_link_libraries(rotaq_tests PRIVATE rotaq rotaq_internal GTest::gmock_main)
target_compile_definitions(rotaq_tests PRIVATE ROTAQ_GOLDEN="${PROJECT_SOURCE_DIR}/tests/golden")
target_link_options(rotaq_tests PRIVATE LINKER:--wrap=pwrite,--wrap=fsync)  # See crash_test.cc.
# The tests spend their time in the library, so they are compiled for a quick build.
target_compile_options(rotaq_tests PRIVATE -O1)
target_precompile_headers(rotaq_tests PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
gtest_discover_tests(rotaq_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
