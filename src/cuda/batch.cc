// The calls on a batch of KV caches.

#include <algorithm>
#include <cmath>

#include "cuda/back_end.h"
#include "cuda/checks.h"
#include "cuda/kernels/attention.h"
#include "cuda/sequence.h"
#include "kv/visibility.h"

namespace rotaq::detail::gpu {
namespace {

// A long `append` holds no more than this many tokens at 16 bits, besides the recent ones.
constexpr size_t kAppendStep = 2048;
// With more rows than this, expanding a page once costs less than decoding it for each four.
constexpr int kFewRows = 16;
// The most rows of all heads in one launch. It bounds their partial results.
constexpr size_t kRowsAtOnce = size_t{1} << 16;
// A graph may be replayed on a longer cache, so it is split as if for this many pages or more.
constexpr size_t kCapturedPages = 512;

// Into how many splits to divide `pages`, if each split is `blocks` blocks. Blocks run in waves,
// and a block takes about the time of its pages and of `least_pages` more.
int choose_splits(const FirstPass& pass, size_t processors, size_t blocks, size_t pages) {
  const size_t wave = processors * pass.blocks_per_processor;
  const auto cost = [&](size_t splits) {
    return ceil_div(blocks * splits, wave) * (ceil_div(pages, splits) + pass.least_pages);
  };
  size_t best = std::min<size_t>(pages, 1);
  for (size_t waves = 1; waves <= 4 && pages > 0; ++waves) {
    const size_t splits = std::min(waves * wave / blocks, ceil_div(pages, pass.least_pages));
    if (splits > best && cost(splits) < cost(best)) best = splits;
  }
  return static_cast<int>(best);
}

std::vector<Sequence*> sequences_of(cuda::Caches caches, std::string_view operation) {
  require(!caches.empty(), operation, ": there are no caches");
  std::vector<Sequence*> sequences;
  for (const cuda::KVCache* cache : caches) {
    require(cache != nullptr, operation, ": a cache is null");
    sequences.push_back(&BackEnd::sequence(*cache));
    const DeviceFormat& first = sequences.front()->device_format();
    const DeviceFormat& own = sequences.back()->device_format();
    require(own.device == first.device && own.host->heads == first.host->heads &&
                own.host->keys.dim() == first.host->keys.dim() &&
                own.host->options == first.host->options,
            operation, ": cache ", sequences.size() - 1,
            " has another shape, other options or another device than the first");
  }
  return sequences;
}

class Batch {
 public:
  Batch(cuda::Caches caches, const cuda::Call& call, std::string_view operation)
      : operation_(operation),
        sequences_(sequences_of(caches, operation)),
        format_(sequences_.front()->format()),
        plan_(sequences_.front()->device_format().plan),
        queue_{sequences_.front()->device_format().device, call.stream},
        scope_(queue_.device),
        capturing_(queue_.capturing()),
        checking_(call.check && !capturing_) {
    if (capturing_) return;
    for (const Sequence* sequence : sequences_) sequence->use(call.stream);
  }

  void check_tokens(const cuda::Input& keys, const cuda::Input& values) {
    require(!capturing_, operation_,
            ": adding tokens cannot be captured in a graph, since the host ",
            "keeps the list of pages; capture attend alone");
    std::vector<Sequence*> sorted = sequences_;
    std::ranges::sort(sorted);
    require(std::ranges::adjacent_find(sorted) == sorted.end(), operation_,
            ": a cache is named twice");
    check_input(keys, "keys", format_.heads, keys.tokens, format_.keys.dim());
    check_input(values, "values", format_.heads, keys.tokens, format_.values.dim());
    for (const Sequence* sequence : sequences_) {
      require(keys.tokens <= cuda::kMaxTokens - sequence->size(), operation_, ": a cache can hold ",
              cuda::kMaxTokens, " tokens");
    }
  }

  void check_queries(const cuda::Input& queries, size_t tokens, float gain) {
    require(queries.heads > 0 && queries.heads % format_.heads == 0, operation_,
            ": queries must have a multiple of ", format_.heads, " heads, got ", queries.heads);
    require(tokens <= cuda::kMaxTokens && queries.heads <= kRowsAtOnce, operation_,
            ": the queries have too many tokens or heads");
    check_input(queries, "queries", queries.heads, tokens, format_.keys.dim(), gain);
  }

  // `added` tokens are to be appended first. `out` has `columns` for each query.
  void check_attention(const cuda::Input& queries, size_t added, const cuda::Output& out,
                       size_t columns, const AttentionOptions& options) {
    check_queries(queries, queries.tokens, scale_of(options));
    check_shape({out.data, out.type, out.sequences, out.heads, out.tokens, out.dim,
                 out.token_stride, out.head_stride, out.sequence_stride},
                "results", queries.heads, queries.tokens, columns);
    for (const Sequence* sequence : sequences_) {
      check_options(options, operation_, queries.heads, queries.tokens, sequence->start(),
                    sequence->size() + added);
    }
  }

  // Checks the values of all the input whose shape has been checked.
  void check_values() const {
    if (!checking_) return;
    const Faults faults(queue_, inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      find_fault(queue_, inputs_[i], kMaxHeadNorm / std::abs(uses_[i].gain), faults.of(i));
    }
    const auto found = faults.first(inputs_);
    if (!found) return;
    const cuda::Input& tensor = inputs_[found->tensor];
    const std::string where = concat(operation_, ", sequence ", found->sequence);
    const Heads one({found->bytes.data(), tensor.type, tensor.tokens, tensor.dim, 0}, tensor.heads,
                    0);
    std::vector<float> values(tensor.dim);
    const Use& use = uses_[found->tensor];
    detail::Input{one, where, use.noun}.read(found->head, found->token, values.data(), use.gain);
    fail(where, ": the ", use.noun, " reach the limit on their length, ", kMaxHeadNorm);
  }

  // Lets `change` add this many tokens to all the caches or to none; see the CPU's `transact`.
  template <class Change>
  void transact(size_t tokens, const Change& change) const {
    std::vector<std::pair<size_t, std::optional<Sequence::Saved>>> before;
    const bool deep = tokens > 1 || sealing(1);
    for (const Sequence* sequence : sequences_) {
      before.emplace_back(sequence->size(), deep ? std::optional(sequence->save()) : std::nullopt);
    }
    try {
      if (tokens > 0) change();
    } catch (...) {
      for (size_t i = 0; i < sequences_.size(); ++i) {
        auto& [size, saved] = before[i];
        saved ? sequences_[i]->restore(std::move(*saved)) : sequences_[i]->crop(size);
      }
      throw;
    }
  }

  void stage(const cuda::Input& keys, const cuda::Input& values) const {
    in_groups([&](size_t first, size_t count) {
      StageJob job{
          plan_, some_sequences(keys, first, count), some_sequences(values, first, count), {}};
      for (size_t i = 0; i < count; ++i)
        job.sequences[i] = sequences_[first + i]->grow(keys.tokens);
      gpu::stage(queue_, job);
    });
  }

  void settle(const std::optional<cuda::Input>& queries) const {
    if (sealing(0)) {
      for (size_t i = 0; i < sequences_.size(); ++i) {
        sequences_[i]->settle(queries ? some_sequences(*queries, i, 1) : queries);
      }
    } else if (queries && format_.options.balance) {
      std::vector<float*> energies;  // All are allocated before any is changed.
      for (Sequence* sequence : sequences_) energies.push_back(sequence->writable_energy());
      in_groups([&](size_t first, size_t count) {
        ObserveJob job{some_sequences(*queries, first, count), plan_.heads, {}};
        std::copy_n(&energies[first], count, job.energies);
        observe(queue_, job);
      });
    }
  }

  void attend(const cuda::Input& queries, const cuda::Output& out, const AttentionOptions& options,
              bool logits) const {
    AttentionJob job{};
    job.plan = plan_;
    job.logits = logits;
    job.group = static_cast<int>(queries.heads / format_.heads);
    job.scale = scale_of(options);
    job.softcap = options.softcap.value_or(0);
    job.causal = options.causal;
    job.window = static_cast<int>(std::min(options.window.value_or(SIZE_MAX), cuda::kMaxTokens));
    job.sinks = options.sinks.empty() ? nullptr : options.sinks.data();
    job.mask_columns = options.mask ? static_cast<int>(options.mask->dim) : -1;
    job.mask_stride = options.mask && options.mask->count > 1 ? options.mask->stride : 0;
    in_groups([&](size_t first, size_t count) {
      for (size_t i = 0; i < count; ++i) job.tables[i] = sequences_[first + i]->table();
      const size_t step = std::max<size_t>(kRowsAtOnce / (count * queries.heads), 1);
      for (size_t token = 0; token < queries.tokens; token += step) {
        const size_t tokens = std::min(step, queries.tokens - token);
        job.queries = slice(some_sequences(queries, first, count), token, tokens);
        job.out = slice(some_sequences(out, first, count), token, tokens);
        job.later = static_cast<int>(queries.tokens - token - tokens);
        if (options.mask) {
          job.mask =
              static_cast<const uint8_t*>(options.mask->row(job.mask_stride != 0 ? token : 0));
        }
        run_passes(job, std::span(sequences_).subspan(first, count));
      }
    });
  }

  [[nodiscard]] size_t value_dim() const { return format_.values.dim(); }
  [[nodiscard]] size_t longest() const {
    return std::ranges::max(sequences_, {}, &Sequence::size)->size();
  }

 private:
  struct Use {
    std::string_view noun;
    float gain;
  };

  [[nodiscard]] float scale_of(const AttentionOptions& options) const {
    return options.scale.value_or(1 / std::sqrt(static_cast<float>(format_.keys.dim())));
  }

  [[nodiscard]] bool sealing(size_t tokens) const {
    return std::ranges::any_of(sequences_,
                               [&](const Sequence* each) { return each->may_seal_after(tokens); });
  }

  template <class Visit>
  void in_groups(const Visit& visit) const {
    for (size_t first = 0; first < sequences_.size(); first += kMaxBatch) {
      visit(first, std::min(kMaxBatch, sequences_.size() - first));
    }
  }

  void check_shape(const cuda::Input& tensor, std::string_view noun, size_t heads, size_t tokens,
                   size_t dim) const {
    require(tensor.sequences == sequences_.size() && tensor.heads == heads &&
                tensor.tokens == tokens && tensor.dim == dim,
            operation_, ": ", noun, " must have shape (", sequences_.size(), ", ", heads, ", ",
            tokens, ", ", dim, "), got (", tensor.sequences, ", ", tensor.heads, ", ",
            tensor.tokens, ", ", tensor.dim, ")");
    check_type(tensor, operation_, noun);
  }

  void check_input(const cuda::Input& tensor, std::string_view noun, size_t heads, size_t tokens,
                   size_t dim, float gain = 1) {
    check_shape(tensor, noun, heads, tokens, dim);
    if (!checking_) return;
    inputs_.push_back(tensor);
    uses_.push_back({noun, gain});
  }

  void run_passes(AttentionJob& job, std::span<Sequence* const> sequences) const {
    size_t coded = capturing_ ? kCapturedPages : 0;
    size_t exact = 1;
    for (const Sequence* sequence : sequences) {
      coded = std::max(coded, sequence->coded_pages());
      exact = std::max(exact, sequence->slots().size() - sequence->coded_pages());
    }
    const FirstPass tiles = attention_on_tiles(plan_);
    const bool few = job.rows() <= kFewRows && attends_on_codes(plan_);
    const FirstPass codes = few ? attention_on_codes(plan_) : tiles;
    const size_t heads = sequences.size() * format_.heads;
    const size_t processors = queue_.multiprocessors();
    const auto splits = [&](const FirstPass& pass, size_t pages) {
      return choose_splits(pass, processors, heads * ceil_div(job.rows(), pass.rows), pages);
    };
    job.coded_splits = splits(codes, coded);
    job.exact_splits = splits(tiles, exact);

    const size_t floats = job.logits ? 0 : heads * job.rows() * job.splits() * job.partial_size();
    const Memory partials(queue_, floats * sizeof(float));
    job.partials = partials.data<float>();
    if (few) codes.run(queue_, job, 0, job.coded_splits);
    tiles.run(queue_, job, few ? job.coded_splits : 0, job.splits());
    if (!job.logits) merge_splits(queue_, job);
  }

  std::string_view operation_;
  std::vector<Sequence*> sequences_;
  const PageFormat& format_;
  const PagePlan& plan_;
  Queue queue_;
  DeviceScope scope_;
  bool capturing_;
  bool checking_;
  std::vector<cuda::Input> inputs_;  // Those whose values are to be checked.
  std::vector<Use> uses_;
};

}  // namespace
}  // namespace rotaq::detail::gpu

namespace rotaq::cuda {

namespace gpu = detail::gpu;

void append(Caches caches, const Input& keys, const Input& values,
            const std::optional<Input>& queries, const Call& call) {
  gpu::Batch batch(caches, call, "cuda.append");
  batch.check_tokens(keys, values);
  if (queries) batch.check_queries(*queries, keys.tokens, 1);
  batch.check_values();
  batch.transact(keys.tokens, [&] {
    for (size_t first = 0; first < keys.tokens; first += gpu::kAppendStep) {
      const size_t count = std::min(gpu::kAppendStep, keys.tokens - first);
      batch.stage(gpu::slice(keys, first, count), gpu::slice(values, first, count));
      batch.settle(queries ? gpu::slice(*queries, first, count) : queries);
    }
  });
}

void attend(Caches caches, const Input& queries, const Output& out, const AttentionOptions& options,
            const Call& call) {
  gpu::Batch batch(caches, call, "cuda.attend");
  batch.check_attention(queries, 0, out, batch.value_dim(), options);
  batch.check_values();
  batch.attend(queries, out, options, false);
}

void extend(Caches caches, const Input& queries, const Input& keys, const Input& values,
            const Output& out, const AttentionOptions& options, const Call& call) {
  gpu::Batch batch(caches, call, "cuda.extend");
  batch.check_tokens(keys, values);
  batch.check_queries(queries, keys.tokens, 1);
  batch.check_attention(queries, keys.tokens, out, batch.value_dim(), options);
  batch.check_values();
  batch.transact(keys.tokens, [&] {
    batch.stage(keys, values);
    batch.attend(queries, out, options, false);
    batch.settle(queries);
  });
}

void logits(Caches caches, const Input& queries, const Output& out, const AttentionOptions& options,
            const Call& call) {
  gpu::Batch batch(caches, call, "cuda.logits");
  batch.check_attention(queries, 0, out, std::clamp(out.dim, batch.longest(), kMaxTokens), options);
  batch.check_values();
  batch.attend(queries, out, options, true);
}

}  // namespace rotaq::cuda
