#include "runtime/tasks/thread_pool.h"

#include <algorithm>
#include <condition_variable>
#include <deque>

#include "runtime/tasks/workers.h"

namespace heddle::runtime {

using namespace tasks;

namespace {

/// A loop on one thread tells the others that it takes a core only if it has this many nanoseconds
/// of work, which makes the telling cheap beside it.
constexpr int64_t kNoticeableCost = 20'000;

}  // namespace

class ThreadPool::State final : public Borrower, public ProcessLocal {
 public:
  explicit State(std::span<const int> processors) : Borrower(processors) { workers_.add(*this); }

  ~State() {
    drain();
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return assigned_ == 0; });
    }
    workers_.remove();
  }

  /// Gives false, having done nothing, if it gets no worker.
  bool tryRun(int64_t units, int64_t cost, LoopBody body, const Workers::Demand& demand,
              int threadCount) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int cores = std::max(workers_.cores(), threadCount);
    workers_.lease(*this, demand.fairShare(cores) - 1, cores - 1, leased_);
    const bool hasHelp = !leased_.empty();
    if (hasHelp) Loop(units, cost, body, leased_, affinity()).lead();
    Workers::release(leased_);
    busy_.store(false, std::memory_order_release);
    return hasHelp;
  }

  void submit(Task task, int threadCount) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(task);
    ++unfinishedTasks_;
    if (assigned_ < threadCount - 1 && workers_.assign(*this)) ++assigned_;
    changed_.notify_all();
  }

  void drain() {
    std::unique_lock lock(mutex_);
    while (unfinishedTasks_ != 0) {
      if (!runQueued(lock)) changed_.wait(lock);
    }
  }

  void runTask(std::atomic<Borrower*>& assignment) override {
    std::unique_lock lock(mutex_);
    if (runQueued(lock)) return;
    assignment = nullptr;
    if (--assigned_ == 0) changed_.notify_all();
  }

 private:
  bool runQueued(std::unique_lock<std::mutex>& lock) {
    if (tasks_.empty()) return false;
    const Task task = tasks_.front();
    tasks_.pop_front();
    lock.unlock();
    task.function(task.argument);
    lock.lock();
    if (--unfinishedTasks_ == 0) changed_.notify_all();
    return true;
  }

  // Grouped into cache lines by who writes them, and how often.
  Workers& workers_ = Workers::ofThisProcess();

  alignas(kCacheLine) std::atomic<bool> busy_ = false;
  std::vector<Mailbox*> leased_;

  alignas(kCacheLine) std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  size_t unfinishedTasks_ = 0;
  int assigned_ = 0;  ///< The workers that run the tasks.
};

ThreadPool::ThreadPool(int threads, std::vector<int> processors)
    : threadCount_(std::max(threads, 1)), processors_(std::move(processors)) {}

ThreadPool::~ThreadPool() {
  const State* state = state_.load();
  if (state != nullptr && state->isOfThisProcess()) delete state;
}

void ThreadPool::parallelFor(int64_t units, int64_t cost, LoopBody body) {
  if (units <= 0) return;
  const auto threads =
      static_cast<int>(std::min<int64_t>(threadCount_, Loop::usefulThreads(units, cost)));
  if (threads == 1 && cost < kNoticeableCost) return body(0, units, 0);
  const Workers::Demand demand(Workers::ofThisProcess(), threads);
  if (threads == 1 ||
      !madeInThisProcess(state_, processors_).tryRun(units, cost, body, demand, threadCount_))
    body(0, units, 0);
}

void ThreadPool::submit(Task task) {
  madeInThisProcess(state_, processors_).submit(task, threadCount_);
}

void ThreadPool::drain() {
  if (state_.load() != nullptr) madeInThisProcess(state_, processors_).drain();
}

}  // namespace heddle::runtime
