// Vectors as wide as the instruction set being compiled. Everything has internal linkage.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "nearwise/simd/table.hpp"

#define NEARWISE_UNROLLED _Pragma("GCC unroll 16")

namespace nearwise::simd {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  // GCC drops this attribute from a `using` whose type depends on a template parameter.
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using)
};

template <class T, int Bytes = kVectorBytes>
using Vector = typename VectorOf<T, Bytes>::Type;
template <class T>
using Integers = Vector<Label<T>>;

template <class T>
constexpr Index kLanes = kVectorBytes / sizeof(T);
template <class T>
constexpr T kInf = static_cast<T>(__builtin_huge_val());

template <int Bytes = kVectorBytes, class T>
Vector<T, Bytes> load(const T* from) {
  Vector<T, Bytes> vector;
  __builtin_memcpy(&vector, from, Bytes);
  return vector;
}

template <class T, class V>
void store(T* to, V vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

// Subtracting zero is exact even for -0, so unlike an addition it compiles to a bare broadcast.
template <class T>
Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <class V>
V smaller(V a, V b) {
  return a < b ? a : b;
}

template <class V>
V larger(V a, V b) {
  return a > b ? a : b;
}

// Keeps the compiler from fusing the product that gave this with a later sum.
template <class V>
V rounded(V product) {
#if defined(__SSE2__)
  asm("" : "+v"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

// A horizontal reduction, in log₂(lanes) steps.
template <class T, int Bytes = kVectorBytes, class Combine>
T fold(Vector<T, Bytes> vector, Combine combine) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return combine(T{vector[0]}, T{vector[1]});
  } else {
    Vector<T, Bytes / 2> halves[2];
    __builtin_memcpy(halves, &vector, Bytes);
    return fold<T, Bytes / 2>(combine(halves[0], halves[1]), combine);
  }
}

template <class T, int Bytes = kVectorBytes>
T sum(Vector<T, Bytes> vector) {
  return fold<T, Bytes>(vector, [](auto a, auto b) { return a + b; });
}

template <class T>
T minimum(Vector<T> vector) {
  return fold<T>(vector, [](auto a, auto b) { return smaller(a, b); });
}

// Compilers make one instruction of this, since the kernels are built not to set errno.
template <class T>
Vector<T> square_root(Vector<T> vector) {
  NEARWISE_UNROLLED for (int lane = 0; lane < kLanes<T>; ++lane) {
    if constexpr (sizeof(T) == 4) {
      vector[lane] = __builtin_sqrtf(vector[lane]);
    } else {
      vector[lane] = __builtin_sqrt(vector[lane]);
    }
  }
  return vector;
}

inline int lowest(std::uint32_t bits) { return __builtin_ctz(bits); }

// Bit i is set where a[i] < b[i].
template <class T>
std::uint32_t below(Vector<T> a, Vector<T> b) {
  if constexpr (sizeof(T) == 4) {
#if defined(__AVX512F__)
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#elif defined(__AVX2__)
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ));
#elif defined(__SSE2__)
    return _mm_movemask_ps(_mm_cmplt_ps(a, b));
#elif defined(__aarch64__)
    return vaddvq_u32(vcltq_f32(a, b) & uint32x4_t{1, 2, 4, 8});
#endif
  } else {
#if defined(__AVX512F__)
    return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ);
#elif defined(__AVX2__)
    return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ));
#elif defined(__SSE2__)
    return _mm_movemask_pd(_mm_cmplt_pd(a, b));
#endif
  }
  std::uint32_t bits = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= std::uint32_t{a[lane] < b[lane]} << lane;
  return bits;
}

template <class T>
Integers<T> as_integers(Vector<T> vector) {
  return reinterpret_cast<Integers<T>>(vector);
}

template <class T>
bool any_negative(Integers<T> vector) {
  // Of a 64-bit lane's two halves, only the upper has its sign.
  [[maybe_unused]] constexpr int signs = sizeof(T) == 4 ? 0xFFFF : 0xAAAA;
  [[maybe_unused]] const auto floats = reinterpret_cast<Vector<float>>(vector);
#if defined(__AVX512F__)
  return (_mm512_movepi32_mask(_mm512_castps_si512(floats)) & signs) != 0;
#elif defined(__AVX2__)
  return (_mm256_movemask_ps(floats) & signs) != 0;
#elif defined(__SSE2__)
  return (_mm_movemask_ps(floats) & signs) != 0;
#else
  return fold<Label<T>>(vector, [](auto a, auto b) { return a | b; }) < 0;
#endif
}

constexpr double inverse_factorial(int n) { return n == 0 ? 1 : inverse_factorial(n - 1) / n; }

template <class T, int Term, int Last>
Vector<T> exp_series(Vector<T> x) {
  constexpr T coefficient = static_cast<T>(inverse_factorial(Term));
  if constexpr (Term == Last) {
    return splat(coefficient);
  } else {
    return coefficient + x * exp_series<T, Term + 1, Last>(x);
  }
}

// e^x for -80 ≤ x ≤ 0, as 2^n e^r with |r| ≤ ln(2)/2. Outside that range it returns garbage.
template <class T>
Vector<T> exponential(Vector<T> x) {
  constexpr bool single = sizeof(T) == 4;
  constexpr int mantissa_bits = single ? 23 : 52;
  // Adding this rounds to a whole number, and leaves that number in the lowest bits.
  constexpr T rounder = static_cast<T>(1.5 * static_cast<double>(1LL << mantissa_bits));
  // The first part of ln 2 has so few bits that its product with n is exact.
  constexpr T ln2_head = 355.0 / 512;
  constexpr T ln2_tail = static_cast<T>(-2.1219444005469058277e-4);
  using Bits = Vector<std::make_unsigned_t<Label<T>>>;

  const Vector<T> shifted = x * static_cast<T>(1.4426950408889634074) + rounder;
  const Vector<T> n = shifted - rounder;
  const Vector<T> power = exp_series<T, 0, single ? 6 : 12>(x - n * ln2_head - n * ln2_tail);
  return reinterpret_cast<Vector<T>>(reinterpret_cast<Bits>(power) +
                                     (reinterpret_cast<Bits>(shifted) << mantissa_bits));
}

}  // namespace
}  // namespace nearwise::simd
