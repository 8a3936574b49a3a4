#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/check.h"
#include "rotaq/error.h"

namespace rotaq::detail {

static_assert(std::endian::native == std::endian::little, "stored bytes are little-endian");

using Bytes = std::span<const uint8_t>;

template <class T>
Bytes bytes_of(const T* values, size_t count) {
  return {reinterpret_cast<const uint8_t*>(values), count * sizeof(T)};
}

template <class T>
T load_unaligned(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store_unaligned(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

// XXH3, 64 bits.
uint64_t checksum(Bytes bytes);

// Appends fields with no padding. An array is its 64-bit length, then its values.
class ByteWriter {
 public:
  template <class T>
  void put(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    put_raw(bytes_of(&value, 1));
  }
  template <class Array>
  void put_array(const Array& values) {
    put<uint64_t>(values.size());
    put_raw(bytes_of(values.data(), values.size()));
  }
  void put_raw(Bytes bytes) {
    const size_t end = bytes_.size();
    bytes_.resize(end + bytes.size());
    if (!bytes.empty()) std::memcpy(&bytes_[end], bytes.data(), bytes.size());
  }
  [[nodiscard]] const std::vector<uint8_t>& bytes() const { return bytes_; }
  std::vector<uint8_t> take() { return std::move(bytes_); }

 private:
  std::vector<uint8_t> bytes_;
};

// Reads what ByteWriter wrote, from bytes that cannot be trusted. `source` starts each error's
// message, as in "load: notes.rq".
class ByteReader {
 public:
  ByteReader(Bytes bytes, std::string source) : rest_(bytes), source_(std::move(source)) {}

  template <class T>
  T get() {
    return load_unaligned<T>(get_raw(sizeof(T)).data());
  }
  template <class Array>
  Array get_array() {
    using T = typename Array::value_type;
    const auto count = get<uint64_t>();
    expect(count <= rest_.size() / sizeof(T), "an array longer than its part");
    Array values;
    values.resize(count);
    if (count > 0) std::memcpy(values.data(), get_raw(count * sizeof(T)).data(), count * sizeof(T));
    return values;
  }
  Bytes get_raw(size_t count) {
    expect(count <= rest_.size(), "it ends too early");
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }
  [[nodiscard]] size_t remaining() const { return rest_.size(); }
  [[nodiscard]] const std::string& source() const { return source_; }

  void expect(bool holds, std::string_view damage) const { expect_intact(holds, source_, damage); }
  static void expect_intact(bool holds, std::string_view source, std::string_view damage) {
    require<FormatError>(holds, source, " is damaged (", damage, "); restore it from a copy");
  }

 private:
  Bytes rest_;
  std::string source_;
};

}  // namespace rotaq::detail
