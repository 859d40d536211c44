#include "nearwise/simd/dispatch.hpp"

#include <cstdlib>
#include <stdexcept>

#if defined(NEARWISE_HAS_X86_TABLES)
#include <cpuid.h>
#elif defined(NEARWISE_HAS_ARM_TABLES) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace nearwise::simd {
namespace {

#ifdef NEARWISE_HAS_X86_TABLES
struct X86Features {
  bool avx2 = false;  // with FMA
  bool avx512 = false;
  bool vnni = false;
};

// Not __builtin_cpu_supports, which needs a runtime library that some toolchains lack.
X86Features x86_features() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 || !has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA) ||
      __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) {
    return {};
  }
  // XCR0 lists the registers that the operating system saves.
  constexpr unsigned kYmmState = 0x06;
  constexpr unsigned kZmmState = 0xe6;
  unsigned saved = 0;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));

  X86Features features;
  features.avx2 = has(saved, kYmmState) && has(ebx, bit_AVX2);
  features.avx512 = features.avx2 && has(saved, kZmmState) &&
                    has(ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW);
  features.vnni = features.avx512 && has(ecx, bit_AVX512VNNI);
  return features;
}
#endif

#ifdef NEARWISE_HAS_ARM_TABLES
bool has_dot_product() {
#if defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;  // the compiler takes it for granted, as on every Mac
#else
  return false;
#endif
}
#endif

InstructionSet choose() {
  const std::vector<InstructionSet> supported = supported_instruction_sets();
  // NOLINTNEXTLINE(concurrency-mt-unsafe): read once, and nothing here sets the environment
  const char* wanted = std::getenv("NEARWISE_ISA");
  if (wanted == nullptr || *wanted == '\0') return supported.back();

  std::string names;
  for (const InstructionSet& candidate : supported) {
    if (candidate.name == wanted) return candidate;
    names += (names.empty() ? "" : ", ") + candidate.name;
  }
  throw std::invalid_argument("NEARWISE_ISA is '" + std::string(wanted) +
                              "', which this CPU cannot run. Unset it, or use one of: " + names);
}

}  // namespace

std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> supported{{"baseline", &baseline_table, nullptr}};
#ifdef NEARWISE_HAS_X86_TABLES
  const X86Features cpu = x86_features();
  if (cpu.avx2) supported.push_back({"avx2", &avx2_table, &avx2_codes});
  if (cpu.avx512) supported.push_back({"avx512", &avx512_table, &avx512_codes});
  if (cpu.vnni) supported.push_back({"avx512_vnni", &avx512_table, &avx512_vnni_codes});
#elif defined(NEARWISE_HAS_ARM_TABLES)
  if (has_dot_product()) supported.push_back({"dotprod", &baseline_table, &dotprod_codes});
#endif
  return supported;
}

const InstructionSet& instruction_set() {
  static const InstructionSet chosen = choose();
  return chosen;
}

}  // namespace nearwise::simd
