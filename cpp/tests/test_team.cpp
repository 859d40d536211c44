#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

#include "check.hpp"
#include "nearwise/support/team.hpp"

namespace nearwise::testing {
namespace {

template <class Exception, class Work>
bool throws(Work work) {
  try {
    work();
  } catch (const Exception&) {
    return true;
  }
  return false;
}

}  // namespace

void test_team() {
  std::vector<int> owners(100, -1);
  Team(3).parallel_for_static(100, [&](Index task, int worker) { owners[task] = worker; });
  for (int task = 0; task < 100; ++task) CHECK(owners[task] == task % 3);

  std::atomic<Index> covered{0};
  Team(4).parallel_for_ranges(103, 10,
                              [&](Index begin, Index end, int) { covered += end - begin; });
  CHECK(covered == 103);

  CHECK(throws<std::domain_error>([] {
    Team(3).parallel_for(50, [](Index task, int) {
      if (task == 20) throw std::domain_error("from a worker");
    });
  }));

  std::vector<int> runs(5);
  int rounds = 0;
  bool are_level = true;
  Team(3).parallel_rounds(
      5,
      [&] {
        are_level &= std::count(runs.begin(), runs.end(), rounds) == 5;
        return rounds++ < 200;
      },
      [&](Index part) { ++runs[part]; });
  CHECK(are_level && rounds == 201);
  CHECK(throws<std::domain_error>([] {
    Team(3).parallel_rounds(
        3, []() -> bool { throw std::domain_error("between rounds"); }, [](Index) {});
  }));

  CancelFlag cancel([](double) { return true; });
  std::atomic<int> done{0};
  CHECK(throws<Cancelled>([&] {
    Team(2, &cancel).parallel_for_static(10000, [&](Index, int) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ++done;
    });
  }));
  CHECK(done < 10000);
}

}  // namespace nearwise::testing
