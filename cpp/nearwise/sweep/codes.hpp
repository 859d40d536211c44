// Rows as int8 codes, by scalar quantisation, with the norm of what each loses. By the triangle
// inequality, the distance between two rows' codes less their residuals bounds theirs from below.
// docs/sweep.md accounts for the rounding.
#pragma once

#include <vector>

#include "nearwise/simd/code_table.hpp"
#include "nearwise/support/stored_rows.hpp"
#include "nearwise/support/team.hpp"

namespace nearwise {

// Past this, a dot product of codes could overflow 32 bits.
constexpr Index kMaxCodedAxes = 65536;

struct CodedQueries {
  Buffer<std::int8_t> codes;
  Buffer<std::int16_t> run_sums;
  std::vector<simd::CodedQuery> queries;  // each with an infinite reach
  std::vector<float> residuals;
};

// The instruction set must have int8 kernels. Rows whose squares would overflow T throw
// std::overflow_error.
template <class T>
class Codes {
 public:
  Codes(StoredRows<T> points, std::vector<Row> items, const Team& team);

  const simd::CodeKernels& kernels() const { return kernels_; }
  const std::vector<Row>& items() const { return items_; }
  Index n_chunks() const { return ceil_div(select(items_).size, simd::kCodeChunkItems); }
  Index dim() const { return static_cast<Index>(centre_.size()); }
  simd::CodedChunk chunk(Index number) const;

  CodedQueries encode_queries(StoredRows<T> points, Selection rows) const;
  // The reach with which a scan lists every item whose squared distance is at most `radius_sq`.
  float reach(double radius_sq, float query_residual) const;
  // A hit's squared distance, as computed in float64, is at least this.
  double lower_bound(simd::CodeHit hit, float query_residual) const;

 private:
  struct Summary {
    float scale;
    float norm_sq;
    float residual;
  };

  Summary encode(StoredRows<T> points, Row row, int levels, double* scratch,
                 std::int8_t* codes) const;
  void pack_chunk(StoredRows<T> points, Index number);

  const simd::CodeKernels& kernels_;
  std::vector<Row> items_;
  std::vector<T> centre_;
  double unit_;  // a power of two near the typical coordinate, so that float32 has the range
  Index padded_dim_;
  Buffer<std::uint8_t> codes_;
  Buffer<float> scales_;
  Buffer<float> norms_sq_;
  Buffer<float> residuals_;
};

// Writes the lower bound on every pair's squared distance, as [query][item].
template <class T>
void bound_distances(Matrix<const T> points, Matrix<const T> queries, Matrix<double> bounds,
                     const Team& team);

}  // namespace nearwise
