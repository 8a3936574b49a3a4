#pragma once

#include <cstdio>
#include <exception>

#include "base/check.h"

namespace rotaq::llama {

// Prints a line on standard error, where no host's log level hides it.
template <class... Parts>
void report(const Parts&... parts) {
  std::fputs(detail::concat("rotaq: ", parts..., "\n").c_str(), stderr);
}

// For where ggml cannot take an exception. Returns whether `body` succeeded.
template <class Body>
bool reporting_errors(const Body& body) noexcept {
  try {
    body();
    return true;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rotaq: %s\n", error.what());
    return false;
  }
}

}  // namespace rotaq::llama
