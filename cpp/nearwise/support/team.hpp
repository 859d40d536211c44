// Parallel loops that can be cancelled, propagate exceptions and survive fork. Every team
// starts here, on OpenMP or else on the pool.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <thread>

#include "nearwise/support/arrays.hpp"

namespace nearwise {

struct Cancelled : std::exception {
  const char* what() const noexcept override { return "the computation was cancelled"; }
};

// Any thread may check the flag. The thread that created it also polls `requested` to set it, and
// tells that function the fraction of the work that is done.
class CancelFlag {
 public:
  explicit CancelFlag(std::function<bool(double)> requested) : requested_(std::move(requested)) {}
  void throw_if_set();
  void report(double fraction) { progress_ = std::max(fraction, progress_.load()); }

 private:
  std::function<bool(double)> requested_;
  std::atomic<double> progress_{0};
  std::atomic<bool> is_set_{false};
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point last_asked_ = std::chrono::steady_clock::now();
};

class Team {
 public:
  using Task = std::function<void(Index task, int worker)>;
  using RangeTask = std::function<void(Index begin, Index end, int worker)>;

  explicit Team(int size = 1, CancelFlag* cancel = nullptr)
      : size_(std::max(size, 1)), cancel_(cancel) {}

  int size() const { return size_; }
  // Called after every task. A long task should also call it as it goes.
  void check_cancelled() const {
    if (cancel_ != nullptr) cancel_->throw_if_set();
  }
  // Records that so much of this team's work is done.
  void report(Index done, Index total) const;
  // A team whose work runs from one fraction of this one's to another.
  Team for_progress(double from, double to) const;
  Team at_most(Index size) const;
  // A team small enough that `operations` multiply-adds repay waking each worker.
  Team for_work(double operations) const;
  // The length of the ranges, at most `longest`, that give every worker an equal number.
  Index even_step(Index count, Index longest) const {
    return std::max<Index>(
        1, ceil_div(count, round_up(ceil_div(std::max<Index>(count, 1), longest), size_)));
  }

  // Dynamic scheduling: idle workers take the next task. Results must not depend on the worker.
  void parallel_for(Index tasks, const Task& task) const;
  void parallel_for_ranges(Index count, Index step, const RangeTask& task) const;
  // Static scheduling: worker w runs tasks w, w + size, ..., so its sums repeat bit for bit.
  void parallel_for_static(Index tasks, const Task& task) const;
  // Runs every part, again and again, while `prepare` returns true. It is for rounds too short to
  // start a team for each, and waits for no worker that the system has put off. No part may throw.
  void parallel_rounds(Index parts, const std::function<bool()>& prepare,
                       const std::function<void(Index part)>& run_part) const;

 private:
  void run(Index tasks, bool is_static, const Task& task) const;

  int size_;
  CancelFlag* cancel_;
  double progress_start_ = 0;
  double progress_span_ = 1;
};

bool has_openmp();
// The processors in this process's affinity mask.
int processor_count();
// What OMP_NUM_THREADS or omp_set_num_threads allows the calling thread, or 0 without OpenMP.
int openmp_thread_limit();

}  // namespace nearwise
