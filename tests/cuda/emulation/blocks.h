#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "cuda_runtime.h"

namespace emulation {

// As floats of every size, these bytes are NaN.
inline constexpr int kSpoiled = 0xFF;

// Spoiled memory between two pages that fault. It ends within 16 bytes of the second.
class Guarded {
 public:
  explicit Guarded(size_t bytes) : size_((bytes + 15) / 16 * 16) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t usable = (size_ + page - 1) / page * page;
    mapped_ = usable + 2 * page;
    base_ = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base_ == MAP_FAILED) throw std::bad_alloc();
    mprotect(static_cast<uint8_t*>(base_) + page, usable, PROT_READ | PROT_WRITE);
    data_ = static_cast<uint8_t*>(base_) + page + usable - size_;
    spoil();
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(base_, mapped_); }

  [[nodiscard]] uint8_t* data() const { return data_; }
  void spoil() const { std::memset(data_, kSpoiled, size_); }

 private:
  size_t size_;
  size_t mapped_;
  void* base_;
  uint8_t* data_;
};

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& body);

}  // namespace emulation
