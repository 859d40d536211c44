// The staged scan of int8 codes. Compiled once for each instruction set that has integer dot
// products, with NEARWISE_TABLE naming the result.
#include "nearwise/simd/code_table.hpp"

#include "nearwise/simd/code_encoding.hpp"

namespace nearwise::simd {
namespace {

#if defined(__aarch64__)
constexpr Word kQueryBias = 0;
#else
constexpr Word kQueryBias = kLevels;
#endif

#if defined(__AVX512VNNI__) || defined(__aarch64__)
constexpr bool kSumsInWords = true;
#else
constexpr bool kSumsInWords = false;
#endif

using Halves = Vector<std::uint16_t>;
using Sums = std::conditional_t<kSumsInWords, Words, Halves>;

// A tile is a strip against two vectors of items. Bit t stands for tile t of a chunk.
using TileMask = std::uint32_t;
constexpr Index kTileItems = 2 * kWords;
constexpr TileMask kAllTiles = (TileMask{1} << kCodeChunkItems / kTileItems) - 1;

// Adds the products of the bytes to their 32-bit lanes if it can, and else to their 16-bit ones.
[[gnu::always_inline]] inline void add_products(Sums& sums, Words query, Words items) {
#if defined(__aarch64__)
  sums = Sums(vdotq_s32(int32x4_t(sums), int8x16_t(query), int8x16_t(items)));
#else
#if defined(__AVX512VNNI__)
  sums = Sums(_mm512_dpbusd_epi32(__m512i(sums), __m512i(query), __m512i(items)));
#elif defined(__AVX512BW__)
  sums += Sums(_mm512_maddubs_epi16(__m512i(query), __m512i(items)));
#else
  sums += Sums(_mm256_maddubs_epi16(__m256i(query), __m256i(items)));
#endif
  // Without this, GCC does all of a step's products first, and the sums no longer fit in registers.
  asm volatile("" : "+v"(sums));
#endif
}

// The sum of each word's signed halves.
[[gnu::always_inline]] inline Words widen(Halves sums) {
#if defined(__aarch64__)
  return Words(vpaddlq_s16(int16x8_t(sums)));
#elif defined(__AVX512BW__)
  return Words(_mm512_madd_epi16(__m512i(sums), _mm512_set1_epi16(1)));
#else
  return Words(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
#endif
}
[[gnu::always_inline, maybe_unused]] inline Words widen(Words sums) { return sums; }

Floats load_floats(const Word* from) { return Floats(load(from)); }

float float_at(const Word* from) {
  float value = 0;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

void load_query(const CodeLayout& layout, const Word* chunk, Index item, Index row,
                CodedStrip& strip) {
  strip.norms_sq[row] = float_at(chunk + item);
  strip.residuals[row] = float_at(chunk + kFirstResidualWord + item);
  for (int number = 0; number < layout.n_stages; ++number) {
    const CodeStage stage = layout.stages[number];
    const Word* panel = chunk + place(stage, item);
    strip.doubled_scales[number][row] = 2 * float_at(panel);
    strip.doubled_rests[number][row] = 2 * float_at(panel + kRestLine);
    Word* groups = strip.groups + stage.first_group * kCodeStripRows + row;
    for (Index group = 0; group < stage.n_groups; ++group) {
      const Word codes = panel[code_lines(stage) + group * kCodePanelItems];
      // Flipping a byte's top bit adds 128, and then no subtraction borrows.
      groups[group * kCodeStripRows] =
          kQueryBias == 0 ? codes : (codes ^ 0x80808080U) - (128 - kQueryBias) * 0x01010101U;
    }
  }
}

// What cancels the queries' bias in the sums of some runs.
[[gnu::always_inline]] inline Sums start_of_sums(const Word* panel, Index run, Index end) {
  const auto of_run = [&](Index at) { return Halves(load(panel + kSumLines + at * kCodePanelItems)); };
  if constexpr (!kSumsInWords) return Sums(-of_run(run) * std::uint16_t{kQueryBias});
  Words total{};
  for (; run < end; ++run) total += widen(of_run(run));
  return Sums(-total * kQueryBias);
}

// A strip against a chunk.
template <int Rows>
struct Scan {
  Scan(const CodedStrip& queries, const float* own_radii, const Word* items, const float* radii)
      : strip(queries), query_radii(own_radii), chunk(items), item_radii(radii) {}

  const CodedStrip& strip;
  const float* query_radii;
  const Word* chunk;
  const float* item_radii;
  // ‖q‖² + ‖x‖² - 2 q·x, with the dot product over the stages so far.
  Floats partial[kCodeChunkItems / kWords][Rows];

  // A pair is a hit if its approximations are nearer than this.
  Floats reach(int row, Index item) const {
    return larger(splat(query_radii[row]), load(item_radii + item)) +
           (strip.residuals[row] + load_floats(chunk + kFirstResidualWord + item));
  }

  // Takes a stage's products from a tile's partial distances, and tells whether any pair is left.
  template <bool IsFirst>
  [[gnu::always_inline]] bool advance(const CodeStage& stage, int number, Index item) {
    const Word* panels[2] = {chunk + place(stage, item), chunk + place(stage, item + kWords)};
    const Word* groups = strip.groups + stage.first_group * kCodeStripRows;
    const Word* codes = panels[0] + code_lines(stage);
    const Index apart = kWords == kCodePanelItems ? stage.panel_words : kWords;
    const Index step = kSumsInWords ? stage.n_runs : 1;
    for (Index run = 0;; run += step) {
      Sums sums[2][Rows];
      NEARWISE_UNROLLED for (int side = 0; side < 2; ++side) {
        const Sums start = start_of_sums(panels[side], run, run + step);
        NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) sums[side][row] = start;
      }
      const Word* end = panels[0] + code_lines(stage) +
                        smaller(stage.n_groups, (run + step) * kRunGroups) * kCodePanelItems;
      do {
        const Words left = load(codes);
        const Words right = load(codes + apart);
        NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
          const Words group = splat(groups[row]);
          add_products(sums[0][row], group, left);
          add_products(sums[1][row], group, right);
        }
        groups += kCodeStripRows;
        codes += kCodePanelItems;
      } while (codes != end);

      // Keeps GCC from loading what follows early, into registers that the sums need.
      asm volatile("" ::: "memory");
      const auto subtract = [&](int side, int row) __attribute__((always_inline)) {
        Floats& kept = partial[item / kWords + side][row];
        const Floats before = IsFirst && run == 0
                                  ? strip.norms_sq[row] + load_floats(chunk + item + side * kWords)
                                  : kept;
        return kept = before - strip.doubled_scales[number][row] *
                                   (load_floats(panels[side]) * as_floats(widen(sums[side][row])));
      };
      if (run + step < stage.n_runs) {
        NEARWISE_UNROLLED for (int at = 0; at < 2 * Rows; ++at) subtract(at / Rows, at % Rows);
        continue;
      }
      Integers<float> signs{};
      NEARWISE_UNROLLED for (int side = 0; side < 2; ++side) {
        NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
          // By Cauchy-Schwarz, the later stages' dot product is at most that of their norms.
          const Floats least = subtract(side, row) - strip.doubled_rests[number][row] *
                                                         load_floats(panels[side] + kRestLine);
          const Floats limit = reach(row, item + side * kWords);
          signs |= as_integers<float>(least - limit * limit);
        }
      }
      return any_negative<float>(signs);
    }
  }

  // Returns the tiles that are left.
  template <bool IsFirst>
  [[gnu::noinline]] TileMask run_stage(const CodeStage& stage, int number, TileMask tiles) {
    TileMask left = 0;
    for (; tiles != 0; tiles &= tiles - 1) {
      const int tile = lowest(tiles);
      left |= TileMask{advance<IsFirst>(stage, number, tile * kTileItems)} << tile;
    }
    return left;
  }

  CodeHit* list_hits(Index first, CodeHit* next) const {
    for (int row = 0; row < Rows; ++row) {
      std::uint32_t bits = 0;
      NEARWISE_UNROLLED for (Index item = 0; item < kTileItems; item += kWords) {
        const Floats limit = reach(row, first + item);
        bits |= below<float>(partial[(first + item) / kWords][row], limit * limit) << item;
      }
      for (; bits != 0; bits &= bits - 1) {
        const Index item = first + lowest(bits);
        *next++ = {__builtin_sqrtf(larger(partial[item / kWords][row][item % kWords], 0.0F)),
                   float_at(chunk + kFirstResidualWord + item), static_cast<std::uint16_t>(row),
                   static_cast<std::uint16_t>(item)};
      }
    }
    return next;
  }
};

template <int Rows>
Index scan(const CodeLayout& layout, const CodedStrip& strip, const float* query_radii,
           const Word* chunk, const float* item_radii, CodeHit* hits) {
  if constexpr (Rows > 1) {
    if (strip.n_rows < Rows)
      return scan<Rows - 1>(layout, strip, query_radii, chunk, item_radii, hits);
  }
  Scan<Rows> state(strip, query_radii, chunk, item_radii);
  TileMask tiles = state.template run_stage<true>(layout.stages[0], 0, kAllTiles);
  for (int number = 1; number < layout.n_stages && tiles != 0; ++number) {
    tiles = state.template run_stage<false>(layout.stages[number], number, tiles);
  }
  CodeHit* next = hits;
  for (; tiles != 0; tiles &= tiles - 1) next = state.list_hits(lowest(tiles) * kTileItems, next);
  return next - hits;
}

}  // namespace

constexpr CodeKernels NEARWISE_TABLE = {encode, load_query, scan<kCodeStripRows>};

}  // namespace nearwise::simd
