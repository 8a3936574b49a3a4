#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace rotaq::detail {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Throws an Error whose message is the parts: the operation, the rule, and the value seen.
template <class Error = std::invalid_argument, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <class Error = std::invalid_argument, class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    fail<Error>(parts...);
  }
}

}  // namespace rotaq::detail
