#include "nearwise/simd/dispatch.hpp"

#include <cstdlib>
#include <stdexcept>

#if defined(NEARWISE_HAS_ARM_TABLES) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace nearwise::simd {
namespace {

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
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    supported.push_back({"avx2", &avx2_table, &avx2_codes});
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
      supported.push_back({"avx512", &avx512_table, &avx512_codes});
      if (__builtin_cpu_supports("avx512vnni")) {
        supported.push_back({"avx512_vnni", &avx512_table, &avx512_vnni_codes});
      }
    }
  }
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
