// The interface of the int8 kernels. As in table.hpp, no function is defined here.
#pragma once

#include "nearwise/support/types.hpp"

namespace nearwise::simd {

// One instruction multiplies this many bytes of each item, and adds them into its 32-bit lane.
constexpr Index kGroupAxes = 4;
constexpr Index kCodeChunkItems = 128;
constexpr Index kMaxCodeStripRows = 6;

// A row is approximated by scale × codes. `norm_sq` is the approximation's, less rounding error.
struct CodedQuery {
  const std::int8_t* codes;
  std::int32_t code_sum;
  float scale;
  float norm_sq;
  float reach;  // the radius plus the norm of the residual
};

struct CodedChunk {
  const std::uint8_t* codes;  // [panel][group][item][axis], plus the kernels' bias
  Index groups;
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
  Index strip_rows;
  int item_bias;
  int query_levels;  // the largest magnitude of a query's code

  // For up to `strip_rows` queries, lists the items whose approximation is nearer than the query's
  // reach plus the item's residual. `hits` is [query][kCodeChunkItems].
  void (*scan)(const CodedQuery* queries, Index n_queries, const CodedChunk&, CodeHit* hits,
               Index* counts);
};

extern const CodeKernels avx2_codes;
extern const CodeKernels avx512_codes;
extern const CodeKernels avx512_vnni_codes;
extern const CodeKernels dotprod_codes;

}  // namespace nearwise::simd
