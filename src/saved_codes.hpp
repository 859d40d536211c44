// A searcher's codes as a dict of arrays, which a file can hold.
#pragma once

#include "arguments.hpp"
#include "nearwise/kernels/duplicates.hpp"
#include "nearwise/sweep/codes.hpp"

namespace nearwise::bindings {

template <class Value, class Each, class Get>
Array<Value> column(const std::vector<Each>& list, Get get) {
  Array<Value> array(static_cast<Index>(list.size()));
  std::transform(list.begin(), list.end(), array.mutable_data(), get);
  return array;
}

// The chunks are a read-only view, which keeps `owner` alive.
inline py::dict as_arrays(const CodeBook& book, const Duplicates& duplicates, py::handle owner) {
  const auto same = [](auto value) { return value; };
  Array<std::uint8_t> chunks(book.n_words * Index{sizeof(simd::Word)},
                             reinterpret_cast<const std::uint8_t*>(book.chunks), owner);
  chunks.attr("setflags")(false);
  py::dict arrays;
  arrays["centre"] = column<double>(book.centre, same);
  arrays["unit"] = Array<double>(1, &book.unit);
  arrays["axes"] = column<float>(book.axes, same);
  arrays["items"] = column<Row>(book.items, same);
  arrays["splits"] = column<float>(book.splits, same);
  arrays["originals"] = column<Row>(duplicates.copies(), [](auto pair) { return pair.first; });
  arrays["copies"] = column<Row>(duplicates.copies(), [](auto pair) { return pair.second; });
  arrays["chunks"] = chunks;
  return arrays;
}

template <class Value>
Array<Value> entry(const py::dict& arrays, const char* name) {
  require(arrays.contains(name) && py::isinstance<Array<Value>>(arrays[name]), name,
          "is missing from the codes, or has the wrong type");
  return arrays[name].cast<Array<Value>>();
}

template <class Value>
std::vector<Value> copied_entry(const py::dict& arrays, const char* name, Index size = kAny) {
  const Array<Value> array = entry<Value>(arrays, name);
  const Value* data = values(array, name, size);
  return {data, data + array.size()};
}

// The book views the array that this leaves in `held`.
inline CodeBook read_book(const py::dict& arrays, py::object& held) {
  CodeBook book;
  book.centre = copied_entry<double>(arrays, "centre");
  book.unit = copied_entry<double>(arrays, "unit", 1)[0];
  book.axes = copied_entry<float>(arrays, "axes");
  book.items = copied_entry<Row>(arrays, "items");
  book.splits = copied_entry<float>(arrays, "splits");
  const auto words =
      aligned(Array<simd::Word>(entry<std::uint8_t>(arrays, "chunks").view("uint32")));
  book.chunks = values(words, "chunks");
  book.n_words = words.size();
  held = words;
  return book;
}

inline Duplicates read_duplicates(const py::dict& arrays) {
  const auto originals = copied_entry<Row>(arrays, "originals");
  const auto copies = copied_entry<Row>(arrays, "copies", select(originals).size);
  std::vector<std::pair<Row, Row>> pairs(copies.size());
  for (std::size_t at = 0; at < pairs.size(); ++at) pairs[at] = {originals[at], copies[at]};
  return Duplicates(std::move(pairs));
}

}  // namespace nearwise::bindings
