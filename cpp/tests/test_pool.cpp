#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "check.hpp"
#include "nearwise/support/pool.hpp"

namespace nearwise::testing {
namespace {

// Plain counters, so that ThreadSanitizer sees any hand-over that is not ordered.
bool runs_each_worker_once(int workers, int rounds, std::chrono::microseconds gap = {}) {
  std::vector<int> runs(workers);
  for (int round = 1; round <= rounds; ++round) {
    run_on_pool(workers, [&](int worker) { ++runs[worker]; });
    if (std::count(runs.begin(), runs.end(), round) != workers) return false;
    std::this_thread::sleep_for(gap);
  }
  return true;
}

// Each worker waits for all to have begun, which they can only on threads of their own.
std::vector<std::thread::id> meet(int workers) {
  std::vector<std::thread::id> threads(workers);
  std::atomic<int> begun{0};
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  run_on_pool(workers, [&](int worker) {
    threads[worker] = std::this_thread::get_id();
    ++begun;
    while (begun < workers && std::chrono::steady_clock::now() < end) std::this_thread::yield();
  });
  return threads;
}

bool are_distinct(std::vector<std::thread::id> threads) {
  std::sort(threads.begin(), threads.end());
  return std::adjacent_find(threads.begin(), threads.end()) == threads.end();
}

}  // namespace

void test_pool() {
  const std::vector<std::thread::id> threads = meet(4);
  CHECK(are_distinct(threads) && threads[0] == std::this_thread::get_id());
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  CHECK(meet(4) == threads);

  CHECK(runs_each_worker_once(1, 1));
  CHECK(runs_each_worker_once(3, 2000));
  // Offers that come just as a thread stops spinning.
  for (int gap = 20; gap < 200; gap += 10) {
    CHECK(runs_each_worker_once(2, 10, std::chrono::microseconds(gap)));
  }

  // Callers at once, each of which is itself a worker.
  std::atomic<int> sound{0};
  run_on_pool(4, [&](int worker) { sound += runs_each_worker_once(2 + worker, 200); });
  CHECK(sound == 4);

  bool has_finished = false;
  std::atomic<bool> has_begun{false};
  run_on_pool(2, [&](int worker) {
    if (worker == 0) {
      while (!has_begun) std::this_thread::yield();
      return;
    }
    has_begun = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    has_finished = true;
  });
  CHECK(has_finished);
}

void test_pool_after_fork() {
  CHECK(are_distinct(meet(3)));
#ifndef _WIN32
  const pid_t child = fork();
  if (child == 0) _exit(are_distinct(meet(3)) ? 0 : 1);
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
#endif
}

}  // namespace nearwise::testing
