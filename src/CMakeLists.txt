# Each layer uses only those before it.
foreach(layer base simd codec index kv store c_api)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cc)
  target_sources(rotaq PRIVATE ${sources})
endforeach()
