// The device ROTAQ, as ggml sees it. It calls itself a GPU, so that llama.cpp gives it the cache.

#include <algorithm>
#include <atomic>
#include <string_view>

#include "backend.h"
#include "buffer.h"
#include "report.h"

namespace rotaq::llama {
namespace {

constexpr const char* kName = "ROTAQ";
constexpr const char* kDescription = "rotaq's compressed KV cache, on the CPU";
// llama.cpp fits the layers into a device's memory as if their cache had 16 bits.
constexpr size_t kAmpleMemory = size_t{1} << 42;

Backend& own(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

ggml_backend_t new_backend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid{'r', 'o', 't', 'a', 'q', ' ', 'k', 'v', ' ', 'c', 'a', 'c', 'h', 'e', 0, 1};
  ggml_backend_t made = nullptr;
  reporting_errors([&] {
    auto backend = std::make_unique<Backend>();
    made = new ggml_backend{
        .guid = &guid,
        .name = [](ggml_backend_t) { return kName; },
        .free =
            [](ggml_backend_t self) {
              delete &own(self);
              delete self;
            },
        .compute = [](ggml_backend_t self, ggml_cgraph* graph) { return own(self).compute(graph); },
        .preview = [](ggml_backend_t self, ggml_cgraph* graph,
                      auto... /*hints*/) { own(self).preview(graph); },
        .device = device,
        .context = backend.release()};
  });
  return made;
}

// The loader asks whether a weight could be here by giving it an empty buffer. It is told no, and
// so the weights stay mapped or repacked as they would be without the plug-in.
bool is_weight_probe(const ggml_tensor* source) {
  return source != nullptr && is_ours(*source) && !is_state(*source) &&
         ggml_backend_buffer_get_size(root_of(*source).buffer) == 0;
}

// Whether BLAS or the like would take this product from the CPU.
bool is_accelerated(const ggml_tensor* node) {
  for (size_t i = 0; node->op == GGML_OP_MUL_MAT && i < ggml_backend_dev_count(); ++i) {
    ggml_backend_dev_t device = ggml_backend_dev_get(i);
    if (ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_ACCEL &&
        ggml_backend_dev_supports_op(device, node)) {
      return true;
    }
  }
  return false;
}

// It takes all that the CPU would, so that a graph stays in one piece. It also takes every use of
// its cache, to refuse those that it cannot serve with a reason.
bool computes(ggml_backend_dev_t /*device*/, const ggml_tensor* node) {
  if (std::ranges::any_of(node->src, is_weight_probe)) return false;
  for (const ggml_tensor* source : node->src) {
    if (source == nullptr || !side_of(*source)) continue;
    if (is_ours(*source)) return true;
    static std::atomic<bool> warned = false;
    if (!warned.exchange(true)) {
      report("warning: ", root_of(*source).name, " is not on the device ROTAQ, so it is not ",
             "compressed; -nkvo and a low -ngl do that");
    }
    return false;
  }
  return !is_accelerated(node) && ggml_backend_dev_supports_op(cpu_device(), node);
}

// Only newer versions ask.
template <class Capabilities>
void allow_mapped_weights(Capabilities& capabilities) {
  if constexpr (requires { capabilities.mmap_support; }) capabilities.mmap_support = true;
}

void describe(ggml_backend_dev_t /*device*/, ggml_backend_dev_props* properties) {
  *properties = {};
  properties->name = kName;
  properties->description = kDescription;
  properties->memory_free = properties->memory_total = kAmpleMemory;
  properties->type = GGML_BACKEND_DEVICE_TYPE_GPU;
  allow_mapped_weights(properties->caps);
}

void set_threads(ggml_backend_t backend, int threads) {
  own(backend).cpu().set_threads(threads);
  set_transfer_threads(threads);
}

void set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void* data) {
  own(backend).cpu().set_abort_callback(callback, data);
}

void* find_function(ggml_backend_reg_t /*registry*/, const char* name) {
  const std::string_view wanted = name;
  if (wanted == "ggml_backend_set_n_threads") return reinterpret_cast<void*>(set_threads);
  if (wanted == "ggml_backend_set_abort_callback")
    return reinterpret_cast<void*>(set_abort_callback);
  return nullptr;
}

ggml_backend_device device{.name = [](ggml_backend_dev_t) { return kName; },
                           .description = [](ggml_backend_dev_t) { return kDescription; },
                           .memory = [](ggml_backend_dev_t, size_t* free,
                                        size_t* total) { *free = *total = kAmpleMemory; },
                           .type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
                           .properties = describe,
                           .new_backend = new_backend,
                           .buffer_type = [](ggml_backend_dev_t) { return buffer_type(); },
                           .computes = computes,
                           .reads =
                               [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
                                 return type == buffer_type() ||
                                        ggml_backend_dev_supports_buft(cpu_device(), type);
                               }};

ggml_backend_reg registry{.name = [](ggml_backend_reg_t) { return kName; },
                          .device_count = [](ggml_backend_reg_t) { return size_t{1}; },
                          .device = [](ggml_backend_reg_t, size_t) { return &device; },
                          .function = find_function};

// ggml renumbers its operations without changing the interface's version.
void check_host() {
  detail::require(std::string_view(ggml_version()) == ROTAQ_GGML_VERSION &&
                      std::string_view(ggml_commit()) == ROTAQ_GGML_COMMIT,
                  "this plug-in was built for ggml " ROTAQ_GGML_VERSION " (" ROTAQ_GGML_COMMIT
                  "), and the program has ",
                  ggml_version(), " (", ggml_commit(), "); build it again");
}

}  // namespace
}  // namespace rotaq::llama

extern "C" ggml_backend_reg_t ggml_backend_init() {
  namespace llama = rotaq::llama;
  const bool ready = llama::reporting_errors([] {
    llama::check_host();
    llama::Crew::install();
    llama::device.registry = &llama::registry;
    llama::buffer_type()->device = &llama::device;
  });
  return ready ? &llama::registry : nullptr;
}

// The bytes that all caches of this process hold. No context may be computing.
extern "C" size_t ggml_backend_rotaq_cache_bytes() {
  size_t bytes = 0;
  rotaq::llama::reporting_errors([&] { bytes = rotaq::llama::total_cache_bytes(); });
  return bytes;
}
