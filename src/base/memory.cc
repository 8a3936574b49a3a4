#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace rotaq::detail {
namespace {

// Smaller allocations come from the heap: a process may hold only some 65,000 mappings.
constexpr size_t kMinMappedBytes = size_t{64} << 10;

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
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<uint8_t*>(mapped);
}

Pages::~Pages() {
  if (size_ >= kMinMappedBytes) {
    munmap(data_, size_);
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
