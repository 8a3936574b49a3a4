#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>
#include <vector>

namespace rotaq::detail {

inline constexpr size_t kCacheLine = 64;

constexpr size_t ceil_div(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr size_t round_up(size_t value, size_t step) { return ceil_div(value, step) * step; }

// Asks for these bytes to be brought into the second cache. That can wait for far more lines at
// once than the first: scattered runs arrive nearly twice as fast.
inline void prefetch(const void* data, size_t bytes = 1) {
  for (size_t i = 0; i < bytes; i += kCacheLine) {
    __builtin_prefetch(static_cast<const char*>(data) + i, 0, 2);
  }
  asm volatile("");  // GCC drops the calls of a function that only prefetches.
}

template <class T>
struct BufferAllocator {
  using value_type = T;

  BufferAllocator() = default;
  template <class U>
  explicit BufferAllocator(const BufferAllocator<U>& /*other*/) {}

  // Aligning a plain allocation is several times as fast as asking for an aligned one. The byte
  // before the result says how far it was moved.
  T* allocate(size_t count) {
    auto* raw = static_cast<uint8_t*>(::operator new(count * sizeof(T) + kCacheLine));
    const size_t skip = kCacheLine - reinterpret_cast<uintptr_t>(raw) % kCacheLine;
    raw[skip - 1] = static_cast<uint8_t>(skip);
    return reinterpret_cast<T*>(raw + skip);
  }
  void deallocate(T* data, size_t /*count*/) {
    auto* aligned = reinterpret_cast<uint8_t*>(data);
    ::operator delete(aligned - aligned[-1]);
  }
  template <class U>
  void construct(U* place) {
    ::new (static_cast<void*>(place)) U;
  }
  bool operator==(const BufferAllocator&) const = default;
};

// A vector that starts on a cache line, and leaves numbers uninitialized unless given a value.
template <class T>
using Buffer = std::vector<T, BufferAllocator<T>>;

// Grows `buffer` to hold `count` values if it is smaller.
template <class T>
T* at_least(Buffer<T>& buffer, size_t count) {
  if (buffer.size() < count) buffer.resize(count);
  return buffer.data();
}

// Gives the heap's free pages back to the system. It is for the end of a job with much scratch.
void release_free_memory();

// Zeroed memory that starts on a cache line. A large allocation becomes resident only as it is
// written, and goes back to the system when it is freed.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t bytes);
  Pages(Pages&& other) noexcept { swap(other); }
  Pages& operator=(Pages&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Pages();

  [[nodiscard]] uint8_t* data() const { return data_; }
  [[nodiscard]] size_t size() const { return size_; }
  // Says that the first `bytes` are about to be filled, so that they may get huge pages.
  void expect_use(size_t bytes) const;

 private:
  void swap(Pages& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace rotaq::detail
