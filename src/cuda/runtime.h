#pragma once

// Every call to the CUDA runtime. Each throws if CUDA fails.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "rotaq/cuda.h"

namespace rotaq::detail::gpu {

using cuda::Stream;

// The DLPack type of the devices' memory.
int dlpack_device_type();

// Makes a device this thread's current one for a while, which all the calls below need.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int device_;
  int before_ = 0;
};

// Returns `device`. Throws unless it exists, and is Ampere or later.
int checked_device(int device, std::string_view owner);

// A stream of a device.
struct Queue {
  int device = 0;
  Stream stream = nullptr;

  [[nodiscard]] size_t multiprocessors() const;
  [[nodiscard]] bool capturing() const;
  void wait() const;
  // Makes later work wait for what `earlier` holds now.
  void follow(Stream earlier) const;

  void zero(void* to, size_t bytes) const;
  void copy(const void* from, void* to, size_t bytes) const;  // Between any two memories.
  // The same, but it waits.
  void copy_now(const void* from, void* to, size_t bytes) const;

  // Every kernel takes one structure, and has a grid of one axis and only dynamic shared memory.
  struct Grid {
    size_t blocks;
    size_t threads;
    size_t shared_bytes = 0;
  };
  template <class Arguments>
  void launch(void (*kernel)(Arguments), Grid grid, const Arguments& arguments) const;
};

// Lets a kernel of the current device have more than 48 KiB of shared memory.
void allow_shared_memory(const void* kernel, int device, size_t bytes);
void check_status(int status, std::string_view what);

// Device memory, aligned for any type.
class Memory {
 public:
  Memory() = default;
  // For use on any stream. Freeing it waits for the device.
  explicit Memory(size_t bytes);
  // From a pool, in the order of the queue. It is freed on the stream that the queue has by then.
  Memory(std::shared_ptr<const Queue> queue, size_t bytes);
  Memory(const Queue& queue, size_t bytes) : Memory(std::make_shared<Queue>(queue), bytes) {}
  Memory(Memory&& other) noexcept { swap(other); }
  Memory& operator=(Memory&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Memory();

  // A copy of the host's values, for use on any stream.
  template <class T>
  static Memory of(std::span<const T> values) {
    Memory memory(values.size_bytes());
    Queue().copy_now(values.data(), memory.data_, values.size_bytes());
    return memory;
  }

  template <class T = uint8_t>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(data_);
  }
  [[nodiscard]] size_t size() const { return size_; }

 private:
  void swap(Memory& other) noexcept {
    std::swap(queue_, other.queue_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  std::shared_ptr<const Queue> queue_;
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace rotaq::detail::gpu
