// Persistent threads, for where OpenMP is absent or did not survive a fork.
#pragma once

#include <functional>

namespace nearwise {

// Calls `work` once with each of 0 ... workers - 1, and returns when all have. Worker 0 runs on the
// caller's thread, and so does any other that no thread has begun by then. `work` may not throw.
// Any number of threads may call this at once, and a forked child starts with an empty pool.
void run_on_pool(int workers, const std::function<void(int worker)>& work);

}  // namespace nearwise
