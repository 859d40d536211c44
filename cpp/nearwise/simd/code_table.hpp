// The interface of the int8 kernels. As in table.hpp, no function is defined here.
#pragma once

#include "nearwise/support/types.hpp"

namespace nearwise::simd {

// One instruction multiplies this many bytes of each item, and adds them into its 32-bit lane.
constexpr Index kGroupAxes = 4;
// Without such an instruction, a run of this many axes is summed in 16 bits, each half of a group
// by itself. A half's codes have a norm of at most twice their levels, so that no sum overflows.
constexpr Index kRunAxes = 64;
constexpr Index kCodeChunkItems = 128;
constexpr Index kCodeStripRows = 6;

// A row is approximated by scale × codes. `norm_sq` is the approximation's, less rounding error.
struct CodedQuery {
  const std::int8_t* codes;
  const std::int16_t* run_sums;  // of the codes: [run][half]
  std::int32_t code_sum;
  float scale;
  float norm_sq;
  float reach;  // the radius plus the norm of the residual
};

struct CodedChunk {
  const std::uint8_t* codes;  // [panel][group][item][axis], plus the kernels' bias
  Index axes;                 // a multiple of kGroupAxes
  const float* scales;
  const float* norms_sq;  // infinite where there is no item
  const float* residuals;
  Row first_item;
};

struct CodeHit {
  float distance_sq;  // between the two approximations
  Row item;
};

struct CodeKernels {
  Index panel_width;
  int item_bias;
  int query_levels;  // the largest magnitude of a query's code

  // For up to kCodeStripRows queries, lists the items whose approximation is nearer than the
  // query's reach plus the item's residual. `hits` is [query][kCodeChunkItems].
  void (*scan)(const CodedQuery* queries, Index n_queries, const CodedChunk&, CodeHit* hits,
               Index* counts);
};

extern const CodeKernels avx2_codes;
extern const CodeKernels avx512_codes;
extern const CodeKernels avx512_vnni_codes;
extern const CodeKernels dotprod_codes;

}  // namespace nearwise::simd
