#pragma once

// What every function of the C API needs: exceptions into statuses, and C's values into ours.

#include <filesystem>
#include <span>
#include <utility>
#include <vector>

#include "base/check.h"
#include "rotaq/options.h"
#include "rotaq/rotaq.h"
#include "rotaq/rows.h"

namespace rotaq::detail::c_api {

// Notes the message of the exception that is being handled, and returns its status.
rotaq_status failure() noexcept;

template <class Body>
rotaq_status guarded(const Body& body) noexcept {
  try {
    body();
    return ROTAQ_OK;
  } catch (...) {
    return failure();
  }
}

template <class T>
T& given(T* pointer, const char* name) {
  require(pointer != nullptr, name, " must not be null");
  return *pointer;
}

template <class T>
std::span<T> array(T* data, size_t length, const char* name) {
  return {length == 0 ? data : &given(data, name), length};
}

// Sets *out to a new handle around what `make` returns.
template <class Handle, class Make>
rotaq_status create(Handle** out, const Make& make) noexcept {
  return guarded([&] {
    Handle*& handle = given(out, "out");
    handle = new Handle{make()};  // NOLINT(bugprone-unhandled-exception-at-new)
  });
}

template <class Enum>
Enum enumerator(int value, Enum last, const char* name) {
  const int limit = static_cast<int>(last);
  require(value >= 0 && value <= limit, name, " must be from 0 to ", limit, ", got ", value);
  return static_cast<Enum>(value);
}

inline Method to_method(int value) { return enumerator(value, Method::prod, "method"); }
inline Rotation to_rotation(int value) { return enumerator(value, Rotation::rotor, "rotation"); }
inline Metric to_metric(int value) { return enumerator(value, Metric::l2, "metric"); }

Rows to_rows(const rotaq_rows* rows, const char* name);
CodecOptions to_codec(const rotaq_codec_options& options);
std::filesystem::path to_path(const char* path);
// To be freed by rotaq_bytes_free.
rotaq_bytes* new_bytes(std::vector<uint8_t> bytes);

template <class Handle>
rotaq_status serialize(const Handle* handle, rotaq_bytes** out) noexcept {
  return guarded([&] {
    rotaq_bytes*& bytes = given(out, "out");
    bytes = new_bytes(given(handle, "the handle").to_bytes());
  });
}

}  // namespace rotaq::detail::c_api
