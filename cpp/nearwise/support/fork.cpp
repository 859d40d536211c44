#include "nearwise/support/fork.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

bool nearwise::call_in_forked_child([[maybe_unused]] void (*handler)()) noexcept {
#ifdef _WIN32
  return false;
#else
  return pthread_atfork(nullptr, nullptr, handler) == 0;
#endif
}

#ifdef _OPENMP

#include <dlfcn.h>
#include <omp.h>

#include <atomic>
#include <cstdio>
#include <cstring>

namespace nearwise {
namespace {

// A fork before this library was loaded ran none of its handlers, but Linux flags the child.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  char status[512] = {};
  if (std::FILE* file = std::fopen("/proc/self/stat", "r")) {
    status[std::fread(status, 1, sizeof(status) - 1, file)] = '\0';
    std::fclose(file);
  }
  const char* after_name = std::strrchr(status, ')');
  unsigned flags = 0;
  return after_name != nullptr &&
         std::sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
         (flags & kForkedWithoutExec) != 0;
}

// A pause releases libgomp's threads, but only puts LLVM's to sleep. The compiler does not tell
// which runtime this is, since conda installs LLVM's under libgomp's name.
const bool is_libgomp = dlsym(RTLD_DEFAULT, "kmp_get_blocktime") == nullptr;

std::atomic<bool> is_usable{!was_forked()};
thread_local bool has_run_team = false;
thread_local bool pool_released = false;

// Releasing joins the pool's threads, so it is safe only where they are known to be alive.
void before_fork() {
  pool_released =
      is_libgomp && is_usable && has_run_team && omp_pause_resource_all(omp_pause_soft) == 0;
}

void in_child() { is_usable = pool_released; }

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, nullptr, in_child);

}  // namespace

bool openmp_is_usable() { return is_usable; }
void note_openmp_team() { has_run_team = true; }

}  // namespace nearwise

#endif
