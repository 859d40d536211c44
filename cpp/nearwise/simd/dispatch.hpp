// Chooses the vector kernels for this CPU, once.
#pragma once

#include <string>
#include <vector>

#include "nearwise/simd/code_table.hpp"
#include "nearwise/simd/table.hpp"

namespace nearwise::simd {

struct InstructionSet {
  std::string name;
  const Table* table;
  const CodeKernels* codes;  // null where there are no int8 products
};

// Those that this CPU can run, slowest first.
std::vector<InstructionSet> supported_instruction_sets();

// The fastest, or the one that the environment variable NEARWISE_ISA names.
// Throws std::invalid_argument if the CPU cannot run that one.
const InstructionSet& instruction_set();

template <class T>
const Kernels<T>& kernels() {
  if constexpr (std::is_same_v<T, float>) {
    return instruction_set().table->float32;
  } else {
    return instruction_set().table->float64;
  }
}

}  // namespace nearwise::simd
