// What Debian 12's headers and archives call, and glibc 2.28 lacks. A wheel's binaries link this.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <spawn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// A program exports these to the libraries that are bundled with it.
int fstatat(int folder, const char* path, struct stat* status, int flags) {
  return (int)syscall(SYS_newfstatat, folder, path, status, flags);
}
int fstat(int file, struct stat* status) { return (int)syscall(SYS_fstat, file, status); }
int stat(const char* path, struct stat* status) { return fstatat(AT_FDCWD, path, status, 0); }
int lstat(const char* path, struct stat* status) {
  return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
int fstat64(int file, struct stat64* status) { return fstat(file, (struct stat*)status); }
int stat64(const char* path, struct stat64* status) { return stat(path, (struct stat*)status); }
int lstat64(const char* path, struct stat64* status) { return lstat(path, (struct stat*)status); }

// NOLINTBEGIN(bugprone-reserved-identifier)
__attribute__((visibility("hidden"))) char __libc_single_threaded = 0;

pid_t gettid(void) { return (pid_t)syscall(SYS_gettid); }

uint32_t arc4random(void) {
  uint32_t value = 0;
  while (getrandom(&value, sizeof(value), 0) != sizeof(value)) continue;
  return value;
}

// LLVM reads it only for statistics.
struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){0}; }

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* deadline) {
  const long second = 1000000000;
  struct timespec now;
  struct timespec end;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &end);
  const long nanos = second + end.tv_nsec + deadline->tv_nsec - now.tv_nsec;
  end.tv_sec += deadline->tv_sec - now.tv_sec + nanos / second - 1;
  end.tv_nsec = nanos % second;
  return pthread_cond_timedwait(condition, mutex, &end);
}

int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t* actions, int first) {
  // The real one also closes what other threads open meanwhile.
  int (*real)(posix_spawn_file_actions_t*, int) = dlvsym(RTLD_DEFAULT, __func__, "GLIBC_2.34");
  if (real) return real(actions, first);
  DIR* files = opendir("/proc/self/fd");
  if (!files) return 0;
  for (const struct dirent* entry; (entry = readdir(files));) {
    const int file = (int)strtol(entry->d_name, NULL, 10);
    if (file >= first) posix_spawn_file_actions_addclose(actions, file);
  }
  return closedir(files);
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/platform/x86.h>

// Each family of vector instructions is switched off by its first feature alone.
const struct cpuid_feature* __x86_get_cpuid_feature_leaf(unsigned index) {
  enum { kEax, kEbx, kEcx, kEdx, kAvxState = 0x6, kAvx512State = 0xe6 };
  static const unsigned leaves[][2] = {[CPUID_INDEX_1] = {1, 0},
                                       [CPUID_INDEX_7] = {7, 0},
                                       [CPUID_INDEX_80000001] = {0x80000001, 0},
                                       [CPUID_INDEX_7_ECX_1] = {7, 1}};
  enum { kCount = sizeof(leaves) / sizeof(leaves[0]) };
  // The instruction is slow in a virtual machine.
  static _Thread_local struct cpuid_feature features[kCount + 1];
  static _Thread_local _Bool isKnown;
  if (!isKnown) {
    for (unsigned i = 0; i < kCount; ++i) {
      unsigned* words = features[i].active_array;
      if (leaves[i][0] == 0) continue;
      __get_cpuid_count(leaves[i][0], leaves[i][1], words + kEax, words + kEbx, words + kEcx,
                        words + kEdx);
    }
    unsigned* basic = &features[CPUID_INDEX_1].active_array[kEcx];
    unsigned saved = 0;
    if (*basic & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    if ((saved & kAvxState) != kAvxState) *basic &= ~bit_AVX;
    if ((saved & kAvx512State) != kAvx512State)
      features[CPUID_INDEX_7].active_array[kEbx] &= ~bit_AVX512F;
    isKnown = 1;
  }
  return &features[index < kCount ? index : kCount];
}
#endif
// NOLINTEND(bugprone-reserved-identifier)
