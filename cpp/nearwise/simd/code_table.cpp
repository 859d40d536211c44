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
constexpr int kQueryLevels = 127;
#else
// vpmaddubsw saturates at 32,767, and 2 × 255 × 64 is just below.
constexpr int kQueryLevels = 64;
#endif

constexpr int kRows = kRegisters == 32 ? kMaxCodeStripRows : 4;

// Adds to each lane the dot product of its four bytes of `items` and of `query`.
[[gnu::always_inline]] inline Words add_products(Words sums, Words items, Words query) {
#if defined(__aarch64__)
  return Words(vdotq_s32(int32x4_t(sums), int8x16_t(items), int8x16_t(query)));
#elif defined(__AVX512VNNI__)
  return Words(_mm512_dpbusd_epi32(__m512i(sums), __m512i(items), __m512i(query)));
#elif defined(__AVX512BW__)
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(items), __m512i(query));
  return sums + Words(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#else
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(items), __m256i(query));
  return sums + Words(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#endif
}

// Not inlined, or the constants of the code around it would push the sums out of the registers.
template <int Rows>
[[gnu::noinline]] void multiply_panel(const CodedQuery* queries, const std::uint8_t* panel,
                                      Index groups, Words (*dots)[2]) {
  Words left[Rows];
  Words right[Rows];
  NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
    left[row] = right[row] =
        Words{} - static_cast<std::uint32_t>(kItemBias * queries[row].code_sum);
  }
  Index axis = 0;
  do {
    const auto left_items = Words(load(panel));
    const auto right_items = Words(load(panel + kVectorBytes));
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
      std::uint32_t group = 0;
      __builtin_memcpy(&group, queries[row].codes + axis, kGroupAxes);
      left[row] = add_products(left[row], left_items, splat(group));
      right[row] = add_products(right[row], right_items, splat(group));
    }
    panel += Index{2} * kVectorBytes;
    axis += kGroupAxes;
  } while (axis != groups * kGroupAxes);
  NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
    dots[row][0] = left[row];
    dots[row][1] = right[row];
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
    Words dots[Rows][2];
    multiply_panel<Rows>(queries, chunk.codes + first * chunk.groups * kGroupAxes, chunk.groups,
                         dots);
    for (int row = 0; row < Rows; ++row) {
      CodeHit* list = hits + row * kCodeChunkItems;
      CodeHit* next = list_hits(queries[row], chunk, first, dots[row][0], list + counts[row]);
      counts[row] = list_hits(queries[row], chunk, first + kWords, dots[row][1], next) - list;
    }
  }
}

}  // namespace

constexpr CodeKernels NEARWISE_TABLE = {2 * kWords, kRows, kItemBias, kQueryLevels, scan<kRows>};

}  // namespace nearwise::simd
