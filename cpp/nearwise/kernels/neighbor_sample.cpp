#include "nearwise/kernels/neighbor_sample.hpp"

#include <cmath>

#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

using simd::kStripRows;

// A task is a block of anchors against a block of items. Whole strips and panels fill one.
constexpr Index kBlockRows = 192;
// A list is cut back when it is this many times as long as it need be.
constexpr Index kSpareFactor = 3;
// The standard deviations by which a guessed limit is made too high.
constexpr double kGuessMargin = 2.2;

template <class T>
struct Keyed {
  T key;
  Row item;
};

// Writes some of the selected rows as [group][axis][row], in groups of `width`, padded with 0.
template <class T>
void interleave(Matrix<const T> points, Selection rows, Index begin, Index end, Index width,
                T* to) {
  std::fill(to + begin * points.cols, to + end * points.cols, T{0});
  for (Index at = begin; at < std::min(end, rows.size); ++at) {
    T* column = to + at / width * width * points.cols + at % width;
    const T* point = points[rows[at]];
    for (Index axis = 0; axis < points.cols; ++axis) column[axis * width] = point[axis];
  }
}

// For each anchor, the items of one kind that may be among the `size` with the least keys.
template <class T>
class Candidates {
 public:
  Candidates(Index n_anchors, Index size)
      : size_(size),
        capacity_(kSpareFactor * (size + 1)),
        entries_(n_anchors * capacity_),
        counts_(n_anchors, 0),
        limits_(round_up(n_anchors, kBlockRows), -kInfinity<T>) {
    std::fill_n(limits_.data(), size > 0 ? n_anchors : 0, kInfinity<T>);
  }

  // Every item offered whose key is below its anchor's limit is held.
  const T* limits() const { return limits_.data(); }

  // How many to hold once this fraction of the items has come. If they come in random order, only
  // about that fraction of the least are among them, and holding no more saves most of the offers.
  Index needed(double fraction) const {
    const double mean = fraction * static_cast<double>(size_);
    return std::min(size_ + 1, static_cast<Index>(mean + kGuessMargin * std::sqrt(mean) + 3));
  }

  void offer(Index anchor, Keyed<T> entry, Index needed) {
    if (!(entry.key < limits_[anchor])) return;
    entries_[anchor * capacity_ + counts_[anchor]] = entry;
    if (++counts_[anchor] >= kSpareFactor * needed) cut_back(anchor, needed);
  }

  void prefetch(Index anchor) const {
    __builtin_prefetch(&entries_[anchor * capacity_ + counts_[anchor]], 1);
  }

  // Whether a guessed limit has left the list too short.
  bool is_short(Index anchor) const {
    return size_ > 0 && counts_[anchor] <= size_ && limits_[anchor] < kInfinity<T>;
  }

  // Returns the items with the least keys. The limit is then the next key.
  std::pair<const Keyed<T>*, Index> finish(Index anchor) {
    if (counts_[anchor] > size_) keep_least(anchor, size_);
    return {&entries_[anchor * capacity_], counts_[anchor]};
  }

 private:
  // Any limit serves that leaves enough, and to count below a guess is far quicker than to select.
  void cut_back(Index anchor, Index needed) {
    Keyed<T>* entries = &entries_[anchor * capacity_];
    const Index count = counts_[anchor];
    T sum = 0;
    T highest = -kInfinity<T>;
    for (Index at = 0; at < count; ++at) {
      sum += entries[at].key;
      highest = std::max(highest, entries[at].key);
    }
    T limit = sum / static_cast<T>(count);
    for (int tries = 0; tries < 3; ++tries) {
      if (tries > 0) limit += (highest - limit) / 3;
      if (!(limit < highest)) break;
      Row below = 0;
      for (Index at = 0; at < count; ++at) below += entries[at].key < limit;
      if (below < needed) continue;
      for (Index at = 0, kept = 0; at < count; ++at) {
        const Keyed<T> entry = entries[at];
        entries[kept] = entry;
        kept += entry.key < limit;
      }
      counts_[anchor] = below;
      limits_[anchor] = limit;
      return;
    }
    keep_least(anchor, needed);
  }

  void keep_least(Index anchor, Index count) {
    Keyed<T>* entries = &entries_[anchor * capacity_];
    std::nth_element(entries, entries + count, entries + counts_[anchor],
                     [](Keyed<T> a, Keyed<T> b) { return a.key < b.key; });
    counts_[anchor] = static_cast<Row>(count);
    limits_[anchor] = entries[count].key;
  }

  Index size_;
  Index capacity_;
  Buffer<Keyed<T>> entries_;
  Buffer<Row> counts_;
  Buffer<T> limits_;
};

// The points as items. Padding has an infinite norm, and so no hits.
template <class T>
struct PackedItems {
  PackedItems(Matrix<const T> points, const Row* classes, const T* given_noise, const Team& team)
      : size(round_up(points.rows, kBlockRows)),
        panels(size * points.cols),
        norms(size, kInfinity<T>),
        no_limits(size, -kInfinity<T>),
        noise(2 * size, T{0}),
        labels(size, -1) {
    std::copy_n(given_noise, 2 * points.rows, noise.data());
    std::copy_n(classes, points.rows, labels.data());
    const Index width = simd::kernels<T>().panel_width;
    team.parallel_for_ranges(size, kBlockRows, [&](Index begin, Index end, int) {
      interleave(points, {nullptr, points.rows}, begin, end, width, panels.data());
      for (Index row = begin; row < std::min(end, points.rows); ++row) {
        norms[row] = simd::kernels<T>().dot(points[row], points[row], points.cols);
      }
    });
  }

  Index size;
  Buffer<T> panels;
  Buffer<T> norms;
  Buffer<T> no_limits;
  Buffer<T> noise;
  Buffer<Label<T>> labels;
};

template <class T>
class Sampler {
 public:
  Sampler(Matrix<const T> points, const PackedItems<T>& items, Selection anchors,
          const SamplingPlan<T>& plan, const Team& team)
      : items_(items),
        anchors_(anchors),
        dim_(points.cols),
        rate_(plan.rate),
        is_symmetric_(anchors.size == points.rows),  // since the anchors ascend
        team_(team),
        strips_(round_up(anchors.size, kBlockRows) * dim_),
        kinds_{{anchors.size, plan.sizes[0]}, {anchors.size, plan.sizes[1]}} {
    team.parallel_for(ceil_div(anchors.size, kBlockRows), [&](Index block, int) {
      interleave(points, anchors, block * kBlockRows, (block + 1) * kBlockRows, kStripRows,
                 strips_.data());
    });
  }

  // If it `guesses`, some lists may fall short.
  void search(bool guesses) {
    const Index n_blocks = items_.size / kBlockRows;
    const auto fraction = [&](Index round) {
      return guesses ? static_cast<double>(round + 1) / static_cast<double>(n_blocks) : 1;
    };
    if (!is_symmetric_) {
      return team_.parallel_for(ceil_div(anchors_.size, kBlockRows), [&](Index block, int) {
        for (Index other = 0; other < n_blocks; ++other) {
          join(block, other, fraction(other), other == 0);
          team_.check_cancelled();
        }
      });
    }
    // A round joins the blocks whose numbers have one sum, so no two of its tasks share a list.
    for (Index round = 0; round < n_blocks; ++round) {
      team_.parallel_for(n_blocks, [&](Index block, int) {
        const Index other = (round + n_blocks - block) % n_blocks;
        if (block <= other) join(block, other, fraction(round), round == 0);
      });
    }
  }

  bool is_short(Index anchor) const {
    return kinds_[0].is_short(anchor) || kinds_[1].is_short(anchor);
  }

  // Each anchor's list goes to its place.
  void write(NeighborLists<T> lists, Selection places) {
    team_.parallel_for_ranges(anchors_.size, kBlockRows, [&](Index begin, Index end, int) {
      for (Index anchor = begin; anchor < end; ++anchor) {
        Row* items = lists.items[places[anchor]];
        T* offsets = lists.offsets[places[anchor]];
        Index size = 0;
        for (Candidates<T>& kind : kinds_) {
          const auto [entries, count] = kind.finish(anchor);
          for (Index at = 0; at < count; ++at, ++size) {
            const T distance = entries[at].key + items_.noise[anchors_[anchor] + entries[at].item];
            items[size] = entries[at].item;
            offsets[size] = std::min(T{0}, rate_ * (kind.limits()[anchor] - distance));
          }
        }
        std::fill(items + size, items + lists.items.cols, anchors_[anchor]);
        std::fill(offsets + size, offsets + lists.items.cols, kInfinity<T>);
      }
    });
  }

 private:
  // Offers a block of items to a block of anchors, and if it is symmetric the reverse too.
  void join(Index anchor_block, Index item_block, double fraction, bool is_first) {
    const simd::Kernels<T>& kernels = simd::kernels<T>();
    simd::KeyedItems<T> items{
        items_.panels.data(), dim_, items_.norms.data(), items_.labels.data(), {}};
    for (const int kind : {0, 1}) {
      items.limits[kind] = is_symmetric_ ? kinds_[kind].limits() : items_.no_limits.data();
    }
    const Index needed[2] = {kinds_[0].needed(fraction), kinds_[1].needed(fraction)};
    // At first the limits fall fast, so they are read again after each panel.
    const Index step = is_first ? kernels.panel_width : kBlockRows;
    T keys[kStripRows * kBlockRows];
    simd::KeyedHit hits[kStripRows * kBlockRows];

    const Index last = std::min((anchor_block + 1) * kBlockRows, anchors_.size);
    for (Index from = item_block * kBlockRows; from < (item_block + 1) * kBlockRows; from += step) {
      for (Index first = anchor_block * kBlockRows; first < last; first += kStripRows) {
        const Index count =
            kernels.find_keys(strip_at(first), items, from, from + step, hits, keys);
        offer(first, hits, keys, count, needed);
      }
    }
  }

  simd::KeyedStrip<T> strip_at(Index first) const {
    simd::KeyedStrip<T> strip;
    strip.coordinates = &strips_[first * dim_];
    for (Index at = 0; at < kStripRows; ++at) {
      const Row row = anchors_[std::min(first + at, anchors_.size - 1)];
      strip.norms[at] = first + at < anchors_.size ? items_.norms[row] : kInfinity<T>;
      strip.labels[at] = items_.labels[row];
      strip.noise[at] = &items_.noise[row];
      for (const int kind : {0, 1}) strip.limits[kind][at] = kinds_[kind].limits()[first + at];
    }
    return strip;
  }

  // A hit is mostly wanted at one end only. Which is found first, with no branch to mispredict.
  void offer(Index first, const simd::KeyedHit* hits, const T* keys, Index count,
             const Index* needed) {
    struct Offer {
      Keyed<T> entry;
      Row anchor;
      int kind;
    };
    Offer offers[2 * kBlockRows * kStripRows + 1];
    const T* const limits[2] = {kinds_[0].limits(), kinds_[1].limits()};
    const Label<T>* const labels = items_.labels.data();
    const Index width = simd::kernels<T>().panel_width;
    Index size = 0;
    for (Index at = 0; at < count; ++at) {
      const auto anchor = static_cast<Row>(first + hits[at].row);
      const Row row = anchors_[anchor];
      for (std::uint32_t bits = hits[at].bits; bits != 0; bits &= bits - 1) {
        const Row item = hits[at].first_item + __builtin_ctz(bits);
        if (is_symmetric_ ? item <= row : item == row) continue;
        const T key = keys[at * width + __builtin_ctz(bits)];
        const int kind = labels[row] == labels[item];
        offers[size] = {{key, item}, anchor, kind};
        size += key < limits[kind][anchor];
        if (!is_symmetric_) continue;
        offers[size] = {{key, row}, item, kind};
        size += key < limits[kind][item];
      }
    }
    for (Index at = 0; at < size; ++at) kinds_[offers[at].kind].prefetch(offers[at].anchor);
    for (Index at = 0; at < size; ++at) {
      const Offer& next = offers[at];
      kinds_[next.kind].offer(next.anchor, next.entry, needed[next.kind]);
    }
  }

  const PackedItems<T>& items_;
  Selection anchors_;
  Index dim_;
  T rate_;
  bool is_symmetric_;
  Team team_;
  Buffer<T> strips_;
  Candidates<T> kinds_[2];  // of other classes, and of the anchor's own
};

}  // namespace

template <class T>
void sample_neighbors(Matrix<const T> points, const Row* labels, Selection anchors,
                      const SamplingPlan<T>& plan, NeighborLists<T> lists, const Team& full_team) {
  const Team team = full_team.for_work(static_cast<double>(anchors.size * points.rows) *
                                       static_cast<double>(points.cols + 8));
  const PackedItems<T> items(points, labels, plan.noise, team);
  std::vector<Row> places;
  std::vector<Row> rows;
  {
    Sampler<T> sampler(points, items, anchors, plan, team);
    sampler.search(true);
    for (Row anchor = 0; anchor < anchors.size; ++anchor) {
      if (!sampler.is_short(anchor)) continue;
      places.push_back(anchor);
      rows.push_back(anchors[anchor]);
    }
    sampler.write(lists, {nullptr, anchors.size});
  }
  if (rows.empty()) return;
  Sampler<T> again(points, items, select(rows), plan, team);
  again.search(false);
  again.write(lists, select(places));
}

template void sample_neighbors(Matrix<const float>, const Row*, Selection,
                               const SamplingPlan<float>&, NeighborLists<float>, const Team&);
template void sample_neighbors(Matrix<const double>, const Row*, Selection,
                               const SamplingPlan<double>&, NeighborLists<double>, const Team&);

}  // namespace nearwise
