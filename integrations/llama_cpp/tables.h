#pragma once

#include <ggml-backend.h>

#include <cstddef>
#include <cstdint>

// The layout of what a back end hands to ggml 0.12 or 1.0, as ROTAQ_GGML_MAJOR says. ggml does not
// install its own description. Entries that the plug-in leaves empty are plain pointers here.

struct ggml_backend_buffer_type {
  const char* (*name)(ggml_backend_buffer_type_t) = nullptr;
  ggml_backend_buffer_t (*allocate)(ggml_backend_buffer_type_t, size_t) = nullptr;
#if ROTAQ_GGML_MAJOR >= 1
  void* allocate_for_tensors = nullptr;
#endif
  size_t (*alignment)(ggml_backend_buffer_type_t) = nullptr;
  void* sizes[ROTAQ_GGML_MAJOR >= 1 ? 3 : 2] = {};
  void* is_host = nullptr;
  ggml_backend_dev_t device = nullptr;
  void* context = nullptr;
};

struct ggml_backend_buffer_i {
  void (*free)(ggml_backend_buffer_t) = nullptr;
  void* (*base)(ggml_backend_buffer_t) = nullptr;
  void* prepare_tensor = nullptr;
  void (*fill)(ggml_backend_buffer_t, ggml_tensor*, uint8_t, size_t offset, size_t size) = nullptr;
  void (*set)(ggml_backend_buffer_t, ggml_tensor*, const void*, size_t offset,
              size_t size) = nullptr;
  void (*get)(ggml_backend_buffer_t, const ggml_tensor*, void*, size_t offset,
              size_t size) = nullptr;
  void* strided_transfers[2] = {};
  bool (*copy)(ggml_backend_buffer_t, const ggml_tensor* from, ggml_tensor* to) = nullptr;
  void (*clear)(ggml_backend_buffer_t, uint8_t) = nullptr;
  void* reset = nullptr;
#if ROTAQ_GGML_MAJOR >= 1
  void* batched_transfers[3] = {};
#endif
};

// Only its start; ggml makes these.
struct ggml_backend_buffer {
  ggml_backend_buffer_i functions;
  ggml_backend_buffer_type_t type;
  void* context;
};

extern "C" ggml_backend_buffer_t ggml_backend_buffer_init(ggml_backend_buffer_type_t type,
                                                          ggml_backend_buffer_i functions,
                                                          void* context, size_t size);

struct ggml_backend {
  ggml_guid_t guid = nullptr;
  const char* (*name)(ggml_backend_t) = nullptr;
  void (*free)(ggml_backend_t) = nullptr;
  void* asynchronous_calls[6] = {};
  void* plans[4] = {};
  ggml_status (*compute)(ggml_backend_t, ggml_cgraph*) = nullptr;
  void* events[2] = {};
  // Sees each graph before it is allocated.
#if ROTAQ_GGML_MAJOR >= 1
  void (*preview)(ggml_backend_t, ggml_cgraph*, void*) = nullptr;
#else
  void (*preview)(ggml_backend_t, ggml_cgraph*) = nullptr;
#endif
  ggml_backend_dev_t device = nullptr;
  void* context = nullptr;
};

struct ggml_backend_device {
  const char* (*name)(ggml_backend_dev_t) = nullptr;
  const char* (*description)(ggml_backend_dev_t) = nullptr;
  void (*memory)(ggml_backend_dev_t, size_t* free, size_t* total) = nullptr;
  enum ggml_backend_dev_type (*type)(ggml_backend_dev_t) = nullptr;
  void (*properties)(ggml_backend_dev_t, ggml_backend_dev_props*) = nullptr;
  ggml_backend_t (*new_backend)(ggml_backend_dev_t, const char*) = nullptr;
  ggml_backend_buffer_type_t (*buffer_type)(ggml_backend_dev_t) = nullptr;
  void* host_buffers[2] = {};
  bool (*computes)(ggml_backend_dev_t, const ggml_tensor*) = nullptr;
  bool (*reads)(ggml_backend_dev_t, ggml_backend_buffer_type_t) = nullptr;
  void* wants = nullptr;
  void* events[3] = {};
  ggml_backend_reg_t registry = nullptr;
  void* context = nullptr;
};

struct ggml_backend_reg {
  int api_version = ROTAQ_GGML_MAJOR >= 1 ? 3 : 2;
  const char* (*name)(ggml_backend_reg_t) = nullptr;
  size_t (*device_count)(ggml_backend_reg_t) = nullptr;
  ggml_backend_dev_t (*device)(ggml_backend_reg_t, size_t) = nullptr;
  void* (*function)(ggml_backend_reg_t, const char* name) = nullptr;
  void* context = nullptr;
};
