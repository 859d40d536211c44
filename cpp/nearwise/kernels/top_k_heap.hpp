// The k nearest of a stream of neighbours, in a bounded max-heap.
#pragma once

#include <vector>

#include "nearwise/support/arrays.hpp"

namespace nearwise {

struct Neighbor {
  double distance;
  Row row;

  bool operator<(const Neighbor& other) const {
    return distance < other.distance || (distance == other.distance && row < other.row);
  }
};

// For more neighbours than this, a heap costs more to keep than its fresher radius saves.
constexpr Index kMaxHeapSize = 512;

// Above kMaxHeapSize it is a plain list instead, which is cut back to k now and then.
class TopKHeap {
 public:
  void reset(Index k, double max_distance = kInfinity<double>) {
    heap_.clear();
    k_ = static_cast<std::size_t>(k);
    worst_ = {max_distance, -1};
  }

  // No candidate with a larger squared distance can enter.
  double radius_sq() const { return worst_.distance; }

  // Returns whether the candidate entered.
  bool push(Neighbor candidate) {
    if (!(candidate < worst_)) return false;
    if (k_ > kMaxHeapSize) {
      heap_.push_back(candidate);
      if (heap_.size() == k_ + k_ / 2) cut_back();
      return true;
    }
    if (heap_.size() < k_) {
      heap_.push_back(candidate);
      if (heap_.size() < k_) return true;
      std::make_heap(heap_.begin(), heap_.end());
    } else {
      replace_largest(candidate);
    }
    worst_ = heap_.front();
    return true;
  }

  void merge(const TopKHeap& other) {
    for (const Neighbor& neighbor : other.heap_) push(neighbor);
  }

  std::size_t size() const { return std::min(heap_.size(), k_); }

  const std::vector<Neighbor>& sorted() {
    if (heap_.size() > k_) cut_back();
    std::sort(heap_.begin(), heap_.end());
    return heap_;
  }

 private:
  // One sift-down, which is cheaper than pop_heap followed by push_heap.
  void replace_largest(Neighbor candidate) {
    std::size_t hole = 0;
    for (std::size_t child = 1; child < heap_.size(); child = 2 * hole + 1) {
      if (child + 1 < heap_.size()) child += heap_[child] < heap_[child + 1];
      if (!(candidate < heap_[child])) break;
      heap_[hole] = heap_[child];
      hole = child;
    }
    heap_[hole] = candidate;
  }

  void cut_back() {
    std::nth_element(heap_.begin(), heap_.begin() + static_cast<Index>(k_ - 1), heap_.end());
    heap_.resize(k_);
    worst_ = heap_.back();
  }

  std::vector<Neighbor> heap_;
  std::size_t k_ = 0;
  Neighbor worst_{};
};

}  // namespace nearwise
