#include "nearwise/simd/dispatch.hpp"

#include <cstdlib>
#include <stdexcept>

namespace nearwise::simd {
namespace {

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
  std::vector<InstructionSet> supported{{"baseline", &baseline_table}};
#ifdef NEARWISE_HAS_X86_TABLES
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    supported.push_back({"avx2", &avx2_table});
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      supported.push_back({"avx512", &avx512_table});
    }
  }
#endif
  return supported;
}

const InstructionSet& instruction_set() {
  static const InstructionSet chosen = choose();
  return chosen;
}

}  // namespace nearwise::simd
