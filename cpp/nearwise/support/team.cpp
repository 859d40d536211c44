#include "nearwise/support/team.hpp"

#include <atomic>
#include <vector>

#include "nearwise/support/fork.hpp"
#include "nearwise/support/pool.hpp"

#if defined(_OPENMP)
#include <omp.h>
#elif defined(__linux__)
#include <sched.h>
#elif defined(_WIN32)
#include <windows.h>
#endif

namespace nearwise {
namespace {

// Waking a thread and filling its cache take tens of microseconds: about this many multiply-adds.
constexpr double kOperationsPerWorker = 1e6;
constexpr std::chrono::milliseconds kCancelInterval{50};

template <class Work>
void run_workers(int workers, const Work& work) {
  if (workers == 1) return work(0);
#ifdef _OPENMP
  if (openmp_is_usable()) {
    note_openmp_team();
    // The runtime may grant fewer threads than requested, so a thread may run several workers.
#pragma omp parallel num_threads(workers)
    for (int worker = omp_get_thread_num(); worker < workers; worker += omp_get_num_threads()) {
      work(worker);
    }
    return;
  }
#endif
  run_on_pool(workers, std::cref(work));
}

}  // namespace

#ifdef _OPENMP
bool has_openmp() { return true; }
int openmp_thread_limit() { return omp_get_max_threads(); }
#else
bool has_openmp() { return false; }
int openmp_thread_limit() { return 0; }
#endif

int processor_count() {
#if defined(_OPENMP)
  return omp_get_num_procs();
#else
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#elif defined(_WIN32)
  // The mask is empty for a process that spans several groups of 64 processors.
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  if (allowed != 0) return __builtin_popcountll(allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
#endif
}

void CancelFlag::throw_if_set() {
  if (!is_set_ && std::this_thread::get_id() == owner_) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_asked_ < kCancelInterval) return;
    last_asked_ = now;
    is_set_ = requested_(progress_);
  }
  if (is_set_) throw Cancelled();
}

void Team::report(Index done, Index total) const {
  const double fraction = static_cast<double>(done) / static_cast<double>(total);
  if (cancel_ != nullptr) cancel_->report(progress_start_ + progress_span_ * fraction);
}

Team Team::for_progress(double from, double to) const {
  Team part = *this;
  part.progress_start_ += progress_span_ * from;
  part.progress_span_ *= to - from;
  return part;
}

Team Team::at_most(Index size) const {
  Team smaller = *this;
  smaller.size_ = static_cast<int>(std::clamp<Index>(size, 1, size_));
  return smaller;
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

void Team::parallel_rounds(Index parts, const std::function<bool()>& prepare,
                           const std::function<void(Index)>& run_part) const {
  constexpr Index kOver = -1;
  const Team team = at_most(parts);
  std::atomic<Index> round{0};
  std::atomic<Index> finished{0};
  std::vector<std::atomic<Index>> claimed_in(parts);

  // A worker starts with the same parts each time, which are in its cache, and then takes any left.
  const auto work = [&](Index worker, Index current) {
    for (Index offset = 0; offset < parts; ++offset) {
      const Index part = (worker * parts / team.size() + offset) % parts;
      Index before = current - 1;
      if (!claimed_in[part].compare_exchange_strong(before, current)) continue;
      run_part(part);
      ++finished;
    }
  };
  const auto lead = [&] {
    while (prepare()) {
      work(0, ++round);
      while (finished < round * parts) std::this_thread::yield();
      check_cancelled();
    }
  };
  team.parallel_for_static(team.size(), [&](Index worker, int) {
    if (worker == 0) {
      try {
        lead();
      } catch (...) {
        round = kOver;
        throw;
      }
      round = kOver;
    }
    for (Index seen = 0, current = round; current != kOver; seen = current, current = round) {
      current == seen ? std::this_thread::yield() : work(worker, current);
    }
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
