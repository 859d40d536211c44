#include "nearwise/support/pool.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "nearwise/support/fork.hpp"

namespace nearwise {
namespace {

using Work = std::function<void(int)>;

// Long enough to span the gap between two lone queries, and short enough to share a core.
constexpr std::chrono::microseconds kSpinTime{100};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// A thread that serves one caller at a time. It never ends: joining it at exit would deadlock under
// Windows' loader lock, and would wait for any daemon thread's kernel.
class alignas(64) Helper {
 public:
  Helper() { std::thread(&Helper::serve, this).detach(); }

  void offer(const Work& work, int worker) {
    work_ = &work;
    worker_ = worker;
    announce(State::kOffered);
  }
  // False if the thread has already begun.
  bool withdraw() { return leave_offer(State::kIdle); }
  void wait() { wait_for(State::kIdle); }

 private:
  enum class State : std::uint8_t { kIdle, kOffered, kRunning };

  void serve() {
    while (true) {
      wait_for(State::kOffered);
      if (!leave_offer(State::kRunning)) continue;
      (*work_)(worker_);
      announce(State::kIdle);
    }
  }

  bool leave_offer(State next) {
    State offered = State::kOffered;
    return state_.compare_exchange_strong(offered, next);
  }

  // A sleeper counts itself before its last look at the state, so one side sees the other.
  void announce(State next) {
    state_ = next;
    if (sleepers_ == 0) return;
    // The sleeper holds the lock from that look until it waits.
    {
      const std::lock_guard lock(mutex_);
    }
    changed_.notify_all();
  }

  // It spins again after a wake for an offer that was withdrawn, since the next may follow at once.
  void wait_for(State wanted) {
    while (!spin_for(wanted)) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (state_ != wanted) changed_.wait(lock);
      --sleepers_;
    }
  }

  bool spin_for(State wanted) const {
    const auto end = std::chrono::steady_clock::now() + kSpinTime;
    while (state_ != wanted) {
      if (std::chrono::steady_clock::now() > end) return false;
      relax();
    }
    return true;
  }

  std::atomic<State> state_{State::kIdle};
  std::atomic<int> sleepers_{0};
  const Work* work_ = nullptr;
  int worker_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// The idle helpers, as a stack: a lone caller gets the same thread for each worker every time.
class Pool {
 public:
  // Fewer than `count` if the system has no more threads.
  std::vector<Helper*> borrow(std::size_t count) {
    std::vector<Helper*> borrowed;
    borrowed.reserve(count);
    const std::lock_guard lock(mutex_);
    idle_.reserve(all_.size() + count);
    all_.reserve(all_.size() + count);
    for (; borrowed.size() < count && !idle_.empty(); idle_.pop_back()) {
      borrowed.push_back(idle_.back());
    }
    try {
      while (borrowed.size() < count) {
        borrowed.push_back(all_.emplace_back(std::make_unique<Helper>()).get());
      }
    } catch (const std::system_error&) {
      return borrowed;
    }
    return borrowed;
  }

  void give_back(const std::vector<Helper*>& borrowed) {
    const std::lock_guard lock(mutex_);
    idle_.insert(idle_.end(), borrowed.rbegin(), borrowed.rend());
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Helper>> all_;
  std::vector<Helper*> idle_;
};

// Never destroyed, as its threads never end. A child abandons it, since it has none of them.
// NOLINTBEGIN(bugprone-throwing-static-initialization): with no memory, the load fails anyway
Pool* pool = new Pool;
[[maybe_unused]] const bool renews_pool = call_in_forked_child([] { pool = new Pool; });
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace

void run_on_pool(int workers, const Work& work) {
  const std::vector<Helper*> helpers = pool->borrow(workers - 1);
  const int n_helpers = static_cast<int>(helpers.size());
  for (int worker = 1; worker <= n_helpers; ++worker) helpers[worker - 1]->offer(work, worker);
  work(0);
  for (int worker = 1; worker < workers; ++worker) {
    if (worker > n_helpers || helpers[worker - 1]->withdraw()) work(worker);
  }
  for (Helper* helper : helpers) helper->wait();
  pool->give_back(helpers);
}

}  // namespace nearwise
