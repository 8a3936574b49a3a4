#include "index/key_column.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <utility>

namespace rotaq::detail {
namespace {

constexpr size_t kOverlap = 32;  // Look-ups in flight.

uint32_t* entries(const Pages& pages) { return reinterpret_cast<uint32_t*>(pages.data()); }

KeyColumn::Form form_for(const KeySummary& summary, size_t capacity) {
  using Form = KeyColumn::Form;
  if (summary.type == KeyType::string) return Form::text;
  if (summary.consecutive) return Form::counted;
  // Keys that come later would seldom fit.
  if (summary.count == capacity && summary.fits<uint16_t>(summary.least)) return Form::near;
  return summary.fits<uint32_t>(0) ? Form::narrow : Form::wide;
}

}  // namespace

KeyColumn::KeyColumn(const KeySummary& summary, size_t capacity)
    : form_(form_for(summary, capacity)),
      first_(form_ <= Form::near ? summary.least : 0),
      capacity_(capacity) {
  const size_t usual_bytes = form_ == Form::text ? 8 + summary.text_bytes / (summary.count + 1) : 0;
  values_ = std::make_shared<Part>(capacity * value_bytes(form_));
  text_ = std::make_shared<Part>(summary.text_bytes + (capacity - summary.count) * usual_bytes);
}

KeyColumn::KeyColumn(Form form, int64_t first, size_t count, SharedPart values, SharedPart text)
    : form_(form),
      first_(first),
      capacity_(count),
      values_(std::move(values)),
      text_(std::move(text)) {}

size_t KeyColumn::value_bytes(Form form) {
  return std::array{0, 2, 4, 8, 8}[static_cast<size_t>(form)];
}

size_t KeyColumn::text_bytes(size_t count) const {
  return form_ == Form::text && count > 0 ? values_->read<uint64_t>()[count - 1] : 0;
}

size_t KeyColumn::bytes(size_t count) const {
  // A stored column knows its text's size without reading anything.
  const size_t text = text_->write() == nullptr ? text_->capacity() : text_bytes(count);
  const std::lock_guard lock(mutex_);
  return count * value_bytes(form_) + text + slots_.size();
}

bool KeyColumn::can_append(size_t count, const KeySummary& more) const {
  if (more.count == 0) return true;
  if (count + more.count > capacity_ || (form_ == Form::text) != (more.type == KeyType::string)) {
    return false;
  }
  switch (form_) {
    case Form::counted:
      return more.consecutive && more.least >= first_ &&
             static_cast<uint64_t>(more.least) - static_cast<uint64_t>(first_) == count;
    case Form::narrow:
      return more.fits<uint32_t>(0);
    default:
      return text_bytes(count) + more.text_bytes <= text_->capacity();
  }
}

KeyView KeyColumn::operator[](size_t position) const {
  switch (form_) {
    case Form::counted:
      return {first_ + static_cast<int64_t>(position)};
    case Form::near:
      return {static_cast<int64_t>(static_cast<uint64_t>(first_) +
                                   values_->read<uint16_t>()[position])};
    case Form::narrow:
      return {values_->read<uint32_t>()[position]};
    case Form::wide:
      return {values_->read<int64_t>()[position]};
    default:
      const size_t begin = text_bytes(position);
      return {0, {text_->read<char>() + begin, text_bytes(position + 1) - begin}};
  }
}

void KeyColumn::set(size_t position, KeyView key) const {
  if (form_ == Form::near)
    values_->write<uint16_t>()[position] = static_cast<uint16_t>(key.number - first_);
  if (form_ == Form::narrow)
    values_->write<uint32_t>()[position] = static_cast<uint32_t>(key.number);
  if (form_ == Form::wide) values_->write<int64_t>()[position] = key.number;
  if (form_ == Form::text) {
    const size_t begin = text_bytes(position);
    std::ranges::copy(key.text, text_->write<char>() + begin);
    values_->write<uint64_t>()[position] = begin + key.text.size();
  }
}

uint32_t KeyColumn::counted_position(KeyView key, size_t count) const {
  const uint64_t position = static_cast<uint64_t>(key.number) - static_cast<uint64_t>(first_);
  return position < count ? static_cast<uint32_t>(position) : kAbsent;
}

uint32_t KeyColumn::mapped_position(KeyView key, uint32_t* home, size_t count) const {
  uint32_t entry = slot_of(key, home);
  while (entry > count) entry = earlier_.size() == 0 ? 0 : entries(earlier_)[entry - 1];
  return entry - 1;
}

std::optional<uint32_t> KeyColumn::find(KeyView key, size_t count) const {
  uint32_t position = kAbsent;
  if (form_ == Form::counted || count == 0) {
    position = counted_position(key, count);
  } else {
    const std::lock_guard lock(mutex_);
    map_keys(count);
    position = mapped_position(key, home_of(key), count);
  }
  return position == kAbsent ? std::nullopt : std::optional(position);
}

void KeyColumn::find_all(const Keys& keys, size_t count, uint32_t* positions) const {
  const size_t total = size_of(keys);
  if (form_ == Form::counted || count == 0) {
    for (size_t i = 0; i < total; ++i) positions[i] = counted_position(view_of(keys, i), count);
    return;
  }
  for (size_t first = 0; first < total; first += kOverlap) {
    const size_t size = std::min(kOverlap, total - first);
    const std::lock_guard lock(mutex_);
    map_keys(count);
    std::array<uint32_t*, kOverlap> homes{};
    for (size_t i = 0; i < size; ++i) prefetch(homes[i] = home_of(view_of(keys, first + i)));
    for (size_t i = 0; i < size; ++i) {
      if (*homes[i] != 0) prefetch(values_->read() + (*homes[i] - 1) * value_bytes(form_));
    }
    for (size_t i = 0; i < size; ++i) {
      positions[first + i] = mapped_position(view_of(keys, first + i), homes[i], count);
    }
  }
}

uint32_t* KeyColumn::home_of(KeyView key) const {
  return entries(slots_) + (KeyView::Hash()(key) & (slots_.size() / sizeof(uint32_t) - 1));
}

uint32_t& KeyColumn::slot_of(KeyView key, uint32_t* home) const {
  const auto* end = reinterpret_cast<const uint32_t*>(slots_.data() + slots_.size());
  while (*home != 0 && (*this)[*home - 1] != key)
    home = home + 1 == end ? entries(slots_) : home + 1;
  return *home;
}

void KeyColumn::map_keys(size_t count) const {
  if (count <= mapped_) return;
  if (slots_.size() / sizeof(uint32_t) < count + count / 2 + 1) {
    Pages larger(std::bit_ceil(count + count / 2 + 1) * sizeof(uint32_t));
    larger.expect_use(larger.size());
    mapped_ = 0;
    slots_ = std::move(larger);
  }
  for (; mapped_ < count; ++mapped_) {
    if (mapped_ + kOverlap < count) prefetch(home_of((*this)[mapped_ + kOverlap]));
    uint32_t& slot = slot_of((*this)[mapped_], home_of((*this)[mapped_]));
    if (slot != 0 && slot <= mapped_) {
      if (earlier_.size() == 0) earlier_ = Pages(capacity_ * sizeof(uint32_t));
      entries(earlier_)[mapped_] = slot;
    }
    slot = static_cast<uint32_t>(mapped_ + 1);
  }
}

}  // namespace rotaq::detail
