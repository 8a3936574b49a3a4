#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace rotaq::detail {

// A mutex that a forked child finds unlocked, though a thread of its parent held it. What it
// guards must be usable wherever that thread stopped.
class ForkSafeMutex {
 public:
  ForkSafeMutex();

  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  std::atomic<uint32_t> generation_;  // Of the process that last made `mutex_`.
};

}  // namespace rotaq::detail
