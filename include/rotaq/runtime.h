#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

namespace rotaq {

std::string_view version();

/// Sets how many threads a call may use, its caller included. 0 restores the default: the
/// processors that this process may run on.
void set_num_threads(size_t count);
size_t num_threads();

/// A host's own thread pool. It must call `work` up to `threads` times, at least once, on any
/// threads, and return when those calls have. `work` does not throw.
using Executor = std::function<void(size_t threads, const std::function<void()>& work)>;
/// Replaces the built-in pool; an empty executor brings it back.
void set_executor(Executor executor);

/// The instruction sets that this processor can run, best first: some of "avx512_vnni",
/// "avx512", "avx2" and "neon", then "portable".
std::vector<std::string_view> supported_isas();
/// The one in use: the best, unless `set_isa` or the variable ROTAQ_ISA names another.
std::string_view isa();
/// For tests and benchmarks. No other call may be running.
void set_isa(std::string_view name);

/// While it lives, long calls made by this thread run `check` on this thread between pieces of
/// work. To cancel the call, `check` throws; the exception reaches the caller.
class InterruptScope {
 public:
  explicit InterruptScope(void (*check)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  void (*outer_)();
};

}  // namespace rotaq
