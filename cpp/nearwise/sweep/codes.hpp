// Rows as int8 codes, by scalar quantisation, with the norm of what each loses: its residual. By
// the triangle inequality, two rows' distance is within both residuals of that between their codes.
// docs/development/sweep.md accounts for the rounding.
#pragma once

#include <vector>

#include "nearwise/simd/code_table.hpp"
#include "nearwise/sweep/frame.hpp"

namespace nearwise {

// Past this, a dot product of codes could overflow 32 bits.
constexpr Index kMaxCodedAxes = 65536;

// All that codes consist of. It is the same on every CPU, so that it can be saved.
struct CodeBook {
  std::vector<double> centre;
  double unit = 1;  // a power of two near the typical coordinate, so that float32 has the range
  std::vector<float> axes;    // as rows; empty if there is no rotation
  std::vector<Row> items;     // by position
  std::vector<float> splits;  // of the tree whose leaves are the chunks
  const simd::Word* chunks = nullptr;
  Index n_words = 0;
};

// Queries as a scan reads them.
class CodedStrips {
 public:
  CodedStrips(const simd::CodeLayout& layout, Index size);

  Index size() const { return static_cast<Index>(strips_.size()); }
  const simd::CodedStrip& operator[](Index strip) const { return strips_[strip]; }
  // Makes an item of a chunk the query with this number.
  void load(Index query, const simd::Word* chunk, Index item);

 private:
  const simd::CodeLayout& layout_;
  Buffer<simd::Word> groups_;
  std::vector<simd::CodedStrip> strips_;
};

// The instruction set must have int8 kernels. Rows whose squares would overflow T throw
// std::overflow_error.
template <class T>
class Codes {
 public:
  Codes(StoredRows<T> points, Selection items, const Frame<T>& frame, const Team& team);
  // Keeps a view of the chunks. Throws std::invalid_argument unless the book suits such points.
  Codes(CodeBook book, Index n_rows, Index n_columns);

  const CodeBook& book() const { return book_; }
  const std::vector<T>& centre() const { return centre_; }
  const simd::CodeLayout& layout() const { return layout_; }
  const std::vector<Row>& items() const { return book_.items; }
  Index size() const { return select(book_.items).size; }
  Index n_chunks() const { return ceil_div(size(), simd::kCodeChunkItems); }
  Index dim() const { return static_cast<Index>(book_.centre.size()); }
  const simd::Word* chunk(Index at) const { return book_.chunks + at * layout_.chunk_words; }

  // For each row, the chunk that it falls in.
  std::vector<Row> start_chunks(StoredRows<T> points, Selection rows, const Team& team) const;
  CodedStrips encode_queries(StoredRows<T> points, Selection rows) const;
  // In the codes' units, and rounded up.
  float radius(double radius_sq) const;

 private:
  bool is_rotated() const { return !book_.axes.empty(); }
  Index n_axes() const { return layout_.n_groups * simd::kGroupAxes; }
  void rotate(Matrix<const float> centred, Matrix<float> rotated) const;
  void take_axes(const std::vector<double>& axes);
  bool centre_row(StoredRows<T> points, Row row, float* to) const;
  Buffer<float> leading_coordinates(StoredRows<T> points, Selection rows, const Team& team) const;
  void encode(StoredRows<T> points, Selection rows, Index width, Buffer<float>& scratch,
              simd::Word* chunk) const;

  CodeBook book_;
  simd::CodeLayout layout_{};
  std::vector<T> centre_;
  Buffer<simd::Word> owned_chunks_;
};

// Writes the lower bound on each pair's distance, as [query][item], or infinity for a pair that
// some stage shows to be outside the query's radius.
template <class T>
void bound_distances(const Codes<T>& codes, Matrix<const T> queries, const double* radii_sq,
                     Matrix<double> bounds);

}  // namespace nearwise
