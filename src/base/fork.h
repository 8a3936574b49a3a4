#pragma once

#ifndef _WIN32
#include <pthread.h>
#endif

namespace rotaq::detail {

// Has each process that is forked from now on call `reset` first. Windows does not fork.
inline void after_fork([[maybe_unused]] void (*reset)()) {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, reset);
#endif
}

}  // namespace rotaq::detail
