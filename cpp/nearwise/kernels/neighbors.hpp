// Exact nearest neighbours. Distances are squared, and ties go to the lower row.
#pragma once

#include <optional>

#include "nearwise/kernels/coded_search.hpp"
#include "nearwise/sweep/pairing.hpp"
#include "nearwise/sweep/panels.hpp"

namespace nearwise {

// Keeps a view of `points`. Threads may share one.
template <class T>
class Searcher {
 public:
  Searcher(StoredRows<T> points, Selection items, Index expected_queries, const Team& team);
  // One of all the points, from what another's `codes` and `duplicates` gave. It reads no point.
  Searcher(StoredRows<T> points, CodeBook book, Duplicates duplicates);

  // Fills the results of the selected queries. A mask needs a searcher of all the points.
  void search(const SearchRequest<T>& request, Selection queries, const Team& team) const;

  // Those of the int8 filter, if searches go through it.
  const std::optional<Codes<T>>& codes() const { return codes_; }
  const Duplicates& duplicates() const { return duplicates_; }

 private:
  // Set once, by the first thread to finish packing. No thread waits, so a fork can hang none.
  struct PanelSlot {
    std::atomic<const Panels<T>*> published{nullptr};
    std::unique_ptr<Panels<T>> owned;
    std::atomic<Index> demand{0};  // queries that the codes have failed
  };

  void search_all(const SearchRequest<T>& request, Selection queries, const Team& team) const;
  bool are_the_items(Selection queries, const Codes<T>& codes) const;
  bool prunes(const Codes<T>& codes, bool must_be_tight, const Team& team) const;
  const Panels<T>& pack(Frame<T> frame, Selection items, const Team& team) const;

  StoredRows<T> points_;
  Index n_items_;
  std::vector<T> centre_;
  Duplicates duplicates_;
  // The distinct items. Where there are codes, panels are packed only if queries need them.
  std::optional<Codes<T>> codes_;
  std::unique_ptr<PanelSlot> panels_ = std::make_unique<PanelSlot>();
};

// Each anchor's nearest items of its own class. Rows of other points hold -1.
template <class T>
void find_targets(const Pairing<T>& pairing, Matrix<std::int64_t> targets, const Team& team);

}  // namespace nearwise
