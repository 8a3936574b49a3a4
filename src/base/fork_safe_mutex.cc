#include "base/fork_safe_mutex.h"

#include <new>
#include <thread>

#include "base/fork.h"

namespace rotaq::detail {
namespace {

constexpr uint32_t kRemaking = ~uint32_t{0};

// How many forks lie between this process and the one that loaded the library.
uint32_t generation() {
  static std::atomic<uint32_t> forks = 0;
  [[maybe_unused]] static const bool registered = (after_fork([] { ++forks; }), true);
  return forks.load(std::memory_order_relaxed);
}

}  // namespace

ForkSafeMutex::ForkSafeMutex() : generation_(generation()) {}

void ForkSafeMutex::lock() {
  for (uint32_t seen = generation_; seen != generation(); seen = generation_) {
    if (seen != kRemaking && generation_.compare_exchange_strong(seen, kRemaking)) {
      new (&mutex_) std::mutex;
      generation_ = generation();
    } else {
      std::this_thread::yield();
    }
  }
  mutex_.lock();
}

}  // namespace rotaq::detail
