// What survives fork. A child inherits its parent's thread pool without the threads, and libgomp
// waits for them for ever.
#pragma once

namespace nearwise {

// Returns whether the handler was registered, which it is not on a system without fork.
bool call_in_forked_child(void (*handler)()) noexcept;

// The rest is only in builds with OpenMP.

// False in a child that may have inherited a pool, ours or that of a library sharing our runtime.
bool openmp_is_usable();

// Records that the calling thread's pool is alive, so that it can be released before a fork.
void note_openmp_team();

}  // namespace nearwise
