#include "rotaq/kv_cache.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <shared_mutex>

#include "base/parallel.h"
#include "kv/attention.h"
#include "kv/sequence.h"

namespace rotaq {

using detail::Input;
using detail::kPageTokens;
using detail::require;
using detail::Sequence;

namespace {

// A long `append` holds no more than this many tokens at 16 bits, besides the recent ones.
constexpr size_t kAppendStep = 256;

struct Tokens {
  Tokens(const Sequence& sequence, std::string_view operation, const Heads& key_heads,
         const Heads& value_heads, const std::optional<Heads>& query_heads)
      : keys{key_heads, operation, "keys"}, values{value_heads, operation, "values"} {
    const detail::PageFormat& format = sequence.format();
    keys.check_shape(format.heads, keys.tokens(), format.keys.dim());
    values.check_shape(format.heads, keys.tokens(), format.values.dim());
    if (!query_heads) return;
    queries = {*query_heads, operation, "queries"};
    queries->check_grouped_shape(format.heads, keys.tokens(), format.keys.dim());
  }

  Input keys;
  Input values;
  std::optional<Input> queries;
};

// Lets `change` add the tokens, all or none. Most steps of a model seal no page, and cropping
// undoes those; the others work on a copy.
template <class Change>
void transact(Sequence& sequence, const Tokens& tokens, const Change& change) {
  if (tokens.keys.tokens() > 1 || sequence.may_seal_after(1)) {
    Sequence changed = sequence;
    change(changed);
    sequence = std::move(changed);
    return;
  }
  const size_t size = sequence.size();
  try {
    change(sequence);
  } catch (...) {
    sequence.crop(size);
    throw;
  }
}

}  // namespace

struct KVCache::State {
  explicit State(Sequence sequence) : sequence(std::move(sequence)) {}

  template <class Body>
  auto read(const Body& body) {
    const std::shared_lock lock(mutex);
    return body(std::as_const(sequence));
  }
  template <class Body>
  void write(const Body& body) {
    const std::lock_guard lock(mutex);
    body(sequence);
  }

  std::shared_mutex mutex;
  Sequence sequence;
};

KVCache::KVCache(size_t kv_heads, size_t head_dim, const KVOptions& options)
    : KVCache(Sequence(detail::PageFormat::make(kv_heads, head_dim, options))) {}

KVCache::KVCache(Sequence sequence) : state_(std::make_unique<State>(std::move(sequence))) {}

KVCache::KVCache(const KVCache& other) : KVCache(other.snapshot()) {}

KVCache& KVCache::operator=(const KVCache& other) {  // NOLINT(*-self-assignment): safe as it is.
  Sequence copy = other.snapshot();
  state_->write([&](Sequence& sequence) { sequence = std::move(copy); });
  return *this;
}

KVCache::~KVCache() = default;

Sequence KVCache::snapshot() const {
  return state_->read([](const Sequence& sequence) { return sequence; });
}

size_t KVCache::kv_heads() const {
  return state_->read([](const Sequence& sequence) { return sequence.format().heads; });
}

size_t KVCache::head_dim() const {
  return state_->read([](const Sequence& sequence) { return sequence.format().keys.dim(); });
}

size_t KVCache::value_dim() const {
  return state_->read([](const Sequence& sequence) { return sequence.format().values.dim(); });
}

KVOptions KVCache::options() const {
  return state_->read([](const Sequence& sequence) { return sequence.format().options; });
}

size_t KVCache::size() const { return state_->read(std::mem_fn(&Sequence::size)); }
size_t KVCache::start() const { return state_->read(std::mem_fn(&Sequence::start)); }
size_t KVCache::nbytes() const { return total_nbytes(std::array{this}); }

size_t KVCache::total_nbytes(std::span<const KVCache* const> caches) {
  std::unordered_set<const void*> counted;
  size_t total = 0;
  for (const KVCache* cache : caches) {
    require(cache != nullptr, "KVCache.total_nbytes: a cache is null");
    total += cache->state_->read([&](const Sequence& sequence) { return sequence.bytes(counted); });
  }
  return total;
}

void KVCache::append(const Heads& keys, const Heads& values, const std::optional<Heads>& queries) {
  state_->write([&](Sequence& current) {
    const Tokens tokens(current, "KVCache.append", keys, values, queries);
    transact(current, tokens, [&](Sequence& sequence) {
      for (size_t first = 0; first < keys.tokens(); first += kAppendStep) {
        if (first > 0) detail::poll_interrupt();
        const size_t count = std::min(kAppendStep, keys.tokens() - first);
        sequence.stage(tokens.keys.slice(first, count), tokens.values.slice(first, count));
        sequence.settle(tokens.queries ? tokens.queries->slice(first, count) : tokens.queries);
      }
    });
  });
}

void KVCache::attend(const Heads& queries, std::span<float> out,
                     const AttentionOptions& options) const {
  state_->read([&](const Sequence& sequence) {
    detail::attend(sequence, {queries, "KVCache.attend", "queries"}, options, out);
  });
}

void KVCache::extend(const Heads& queries, const Heads& keys, const Heads& values,
                     std::span<float> out, const AttentionOptions& options) {
  state_->write([&](Sequence& current) {
    const Tokens tokens(current, "KVCache.extend", keys, values, queries);
    transact(current, tokens, [&](Sequence& sequence) {
      sequence.stage(tokens.keys, tokens.values);
      detail::attend(sequence, {queries, "KVCache.extend", "queries"}, options, out);
      sequence.settle(tokens.queries);
    });
  });
}

void KVCache::crop(size_t tokens) {
  state_->write([&](Sequence& sequence) {
    if (tokens == 0) return sequence.reset();
    sequence.crop(tokens);
  });
}

void KVCache::forget(size_t position) {
  state_->write([&](Sequence& sequence) { sequence.forget(position); });
}

void KVCache::reset() { state_->write(std::mem_fn(&Sequence::reset)); }

void KVCache::decode(std::span<float> keys, std::span<float> values) const {
  const Sequence sequence = snapshot();
  const detail::PageFormat& format = sequence.format();
  const size_t tokens = sequence.size() - sequence.start();
  const size_t key_dim = format.keys.dim();
  const size_t value_dim = format.values.dim();
  require(keys.size() == format.heads * tokens * key_dim &&
              values.size() == format.heads * tokens * value_dim,
          "KVCache.decode: the outputs must have room for exactly ", tokens, " tokens");
  detail::parallel_for(
      sequence.slots().size(),
      [&] { return std::vector<float>(kPageTokens * (key_dim + value_dim)); },
      [&](size_t index, std::vector<float>& page) {
        const detail::Slot& slot = sequence.slots()[index];
        float* page_values = &page[kPageTokens * key_dim];
        for (size_t head = 0; head < format.heads; ++head) {
          format.read(*slot.page, head, {page.data(), key_dim}, {page_values, value_dim});
          const size_t row = head * tokens + slot.first - sequence.start();
          std::copy_n(page.data(), slot.count * key_dim, &keys[row * key_dim]);
          std::copy_n(page_values, slot.count * value_dim, &values[row * value_dim]);
        }
      });
}

}  // namespace rotaq
