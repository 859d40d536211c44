// Checked views of numpy arrays, and calls that release the GIL. Nothing is converted: an array
// of the wrong type or layout is refused.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "gil.hpp"
#include "nearwise/sweep/pairing.hpp"

namespace nearwise::bindings {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using RowList = std::optional<Array<Row>>;

constexpr Index kAny = -1;

inline py::arg exact(const char* name) { return py::arg(name).noconvert(); }

inline void require(bool holds, const char* name, const char* what) {
  if (!holds) throw py::value_error(std::string(name) + " " + what);
}

template <class T>
bool is_aligned(const Array<T>& array) {
  const void* data = static_cast<const py::array&>(array).data();
  return reinterpret_cast<std::uintptr_t>(data) % alignof(T) == 0;
}

// Copies an unaligned array, such as a view into a network message.
template <class T>
Array<T> aligned(const Array<T>& array) {
  return is_aligned(array) ? array : Array<T>(array.attr("copy")());
}

// Valid until the binding returns.
template <class T>
const T* aligned_data(const Array<T>& array) {
  if (is_aligned(array)) return array.data();
  const Array<T> copy = aligned(array);
  py::detail::loader_life_support::add_patient(copy);
  return copy.data();
}

template <class T>
Matrix<const T> matrix(const Array<T>& array, const char* name, Index rows = kAny,
                       Index cols = kAny) {
  constexpr Index kMaxSize = std::numeric_limits<Row>::max();
  require(array.ndim() == 2 && array.shape(1) > 0, name, "must be a matrix with columns");
  require(array.shape(0) <= kMaxSize && array.shape(1) <= kMaxSize, name, "is too large");
  require(rows == kAny || array.shape(0) == rows, name, "has the wrong number of rows");
  require(cols == kAny || array.shape(1) == cols, name, "has the wrong number of columns");
  return {aligned_data(array), array.shape(0), array.shape(1)};
}

template <class T>
Matrix<T> output(Array<T>& array, const char* name, Index rows = kAny, Index cols = kAny) {
  const Matrix<const T> view = matrix(array, name, rows, cols);
  require(array.writeable() && is_aligned(array), name, "must be writeable and aligned");
  return {array.mutable_data(), view.rows, view.cols};
}

template <class T>
const T* values(const Array<T>& array, const char* name, Index size = kAny) {
  require(array.ndim() == 1, name, "must be a vector");
  require(size == kAny || array.size() == size, name, "has the wrong length");
  return aligned_data(array);
}

inline bool are_below(Index end, const Row* numbers, Index count) {
  // With no early exit, the loop is vectorised.
  const auto last = static_cast<Row>(std::min<Index>(end - 1, std::numeric_limits<Row>::max()));
  Row outside = 0;
  for (Index at = 0; at < count; ++at) outside |= numbers[at] < 0 || numbers[at] > last ? 1 : 0;
  return outside == 0;
}

inline const Row* numbers_below(Index end, const Array<Row>& array, const char* name,
                                Index size = kAny) {
  const Row* data = values(array, name, size);
  require(are_below(end, data, array.size()), name, "is out of range");
  return data;
}

// Where each group of rows begins, and where the last one ends.
inline const std::int64_t* group_bounds(const Array<std::int64_t>& bounds, Index n_members) {
  const std::int64_t* first = values(bounds, "bounds");
  const std::int64_t* last = first + bounds.size();
  require(first != last && *first == 0 && last[-1] == n_members &&
              std::adjacent_find(first, last, std::greater_equal<>()) == last,
          "bounds", "must ascend from 0 to the number of members");
  return first;
}

inline Selection selection(const RowList& list, const char* name, Index n_rows) {
  if (!list) return {nullptr, n_rows};
  const Row* data = numbers_below(n_rows, *list, name);
  const Row* end = data + list->size();
  require(std::adjacent_find(data, end, std::greater_equal<>()) == end, name, "must ascend");
  return {data, list->size()};
}

template <class T>
Pairing<T> pairing(const Array<T>& points, const Array<Row>& labels, const RowList& anchors,
                   const RowList& items) {
  const Matrix<const T> view = matrix(points, "points");
  return {view, numbers_below(view.rows, labels, "labels", view.rows),
          selection(anchors, "anchors", view.rows), selection(items, "items", view.rows)};
}

inline void check_softmax(double log_epsilon, double cutoff) {
  require(log_epsilon == 0 || (log_epsilon >= 1e-15 && log_epsilon <= 1), "log_epsilon",
          "must be 0, or between 1e-15 and 1");
  require(cutoff >= 0 && cutoff <= 40, "cutoff", "must be between 0 and 40");
}

// Runs work(team) without the GIL. Python's signal handlers run periodically, and an exception from
// one of them, such as KeyboardInterrupt, ends the work. So does `progress`, with the fraction that
// is done.
template <class Work>
auto without_gil(int threads, Work work, py::handle progress = {}) {
  require(threads >= 1 && threads <= 4096, "threads", "must be between 1 and 4096");
  try {
    ReleasedGil released;
    CancelFlag cancel([&](double fraction) { return released.poll(progress, fraction); });
    return work(Team(threads, &cancel));
  } catch (const Cancelled&) {
    throw py::error_already_set();
  } catch (const std::overflow_error& error) {
    throw py::value_error(std::string("Cannot compare the rows of X: ") + error.what() + ".");
  }
}

void bind_clustering(py::module_& module);
void bind_differences(py::module_& module);
void bind_lists(py::module_& module);
void bind_neighbors(py::module_& module);
void bind_network(py::module_& module);
void bind_objectives(py::module_& module);
void bind_products(py::module_& module);
void bind_runtime(py::module_& module);
void bind_sparse(py::module_& module);

}  // namespace nearwise::bindings
