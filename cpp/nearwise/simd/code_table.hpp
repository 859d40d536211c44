// The interface of the int8 kernels. As in table.hpp, no function is defined here.
#pragma once

#include "nearwise/support/types.hpp"

namespace nearwise::simd {

// The codes of a group of axes, a float, or two 16-bit sums.
using Word = std::uint32_t;

// One instruction multiplies this many bytes of each item, and adds them into its 32-bit lane.
constexpr Index kGroupAxes = 4;
// Without such an instruction, a run of this many axes is summed in 16 bits, each half of a group
// by itself.
constexpr Index kRunAxes = 64;
constexpr Index kCodePanelItems = 16;
constexpr Index kCodeChunkItems = 128;
constexpr Index kCodeStripRows = 6;
constexpr int kMaxCodeStages = 12;

// Within a stage, a row is approximated by scale × codes. A panel has a line of kCodePanelItems
// words for the scales, one for the norms of the later stages, one for each run's sums of codes,
// and one for each group's codes.
struct CodeStage {
  Index first_group;
  Index n_groups;
  Index n_runs;
  Index first_word;  // in a chunk
  Index panel_words;
};

// A chunk has the items' squared norms, their residuals, and then each stage's panels. It is the
// same on every CPU, so that it can be saved.
struct CodeLayout {
  int n_stages;
  CodeStage stages[kMaxCodeStages];
  Index n_groups;
  Index chunk_words;
};
constexpr Index kFirstResidualWord = kCodeChunkItems;
constexpr Index kFirstStageWord = 2 * kCodeChunkItems;

// Some queries, as a scan reads them.
struct CodedStrip {
  Index n_rows;
  Word* groups;  // [group][kCodeStripRows]
  float doubled_scales[kMaxCodeStages][kCodeStripRows];
  float doubled_rests[kMaxCodeStages][kCodeStripRows];
  float norms_sq[kCodeStripRows];
  float residuals[kCodeStripRows];
};

struct CodeHit {
  float distance;  // between the two approximations
  float item_residual;
  std::uint16_t row;   // in the strip
  std::uint16_t item;  // in the chunk
};

struct CodeKernels {
  // Codes the first `width` items of a chunk, a multiple of a vector's lanes, from `values`, which
  // is [axis][item]. A residual also covers an error of `relative_error` times the row's norm.
  void (*encode)(const CodeLayout&, const float* values, Index width, float relative_error,
                 Word* chunk);
  // Puts an item of a chunk in a row of a strip.
  void (*load_query)(const CodeLayout&, const Word* chunk, Index item, Index row, CodedStrip&);
  // Lists the pairs whose approximations are nearer than both residuals plus the larger radius,
  // and returns how many. `hits` has room for every pair.
  Index (*scan)(const CodeLayout&, const CodedStrip&, const float* query_radii, const Word* chunk,
                const float* item_radii, CodeHit* hits);
};

extern const CodeKernels avx2_codes;
extern const CodeKernels avx512_codes;
extern const CodeKernels avx512_vnni_codes;
extern const CodeKernels dotprod_codes;

}  // namespace nearwise::simd
