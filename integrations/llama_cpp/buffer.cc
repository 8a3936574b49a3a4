#include "buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "base/memory.h"
#include "cpu.h"
#include "report.h"

namespace rotaq::llama {
namespace {

using detail::require;

// Fewer rows are not worth waking the threads for.
constexpr size_t kThreadedRows = 256;

std::atomic<int> transfer_threads = 1;

struct Buffer;
std::mutex buffers_mutex;
std::unordered_set<const Buffer*> buffers;

struct Buffer {
  explicit Buffer(size_t size) : size(size) {
    map_zeros();
    const std::lock_guard lock(buffers_mutex);
    buffers.insert(this);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    munmap(data, size);
    const std::lock_guard lock(buffers_mutex);
    buffers.erase(this);
  }

  // Nothing is reserved, so the 16-bit cache that llama.cpp asks for may be larger than memory.
  void map_zeros() {
    const int flags =
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (data != nullptr ? MAP_FIXED : 0);
    void* mapped = mmap(data, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    data = mapped;
  }

  void* data = nullptr;
  size_t size;
  std::unordered_map<const ggml_tensor*, std::shared_ptr<Layer>> layers;
};

Buffer& own(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

// The rows of a cache tensor that some of its bytes lie in.
struct RowRange {
  RowRange(const ggml_tensor& tensor, size_t offset, size_t size)
      : layer(layer_of(tensor)),
        side(side_of(tensor).value_or(Side::keys)),
        row_bytes(layer.row_bytes(side)),
        first((tensor.view_offs + offset) / row_bytes),
        skipped((tensor.view_offs + offset) % row_bytes),
        count(detail::ceil_div(skipped + size, row_bytes)),
        whole(size == count * row_bytes) {}

  [[nodiscard]] bool is_stream() const {
    return whole && count == layer.stream_rows() && first % count == 0;
  }

  Layer& layer;
  Side side;
  size_t row_bytes;
  size_t first;
  size_t skipped;
  size_t count;
  bool whole;
};

void transfer(size_t rows, const std::function<void()>& job) {
  if (rows < kThreadedRows) return job();
  Cpu(transfer_threads).run(job);
}

char* bytes_at(const ggml_tensor* tensor, size_t offset) {
  return static_cast<char*>(tensor->data) + offset;
}

// llama.cpp calls these from destructors, so they cannot throw. A failed write leaves its cells
// empty, and attention to an empty cell fails.

void get(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* out, size_t offset,
         size_t size) {
  if (!side_of(*tensor)) return void(std::memcpy(out, bytes_at(tensor, offset), size));
  const bool done = reporting_errors([&] {
    const RowRange range(*tensor, offset, size);
    const bool direct = range.whole && reinterpret_cast<uintptr_t>(out) % sizeof(uint16_t) == 0;
    detail::Buffer<uint16_t> spare(direct ? 0 : range.count * range.row_bytes / sizeof(uint16_t));
    uint16_t* rows = direct ? static_cast<uint16_t*>(out) : spare.data();
    transfer(range.count, [&] { range.layer.get(range.side, range.first, range.count, rows); });
    if (!direct) std::memcpy(out, reinterpret_cast<char*>(rows) + range.skipped, size);
  });
  if (!done) std::memset(out, 0xFF, size);  // NaN, which no restore accepts.
}

void set(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, const void* in, size_t offset,
         size_t size) {
  if (!side_of(*tensor)) return void(std::memcpy(bytes_at(tensor, offset), in, size));
  reporting_errors([&] {
    const RowRange range(*tensor, offset, size);
    try {
      require(range.whole, "cannot write a part of a token");
      range.layer.set(range.side, range.first, range.count, in);
    } catch (...) {
      range.layer.erase(range.first, range.count);
      throw;
    }
    const size_t rows = range.layer.complete_rows();
    if (rows > 0) transfer(rows, [&] { range.layer.flush(); });
    if (rows >= kThreadedRows) detail::release_free_memory();  // That of the rows that waited.
  });
}

void fill(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, uint8_t value, size_t offset,
          size_t size) {
  if (!side_of(*tensor)) return void(std::memset(bytes_at(tensor, offset), value, size));
  reporting_errors([&] {
    const RowRange range(*tensor, offset, size);
    range.layer.erase(range.first, range.count);
  });
}

// One stream takes another's pages. ggml makes all other copies through `get` and `set`.
bool copy(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* from, ggml_tensor* to) {
  if (&root_of(*from) != &root_of(*to) || !side_of(*to)) return false;
  bool copied = false;
  reporting_errors([&] {
    const RowRange source(*from, 0, ggml_nbytes(from));
    const RowRange target(*to, 0, ggml_nbytes(to));
    if (!source.is_stream() || !target.is_stream()) return;
    source.layer.copy_stream(source.first / source.count, target.first / target.count);
    copied = true;
  });
  return copied;
}

void clear(ggml_backend_buffer_t buffer, uint8_t value) {
  reporting_errors([&] {
    for (const auto& [tensor, layer] : own(buffer).layers) layer->clear();
    own(buffer).map_zeros();
    if (value != 0) std::memset(own(buffer).data, value, own(buffer).size);
  });
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
  constexpr ggml_backend_buffer_i kFunctions{
      .free = [](ggml_backend_buffer_t buffer) { delete &own(buffer); },
      .base = [](ggml_backend_buffer_t buffer) { return own(buffer).data; },
      .fill = fill,
      .set = set,
      .get = get,
      .copy = copy,
      .clear = clear};
  ggml_backend_buffer_t made = nullptr;
  reporting_errors(
      [&] { made = ggml_backend_buffer_init(type, kFunctions, new Buffer(size), size); });
  return made;
}

}  // namespace

ggml_backend_buffer_type_t buffer_type() {
  static ggml_backend_buffer_type type{
      .name = [](ggml_backend_buffer_type_t) { return "ROTAQ"; },
      .allocate = allocate,
      .alignment = [](ggml_backend_buffer_type_t) { return detail::kCacheLine; }};
  return &type;
}

bool is_ours(const ggml_tensor& tensor) {
  ggml_backend_buffer_t buffer = root_of(tensor).buffer;
  return buffer != nullptr && buffer->type == buffer_type();
}

void bind_layer(const AttentionNode& node, const KVOptions& options) {
  const ggml_tensor& keys = root_of(node.keys);
  const ggml_tensor& values = root_of(node.values);
  require(is_ours(keys) && is_ours(values), "its keys and values are on different devices");
  if (keys.data == nullptr) return;
  std::shared_ptr<Layer>& of_keys = own(keys.buffer).layers[&keys];
  std::shared_ptr<Layer>& of_values = own(values.buffer).layers[&values];
  if (!of_keys && !of_values) of_keys = of_values = std::make_shared<Layer>(node, options);
  require(of_keys == of_values, "it pairs one layer's keys with another's values");
}

Layer& layer_of(const ggml_tensor& tensor) {
  const ggml_tensor& root = root_of(tensor);
  const auto& layers = own(root.buffer).layers;
  const auto found = layers.find(&root);
  require(found != layers.end() && found->second, "no attention reads ", root.name);
  return *found->second;
}

void set_transfer_threads(int threads) { transfer_threads = threads; }

size_t total_cache_bytes() {
  const std::lock_guard lock(buffers_mutex);
  std::unordered_set<const void*> counted;
  size_t total = 0;
  for (const Buffer* buffer : buffers) {
    for (const auto& [tensor, layer] : buffer->layers) {
      if (layer && counted.insert(layer.get()).second) total += layer->bytes(counted);
    }
  }
  return total;
}

}  // namespace rotaq::llama
