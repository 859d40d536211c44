// Equal rows, found by hashing, so that a search measures each distinct row once.
#pragma once

#include <cstring>
#include <vector>

#include "nearwise/support/stored_rows.hpp"
#include "nearwise/support/team.hpp"

namespace nearwise {

class Duplicates {
 public:
  Duplicates() = default;
  explicit Duplicates(std::vector<std::pair<Row, Row>> copies) : copies_(std::move(copies)) {}

  // Returns the first of each set of equal rows, and remembers the others. `rows` must ascend.
  template <class T>
  std::vector<Row> set_aside(StoredRows<T> points, Selection rows, const Team& team);

  // (first, copy), sorted
  const std::vector<std::pair<Row, Row>>& copies() const { return copies_; }

  // Calls visit(row) on `first` and then on its copies, in ascending order, while it returns true.
  template <class Visit>
  void visit_equal_rows(Row first, Visit visit) const {
    if (!visit(first)) return;
    auto at = std::lower_bound(copies_.begin(), copies_.end(), std::pair{first, first});
    while (at != copies_.end() && at->first == first && visit(at->second)) ++at;
  }

 private:
  template <class T, class Stored>
  static std::uint64_t hash(const Stored* row, Index dim);

  std::vector<std::pair<Row, Row>> copies_;
};

template <class T, class Stored>
std::uint64_t Duplicates::hash(const Stored* row, Index dim) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const auto mix = [](std::uint64_t bits) { return (bits ^ (bits >> 32)) * kGoldenRatio; };
  // A sum, so that no term waits for the one before.
  std::uint64_t total = 0;
  constexpr Index kStep = sizeof(total) / sizeof(T);
  const auto add = [&](Index axis, Index count) {
    T values[kStep] = {};
    for (Index at = 0; at < count; ++at) values[at] += row[axis + at];  // turns -0 into 0
    std::uint64_t bits = 0;
    std::memcpy(&bits, values, sizeof bits);
    total += mix(mix(bits + static_cast<std::uint64_t>(axis) * kGoldenRatio));
  };
  Index axis = 0;
  for (; axis + kStep <= dim; axis += kStep) add(axis, kStep);
  if (axis < dim) add(axis, 1);
  return mix(total);
}

template <class T>
std::vector<Row> Duplicates::set_aside(StoredRows<T> points, Selection rows, const Team& team) {
  // Open addressing: a hash's high half chooses the slot, and its low half is the tag.
  struct Slot {
    std::uint32_t tag;
    Row row;
  };
  const auto n_slots = static_cast<std::uint64_t>(2 * rows.size);
  std::vector<Slot> slots(n_slots, {0, -1});
  Buffer<std::uint64_t> hashes(rows.size);
  team.for_work(16.0 * static_cast<double>(rows.size * points.cols))
      .parallel_for_ranges(rows.size, 1024, [&](Index begin, Index end, int) {
        for (Index at = begin; at < end; ++at) {
          hashes[at] =
              points.with_row(rows[at], [&](const auto* row) { return hash<T>(row, points.cols); });
        }
      });
  const auto are_equal = [&](Row first, Row second) {
    return points.with_row(first, [&](const auto* row) {
      return std::equal(row, row + points.cols, row + Index{second - first} * points.cols);
    });
  };

  std::vector<Row> distinct;
  distinct.reserve(rows.size);
  for (Index at = 0; at < rows.size; ++at) {
    const Row row = rows[at];
    const auto tag = static_cast<std::uint32_t>(hashes[at]);
    std::uint64_t place = ((hashes[at] >> 32) * n_slots) >> 32;
    while (slots[place].row >= 0 && slots[place].tag != tag) {
      if (++place == n_slots) place = 0;
    }
    const Row first = slots[place].row;
    if (first >= 0 && are_equal(first, row)) {
      copies_.emplace_back(first, row);
    } else {
      slots[place] = {tag, row};
      distinct.push_back(row);
    }
  }
  std::sort(copies_.begin(), copies_.end());
  return distinct;
}

}  // namespace nearwise
