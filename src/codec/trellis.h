#pragma once

// The trellis. A width of w bits has 2^(w+1) levels, and level i belongs to subset i % 4. Each
// coordinate stores one path bit and the w - 1 bits of i / 4. Its subset follows from the last
// four path bits, so decoding has no serial chain. The path bits before a run's first are zero.

namespace rotaq::detail {

inline constexpr unsigned kTrellisStates = 8;

// Each bit of the subset is the parity of some path bits: bit k of a mask stands for the path bit
// of k coordinates before. This is Ungerboeck's eight-state code.
inline constexpr unsigned kSubsetHighMask = 013;
inline constexpr unsigned kSubsetLowMask = 004;

constexpr unsigned nibble_parity(unsigned bits) { return (0x6996U >> bits) & 1; }

// The subset for the last four path bits, the newest in bit 0.
constexpr unsigned trellis_subset(unsigned history) {
  return 2 * nibble_parity(history & kSubsetHighMask) + nibble_parity(history & kSubsetLowMask);
}

}  // namespace rotaq::detail
