// Attention of four rows to coded pages, for a step of decoding. Memory is to be the only limit, so
// each code is read once, by asynchronous copies, and goes from registers to the tensor cores.
//
// Warps work alone, each on its own pages, two at a time: the four halves of those are the four
// words that the lanes of a quad sum over. A pair's values arrive while its keys are scored, and
// the next pair's keys while the values are summed.

#include <algorithm>

#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/levels.cuh"

namespace rotaq::detail::gpu {
namespace {

constexpr int kLine = 128;  // The bytes of 32 words.

// The plane that each of the first four members of Words is.
constexpr int plane_of(int member, int width) {
  return member == 0 || member + width < 4 ? 0 : member + width - 4;
}

// kUnits is the larger head size, in units of 128 coordinates.
template <int kUnits>
struct Shape {
  static constexpr int kWords = 4 * kUnits;
  static constexpr int kWarps = 4 / kUnits;
  static constexpr int kBlocks = 3;  // On one multiprocessor.

  // The keys or the values of a pair of pages. The planes are lines of 32 words, by the lane of a
  // quad that reads them, by that lane's turn, and by the member of Words.
  struct Buffer {
    // Turning each lane's lines by 32 bytes more keeps the lanes in different banks.
    __device__ uint4& piece(int reader, int turn, int member, int index) {
      return planes[reader][turn][member][(index + 2 * reader) % 8];
    }

    uint4 planes[4][kWords][4][8];
    Bfloat scales[2][kTokens];
    Bfloat means[2][kUnits * 128];
  };

  struct Memory {
    Buffer buffers[2];
    // Digits, or before those the two vectors that a rotation needs.
    alignas(16) uint8_t spare[kUnits * SharedDigits::kBytes];
  };
};

// A word of 32 coordinates, in either run. One past the end stands for the last.
struct Word {
  __device__ Word(const CodecPlan& codec, int number)
      : run(codec.run_at(min(32 * number, codec.dim() - 32))),
        index(min(number, codec.dim() / 32 - 1) - run.first / 32) {}

  const RunPlan& run;
  int index;
};

// Two consecutive pages of one balance. If there is only one, it stands twice, with no tokens the
// second time.
struct Pair {
  __device__ Pair(const Entry* entries, int left) : pages{entries[0], entries[left > 1 ? 1 : 0]} {
    if (left == 1 || pages[0].factors != pages[1].factors) {
      pages[1] = pages[0];
      pages[1].first = pages[1].end;
    }
  }

  __device__ int count() const { return pages[1].first < pages[1].end ? 2 : 1; }

  Entry pages[2];
};

template <int kUnits>
class Stream {
  using Buffer = typename Shape<kUnits>::Buffer;
  using Memory = typename Shape<kUnits>::Memory;
  static constexpr int kWords = Shape<kUnits>::kWords;
  // A lane has a logit for its row and token 4 * quad() + r of each half of each page.
  using Logits = float[4][4];

 public:
  __device__ Stream(const AttentionJob& job, const Head& head, int first_row, int size)
      : job_(job),
        plan_(job.plan),
        head_(head),
        first_row_(first_row),
        sight_(job, size, first_row + in_quad()),
        memory_(reinterpret_cast<Memory*>(shared_memory())[warp()]) {}

  __device__ void run(const Entry* entries, int left) {
    if (left == 0) return;
    Pair pair(entries, left);
    copy_keys(pair, memory_.buffers[0]);
    read_query();
    bool renewed = true;
    // For the logits alone, the keys take both buffers in turn.
    for (int turn = 0; left > 0; turn ^= job_.logits ? 1 : 0) {
      Buffer& keys = memory_.buffers[turn];
      Buffer& other = memory_.buffers[turn ^ 1];
      entries += pair.count();
      left -= pair.count();
      if (!job_.logits) copy_values(pair, other);
      const Pair next = left > 0 ? Pair(entries, left) : pair;
      if (job_.logits) left > 0 ? copy_keys(next, other) : end_copy_group();
      if (renewed) round_queries(pair.pages[0].factors);
      wait_for_copies<1>();
      __syncwarp();
      Logits logits;
      score(keys, logits);
      hide(pair, logits);
      __syncwarp();
      if (job_.logits) {
        write_logits(pair, logits);
      } else {
        left > 0 ? copy_keys(next, keys) : end_copy_group();
        wait_for_copies<1>();
        __syncwarp();
        add_values(other, weigh(other, logits));
        __syncwarp();
      }
      renewed = next.pages[0].factors != pair.pages[0].factors;
      pair = next;
    }
  }

  // The block's warps merge their results, and write the split's.
  __device__ void finish(int split) {
    constexpr int kSize = kPartialHeader + 128 * kUnits;
    const auto partial_of = [](int warp, int row) {
      return reinterpret_cast<float*>(reinterpret_cast<Memory*>(shared_memory()) + warp) +
             row * kSize;
    };
    float* mine = partial_of(warp(), in_quad());
    const float total = sum_lanes<16, 4>(total_);
    const float offset = sum_lanes<16, 4>(offset_);
    if (quad() == 0) mine[0] = peak_, mine[1] = total;
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        mine[kPartialHeader + 32 * w + 4 * quad() + r] =
            (sums_[w][r] + offset) * Word(plan_.values, w).run.step;
      }
    }
    __syncthreads();
    for (int row = warp(); row < min(kDigitVectors, job_.rows() - first_row_); row += warps()) {
      float peak = -INFINITY;
      for (int w = 0; w < warps(); ++w) peak = fmaxf(peak, partial_of(w, row)[0]);
      for (int i = lane(); i < job_.partial_size(); i += kLanes) {
        float sum = 0;
        for (int w = 0; w < warps(); ++w) {
          sum = fmaf(weight_of(partial_of(w, row)[0], peak), partial_of(w, row)[i], sum);
        }
        head_.partial(first_row_ + row, split)[i] = i == 0 ? peak : sum;
      }
    }
  }

 private:
  // In a copy of planes, eight lanes take the line of each member of Words.
  template <class Offset, class Target>
  __device__ void copy_planes(const CodecPlan& codec, const uint8_t* side, const Offset& offset,
                              const Target& target) const {
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      const Word word(codec, w);
      const int plane = plane_of(lane() / 8, word.run.width);
      if (32 * w >= codec.dim() || (plane == 0 && lane() >= 8)) continue;
      const uint8_t* planes = side + plan_.planes_at + word.run.offset * kTokens + lane() % 8 * 16;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        start_copy(planes + static_cast<int>(offset(word, half, plane)), &target(w, half));
      }
    }
  }

  __device__ void copy_keys(const Pair& pair, Buffer& buffer) const {
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      const uint8_t* page = coded_head(plan_, pair.pages[p].page, head_.index);
      copy_planes(
          plan_.keys, page,
          [](const Word& word, int half, int plane) {
            return word.run.layout().key_word(word.index, plane) + half * kLine;
          },
          [&](int w, int half) -> uint4& {
            return buffer.piece(w % 4, (2 * p + half) * kUnits + w / 4, lane() / 8, lane() % 8);
          });
      if (lane() < kTokens / 8) start_copy(page + 16 * lane(), &buffer.scales[p][8 * lane()]);
      if (plan_.center && 8 * lane() < plan_.keys.dim()) {
        start_copy(page + plan_.mean_at + 16 * lane(), &buffer.means[p][8 * lane()]);
      }
    }
    end_copy_group();
  }

  __device__ void copy_values(const Pair& pair, Buffer& buffer) const {
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      const uint8_t* side = coded_head(plan_, pair.pages[p].page, head_.index) + plan_.values_at;
      copy_planes(
          plan_.values, side,
          [](const Word& word, int half, int plane) {
            return word.run.layout().value_word(half, plane, 32 * word.index);
          },
          [&](int w, int half) -> uint4& {
            return buffer.piece(2 * p + half, w, lane() / 8, lane() % 8);
          });
      if (lane() < kTokens / 8) start_copy(side + 16 * lane(), &buffer.scales[p][8 * lane()]);
    }
    end_copy_group();
  }

  // For the product with a page's mean, a lane keeps eight channels of each 64 of its row.
  __device__ void read_query() {
    const Vector<const void> query = head_.query(min(first_row_ + in_quad(), job_.rows() - 1));
#pragma unroll
    for (int i = 0; i < 16 * kUnits; ++i) {
      const int channel = i / 8 * 64 + 8 * quad() + i % 8;
      query_[i] = channel < plan_.keys.dim() ? job_.scale * query[channel] : 0;
    }
  }

  __device__ void round_queries(const Bfloat* factors) {
    const int dim = plan_.keys.dim();
#pragma unroll 1
    for (int row = 0; row < kDigitVectors; ++row) {
      const float* rotated = head_.prepare(min(first_row_ + row, job_.rows() - 1), true, factors,
                                           reinterpret_cast<float*>(memory_.spare));
      const auto column = [&](int i) { return rotated[i] * plan_.keys.run_at(i).step; };
      const float largest = largest_of(dim, column);
      const float factor = Rounding::factor_for(largest);
      int values[kWords];
      int sum = 0;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        values[w] = 32 * w < dim ? __float2int_rn(factor * column(32 * w + lane())) : 0;
        sum += values[w];
      }
      sum = __reduce_add_sync(kAllLanes, sum);
      if (in_quad() == row) rounding_ = Rounding::of(largest, sum);
      __syncwarp();
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        SharedDigits::put(values[w], row, w % 4, lane(),
                          memory_.spare + w / 4 * SharedDigits::kBytes);
      }
      __syncwarp();
      if (quad() / 2 != row) continue;
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        digits_[unit] = SharedDigits::get(memory_.spare + unit * SharedDigits::kBytes);
      }
    }
  }

  __device__ float times_mean(const Bfloat* mean) const {
    float sum = 0;
#pragma unroll
    for (int eight = 0; eight < 2 * kUnits; ++eight) {
      const int channel = 64 * eight + 8 * quad();
      if (channel >= plan_.keys.dim()) break;
      const uint4 pairs = *reinterpret_cast<const uint4*>(mean + channel);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sum = fmaf(query_[8 * eight + i], bfloat_of(row_of(pairs, i / 2), i % 2), sum);
      }
    }
    return sum_lanes<16, 4>(sum);
  }

  __device__ static float bfloat_of(uint32_t pair, int which) {
    return __uint_as_float(which == 0 ? pair << 16 : pair & 0xFFFF0000);
  }

  // The scales of this lane's tokens in a half of a page.
  __device__ static void load_scales(const Buffer& buffer, int half, float (&scales)[4]) {
    const uint2 pairs =
        *reinterpret_cast<const uint2*>(&buffer.scales[half / 2][half % 2 * 32 + 4 * quad()]);
#pragma unroll
    for (int r = 0; r < 4; ++r) scales[r] = bfloat_of(r < 2 ? pairs.x : pairs.y, r % 2);
  }

  __device__ static Words load_words(Buffer& buffer, int turn) {
    const auto load = [&](int member) { return buffer.piece(in_quad(), turn, member, quad()); };
    return {load(0), load(1), load(2), load(3), {}};
  }

  // A word past the keys' end holds anything, and meets digits that are zero.
  __device__ void score(Buffer& keys, Logits& logits) const {
    float mean = 0;
#pragma unroll
    for (int half = 0; half < 4; ++half) {
      if (half % 2 == 0 && plan_.center) mean = times_mean(keys.means[half / 2]);
      Products products;
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const int w = 4 * unit + in_quad();
        const Word word(plan_.keys, w);
        Words words = load_words(keys, half * kUnits + unit);
        if (word.index > 0) {
          words.before = keys.piece((w - 1) % 4, half * kUnits + (w - 1) / 4, 3, quad());
        }
        products.add(Levels::along_words(words, table_of(plan_.keys, w)), digits_[unit]);
      }
      float scales[4];
      load_scales(keys, half, scales);
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float dot = fmaf(products.of_row<int>(r), rounding_.gain, rounding_.offset);
        logits[half][r] = fmaf(scales[r], dot, mean);
      }
    }
  }

  __device__ static ByteTable table_of(const CodecPlan& codec, int w) {
    return Word(codec, w).run.bytes;
  }

  template <class Visit>
  __device__ static void each_token(const Pair& pair, const Visit& visit) {
#pragma unroll
    for (int half = 0; half < 4; ++half) {
      const Entry& page = pair.pages[half / 2];
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const int position = page.first + half % 2 * 32 + 4 * quad() + r;
        visit(half, r, position, position < page.end);
      }
    }
  }

  __device__ void hide(const Pair& pair, Logits& logits) const {
    if (job_.softcap > 0) {
      each_token(pair, [&](int half, int r, int /*position*/, bool /*exists*/) {
        logits[half][r] = capped(logits[half][r], job_.softcap);
      });
    }
    const int first = pair.pages[0].first;
    const int end = pair.pages[1].end;
    if (end - first == 2 * kTokens && sight_.sees_all(first, end - 1)) return;
    each_token(pair, [&](int half, int r, int position, bool exists) {
      if (!exists || !sight_.sees(position)) logits[half][r] = -INFINITY;
    });
  }

  __device__ void write_logits(const Pair& pair, const Logits& logits) const {
    if (first_row_ + in_quad() >= job_.rows()) return;
    const Vector<void> out = head_.out(first_row_ + in_quad());
    const int columns = static_cast<int>(job_.out.dim);
#pragma unroll
    for (int half = 0; half < 4; ++half) {
      const Entry& page = pair.pages[half / 2];
      const int position = page.first + half % 2 * 32 + 4 * quad();
      out.set_four(position, min(page.end, columns) - position, logits[half]);
    }
  }

  // What the sums so far are to be multiplied by, and the pair's products before they are added.
  struct Gains {
    float old;
    float fresh;
  };

  // Leaves the digits of each token's weight times its value's scale.
  __device__ Gains weigh(const Buffer& values, Logits& logits) {
    float peak = peak_;
#pragma unroll
    for (int i = 0; i < 16; ++i) peak = fmaxf(peak, logits[i / 4][i % 4]);
    peak = max_lanes<16, 4>(peak);
    const float decay = weight_of(peak_, peak);
    peak_ = peak;
    total_ *= decay;
    uint32_t largest = 0;  // The bits of positive floats are in order, with NaN on top.
#pragma unroll
    for (int half = 0; half < 4; ++half) {
      float scales[4];
      load_scales(values, half, scales);
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float weight = weight_of(logits[half][r], peak);
        total_ += weight;
        logits[half][r] = weight * scales[r];
        largest = max(largest, __float_as_uint(logits[half][r]));
      }
    }
    const float top = fold<16, 4>(__uint_as_float(largest), larger);
    const float factor = Rounding::factor_for(top);
    int sum = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int value = __float2int_rn(factor * logits[i / 4][i % 4]);
      sum += value;
      // The bit of a value word whose token is 4 * quad() + i % 4.
      static_assert(token_of_bit(8 * 3 + 5) == 4 * 5 + 3);
      SharedDigits::put(value, in_quad(), i / 4, 8 * (i % 4) + quad(), memory_.spare);
    }
    __syncwarp();
    const Rounding rounding = Rounding::of(top, sum);
    offset_ = fmaf(offset_, decay, rounding.offset);
    return {decay, rounding.gain};
  }

  __device__ void add_values(Buffer& values, Gains gains) {
    const Digits digits = SharedDigits::get(memory_.spare);
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      if (32 * w >= plan_.values.dim()) break;
      Words words = load_words(values, w);
      if (quad() > 0 || Word(plan_.values, w).index > 0) {
        words.before = values.piece(in_quad(), quad() > 0 ? w : w - 1, 3, quad() + 7);
      }
      Products products;
      products.add(Levels::across_words(words, table_of(plan_.values, w)), digits);
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        sums_[w][r] = fmaf(products.of_row<int>(r), gains.fresh, sums_[w][r] * gains.old);
      }
    }
  }

  const AttentionJob& job_;
  const PagePlan& plan_;
  const Head& head_;
  int first_row_;
  Sight sight_;
  Memory& memory_;

  // Of the row first_row_ + in_quad(), but for the digits, which are the lane's share of all four.
  float query_[16 * kUnits];
  Digits digits_[kUnits] = {};
  Rounding rounding_;
  float peak_ = -INFINITY;
  float total_ = 0;             // This lane's share, as `offset_` is.
  float offset_ = 0;            // What is missing from each of the sums.
  float sums_[kWords][4] = {};  // Coordinate 4 * quad() + r of each word.
};

template <int kUnits>
__global__ void __launch_bounds__(Shape<kUnits>::kWarps* kLanes, Shape<kUnits>::kBlocks)
    attend_codes(const __grid_constant__ AttentionJob job) {
  // Blocks that read the same pages are neighbours, and so share them in the cache.
  const int tiles = (job.rows() + kDigitVectors - 1) / kDigitVectors;
  const int split = blockIdx.x / tiles % job.coded_splits;
  const Head head(job, blockIdx.x / tiles / job.coded_splits);
  const Table table = *job.tables[head.sequence];
  const int pages = table.first_recent - table.first_coded;
  const auto start = [&](int part) {
    return min(pages, 2 * part_start((pages + 1) / 2, part, job.coded_splits * warps()));
  };
  const int part = split * warps() + warp();
  Stream<kUnits> stream(job, head, blockIdx.x % tiles * kDigitVectors, table.size);
  stream.run(table.entries + table.first_coded + start(part), start(part + 1) - start(part));
  if (!job.logits) stream.finish(split);
}

template <int kUnits>
void run(const Queue& queue, const AttentionJob& job, int /*first*/, int /*end*/) {
  constexpr size_t kWarps = Shape<kUnits>::kWarps;
  const size_t blocks = job.queries.sequences * job.plan.heads * job.coded_splits *
                        ceil_div(job.rows(), kDigitVectors);
  queue.launch(attend_codes<kUnits>,
               {blocks, kWarps * kLanes, kWarps * sizeof(typename Shape<kUnits>::Memory)}, job);
}

template <int kUnits>
constexpr FirstPass kPass{kDigitVectors, 2 * Shape<kUnits>::kWarps, Shape<kUnits>::kBlocks,
                          run<kUnits>};

}  // namespace

bool attends_on_codes(const PagePlan& plan) {
  const auto fits = [](const CodecPlan& codec) {
    return codec.narrow() && codec.dim() % 32 == 0 && codec.runs[0].count % 32 == 0;
  };
  return fits(plan.keys) && fits(plan.values);
}

FirstPass attention_on_codes(const PagePlan& plan) {
  return std::max(plan.keys.dim(), plan.values.dim()) <= 128 ? kPass<1> : kPass<2>;
}

}  // namespace rotaq::detail::gpu
