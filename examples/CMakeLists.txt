# A project that uses rotaq: the installed package, or with ROTAQ_SOURCE a checkout.
cmake_minimum_required(VERSION 3.25)
project(rotaq_examples C CXX)

if(ROTAQ_SOURCE)
  add_subdirectory(${ROTAQ_SOURCE} rotaq)
else()
  find_package(rotaq 0.1 REQUIRED)
endif()

enable_testing()
foreach(source search.c search.cc attention.cc)
  string(REPLACE "." "_" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rotaq::rotaq)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
