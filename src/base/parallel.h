#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>

#include "base/memory.h"
#include "rotaq/runtime.h"

namespace rotaq::detail {

// Runs the check of this thread's InterruptScope, if it has one. May throw.
void poll_interrupt();

// Calls `work`, which must not throw, on up to `threads` threads at once and at least on one.
// Within such a call, or while another holds the pool, the caller works alone.
void run_on_threads(size_t threads, const std::function<void()>& work);

// Hands out task numbers in rising order, and stops at the first failure.
class TaskQueue {
 public:
  explicit TaskQueue(size_t count) : count_(count), failed_task_(count) {}

  template <class Body>
  void drain(Body&& body) noexcept {
    for (size_t task = next_++; task < count_; task = next_++) {
      try {
        if (task > 0) poll_interrupt();
        body(task);
      } catch (...) {
        next_ = count_;
        const std::lock_guard lock(mutex_);
        if (task < failed_task_) {
          failed_task_ = task;
          failure_ = std::current_exception();
        }
      }
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  size_t count_;
  std::atomic<size_t> next_ = 0;
  std::mutex mutex_;
  size_t failed_task_;
  std::exception_ptr failure_;
};

// Calls body(task, scratch) for each task below `count`, on the library's threads. Each thread
// makes its own scratch. If tasks throw, the lowest one's exception reaches the caller.
template <class MakeScratch, class Body>
void parallel_for(size_t count, MakeScratch&& make_scratch, Body&& body) {
  TaskQueue queue(count);
  const auto work = [&] {
    std::optional<decltype(make_scratch())> scratch;
    queue.drain([&](size_t task) {
      if (!scratch) scratch.emplace(make_scratch());
      body(task, *scratch);
    });
  };
  if (count <= 1) {
    work();
  } else {
    run_on_threads(std::min(count, num_threads()), std::cref(work));
  }
  queue.rethrow_failure();
}

template <class Body>
void parallel_for(size_t count, Body&& body) {
  parallel_for(
      count, [] { return 0; }, [&](size_t task, int /*scratch*/) { body(task); });
}

// As parallel_for, with body(first, count, scratch) on consecutive ranges of `step` items.
template <class MakeScratch, class Body>
void parallel_ranges(size_t items, size_t step, MakeScratch&& make_scratch, Body&& body) {
  parallel_for(ceil_div(items, step), make_scratch, [&](size_t task, auto& scratch) {
    body(task * step, std::min(step, items - task * step), scratch);
  });
}

template <class Body>
void parallel_ranges(size_t items, size_t step, Body&& body) {
  parallel_ranges(
      items, step, [] { return 0; },
      [&](size_t first, size_t count, int /*scratch*/) { body(first, count); });
}

}  // namespace rotaq::detail
