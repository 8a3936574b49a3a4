#include "base/parallel.h"

#ifdef __linux__
#include <sched.h>
#endif

#include <chrono>
#include <condition_variable>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/fork.h"

namespace rotaq {
namespace detail {
namespace {

constexpr size_t kMaxThreads = 1024;
// Waking a sleeping thread takes about this long, so an idle one watches for work this long.
constexpr std::chrono::microseconds kWatchTime{100};

// Helpers join the caller's job while it has seats left. A job never waits for a helper to wake.
class Pool {
 public:
  void run(size_t threads, const std::function<void()>& work) {
    if (taken_.exchange(true, std::memory_order_acquire)) return work();
    hire(threads - 1);
    job_ = &work;
    seats_ = static_cast<ptrdiff_t>(threads - 1);
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    work();
    seats_ = 0;
    while (working_ > 0) std::this_thread::yield();
    taken_.store(false, std::memory_order_release);
  }

 private:
  void hire(size_t wanted) {
    try {
      for (; helpers_ < wanted; ++helpers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;  // The system gives no more threads; the ones we have do the work.
    }
  }

  [[noreturn]] void serve() {
    while (true) {
      await_seat();
      ++working_;
      if (seats_.fetch_sub(1) > 0) (*job_)();
      --working_;
    }
  }

  void await_seat() {
    const auto deadline = std::chrono::steady_clock::now() + kWatchTime;
    while (seats_ <= 0) {
      if (std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
        continue;
      }
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, [this] { return seats_ > 0; });
      --sleepers_;
    }
  }

  std::atomic<bool> taken_ = false;
  size_t helpers_ = 0;
  const std::function<void()>* job_ = nullptr;
  std::atomic<ptrdiff_t> seats_ = 0;
  std::atomic<size_t> working_ = 0;
  std::atomic<size_t> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// The pool is never destroyed, so exit does not wait for it. A forked child has none of its
// threads, and starts a new one in the same place.
Pool& pool() {
  static Pool* const instance = [] {
    after_fork([] { new (instance) Pool; });
    return new Pool;
  }();
  return *instance;
}

size_t available_processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

std::atomic<size_t> thread_limit = 0;
std::shared_ptr<const Executor> host_executor;
std::atomic<bool> has_host_executor = false;
thread_local void (*interrupt_check)() = nullptr;

}  // namespace

void poll_interrupt() {
  if (interrupt_check != nullptr) interrupt_check();
}

void run_on_threads(size_t threads, const std::function<void()>& work) {
  thread_local bool sharing = false;
  if (threads <= 1 || sharing) return work();
  const std::function<void()> share = [&work] {
    const bool before = std::exchange(sharing, true);
    work();
    sharing = before;
  };
  if (has_host_executor) {
    if (const auto executor = std::atomic_load(&host_executor)) return (*executor)(threads, share);
  }
  pool().run(threads, share);
}

}  // namespace detail

void set_num_threads(size_t count) {
  detail::require(count <= detail::kMaxThreads, "set_num_threads: the limit is ",
                  detail::kMaxThreads, ", got ", count);
  detail::thread_limit = count;
}

size_t num_threads() {
  static const size_t processors = detail::available_processors();
  const size_t limit = detail::thread_limit;
  return limit == 0 ? processors : limit;
}

void set_executor(Executor executor) {
  detail::has_host_executor = static_cast<bool>(executor);
  std::atomic_store(&detail::host_executor,
                    executor ? std::make_shared<const Executor>(std::move(executor)) : nullptr);
}

InterruptScope::InterruptScope(void (*check)())
    : outer_(std::exchange(detail::interrupt_check, check)) {}

InterruptScope::~InterruptScope() { detail::interrupt_check = outer_; }

}  // namespace rotaq
