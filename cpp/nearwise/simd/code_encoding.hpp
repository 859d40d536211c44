// Rounding rows to int8 codes, with a row in each lane of a vector.
#pragma once

#include "nearwise/simd/code_table.hpp"
#include "nearwise/simd/vector.hpp"

namespace nearwise::simd {
namespace {

using Floats = Vector<float>;
// Unsigned, since a sum may wrap before it is complete.
using Words = Vector<Word>;
constexpr Index kWords = kLanes<float>;

// x86 multiplies unsigned bytes by signed ones, and saturates a sum of two products at 32,767. A
// query's codes are raised by this much, and 2 × 180 × 90 is just below.
constexpr int kLevels = 90;
// The codes that share a 16-bit sum have a norm of at most 181, so by Cauchy-Schwarz it cannot
// overflow. Rounding 32 values adds under 3 to their norm.
constexpr float kMaxSharedNorm = 181 - 3;
// The least scale and residual. It keeps every product of a scan a normal float32.
constexpr float kSmallest = 0x1p-40F;

// Where an item's first word of a stage is.
constexpr Index place(const CodeStage& stage, Index item) {
  return stage.first_word + item / kCodePanelItems * stage.panel_words + item % kCodePanelItems;
}
constexpr Index kRestLine = kCodePanelItems;
constexpr Index kSumLines = 2 * kCodePanelItems;
constexpr Index code_lines(const CodeStage& stage) {
  return kSumLines + stage.n_runs * kCodePanelItems;
}
constexpr Index kRunGroups = kRunAxes / kGroupAxes;

inline Floats as_floats(Words integers) {
  return __builtin_convertvector(Integers<float>(integers), Floats);
}

inline Floats finest_scale(const CodeStage& stage, const float* values, Index width) {
  Floats largest{};
  Floats longest_sq{};
  for (Index first = 0; first < stage.n_groups; first += kRunGroups) {
    Floats squares[kGroupAxes] = {};
    for (Index group = first; group < smaller(stage.n_groups, first + kRunGroups); ++group) {
      NEARWISE_UNROLLED for (Index part = 0; part < kGroupAxes; ++part) {
        const Floats value = load(values + (group * kGroupAxes + part) * width);
        largest = larger(largest, larger(value, -value));
        squares[part] += value * value;
      }
    }
    longest_sq = larger(longest_sq, larger(squares[0] + squares[1], squares[2] + squares[3]));
  }
  return larger(larger(largest / float{kLevels}, square_root<float>(longest_sq) / kMaxSharedNorm),
                splat(kSmallest));
}

// Returns the squared norm of the approximation, and adds that of what it loses to `lost_sq`.
inline Floats encode_stage(const CodeStage& stage, const float* values, Index width, Word* panel,
                           Floats& lost_sq) {
  // Adding this rounds to a whole number, and leaves that number in the lowest bits.
  constexpr float kRounder = 0x1.8p23F;
  const Floats scale = finest_scale(stage, values, width);
  const Floats to_steps = 1 / scale;
  Words code_squares{};
  for (Index run = 0; run < stage.n_runs; ++run) {
    Words sums[2] = {};
    const Index end = smaller(stage.n_groups, (run + 1) * kRunGroups);
    for (Index group = run * kRunGroups; group < end; ++group) {
      Words bytes{};
      NEARWISE_UNROLLED for (Index part = 0; part < kGroupAxes; ++part) {
        const Floats value = load(values + (group * kGroupAxes + part) * width);
        const Floats shifted = value * to_steps + kRounder;
        const Floats lost = value - (shifted - kRounder) * scale;
        const Words code = Words(shifted) - Words(splat(kRounder));
        lost_sq += lost * lost;
        code_squares += code * code;
        sums[part / 2] += code;
        bytes |= (code & 0xff) << (8 * part);
      }
      store(panel + code_lines(stage) + group * kCodePanelItems, bytes);
    }
    store(panel + kSumLines + run * kCodePanelItems, (sums[0] & 0xffff) | sums[1] << 16);
  }
  store(panel, scale);
  return scale * scale * as_floats(code_squares);
}

inline void encode(const CodeLayout& layout, const float* values, Index width, float relative_error,
                   Word* chunk) {
  for (Index item = 0; item < width; item += kWords) {
    Floats norm_sq{};
    Floats lost_sq{};
    for (int number = layout.n_stages - 1; number >= 0; --number) {
      const CodeStage& stage = layout.stages[number];
      Word* panel = chunk + place(stage, item);
      store(panel + kRestLine, square_root<float>(norm_sq));
      const float* own = values + stage.first_group * kGroupAxes * width + item;
      norm_sq += encode_stage(stage, own, width, panel, lost_sq);
    }
    const Floats lost = square_root<float>(lost_sq);
    const Floats residual = lost + relative_error * (square_root<float>(norm_sq) + lost);
    store(chunk + item, norm_sq);
    // The factor covers the rounding of this sum, and of a scan's sum of radius and residuals.
    store(chunk + kFirstResidualWord + item, residual * (1 + 0x1p-7F) + kSmallest);
  }
}

}  // namespace
}  // namespace nearwise::simd
