#include "c_api/boundary.h"

#include <cerrno>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string_view>

#include "rotaq/error.h"
#include "rotaq/runtime.h"

namespace rotaq::detail::c_api {
namespace {

static_assert(ROTAQ_UINT8 == static_cast<int>(Scalar::uint8));
static_assert(ROTAQ_PROD == static_cast<int>(Method::prod));
static_assert(ROTAQ_ROTOR == static_cast<int>(Rotation::rotor));
static_assert(ROTAQ_L2 == static_cast<int>(Metric::l2));

// Of a fixed size, so that running out of memory can be reported too.
thread_local char last_error[1024];

rotaq_status noted(const std::exception& error, rotaq_status status) {
  std::snprintf(last_error, sizeof last_error, "%s", error.what());
  return status;
}

struct OwnedBytes : rotaq_bytes {
  explicit OwnedBytes(std::vector<uint8_t> bytes)
      : rotaq_bytes{bytes.data(), bytes.size()}, owner(std::move(bytes)) {}

  std::vector<uint8_t> owner;
};

}  // namespace

rotaq_status failure() noexcept {
  try {
    throw;
  } catch (const std::invalid_argument& error) {
    return noted(error, ROTAQ_INVALID_ARGUMENT);
  } catch (const FormatError& error) {
    return noted(error, ROTAQ_FORMAT_ERROR);
  } catch (const std::system_error& error) {
    noted(error, ROTAQ_IO_ERROR);
    errno = error.code().default_error_condition().value();
    return ROTAQ_IO_ERROR;
  } catch (const std::bad_alloc& error) {
    return noted(error, ROTAQ_OUT_OF_MEMORY);
  } catch (const std::exception& error) {
    return noted(error, ROTAQ_INTERNAL_ERROR);
  } catch (...) {
    return noted(std::exception(), ROTAQ_INTERNAL_ERROR);
  }
}

Rows to_rows(const rotaq_rows* rows, const char* name) {
  const rotaq_rows& view = given(rows, name);
  Rows result(view.data, enumerator(view.type, Scalar::uint8, "type"), view.count, view.dim);
  if (view.stride != 0) result.stride = view.stride;
  return result;
}

CodecOptions to_codec(const rotaq_codec_options& options) {
  const auto outliers = array(options.outliers, options.outlier_count, "outliers");
  return {options.bits, to_method(options.method), to_rotation(options.rotation), options.seed,
          std::vector(outliers.begin(), outliers.end())};
}

std::filesystem::path to_path(const char* path) {
  const std::string_view text = &given(path, "path");
  return std::u8string(text.begin(), text.end());
}

rotaq_bytes* new_bytes(std::vector<uint8_t> bytes) { return new OwnedBytes(std::move(bytes)); }

extern "C" {

const char* rotaq_last_error() { return last_error; }

const char* rotaq_version() { return ROTAQ_VERSION; }

rotaq_status rotaq_set_num_threads(size_t count) {
  return guarded([&] { set_num_threads(count); });
}

size_t rotaq_num_threads() { return num_threads(); }

void rotaq_bytes_free(rotaq_bytes* bytes) { delete static_cast<OwnedBytes*>(bytes); }

rotaq_codec_options rotaq_codec_defaults() {
  const CodecOptions usual;
  return {usual.bits,
          static_cast<int>(usual.method),
          static_cast<int>(usual.rotation),
          usual.seed,
          nullptr,
          0};
}

}  // extern "C"
}  // namespace rotaq::detail::c_api
