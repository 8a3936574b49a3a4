#pragma once

#include <stdexcept>

// Bad arguments throw std::invalid_argument, and failed file operations throw
// std::filesystem::filesystem_error. A call that throws has changed nothing.

namespace rotaq {

/// Stored bytes are damaged, truncated, or not ours.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace rotaq
