#include "nearwise/support/team.hpp"

#include <atomic>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

namespace nearwise {
namespace {

// Waking a thread and filling its cache take tens of microseconds: about this many multiply-adds.
constexpr double kOperationsPerWorker = 1e6;
constexpr std::chrono::milliseconds kCancelInterval{50};

#ifdef _OPENMP

// libgomp hangs in a forked child if the forking thread had a thread pool, so the pool is released
// first. That is safe only in a thread known to have run a team. In any other, a library sharing
// our libgomp may have made the pool, and the child runs on one thread.
thread_local bool has_run_team = false;
thread_local bool pool_dissolved = false;
std::atomic<bool> threads_are_safe{true};

void before_fork() { pool_dissolved = has_run_team && omp_pause_resource_all(omp_pause_soft) == 0; }

void in_child() {
  if (!pool_dissolved) threads_are_safe = false;
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, nullptr, in_child);

// The runtime may grant fewer threads than requested, so a thread may run several workers.
template <class Work>
void run_workers(int workers, const Work& work) {
  if (workers == 1 || !threads_are_safe) {
    for (int worker = 0; worker < workers; ++worker) work(worker);
    return;
  }
  has_run_team = true;
#pragma omp parallel num_threads(workers)
  for (int worker = omp_get_thread_num(); worker < workers; worker += omp_get_num_threads()) {
    work(worker);
  }
}

#else

template <class Work>
void run_workers(int workers, const Work& work) {
  for (int worker = 0; worker < workers; ++worker) work(worker);
}

#endif

}  // namespace

#ifdef _OPENMP
bool has_openmp() { return true; }
int processor_count() { return omp_get_num_procs(); }
int openmp_thread_limit() { return threads_are_safe ? omp_get_max_threads() : 1; }
#else
bool has_openmp() { return false; }
int processor_count() { return 1; }
int openmp_thread_limit() { return 1; }
#endif

void CancelFlag::throw_if_set() {
  if (!is_set_ && std::this_thread::get_id() == owner_) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_asked_ < kCancelInterval) return;
    last_asked_ = now;
    is_set_ = requested_();
  }
  if (is_set_) throw Cancelled();
}

Team Team::at_most(Index size) const {
  return Team(static_cast<int>(std::min<Index>(size, size_)), cancel_);
}

Team Team::for_work(double operations) const {
  return at_most(static_cast<Index>(std::min<double>(operations / kOperationsPerWorker, size_)));
}

void Team::parallel_for(Index tasks, const Task& task) const { run(tasks, false, task); }

void Team::parallel_for_static(Index tasks, const Task& task) const { run(tasks, true, task); }

void Team::parallel_for_ranges(Index count, Index step, const RangeTask& task) const {
  parallel_for(ceil_div(count, step), [&](Index range, int worker) {
    task(range * step, std::min(count, (range + 1) * step), worker);
  });
}

void Team::run(Index tasks, bool is_static, const Task& task) const {
  if (tasks <= 0) return;
  std::atomic<Index> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;

  run_workers(at_most(tasks).size(), [&](int worker) {
    try {
      Index at = is_static ? worker : next++;
      for (; at < tasks && !failed; at = is_static ? at + size_ : next++) {
        task(at, worker);
        check_cancelled();
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace nearwise
