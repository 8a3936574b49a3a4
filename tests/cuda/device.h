#pragma once

// What the tests need of a device, real or emulated, beyond the back end's own calls.

#include <cstdlib>
#include <functional>
#include <vector>

#include "cuda/runtime.h"

namespace rotaq::test {

// False for a real device.
bool emulated();
// Whether to keep the largest cases small: under the emulation, or with ROTAQ_SMALL_TESTS set.
inline bool small() { return emulated() || std::getenv("ROTAQ_SMALL_TESTS") != nullptr; }
// Makes an emulated device's allocation after this many fail, once; none if it is negative.
void fail_allocation_after(int successes);

// A stream of its own, and a graph captured on it.
class Recorder {
 public:
  Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  [[nodiscard]] cuda::Stream stream() const { return stream_; }
  // Returns a function that replays the calls, and waits for them.
  std::function<void()> capture(const std::function<void()>& calls) const;

 private:
  cuda::Stream stream_ = nullptr;
};

// An array in device memory.
template <class T>
class OnDevice {
 public:
  explicit OnDevice(const std::vector<T>& values) : memory_(detail::gpu::Memory::of<T>(values)) {}
  OnDevice(size_t count, T value) : OnDevice(std::vector<T>(count, value)) {}

  [[nodiscard]] T* data() const { return memory_.data<T>(); }
  [[nodiscard]] std::span<T> span() const { return {data(), memory_.size() / sizeof(T)}; }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(span().size());
    detail::gpu::Queue().copy_now(data(), values.data(), memory_.size());
    return values;
  }

 private:
  detail::gpu::Memory memory_;
};

}  // namespace rotaq::test
