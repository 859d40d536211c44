#include <cstdio>
#include <string>

#include "check.hpp"
#include "nearwise/simd/dispatch.hpp"

namespace {

constexpr int kSkipped = 77;
int passed = 0;
int failed = 0;

bool can_run(const std::string& name) {
  const auto supported = nearwise::simd::supported_instruction_sets();
  return std::any_of(supported.begin(), supported.end(),
                     [&](const auto& candidate) { return candidate.name == name; });
}

}  // namespace

void nearwise::testing::record(bool holds, const char* condition, const char* file, int line) {
  ++(holds ? passed : failed);
  if (!holds) std::printf("%s:%d: %s\n", file, line, condition);
}

int main(int argc, char** argv) {
  if (argc > 1 && std::string(argv[1]) == "fork") {
    nearwise::testing::test_pool_after_fork();
    return failed == 0 ? 0 : 1;
  }
  if (argc > 1 && !can_run(argv[1])) return kSkipped;
  nearwise::set_blas(nearwise::testing::plain_blas());
  nearwise::testing::test_blas();
  nearwise::testing::test_pool();
  nearwise::testing::test_team();
  nearwise::testing::test_linalg();
  nearwise::testing::test_differences();
  nearwise::testing::test_kernels();
  nearwise::testing::test_lists();
  nearwise::testing::test_network();
  std::printf("%s: %d passed, %d failed\n", nearwise::simd::instruction_set().name.c_str(), passed,
              failed);
  return failed == 0 ? 0 : 1;
}
