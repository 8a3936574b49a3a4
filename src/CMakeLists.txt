# Each layer uses only those before it.
foreach(layer base simd codec index kv store c_api)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cc)
  target_sources(rotaq PRIVATE ${sources})
  # With CMAKE_UNITY_BUILD, a layer compiles as one unit, five times as fast. A kernel's file
  # includes itself once for each instruction set, and so stays apart.
  foreach(source ${sources})
    file(STRINGS ${source} is_kernel REGEX "foreach_target")
    if(NOT is_kernel)
      set_source_files_properties(${source} TARGET_DIRECTORY rotaq PROPERTIES UNITY_GROUP ${layer})
    endif()
  endforeach()
endforeach()
set_target_properties(rotaq PROPERTIES UNITY_BUILD_MODE GROUP)
