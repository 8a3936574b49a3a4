#include "cuda/sequence.h"

#include <algorithm>
#include <unordered_map>

#include "kv/seal.h"

namespace rotaq::detail::gpu {
namespace {

constexpr std::string_view kOwner = "cuda.KVCache";

}  // namespace

std::shared_ptr<const DeviceFormat> DeviceFormat::make(std::shared_ptr<const PageFormat> host,
                                                       int device) {
  thread_local std::weak_ptr<const DeviceFormat> last;
  if (auto same = last.lock(); same && same->host == host && same->device == device) return same;
  for (const size_t dim : {host->keys.dim(), host->values.dim()}) {
    require(dim >= cuda::kMinDim && dim <= cuda::kMaxHeadDim && dim % 16 == 0, kOwner,
            ": on the GPU, a head's size must be a multiple of 16 from ", cuda::kMinDim, " to ",
            cuda::kMaxHeadDim, ", got ", dim);
  }
  const DeviceScope scope(checked_device(device, kOwner));
  auto made = std::make_shared<DeviceFormat>();
  made->device = device;
  made->plan = {made->tables.add_codec(host->keys.codec(), kOwner),
                made->tables.add_codec(host->values.codec(), kOwner),
                static_cast<int>(host->heads),
                static_cast<int>(host->keys.planes_at()),
                static_cast<int>(host->values_at()),
                static_cast<int>(host->mean_at()),
                static_cast<int>(host->coded_head_bytes()),
                static_cast<int>(host->exact_head_bytes(1)),
                host->options.center};
  made->host = std::move(host);
  last = made;
  return made;
}

Sequence::Sequence(std::shared_ptr<const DeviceFormat> format, Stream stream)
    : Slots(format->host),
      device_format_(std::move(format)),
      queue_(std::make_shared<Queue>(Queue{device_format_->device, stream})),
      table_(queue_, sizeof(Table)) {
  publish(0);
}

Sequence::Sequence(const Sequence& other)
    : Slots(other),
      device_format_(other.device_format_),
      queue_(other.queue_),
      energy_(other.energy_),
      table_(queue_, sizeof(Table)) {
  publish(0);
}

std::shared_ptr<Page> Sequence::new_page(bool coded, size_t capacity) const {
  const size_t head = coded ? format_->coded_head_bytes() : format_->exact_head_bytes(capacity);
  return std::make_shared<Page>(Page{coded, capacity, {queue_, format_->heads * head}, nullptr});
}

std::shared_ptr<Balance> Sequence::new_balance(size_t first) const {
  return std::make_shared<Balance>(
      Balance{first, {queue_, format_->heads * format_->keys.dim() * sizeof(Bfloat)}});
}

void Sequence::upload(const detail::Sequence& host) {
  require(host.size() <= cuda::kMaxTokens, kOwner, ": it can hold ", cuda::kMaxTokens,
          " tokens, got ", host.size());
  start_ = host.start();
  std::unordered_map<const detail::Balance*, std::shared_ptr<Balance>> balances{{nullptr, nullptr}};
  for (const Slot& slot : host.slots()) {
    const detail::Balance* balance = slot.page->balance.get();
    if (!balances.contains(balance)) {
      const Memory& factors = (balances[balance] = new_balance(balance->first))->factors;
      queue_->copy(balance->factors.data(), factors.data(), factors.size());
    }
    auto page = new_page(slot.page->coded, slot.page->capacity);
    page->balance = balances[balance];
    queue_->copy(slot.page->head(0), page->bytes.data(), page->bytes.size());
    slots_.push_back({std::move(page), slot.first, slot.count});
  }
  const std::span<const float> energy = host.query_energy();
  if (!energy.empty()) queue_->copy(energy.data(), writable_energy(), energy.size_bytes());
  publish(0);
}

detail::Sequence Sequence::download() const {
  std::unordered_map<const Balance*, std::shared_ptr<detail::Balance>> balances{{nullptr, nullptr}};
  std::vector<Slot> slots;
  for (const auto& slot : slots_) {
    const Balance* balance = slot.page->balance.get();
    if (!balances.contains(balance)) {
      const Memory& factors = balance->factors;
      balances[balance] = std::make_shared<detail::Balance>(
          detail::Balance{balance->first, std::vector<Bfloat>(factors.size() / sizeof(Bfloat))});
      queue_->copy_now(factors.data(), balances[balance]->factors.data(), factors.size());
    }
    auto page = slot.page->coded ? format_->new_coded_page() : format_->new_exact_page(slot.first);
    page->balance = balances[balance];
    queue_->copy_now(slot.page->bytes.data(), page->head(0), slot.page->bytes.size());
    slots.push_back({std::move(page), slot.first, slot.count});
  }
  std::vector<float> energy(energy_ ? energy_->size() / sizeof(float) : 0);
  if (energy_) queue_->copy_now(energy_->data(), energy.data(), energy_->size());
  return detail::Sequence(format_, start_, std::move(slots), std::move(energy));
}

size_t Sequence::bytes(std::unordered_set<const void*>& counted) const {
  size_t total = table_.size() + entries_.size();
  const auto count = [&](const auto& shared, size_t held) {
    if (counted.insert(shared.get()).second) total += held;
  };
  count(device_format_, device_format_->tables.bytes());
  if (energy_) count(energy_, energy_->size());
  for (const auto& slot : slots_) {
    count(slot.page, slot.page->bytes.size());
    if (const auto& balance = slot.page->balance) count(balance, balance->factors.size());
  }
  return total;
}

void Sequence::use(Stream stream) const {
  if (stream == queue_->stream) return;
  Queue{queue_->device, stream}.follow(queue_->stream);
  queue_->stream = stream;
}

void Sequence::publish(size_t changed) {
  if (slots_.size() * sizeof(Entry) > entries_.size()) {
    entries_ = Memory(queue_, (slots_.size() + slots_.size() / 2 + 8) * sizeof(Entry));
    changed = 0;
  }
  std::vector<Entry> entries;
  for (const auto& slot : slots().subspan(std::min(changed, slots_.size()))) {
    const Page& page = *slot.page;
    entries.push_back({page.bytes.data(),
                       page.balance ? page.balance->factors.data<Bfloat>() : nullptr,
                       static_cast<int>(slot.first),
                       static_cast<int>(page.coded ? slot.end() : slot.first + page.capacity)});
  }
  if (!entries.empty()) {
    queue_->copy(entries.data(), entries_.data<Entry>() + changed, entries.size() * sizeof(Entry));
  }
  const auto early = [&](const auto& slot) { return slot.first < format_->options.exact_first; };
  published_ = {entries_.data<Entry>(), static_cast<int>(slots_.size()),
                static_cast<int>(std::ranges::partition_point(slots_, early) - slots_.begin()),
                static_cast<int>(first_recent()), static_cast<int>(size())};
  queue_->copy(&published_, table_.data(), sizeof published_);
}

StageJob::Place Sequence::grow(size_t tokens) {
  const size_t first = slots_.size() - (has_room() ? 1 : 0);
  const StageJob::Place place{table_.data<Table>(), static_cast<int>(first),
                              static_cast<int>(size())};
  bool moved = false;  // Most steps change only the size, which staging sets.
  for (size_t left = tokens; left > 0;) {
    if (!has_room()) {
      auto page = new_page(false, format_->capacity_at(size()));
      queue_->zero(page->bytes.data(), page->bytes.size());
      slots_.push_back({std::move(page), size(), 0});
      moved = true;
    }
    auto& slot = slots_.back();
    if (slot.page.use_count() > 1) {
      auto page = new_page(false, slot.page->capacity);
      queue_->copy(slot.page->bytes.data(), page->bytes.data(), page->bytes.size());
      slot.page = std::move(page);
      moved = true;
    }
    const size_t count = std::min(left, slot.page->capacity - slot.count);
    slot.count += count;
    left -= count;
  }
  if (moved) publish(first);
  return place;
}

float* Sequence::writable_energy() {
  if (energy_.use_count() != 1) {
    auto own =
        std::make_shared<Memory>(queue_, format_->heads * format_->keys.dim() * sizeof(float));
    energy_ ? queue_->copy(energy_->data(), own->data(), own->size())
            : queue_->zero(own->data(), own->size());
    energy_ = std::move(own);
  }
  return energy_->data<float>();
}

// Only a page that renews the balance reads the queries' energy, and those after it wait for its
// factors. All others are sealed together.
void Sequence::settle(const std::optional<cuda::Input>& queries) {
  const bool balanced = format_->options.balance;
  size_t observed = queries && balanced ? size() - queries->tokens : size();
  const auto observe_up_to = [&](size_t position) {
    if (!queries || position <= observed) return;
    const cuda::Input some =
        slice(*queries, observed + queries->tokens - size(), position - observed);
    observe(*queue_, {some, device_format_->plan.heads, {writable_energy()}});
    observed = position;
  };
  SealJob job{};
  job.plan = device_format_->plan;
  std::vector<std::shared_ptr<Page>> sources;  // Until their kernel is queued.
  const auto flush = [&] {
    seal(*queue_, job);
    job.count = 0;
    sources.clear();
  };

  const size_t first = first_recent();
  size_t index = first;
  for (; may_seal_after(0); ++index) {
    auto& slot = slots_[index];
    auto coded = new_page(true, kPageTokens);
    if (index > 0) coded->balance = slots_[index - 1].page->balance;
    const bool renew = balanced && (!coded->balance || is_old(coded->balance->first, slot.first));
    if (renew || job.renew || job.count == kMaxSealed) flush();
    if (renew) {
      observe_up_to(slot.end() + format_->options.exact_recent);
      coded->balance = new_balance(slot.first);
    }
    job.renew = renew;
    job.factors = balanced ? coded->balance->factors.data<Bfloat>() : nullptr;
    job.query_energy = energy_ ? energy_->data<float>() : nullptr;
    job.exact[job.count] = slot.page->bytes.data();
    job.coded[job.count++] = coded->bytes.data();
    sources.push_back(std::exchange(slot.page, std::move(coded)));
  }
  flush();
  observe_up_to(size());
  if (index > first) publish(first);
}

void Sequence::crop(size_t tokens) {
  Slots::crop(tokens);
  publish(std::max<size_t>(slots_.size(), 1) - 1);
}

void Sequence::forget(size_t position) {
  const size_t before = slots_.size();
  Slots::forget(position);
  if (slots_.size() < before) publish(0);
}

void Sequence::reset() {
  start_ = 0;
  restore({});
}

void Sequence::restore(Saved saved) {
  slots_ = std::move(saved.slots);
  energy_ = std::move(saved.energy);
  publish(0);
}

}  // namespace rotaq::detail::gpu
