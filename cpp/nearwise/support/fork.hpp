// Whether OpenMP survived fork. A child inherits its parent's thread pool without the threads, and
// libgomp waits for them for ever.
#pragma once

namespace nearwise {

// False in a child that may have inherited a pool, ours or that of a library sharing our runtime.
bool openmp_is_usable();

// Records that the calling thread's pool is alive, so that it can be released before a fork.
void note_openmp_team();

}  // namespace nearwise
