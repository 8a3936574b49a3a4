#include "base/memory.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#include <algorithm>
#include <cstring>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace rotaq::detail {
namespace {

// Smaller allocations come from the heap: a process may hold only some 65,000 mappings.
constexpr size_t kMinMappedBytes = size_t{64} << 10;

#ifdef _WIN32
void* map_zeros(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}
void unmap(void* data, size_t /*bytes*/) { VirtualFree(data, 0, MEM_RELEASE); }
#else
void* map_zeros(size_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapped == MAP_FAILED ? nullptr : mapped;
}
void unmap(void* data, size_t bytes) { munmap(data, bytes); }
#endif

}  // namespace

void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Pages::Pages(size_t bytes) : size_(bytes) {
  if (bytes < kMinMappedBytes) {
    data_ = BufferAllocator<uint8_t>().allocate(bytes);
    std::memset(data_, 0, bytes);
    return;
  }
  data_ = static_cast<uint8_t*>(map_zeros(bytes));
  if (data_ == nullptr) throw std::bad_alloc();
}

Pages::~Pages() {
  if (size_ >= kMinMappedBytes) {
    unmap(data_, size_);
  } else if (data_ != nullptr) {
    BufferAllocator<uint8_t>().deallocate(data_, size_);
  }
}

void Pages::expect_use([[maybe_unused]] size_t bytes) const {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes >= kHugePage) madvise(data_, std::min(bytes, size_), MADV_HUGEPAGE);
#endif
}

}  // namespace rotaq::detail
