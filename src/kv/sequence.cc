#include "kv/sequence.h"

#include <algorithm>
#include <array>

#include "kv/seal.h"

namespace rotaq::detail {
namespace {

using Vector = std::array<float, kMaxHeadDim>;

}  // namespace

size_t Sequence::bytes(std::unordered_set<const void*>& counted) const {
  Tally tally{counted, slots_.capacity() * sizeof(Slot) + query_energy_.size() * sizeof(float)};
  tally.add(format_);
  for (const Slot& slot : slots_) tally.add(slot.page);
  return tally.bytes;
}

Slot& Sequence::writable_slot() {
  if (!has_room()) {
    return slots_.emplace_back(Slot{format_->new_exact_page(size()), size(), 0});
  }
  Slot& slot = slots_.back();
  // Counting through a copy orders our writes after the reads of a thread that has let the page go.
  if (std::shared_ptr<Page>(slot.page).use_count() > 2) {
    slot.page = std::make_shared<Page>(*slot.page);
  }
  return slot;
}

void Sequence::stage(const Input& keys, const Input& values) {
  Vector key;    // NOLINT(*-member-init): written before it is read.
  Vector value;  // NOLINT(*-member-init)
  for (size_t done = 0; done < keys.tokens();) {
    Slot& slot = writable_slot();
    const size_t count = std::min(keys.tokens() - done, slot.page->capacity - slot.count);
    for (size_t head = 0; head < format_->heads; ++head) {
      for (size_t t = 0; t < count; ++t) {
        keys.read(head, done + t, key.data());
        values.read(head, done + t, value.data());
        format_->write(key.data(), value.data(), *slot.page, head, slot.count + t);
      }
    }
    slot.count += count;
    done += count;
  }
}

void Sequence::settle(const std::optional<Input>& queries) {
  size_t observed = queries ? size() - queries->tokens() : size();
  const auto observe_up_to = [&](size_t position) {
    if (!queries || position <= observed) return;
    observe_queries(*format_,
                    queries->slice(observed + queries->tokens() - size(), position - observed),
                    query_energy_);
    observed = position;
  };
  for (size_t index = first_recent(); may_seal_after(0); ++index) {
    Slot& slot = slots_[index];
    observe_up_to(slot.end() + format_->options.exact_recent);
    slot.page =
        seal(*format_, slot, index > 0 ? slots_[index - 1].page->balance : nullptr, query_energy_);
  }
  observe_up_to(size());
}

void Sequence::reset() noexcept { *this = Sequence(format_); }

}  // namespace rotaq::detail
