#include "nearwise/sweep/codes.hpp"

#include <cmath>
#include <cstring>

#include "nearwise/simd/multiply.hpp"
#include "nearwise/sweep/centre.hpp"
#include "nearwise/sweep/direction_tree.hpp"

namespace nearwise {
namespace {

using simd::kCodeChunkItems;
using simd::kCodeStripRows;

constexpr Index kMixedParts = 16;
// A row that is more units out is never ruled out, and every product of a scan stays finite.
constexpr float kLargest = 0x1p40F;
// A rotation serves only if a quarter of the axes then hold this much of the variance.
constexpr double kMinLeadingVariance = 0.5;
// Fewer rows than this are rotated one by one, since a matrix product would pad them to a panel.
constexpr Index kMinProductRows = 4;

// Within this factor of 1, T holds a unit's inverse, and float64 a residual's square.
template <class T>
constexpr double kWidestUnit = sizeof(T) == 4 ? 0x1p100 : 0x1p460;

// The Walsh-Hadamard transform across 16 equal parts. It changes no distance, and spreads out the
// largest coordinates, which would otherwise set a coarse scale.
template <class V>
void mix(V* values, Index count) {
  for (Index half = count / kMixedParts; half < count; half *= 2) {
    const V factor = 2 * half < count ? 1 : 0.25;
    for (V* low = values; low < values + count; low += 2 * half) {
      for (Index at = 0; at < half; ++at) {
        const V sum = low[at] + low[at + half];
        low[at + half] = (low[at] - low[at + half]) * factor;
        low[at] = sum * factor;
      }
    }
  }
}

// Without a rotation, only a small radius rules out a tile early, so one check is enough.
simd::CodeLayout plan_layout(Index dim, bool is_rotated) {
  const Index n_axes = round_up(dim, kMixedParts);
  std::vector<Index> ends{32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536};
  if (!is_rotated) ends = {round_up(n_axes / 4, simd::kRunAxes)};
  while (!ends.empty() && (ends.back() == 0 || 5 * ends.back() > 4 * n_axes)) ends.pop_back();
  ends.push_back(n_axes);

  simd::CodeLayout layout{0, {}, 0, simd::kFirstStageWord};
  for (const Index end : ends) {
    const Index n_groups = end / simd::kGroupAxes - layout.n_groups;
    const Index n_runs = ceil_div(n_groups * simd::kGroupAxes, simd::kRunAxes);
    const Index n_lines = 2 + n_runs + n_groups;
    layout.stages[layout.n_stages++] = {layout.n_groups, n_groups, n_runs, layout.chunk_words,
                                        n_lines * simd::kCodePanelItems};
    layout.n_groups += n_groups;
    layout.chunk_words += n_lines * kCodeChunkItems;
  }
  return layout;
}

// How far rounding in float32 can move a distance, for each unit of the two rows' norms.
float rounding_error(const simd::CodeLayout& layout, Index dim, bool is_rotated) {
  constexpr double kRounding = 0x1p-24;
  const auto size = static_cast<double>(dim);
  const double of_coordinates = (is_rotated ? (size + 8) * std::sqrt(size) : 8) * kRounding;
  const double of_scan = std::sqrt((4 * layout.n_stages + 16) * kRounding);
  return static_cast<float>(of_coordinates + of_scan);
}

template <class T>
double typical_coordinate(StoredRows<T> points, Selection rows, const std::vector<double>& centre) {
  std::vector<double> largest(std::min<Index>(rows.size, 31));
  const auto size = static_cast<Index>(largest.size());
  for (Index at = 0; at < size; ++at) {
    const Row row = rows[at * rows.size / size];
    for (Index axis = 0; axis < points.cols; ++axis) {
      largest[at] = std::max(largest[at], std::abs(points.at(row, axis) - centre[axis]));
    }
  }
  std::sort(largest.begin(), largest.end());
  const Index zeros = std::count(largest.begin(), largest.end() - 1, 0.0);
  const double typical = std::exp2(std::logb(largest[(zeros + size) / 2]));
  return std::clamp(typical, 1 / kWidestUnit<T>, kWidestUnit<T>);
}

void set_float(simd::Word* to, float value) { std::memcpy(to, &value, sizeof value); }

template <class V>
bool are_within(const std::vector<V>& values, double low, double high) {
  return std::all_of(values.begin(), values.end(),
                     [&](V each) { return each >= low && each <= high; });
}

}  // namespace

CodedStrips::CodedStrips(const simd::CodeLayout& layout, Index size)
    : layout_(layout),
      groups_(round_up(size, kCodeStripRows) * layout.n_groups),
      strips_(ceil_div(size, kCodeStripRows)) {
  for (Index first = 0; first < size; first += kCodeStripRows) {
    simd::CodedStrip& strip = strips_[first / kCodeStripRows];
    strip.n_rows = std::min(kCodeStripRows, size - first);
    strip.groups = &groups_[first * layout.n_groups];
  }
}

void CodedStrips::load(Index query, const simd::Word* chunk, Index item) {
  simd::instruction_set().codes->load_query(layout_, chunk, item, query % kCodeStripRows,
                                            strips_[query / kCodeStripRows]);
}

template <class T>
Codes<T>::Codes(StoredRows<T> points, Selection items, const Frame<T>& frame, const Team& team)
    : centre_(frame.centre()) {
  book_.centre.assign(centre_.begin(), centre_.end());
  book_.unit = typical_coordinate(points, items, book_.centre);
  const bool rotates = frame.variance_before(dim() / 4) >= kMinLeadingVariance;
  layout_ = plan_layout(dim(), rotates);
  if (rotates) take_axes(frame.axes());

  book_.items = listed({nullptr, items.size});
  book_.splits =
      arrange_by_directions({leading_coordinates(points, items, team).data(), size(), kTreeAxes},
                            book_.items, kCodeChunkItems, simd::kCodePanelItems, team);
  for (Row& item : book_.items) item = items[item];

  owned_chunks_ = Buffer<simd::Word>(n_chunks() * layout_.chunk_words);
  book_.chunks = owned_chunks_.data();
  book_.n_words = owned_chunks_.size();
  std::vector<Buffer<float>> scratch(team.size());
  team.for_work(64.0 * static_cast<double>(book_.n_words))
      .parallel_for_ranges(size(), kCodeChunkItems, [&](Index begin, Index end, int worker) {
        encode(points, {&book_.items[begin], end - begin}, kCodeChunkItems, scratch[worker],
               &owned_chunks_[begin / kCodeChunkItems * layout_.chunk_words]);
      });
}

template <class T>
Codes<T>::Codes(CodeBook book, Index n_rows, Index n_columns)
    : book_(std::move(book)), layout_(plan_layout(n_columns, is_rotated())) {
  const double most = std::numeric_limits<T>::max();
  const bool suits = dim() == n_columns && dim() <= kMaxCodedAxes && size() > 0 &&
                     are_within(book_.centre, -most, most) && book_.unit >= 1 / kWidestUnit<T> &&
                     book_.unit <= kWidestUnit<T> && are_within(book_.axes, -2, 2) &&
                     (!is_rotated() || static_cast<Index>(book_.axes.size()) == n_axes() * dim()) &&
                     are_within(items(), 0, static_cast<double>(n_rows - 1)) &&
                     static_cast<Index>(book_.splits.size()) == n_chunks() * kSplitSize &&
                     book_.n_words == n_chunks() * layout_.chunk_words;
  if (!suits) throw std::invalid_argument("the codes do not suit the rows");
  centre_.assign(book_.centre.begin(), book_.centre.end());
}

// Each stage is mixed by itself, so that its axes still span the same principal ones.
template <class T>
void Codes<T>::take_axes(const std::vector<double>& axes) {
  std::vector<double> mixed(axes);
  mixed.resize(n_axes() * dim());
  for (int number = 0; number < layout_.n_stages; ++number) {
    const simd::CodeStage& stage = layout_.stages[number];
    mix(&mixed[stage.first_group * simd::kGroupAxes * dim()],
        stage.n_groups * simd::kGroupAxes * dim());
  }
  book_.axes.assign(mixed.begin(), mixed.end());
}

// In units. A row that is too far out becomes 0, and then this returns false.
template <class T>
bool Codes<T>::centre_row(StoredRows<T> points, Row row, float* to) const {
  const auto to_units = static_cast<T>(1 / book_.unit);
  const T* centre = centre_.data();
  const double largest = largest_coordinate<T>(dim());
  const auto limit = static_cast<float>(std::min<double>(kLargest, largest * to_units / 2));
  return points.with_row(row, [&, size = dim()](const auto* values) {
    int n_inside = 0;
    for (Index axis = 0; axis < size; ++axis) {
      to[axis] = static_cast<float>((T{values[axis]} - centre[axis]) * to_units);
      n_inside += std::abs(to[axis]) < limit ? 1 : 0;
    }
    if (n_inside == size) return true;
    for (Index axis = 0; axis < size; ++axis) {
      const double centred = double{values[axis]} - centre[axis];
      check_coordinates(&centred, 1, largest);
    }
    std::fill_n(to, size, 0);
    return false;
  });
}

// Writes the coordinates on as many axes as `rotated` has rows, with a column for each row.
template <class T>
void Codes<T>::rotate(Matrix<const float> centred, Matrix<float> rotated) const {
  const Matrix<const float> axes{book_.axes.data(), rotated.rows, dim()};
  if (centred.rows >= kMinProductRows) {
    return multiply(strided(axes), transposed(strided(centred)),
                    column_range(strided(rotated), 0, centred.rows));
  }
  for (Index at = 0; at < centred.rows; ++at) {
    simd::kernels<float>().row_dots(axes.data, axes.rows, centred[at], dim(), rotated[0] + at,
                                    rotated.cols);
  }
}

template <class T>
Buffer<float> Codes<T>::leading_coordinates(StoredRows<T> points, Selection rows,
                                            const Team& team) const {
  const Index n_leading = std::min(kTreeAxes, dim());
  Buffer<float> leading(rows.size * kTreeAxes, 0);
  team.for_work(32.0 * static_cast<double>(rows.size * dim()))
      .parallel_for_ranges(rows.size, kCodeChunkItems, [&](Index begin, Index end, int) {
        Buffer<float> scratch((end - begin) * (dim() + n_leading));
        const Matrix<float> centred{scratch.data(), end - begin, dim()};
        const Matrix<float> rotated{centred[end - begin], n_leading, end - begin};
        for (Index at = begin; at < end; ++at) centre_row(points, rows[at], centred[at - begin]);
        if (is_rotated()) rotate(centred, rotated);
        for (Index at = 0; at < end - begin; ++at) {
          for (Index axis = 0; axis < n_leading; ++axis) {
            leading[(begin + at) * kTreeAxes + axis] =
                is_rotated() ? rotated[axis][at] : centred[at][axis];
          }
        }
      });
  return leading;
}

template <class T>
std::vector<Row> Codes<T>::start_chunks(StoredRows<T> points, Selection rows,
                                        const Team& team) const {
  const Buffer<float> leading = leading_coordinates(points, rows, team);
  std::vector<Row> starts(rows.size);
  for (Index at = 0; at < rows.size; ++at)
    starts[at] = static_cast<Row>(find_leaf(book_.splits, &leading[at * kTreeAxes]));
  return starts;
}

// Codes some rows as the first `width` items of a chunk. The places left over are never hits.
template <class T>
void Codes<T>::encode(StoredRows<T> points, Selection rows, Index width, Buffer<float>& scratch,
                      simd::Word* chunk) const {
  const Index stride = is_rotated() ? dim() : n_axes();
  scratch.reserve(width * n_axes() + rows.size * stride);
  const Matrix<float> values{scratch.data(), n_axes(), width};
  const Matrix<float> centred{values[n_axes()], rows.size, stride};
  bool is_inside[kCodeChunkItems];
  for (Index at = 0; at < rows.size; ++at) {
    if (at + 1 < rows.size) points.prefetch_row(rows[at + 1]);
    is_inside[at] = centre_row(points, rows[at], centred[at]);
  }

  if (rows.size < width) std::fill(values[0], values[n_axes()], 0.0F);
  if (is_rotated()) rotate(centred, values);
  for (Index at = 0; !is_rotated() && at < rows.size; ++at) {
    std::fill(centred[at] + dim(), centred[at + 1], 0.0F);
    mix(centred[at], stride);
    for (Index axis = 0; axis < stride; ++axis) values[axis][at] = centred[at][axis];
  }

  simd::instruction_set().codes->encode(layout_, values.data, width,
                                        rounding_error(layout_, dim(), is_rotated()), chunk);
  for (Index at = 0; at < width; ++at) {
    if (at >= rows.size) {
      set_float(chunk + at, kInfinity<float>);
    } else if (!is_inside[at]) {
      set_float(chunk + simd::kFirstResidualWord + at, kInfinity<float>);
    }
  }
}

template <class T>
CodedStrips Codes<T>::encode_queries(StoredRows<T> points, Selection rows) const {
  CodedStrips strips(layout_, rows.size);
  Buffer<simd::Word> chunk(layout_.chunk_words);
  Buffer<float> scratch;
  Row some[kCodeChunkItems];
  for (Index first = 0; first < rows.size; first += kCodeChunkItems) {
    const Index count = std::min(kCodeChunkItems, rows.size - first);
    for (Index at = 0; at < count; ++at) some[at] = rows[first + at];
    encode(points, {some, count}, round_up(count, simd::kernels<float>().lanes), scratch,
           chunk.data());
    for (Index at = 0; at < count; ++at) strips.load(first + at, chunk.data(), at);
  }
  return strips;
}

template <class T>
float Codes<T>::radius(double radius_sq) const {
  const double in_units = std::sqrt(radius_sq) / book_.unit * (1 + 0x1p-19);
  return in_units > double{kLargest} * kMaxCodedAxes ? kInfinity<float>
                                                     : static_cast<float>(in_units);
}

template <class T>
void bound_distances(const Codes<T>& codes, Matrix<const T> queries, const double* radii_sq,
                     Matrix<double> bounds) {
  std::fill(bounds.data, bounds[bounds.rows], kInfinity<double>);
  const CodedStrips strips = codes.encode_queries(queries, {nullptr, queries.rows});
  std::vector<float> radii(queries.rows);
  for (Index query = 0; query < queries.rows; ++query) radii[query] = codes.radius(radii_sq[query]);
  const float no_radii[kCodeChunkItems] = {};
  simd::CodeHit hits[kCodeStripRows * kCodeChunkItems];
  for (Index first = 0; first < queries.rows; first += kCodeStripRows) {
    const simd::CodedStrip& strip = strips[first / kCodeStripRows];
    for (Index number = 0; number < codes.n_chunks(); ++number) {
      const Index count = simd::instruction_set().codes->scan(codes.layout(), strip, &radii[first],
                                                              codes.chunk(number), no_radii, hits);
      std::for_each_n(hits, count, [&](simd::CodeHit hit) {
        const float least = hit.distance - (strip.residuals[hit.row] + hit.item_residual);
        bounds[first + hit.row][codes.items()[number * kCodeChunkItems + hit.item]] =
            std::max(least, 0.0F) * codes.book().unit;
      });
    }
  }
}

template class Codes<float>;
template class Codes<double>;
template void bound_distances(const Codes<float>&, Matrix<const float>, const double*,
                              Matrix<double>);
template void bound_distances(const Codes<double>&, Matrix<const double>, const double*,
                              Matrix<double>);

}  // namespace nearwise
