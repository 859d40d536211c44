// A matrix product on one thread, blocked for registers and caches (Goto and van de Geijn, 2008).
// Each entry is summed in an order that only the depth decides, wherever its row and column are.
#pragma once

#include "nearwise/simd/vector.hpp"

namespace nearwise::simd {
namespace {

// A tile of the result is a strip of rows by this many vectors, and takes 3/4 of the registers.
constexpr int kTileVectors = kRegisters / 8;

constexpr Index multiple_above(Index count, Index step) { return (count + step - 1) / step * step; }

// The length of the fewest equal parts, each a multiple of `step` and at most `longest`.
constexpr Index even_length(Index count, Index longest, Index step) {
  const Index parts = (count + longest - 1) / longest;
  return multiple_above((count + parts - 1) / parts, step);
}

template <class T>
Strided<T> corner(Strided<T> matrix, Index row, Index col, Index rows, Index cols) {
  return {matrix.data + row * matrix.row_step + col * matrix.col_step,
          smaller(rows, matrix.rows - row), smaller(cols, matrix.cols - col), matrix.row_step,
          matrix.col_step};
}

// Transposes a square that is one 16-byte vector wide.
template <class T>
void transpose_square(const T* from, Index from_step, T* to, Index to_step) {
  using V = Vector<T, 16>;
  const V a = load<16>(from);
  const V b = load<16>(from + from_step);
  if constexpr (sizeof(T) == 8) {
    store(to, V{a[0], b[0]});
    store(to + to_step, V{a[1], b[1]});
  } else {
    const V c = load<16>(from + 2 * from_step);
    const V d = load<16>(from + 3 * from_step);
    const V upper[2] = {{a[0], b[0], a[1], b[1]}, {a[2], b[2], a[3], b[3]}};
    const V lower[2] = {{c[0], d[0], c[1], d[1]}, {c[2], d[2], c[3], d[3]}};
    NEARWISE_UNROLLED for (Index half = 0; half < 2; ++half) {
      const V u = upper[half];
      const V l = lower[half];
      store(to + 2 * half * to_step, V{u[0], u[1], l[0], l[1]});
      store(to + (2 * half + 1) * to_step, V{u[2], u[3], l[2], l[3]});
    }
  }
}

// Copies a matrix into rows of `width`, padded with zeros.
template <class T>
void pack(Strided<const T> from, Index width, T* to) {
  constexpr Index side = 16 / sizeof(T);
  Index rows_done = from.rows;
  Index cols_done = 0;
  if (from.col_step == 1) {
    cols_done = from.cols / kLanes<T> * kLanes<T>;
    for (Index row = 0; row < from.rows; ++row) {
      const T* values = from.data + row * from.row_step;
      const T* ahead = from.data + smaller(row + 16, from.rows - 1) * from.row_step;
      for (Index col = 0; col < cols_done; col += kLanes<T>) {
        __builtin_prefetch(ahead + col);
        store(to + row * width + col, load(values + col));
      }
    }
  } else {
    // A cache line of columns at a time, so that each line is written once.
    constexpr Index line = 4 * side;
    rows_done = from.rows / side * side;
    cols_done = from.cols / side * side;
    for (Index first = 0; first < cols_done; first += line) {
      for (Index row = 0; row < rows_done; row += side) {
        for (Index col = first; col < smaller(cols_done, first + line); col += side) {
          transpose_square(from.data + col * from.col_step + row, from.col_step,
                           to + row * width + col, width);
        }
      }
    }
  }
  for (Index row = cols_done < width ? 0 : rows_done; row < from.rows; ++row) {
    for (Index col = row < rows_done ? cols_done : 0; col < width; ++col) {
      to[row * width + col] =
          col < from.cols ? from.data[row * from.row_step + col * from.col_step] : 0;
    }
  }
}

// Stores or adds a vector's first `count` lanes, by halves.
template <class T, int Bytes = kVectorBytes>
[[gnu::always_inline]] inline void store_first(T* to, Vector<T, Bytes> vector, Index count,
                                               bool adds) {
  constexpr Index half = Bytes / sizeof(T) / 2;
  if constexpr (half == 1) {
    *to = adds ? *to + vector[0] : vector[0];
  } else {
    Vector<T, Bytes / 2> halves[2];
    __builtin_memcpy(halves, &vector, Bytes);
    if (count < half) return store_first<T, Bytes / 2>(to, halves[0], count, adds);
    store(to, adds ? load<Bytes / 2>(to) + halves[0] : halves[0]);
    if (count > half) store_first<T, Bytes / 2>(to + half, halves[1], count - half, adds);
  }
}

// One tile: a strip of a, times a packed panel that is as many vectors wide as c needs.
// Inlined, it would have too few registers left for its pointers.
template <class T, int Vectors = kTileVectors>
[[gnu::noinline]] void multiply_tile(const Strided<const T>& a, const T* panel,
                                     const Strided<T>& tile, bool adds) {
  const Strided<T> c = tile;
  constexpr Index lanes = kLanes<T>;
  if constexpr (Vectors > 1) {
    if (c.cols <= (Vectors - 1) * lanes) return multiply_tile<T, Vectors - 1>(a, panel, tile, adds);
  }
  // A strip that is short repeats its last row.
  const T* rows[kStripRows];
  Vector<T> sums[kStripRows][Vectors];
  NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
    const Index present = smaller<Index>(row, a.rows - 1);
    rows[row] = a.data + present * a.row_step;
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      __builtin_prefetch(c.data + present * c.row_step + part * lanes, 1);
      sums[row][part] = Vector<T>{};
    }
  }
  const Index step = a.col_step;
  _Pragma("GCC unroll 4") for (Index left = a.cols, at = 0; left > 0; --left, at += step) {
    Vector<T> columns[Vectors];
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      columns[part] = load(panel + part * lanes);
    }
    NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
      NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
        sums[row][part] += rows[row][at] * columns[part];
      }
    }
    panel += Vectors * lanes;
  }

  const Index filled = c.cols - (Vectors - 1) * lanes;
  NEARWISE_UNROLLED for (int row = 0; row < kStripRows; ++row) {
    NEARWISE_UNROLLED for (int part = 0; part < Vectors; ++part) {
      if (row >= c.rows) continue;
      T* to = c.data + row * c.row_step + part * lanes;
      if (part < Vectors - 1 || filled == lanes) {
        store(to, adds ? load(to) + sums[row][part] : sums[row][part]);
      } else {
        store_first<T>(to, sums[row][part], filled, adds);
      }
    }
  }
}

// Copies some rows of a transposed matrix as [strip][term][row].
template <class T>
void pack_strips(Strided<const T> a, T* to) {
  const Index whole = a.rows / kStripRows * kStripRows;
  for (Index term = 0; term < a.cols; ++term) {
    const T* from = a.data + term * a.col_step;
    const T* ahead = a.data + smaller(term + 16, a.cols - 1) * a.col_step;
    for (Index row = 0; row < a.rows; row += 64 / sizeof(T)) __builtin_prefetch(ahead + row);
    for (Index row = 0; row < whole; row += kStripRows) {
      __builtin_memcpy(to + row * a.cols + term * kStripRows, from + row, kStripRows * sizeof(T));
    }
    for (Index row = 0; row < kStripRows; ++row) {
      if (whole + row < a.rows) to[whole * a.cols + term * kStripRows + row] = from[whole + row];
    }
  }
}

template <class T>
void multiply_block(Strided<const T> a, const T* packed, Strided<T> c, bool adds, T* copied) {
  constexpr Index width = kTileVectors * kLanes<T>;
  // Read in place, each term of a strip would be on a cache line of its own.
  const bool copies = a.col_step > 2 * kStripRows;
  for (Index first = 0; first < c.rows; first += kCopiedRows) {
    const Strided<const T> some = corner(a, first, 0, kCopiedRows, a.cols);
    if (copies) pack_strips(some, copied);
    for (Index row = 0; row < some.rows; row += kStripRows) {
      Strided<const T> strip = corner(some, row, 0, kStripRows, some.cols);
      if (copies) strip = {copied + row * a.cols, strip.rows, strip.cols, 1, kStripRows};
      for (Index col = 0; col < c.cols; col += width) {
        multiply_tile(strip, packed + col * a.cols, corner(c, first + row, col, strip.rows, width),
                      adds);
      }
    }
  }
}

template <class T>
void multiply(Strided<const T> a, Strided<const T> b, Strided<T> c, bool adds, T* packed,
              T* copied) {
  constexpr Index width = kTileVectors * kLanes<T>;
  const Index depth = even_length(b.rows, kMaxDepth, 1);
  const Index cols =
      even_length(b.cols, kPackedBytes / Index{sizeof(T)} / depth / width * width, width);
  for (Index col = 0; col < b.cols; col += cols) {
    for (Index term = 0; term < b.rows; term += depth) {
      const Strided<const T> block = corner(b, term, col, depth, cols);
      for (Index first = 0; first < block.cols; first += width) {
        const Strided<const T> panel = corner(block, 0, first, block.rows, width);
        pack(panel, multiple_above(panel.cols, kLanes<T>), packed + first * block.rows);
      }
      multiply_block(corner(a, 0, term, a.rows, depth), packed, corner(c, 0, col, c.rows, cols),
                     adds || term > 0, copied);
    }
  }
}

}  // namespace
}  // namespace nearwise::simd
