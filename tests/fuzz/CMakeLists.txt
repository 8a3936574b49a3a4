set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/kernels.txt)
target_compile_options(rotaq PRIVATE -fsanitize=fuzzer-no-link
  -fsanitize-coverage-ignorelist=${kernels} -fsanitize-ignorelist=${kernels})
foreach(loader index kv)
  add_executable(fuzz_${loader} ${loader}_fuzzer.cc)
  target_link_libraries(fuzz_${loader} PRIVATE rotaq rotaq_internal)
  target_link_options(fuzz_${loader} PRIVATE -fsanitize=fuzzer)
endforeach()
