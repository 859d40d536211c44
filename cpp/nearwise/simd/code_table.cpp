// Integer dot products of queries and items. Compiled once for each instruction set that has them,
// with NEARWISE_TABLE naming the result.
#include "nearwise/simd/code_table.hpp"

#include "nearwise/simd/vector.hpp"

namespace nearwise::simd {
namespace {

// Unsigned, since the items' bias may make a sum wrap before it is complete.
using Words = Vector<std::uint32_t>;
constexpr Index kWords = kLanes<float>;

#if defined(__aarch64__)
constexpr int kItemBias = 0;
#else
// x86 multiplies unsigned bytes by signed ones.
constexpr int kItemBias = 128;
#endif

#if defined(__AVX512VNNI__) || defined(__aarch64__)
constexpr bool kSumsInWords = true;
constexpr int kQueryLevels = 127;
#else
constexpr bool kSumsInWords = false;
// vpmaddubsw saturates at 32,767, and 2 × 255 × 64 is just below.
constexpr int kQueryLevels = 64;
#endif

using Sums = Vector<std::conditional_t<kSumsInWords, std::uint32_t, std::uint16_t>>;

// Adds the products of the bytes to their 32-bit lanes if it can, and else to their 16-bit ones.
[[gnu::always_inline]] inline void add_products(Sums& sums, Words items, Words query) {
#if defined(__aarch64__)
  sums = Sums(vdotq_s32(int32x4_t(sums), int8x16_t(items), int8x16_t(query)));
#else
#if defined(__AVX512VNNI__)
  sums = Sums(_mm512_dpbusd_epi32(__m512i(sums), __m512i(items), __m512i(query)));
#elif defined(__AVX512BW__)
  sums += Sums(_mm512_maddubs_epi16(__m512i(items), __m512i(query)));
#else
  sums += Sums(_mm256_maddubs_epi16(__m256i(items), __m256i(query)));
#endif
  // Without this, GCC does all of a step's products first, and the sums no longer fit in registers.
  asm volatile("" : "+v"(sums));
#endif
}

// The 32-bit sums, from their signed halves if need be.
[[gnu::always_inline]] inline Words widen(Sums sums) {
#if defined(__aarch64__) || defined(__AVX512VNNI__)
  return sums;
#elif defined(__AVX512BW__)
  return Words(_mm512_madd_epi16(__m512i(sums), _mm512_set1_epi16(1)));
#else
  return Words(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
#endif
}

Words repeat_word(const void* from) {
  std::uint32_t word = 0;
  __builtin_memcpy(&word, from, sizeof word);
  return splat(word);
}

// What cancels the items' bias in a run's sums.
Sums start_of_run(const CodedQuery& query, Index run) {
  const void* sums =
      kSumsInWords ? static_cast<const void*>(&query.code_sum) : query.run_sums + 2 * run;
  return -Sums(repeat_word(sums)) * kItemBias;
}

// Adds to `dots`. Inlined, it would have too few registers left for the sums.
template <int Rows>
[[gnu::noinline]] void multiply_panel(const CodedQuery* queries, const std::uint8_t* panel,
                                      Index axes, Words (*dots)[2]) {
  const std::int8_t* codes[Rows];
  NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) codes[row] = queries[row].codes;
  for (Index axis = 0; axis < axes;) {
    Sums left[Rows];
    Sums right[Rows];
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
      left[row] = right[row] = start_of_run(queries[row], axis / kRunAxes);
    }
    const Index end = kSumsInWords ? axes : smaller(axes, axis + kRunAxes);
    do {
      const auto left_items = Words(load(panel));
      const auto right_items = Words(load(panel + kVectorBytes));
      NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
        const Words group = repeat_word(codes[row] + axis);
        add_products(left[row], left_items, group);
        add_products(right[row], right_items, group);
      }
      panel += Index{2} * kVectorBytes;
      axis += kGroupAxes;
    } while (axis != end);
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
      dots[row][0] += widen(left[row]);
      dots[row][1] += widen(right[row]);
    }
  }
}

// Lists the hits among one vector of items, and returns the end of the list.
CodeHit* list_hits(const CodedQuery& query, const CodedChunk& chunk, Index first, Words dots,
                   CodeHit* next) {
  const auto products = __builtin_convertvector(Integers<float>(dots), Vector<float>);
  const Vector<float> distances_sq = (query.norm_sq + load(chunk.norms_sq + first)) -
                                     2 * query.scale * load(chunk.scales + first) * products;
  const Vector<float> reaches = query.reach + load(chunk.residuals + first);
  for (auto bits = below<float>(distances_sq, reaches * reaches); bits != 0; bits &= bits - 1) {
    *next++ = {distances_sq[lowest(bits)],
               static_cast<Row>(chunk.first_item + first + lowest(bits))};
  }
  return next;
}

template <int Rows>
void scan(const CodedQuery* queries, Index n_queries, const CodedChunk& chunk, CodeHit* hits,
          Index* counts) {
  if constexpr (Rows > 1) {
    if (n_queries < Rows) return scan<Rows - 1>(queries, n_queries, chunk, hits, counts);
  }
  for (int row = 0; row < Rows; ++row) counts[row] = 0;
  for (Index first = 0; first < kCodeChunkItems; first += 2 * kWords) {
    Words dots[Rows][2] = {};
    multiply_panel<Rows>(queries, chunk.codes + first * chunk.axes, chunk.axes, dots);
    for (int row = 0; row < Rows; ++row) {
      CodeHit* list = hits + row * kCodeChunkItems;
      CodeHit* next = list_hits(queries[row], chunk, first, dots[row][0], list + counts[row]);
      counts[row] = list_hits(queries[row], chunk, first + kWords, dots[row][1], next) - list;
    }
  }
}

}  // namespace

constexpr CodeKernels NEARWISE_TABLE = {2 * kWords, kItemBias, kQueryLevels, scan<kCodeStripRows>};

}  // namespace nearwise::simd
