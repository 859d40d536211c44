// Products and eigenproblems against plain loops, under sanitizers and emulators too.
#include <random>

#include "check.hpp"
#include "nearwise/linalg/eigen.hpp"
#include "nearwise/linalg/products.hpp"

namespace nearwise::testing {
namespace {

// Small whole numbers, whose products are exact.
template <class T>
std::vector<T> whole_numbers(Index count) {
  std::mt19937 random(static_cast<unsigned>(count));
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(random() % 17) - 8;
  return values;
}

template <class T>
void check_matmul(Index rows, Index depth, Index cols) {
  const std::vector<T> first = whole_numbers<T>(rows * depth);
  const std::vector<T> second = whole_numbers<T>(depth * cols);
  const auto view = [](const std::vector<T>& values, Index height, Index width, bool transposes) {
    return transposes ? transposed(strided<const T>({values.data(), width, height}))
                      : strided<const T>({values.data(), height, width});
  };
  for (int layout = 0; layout < 4; ++layout) {
    const Strided<const T> a = view(first, rows, depth, layout % 2 == 1);
    const Strided<const T> b = view(second, depth, cols, layout >= 2);
    std::vector<T> product(rows * cols, 1);
    std::vector<T> expected(rows * cols);
    matmul(a, b, {product.data(), rows, cols}, Team(2));
    for (Index at = 0; at < rows * cols; ++at) {
      for (Index term = 0; term < depth; ++term) {
        expected[at] += a.data[at / cols * a.row_step + term * a.col_step] *
                        b.data[term * b.row_step + at % cols * b.col_step];
      }
    }
    CHECK(product == expected);
  }
}

// Of a Gram matrix, whose rank is at most `depth`.
void check_eigenpairs(Index size, Index depth) {
  const std::vector<double> values = whole_numbers<double>(size * depth);
  const auto rows = strided<const double>({values.data(), size, depth});
  std::vector<double> gram(size * size);
  matmul(rows, transposed(rows), {gram.data(), size, size}, Team(2));
  std::vector<double> eigenvalues(size);
  std::vector<double> vectors(size * size);
  descending_eigh({gram.data(), size, size}, eigenvalues.data(), {vectors.data(), size, size},
                  Team(3));
  CHECK(std::is_sorted(eigenvalues.rbegin(), eigenvalues.rend()));

  double worst = 0;
  for (Index at = 0; at < size * size; at += 1 + size / 8) {
    double rebuilt = 0;
    double dot = 0;
    for (Index k = 0; k < size; ++k) {
      rebuilt += eigenvalues[k] * vectors[k * size + at / size] * vectors[k * size + at % size];
      dot += vectors[at / size * size + k] * vectors[at % size * size + k];
    }
    worst += std::abs(rebuilt - gram[at]) / eigenvalues[0] +
             std::abs(dot - (at / size == at % size ? 1 : 0));
  }
  CHECK(worst < 1e-11);
}

}  // namespace

void test_linalg() {
  for (const auto check : {check_matmul<float>, check_matmul<double>}) {
    check(1, 1, 1);
    check(3, 0, 5);
    check(55, 387, 201);
    check(13, 5, 67);
  }
  check_eigenpairs(2, 3);
  check_eigenpairs(67, 90);
  check_eigenpairs(387, 40);
}

}  // namespace nearwise::testing
