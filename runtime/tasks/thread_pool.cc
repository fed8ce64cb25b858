// A loop is cut into one contiguous part for each thread, and each part into a few shares. A thread
// takes shares from the front of its own part, so that consecutive loops keep their data on one
// core, and then from the back of the others', so that an absent thread holds nobody up.
#include "runtime/tasks/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/base/clock.h"
#include "runtime/tasks/threads.h"

namespace heddle::runtime {
namespace {

// All in nanoseconds.
/// The least work that is worth another thread. On a virtual Zen 3 machine, two threads gain
/// nothing on a loop of 2 microseconds, a sixth on one of 4, and a third on one of 8.
constexpr int64_t kMinCostPerThread = 2'000;
/// A part is cut further only into shares of at least this much work, since a kernel that chains
/// several layers computes some rows again at every cut.
constexpr int64_t kMinCostPerShare = 1'000'000;
/// A spinning thread offers its core to others after this long.
constexpr int64_t kYieldAfter = 20'000;
/// Long enough to bridge the serial stretches of a model and the gap between two invocations.
constexpr int64_t kSleepAfter = 500'000;

constexpr uint32_t kMaxSharesPerThread = 5;
constexpr size_t kCacheLine = 128;  // Prefetchers move 64-byte lines in pairs.

/// Spins until `ready` or until `limit` has passed, and says which.
template <typename Ready>
bool spinUntil(const Ready& ready, int64_t limit) {
  constexpr int kSpinsPerClockRead = 32;
  for (int64_t start = 0;;) {
    for (int i = 0; i < kSpinsPerClockRead; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      __asm__ volatile("isb");
#endif
    }
    const int64_t now = nowNanos();
    if (start == 0) start = now;
    if (now - start > limit) return false;
    if (now - start > kYieldAfter) ::sched_yield();
  }
}

/// Lets one thread sleep until another rings.
class Bell {
 public:
  /// May return early.
  template <typename Ready>
  void sleepUnless(const Ready& ready) {
    armed_.store(1);
    if (!ready()) ::syscall(SYS_futex, &armed_, FUTEX_WAIT_PRIVATE, 1, nullptr);
    armed_.store(0, std::memory_order_relaxed);
  }

  /// Call after a sequentially consistent write that makes the sleeper ready.
  bool ring() {
    if (armed_.load() == 0 || armed_.exchange(0) == 0) return false;
    ::syscall(SYS_futex, &armed_, FUTEX_WAKE_PRIVATE, 1);
    return true;
  }

 private:
  std::atomic<uint32_t> armed_ = 0;
};

/// The shares of one thread's part that nobody has claimed yet.
class ShareRange {
 public:
  void offer(uint32_t first, uint32_t end) {
    range_.store(first | end << kBits, std::memory_order_release);
  }

  bool any() const { return !isEmpty(range_.load()); }

  std::optional<uint32_t> claim(bool fromFront) {
    uint32_t range = range_.load(std::memory_order_relaxed);
    while (!isEmpty(range)) {
      const uint32_t rest = fromFront ? range + 1 : range - (1 << kBits);
      if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire,
                                       std::memory_order_relaxed)) {
        return fromFront ? range & kMask : rest >> kBits;
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr uint32_t kBits = 16;
  static constexpr uint32_t kMask = (1 << kBits) - 1;
  static bool isEmpty(uint32_t range) { return (range & kMask) == range >> kBits; }

  std::atomic<uint32_t> range_ = 0;
};

struct Loop {
  ThreadPool::LoopBody body;
  int64_t units;
  int parts;
  uint32_t sharesPerPart;

  int64_t partStart(int part) const { return units / parts * part + units % parts * part / parts; }

  /// Each share is half of what is left, so those that others take are small.
  void run(int part, uint32_t share, int thread) const {
    const int64_t end = partStart(part + 1);
    const int64_t length = end - partStart(part);
    const int64_t from = end - (length >> share);
    const int64_t to = share + 1 == sharesPerPart ? end : end - (length >> (share + 1));
    if (from < to) body(from, to, thread);
  }
};

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : lanes_(threads) {
    for (int i = 1; i < threads; ++i) startWorker(lanes_[i]);
  }

  ~Crew() {
    drain();
    stopping_.store(true);
    for (Lane& lane : lanes_) lane.bell.ring();
    for (Lane& lane : lanes_) {
      if (lane.thread) ::pthread_join(*lane.thread, nullptr);
    }
  }

  bool livesInThisProcess() const { return birth_ == forkCount(); }

  /// Gives false, having done nothing, if another loop is running.
  bool tryRun(const Loop& loop) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    loop_.emplace(loop);
    unfinished_.store(loop.parts * loop.sharesPerPart, std::memory_order_relaxed);
    for (int i = 1; i < loop.parts; ++i) lanes_[i].shares.offer(0, loop.sharesPerPart);
    if (loop.sharesPerPart > 1) lanes_[0].shares.offer(1, loop.sharesPerPart);
    // No fence: a worker that falls asleep at this very moment is rung again below.
    ringWorkers(loop.parts);
    loop.run(0, 0, 0);
    if (loop.sharesPerPart > 1) ringWorkers(loop.parts);
    const uint32_t done = 1 + runShares(0, loop.parts);

    const auto finished = [&] { return unfinished_.load() == 0; };
    if (unfinished_.fetch_sub(done) != done && !spinUntil(finished, kSleepAfter)) {
      while (!finished()) finishBell_.sleepUnless(finished);
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

  void submit(Task task) {
    {
      const std::scoped_lock lock(mutex_);
      tasks_.push_back(task);
      ++unfinishedTasks_;
      ++queuedTasks_;
      tasksChanged_.notify_all();
    }
    for (Lane& lane : lanes_) {
      if (lane.bell.ring()) break;
    }
  }

  void drain() {
    std::unique_lock lock(mutex_);
    while (unfinishedTasks_ != 0) {
      if (!runTask(lock)) tasksChanged_.wait(lock);
    }
  }

 private:
  struct alignas(kCacheLine) Lane {
    ShareRange shares;
    alignas(kCacheLine) Bell bell;
    Crew* crew = nullptr;
    std::optional<pthread_t> thread;
  };

  /// If the system refuses, the other threads take this one's work, as they do when it sleeps.
  void startWorker(Lane& lane) {
    lane.crew = this;
    const auto start = [](void* argument) -> void* {
      Lane& own = *static_cast<Lane*>(argument);
      ::pthread_setname_np(::pthread_self(), "heddle-worker");
      own.crew->work(own);
      return nullptr;
    };
    lane.thread = startThread(start, &lane);
  }

  void ringWorkers(int parts) {
    for (int i = 1; i < parts; ++i) lanes_[i].bell.ring();
  }

  /// Runs the unclaimed shares of the first `parts` lanes, and counts them. A worker may read the
  /// loop only while it holds a share that is not reported finished: that keeps the loop alive.
  uint32_t runShares(int thread, int parts) {
    uint32_t done = 0;
    for (int i = 0; i < parts; ++i) {
      const int part = (thread + i) % parts;
      while (const std::optional<uint32_t> share = lanes_[part].shares.claim(i == 0)) {
        loop_->run(part, *share, thread);
        ++done;
      }
    }
    return done;
  }

  void work(Lane& lane) {
    const int thread = static_cast<int>(&lane - lanes_.data());
    const auto wanted = [&] { return lane.shares.any() || queuedTasks_ != 0 || stopping_; };
    while (!stopping_) {
      if (!spinUntil(wanted, kSleepAfter)) {
        // A ring whose work someone else took is still a sign of more to come, so spin again.
        lane.bell.sleepUnless(wanted);
      } else if (const std::optional<uint32_t> share = lane.shares.claim(true)) {
        loop_->run(thread, *share, thread);
        const uint32_t done = 1 + runShares(thread, loop_->parts);
        if (unfinished_.fetch_sub(done) == done) finishBell_.ring();
      } else if (queuedTasks_ != 0) {
        std::unique_lock lock(mutex_);
        runTask(lock);
      }
    }
  }

  bool runTask(std::unique_lock<std::mutex>& lock) {
    if (tasks_.empty()) return false;
    const Task task = tasks_.front();
    tasks_.pop_front();
    --queuedTasks_;
    lock.unlock();
    task.function(task.argument);
    lock.lock();
    if (--unfinishedTasks_ == 0) tasksChanged_.notify_all();
    return true;
  }

  // Grouped into cache lines by who writes them, and how often.
  const uint64_t birth_ = forkCount();
  std::vector<Lane> lanes_;
  std::atomic<bool> stopping_ = false;
  std::atomic<size_t> queuedTasks_ = 0;

  alignas(kCacheLine) std::atomic<bool> busy_ = false;
  alignas(kCacheLine) std::optional<Loop> loop_;
  alignas(kCacheLine) std::atomic<uint32_t> unfinished_ = 0;
  Bell finishBell_;

  alignas(kCacheLine) std::mutex mutex_;
  std::condition_variable tasksChanged_;
  std::deque<Task> tasks_;
  size_t unfinishedTasks_ = 0;
};

ThreadPool::ThreadPool(int threads) : threadCount_(std::max(threads, 1)) {}

ThreadPool::~ThreadPool() {
  const Crew* crew = crew_.load();
  if (crew != nullptr && crew->livesInThisProcess()) delete crew;
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_.load(std::memory_order_acquire);
  if (current != nullptr && current->livesInThisProcess()) return *current;
  // A parent's crew is abandoned: its threads are gone, and may have held its lock.
  auto fresh = std::make_unique<Crew>(threadCount_);
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::parallelFor(int64_t units, int64_t cost, LoopBody body) {
  if (units <= 0) return;
  const int64_t parts = std::min({int64_t{threadCount_}, units, cost / kMinCostPerThread});
  if (parts > 1) {
    uint32_t shares = 1;
    while (shares < kMaxSharesPerThread && (cost / parts >> shares) >= kMinCostPerShare &&
           (units / parts >> shares) > 0) {
      ++shares;
    }
    if (crew().tryRun({body, units, static_cast<int>(parts), shares})) return;
  }
  body(0, units, 0);
}

void ThreadPool::submit(Task task) { crew().submit(task); }

void ThreadPool::drain() {
  if (crew_.load() != nullptr) crew().drain();
}

}  // namespace heddle::runtime
