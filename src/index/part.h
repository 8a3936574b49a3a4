#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "base/bytes.h"
#include "base/memory.h"

namespace rotaq::detail {

// One column of a segment: bytes that are only ever appended to, in memory of its own or in a
// loaded file. It starts on a cache line, and a cache line past its end can be read.
class Part {
 public:
  // Zeroed and writable.
  explicit Part(size_t capacity)
      : pages_(capacity + kCacheLine), bytes_(pages_.data(), capacity), sound_(true) {}
  // Bytes that `owner` keeps alive. `check` runs before their first use, and throws if they are
  // damaged.
  Part(std::shared_ptr<const void> owner, Bytes bytes, std::function<void(Bytes)> check)
      : owner_(std::move(owner)), bytes_(bytes), check_(std::move(check)), sound_(false) {}

  void verify() const {
    if (!sound_.load(std::memory_order_acquire)) [[unlikely]] {
      check_(bytes_);
      sound_.store(true, std::memory_order_release);
    }
  }
  template <class T = uint8_t>
  [[nodiscard]] const T* read() const {
    verify();
    return reinterpret_cast<const T*>(bytes_.data());
  }
  // Null if the bytes are a file's.
  template <class T = uint8_t>
  [[nodiscard]] T* write() const {
    return reinterpret_cast<T*>(pages_.data());
  }
  [[nodiscard]] size_t capacity() const { return bytes_.size(); }
  void expect_use(size_t bytes) const { pages_.expect_use(bytes); }

 private:
  Pages pages_;
  std::shared_ptr<const void> owner_;
  Bytes bytes_;
  std::function<void(Bytes)> check_;
  mutable std::atomic<bool> sound_;
};

using SharedPart = std::shared_ptr<const Part>;

}  // namespace rotaq::detail
