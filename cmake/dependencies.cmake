find_package(Threads REQUIRED)

find_package(hwy CONFIG QUIET)
if(NOT hwy_FOUND OR hwy_VERSION VERSION_LESS 1.0.3)
  message(FATAL_ERROR "rotaq needs Google Highway 1.0.3 or later. Install libhwy-dev "
                      "(Debian, Ubuntu), highway (Homebrew) or libhwy (conda-forge).")
endif()

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "rotaq needs xxHash 0.8 or later. Install libxxhash-dev (Debian, Ubuntu) "
                      "or xxhash (Homebrew, conda-forge).")
endif()
