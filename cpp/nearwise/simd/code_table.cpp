// The staged scan of int8 codes. Compiled once for each instruction set that has integer dot
// products, with NEARWISE_TABLE naming the result.
#include "nearwise/simd/code_table.hpp"

#include <utility>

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
[[gnu::always_inline]] inline Sums add_products(Sums sums, Words query, Words items) {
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
  return sums;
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
  const auto of_run = [&](Index at) {
    return Halves(load(panel + kSumLines + at * kCodePanelItems));
  };
  if constexpr (!kSumsInWords) return Sums(-of_run(run) * std::uint16_t{kQueryBias});
  Words total{};
  for (; run < end; ++run) total += widen(of_run(run));
  return Sums(-total * kQueryBias);
}

// The sums of a tile's products in some runs. With loops over the rows, GCC keeps them in memory.
template <int... Row>
[[gnu::always_inline]] inline void multiply_tile(std::integer_sequence<int, Row...>,
                                                 const Word* groups, const Word* codes, Index apart,
                                                 Index n_groups, Sums left_start, Sums right_start,
                                                 Sums (*sums)[2]) {
  Sums left[sizeof...(Row)];
  Sums right[sizeof...(Row)];
  ((left[Row] = left_start, right[Row] = right_start), ...);
  const Word* end = groups + n_groups * kCodeStripRows;
  do {
    const Words left_items = load(codes);
    const Words right_items = load(codes + apart);
    Words group;
    ((group = splat(groups[Row]), left[Row] = add_products(left[Row], group, left_items),
      right[Row] = add_products(right[Row], group, right_items)),
     ...);
    groups += kCodeStripRows;
    codes += kCodePanelItems;
  } while (groups != end);
  ((sums[Row][0] = left[Row], sums[Row][1] = right[Row]), ...);
}

// For a tile whose sums need nearly every register, which they would not get if it were inlined.
template <class... Arguments>
[[gnu::noinline]] void multiply_tile_apart(Arguments... arguments) {
  multiply_tile(arguments...);
}

// A strip against a chunk.
template <int Rows>
struct Scan {
  Scan(const CodedStrip& queries, const float* own_radii, const Word* items, const float* radii)
      : strip(queries), query_radii(own_radii), chunk(items), item_radii(radii) {
    for (int row = 0; row < Rows; ++row) {
      reaches[row] = query_radii[row] + strip.residuals[row];
      largest_residual = larger(largest_residual, strip.residuals[row]);
    }
  }

  const CodedStrip& strip;
  const float* query_radii;
  const Word* chunk;
  const float* item_radii;
  float reaches[Rows];
  float largest_residual = 0;
  // ‖q‖² + ‖x‖² - 2 q·x, with the dot product over the stages so far.
  Floats partial[kCodeChunkItems / kTileItems][Rows][2];

  // Takes a stage's products from a tile's partial distances, and tells whether any pair is left.
  template <bool IsFirst, bool HasRuns>
  [[gnu::always_inline]] bool advance(const CodeStage& stage, int number, Index tile) {
    const Index item = tile * kTileItems;
    const Word* panel = chunk + place(stage, item);
    const Index apart = kWords == kCodePanelItems ? stage.panel_words : kWords;
    Sums sums[Rows][2];
    const auto multiply = [&](Index run, Index end) {
      const Index group = run * kRunGroups;
      const auto call = [&](auto... arguments) {
        if constexpr (kWords < 16 && Rows > 3) return multiply_tile_apart(arguments...);
        multiply_tile(arguments...);
      };
      call(std::make_integer_sequence<int, Rows>(),
           strip.groups + (stage.first_group + group) * kCodeStripRows,
           panel + code_lines(stage) + group * kCodePanelItems, apart,
           smaller(stage.n_groups, end * kRunGroups) - group, start_of_sums(panel, run, end),
           start_of_sums(panel + apart, run, end), sums);
    };
    multiply(0, kSumsInWords ? stage.n_runs : 1);
    Words earlier[Rows][2] = {};
    for (Index run = 1; HasRuns && run < stage.n_runs; ++run) {
      NEARWISE_UNROLLED for (int at = 0; at < 2 * Rows; ++at) {
        earlier[at / 2][at % 2] += widen(sums[at / 2][at % 2]);
      }
      multiply(run, run + 1);
    }

    Floats norms_sq[2];
    Floats scales[2];
    Floats rests[2];
    Floats residuals[2];
    Floats nearest[2];
    NEARWISE_UNROLLED for (int side = 0; side < 2; ++side) {
      norms_sq[side] = load_floats(chunk + item + side * kWords);
      scales[side] = load_floats(panel + side * apart);
      rests[side] = load_floats(panel + side * apart + kRestLine);
      residuals[side] = load_floats(chunk + kFirstResidualWord + item + side * kWords);
    }
    // To save work, two items share the larger residual here, and so do all the queries.
    const Floats residual = larger(residuals[0], residuals[1]);
    Integers<float> signs{};
    const auto check = [&](Floats distances_sq, Floats limit) {
      signs |= as_integers<float>(distances_sq - limit * limit);
    };
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
      const Floats norm_sq = splat(strip.norms_sq[row]);
      const Floats scale = splat(strip.doubled_scales[number][row]);
      const Floats rest = splat(strip.doubled_rests[number][row]);
      Floats least[2];
      NEARWISE_UNROLLED for (int side = 0; side < 2; ++side) {
        const Floats dots = as_floats(widen(sums[row][side]) + earlier[row][side]);
        Floats& kept = partial[tile][row][side];
        kept = (IsFirst ? norm_sq + norms_sq[side] : kept) - scale * (scales[side] * dots);
        // By Cauchy-Schwarz, the later stages' dot product is at most that of their norms.
        least[side] = kept - rest * rests[side];
        nearest[side] = row == 0 ? least[side] : smaller(nearest[side], least[side]);
      }
      check(smaller(least[0], least[1]), reaches[row] + residual);
    }
    NEARWISE_UNROLLED for (int side = 0; side < 2; ++side) {
      const Floats limit = load(item_radii + item + side * kWords) + residuals[side];
      check(nearest[side], larger(limit + largest_residual, Floats{}));
    }
    return any_negative<float>(signs);
  }

  // Returns the tiles that are left. With `HasRuns`, the products are summed a run at a time.
  template <bool IsFirst, bool HasRuns = false>
  [[gnu::noinline]] TileMask run_stage(const CodeStage& stage, int number, TileMask tiles) {
    if constexpr (!kSumsInWords && !HasRuns) {
      if (stage.n_runs > 1) return run_stage<IsFirst, true>(stage, number, tiles);
    }
    TileMask left = 0;
    for (; tiles != 0; tiles &= tiles - 1) {
      left |= TileMask{advance<IsFirst, HasRuns>(stage, number, lowest(tiles))} << lowest(tiles);
    }
    return left;
  }

  CodeHit* list_hits(Index tile, CodeHit* next) const {
    const Index first = tile * kTileItems;
    for (int row = 0; row < Rows; ++row) {
      std::uint32_t bits = 0;
      NEARWISE_UNROLLED for (int side = 0; side < 2; ++side) {
        const Index item = first + side * kWords;
        const Floats limit =
            larger(splat(query_radii[row]), load(item_radii + item)) +
            (strip.residuals[row] + load_floats(chunk + kFirstResidualWord + item));
        bits |= below<float>(partial[tile][row][side], limit * limit) << side * kWords;
      }
      for (; bits != 0; bits &= bits - 1) {
        const Index at = lowest(bits);
        *next++ = {__builtin_sqrtf(larger(partial[tile][row][at / kWords][at % kWords], 0.0F)),
                   float_at(chunk + kFirstResidualWord + first + at),
                   static_cast<std::uint16_t>(row), static_cast<std::uint16_t>(first + at)};
      }
    }
    return next;
  }
};

// The hardware cannot tell which tiles a stage will read. Inlined, or GCC would drop the calls.
[[gnu::always_inline]] inline void prefetch(const CodeStage& stage, const Word* chunk,
                                            TileMask tiles) {
  const Index words = stage.panel_words * larger<Index>(1, kTileItems / kCodePanelItems);
  for (; tiles != 0; tiles &= tiles - 1) {
    const Word* panel =
        chunk + stage.first_word + lowest(tiles) * kTileItems / kCodePanelItems * stage.panel_words;
    for (Index at = 0; at < words; at += kCodePanelItems) __builtin_prefetch(panel + at);
  }
}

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
    // A lone query is bound by memory. A long stage is a stream, which needs no help.
    if (Rows == 1 && layout.stages[number].n_runs == 1)
      prefetch(layout.stages[number], chunk, tiles);
    tiles = state.template run_stage<false>(layout.stages[number], number, tiles);
  }
  CodeHit* next = hits;
  for (; tiles != 0; tiles &= tiles - 1) next = state.list_hits(lowest(tiles), next);
  return next - hits;
}

}  // namespace

constexpr CodeKernels NEARWISE_TABLE = {encode, load_query, scan<kCodeStripRows>};

}  // namespace nearwise::simd
