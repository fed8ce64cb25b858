// Runs tasks that may block, on the caller's thread and on workers borrowed from a pool.
//
// Tasks run one after another on a fiber. One that blocks keeps that fiber, and its thread goes on
// with another. So a blocked task holds no thread and lies under no other task, and whatever can
// finish with a thread for each task also finishes with one thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "core/base/function_ref.h"
#include "core/base/status.h"
#include "runtime/async/task_queue.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::runtime {

/// All methods but `run` may be called from any thread.
class Scheduler {
 public:
  /// The pool must outlive this.
  explicit Scheduler(ThreadPool& pool);
  /// Finishes the tasks that can run, and drops the blocked ones.
  ~Scheduler();

  int threadCount() const { return pool_.threadCount(); }
  /// A number below threadCount() that no other thread has now, or -1 outside tasks and `main`.
  int currentWorker() const;

  /// Calls `main`, which stays on this thread, and returns once nothing is left that can run. The
  /// result is the first failure that was reported since the last call.
  Status run(FunctionRef<void()> main);

  void spawn(Task task);
  /// Runs the task before returning, unless too many such calls are nested: then it is spawned.
  void runSoon(Task task);
  bool inMain() const;

  /// Pauses the caller. `subscribe` gets the task that will continue it, to be spawned once.
  void block(FunctionRef<void(Task wake)> subscribe);

  void reportFailure(Status failure);
  /// Ends the calling task, or `main`, without unwinding it; a failure must have been reported. On
  /// any other thread there is nowhere to return to, so it prints that failure and aborts.
  [[noreturn]] void abandon();

  /// Counts work on other threads that may still spawn tasks. `run` waits until there is none.
  void changeOutsideWork(int change);

 private:
  struct TaskFiber;
  struct Worker;

  TaskFiber* currentFiber() const;
  TaskFiber* makeFiber(size_t stackBytes);
  TaskFiber* takeIdleFiber(Worker& worker);
  void recycle(Worker& worker, TaskFiber& fiber);
  static void runFiber(void* fiber);
  static void wakeFiber(void* fiber);

  Task nextTask(Worker& worker);
  bool anyQueued() const;
  void workUntilIdle(Worker& worker);
  Task enter(Worker& worker, TaskFiber& fiber);

  void notifyWork();
  void wakeCaller();
  static void help(void* scheduler);
  bool awaitWork();

  ThreadPool& pool_;
  /// The first is for the thread in `run`, and the others for helpers from the pool.
  std::vector<Worker> workers_;
  /// What `main` and other threads spawn, which starts in that order.
  TaskQueue submitted_;

  alignas(64) std::atomic<int> helpers_ = 0;  ///< Submitted to the pool, and not yet returned.
  std::atomic<bool> callerAsleep_ = false;
  std::atomic<bool> mainIsReady_ = false;
  TaskFiber* main_ = nullptr;

  alignas(64) std::mutex mutex_;  ///< Guards all below.
  std::condition_variable callerWakes_;
  std::vector<Worker*> freeWorkers_;
  std::vector<std::unique_ptr<TaskFiber>> fibers_;
  std::vector<TaskFiber*> idleFibers_;
  int outsideWork_ = 0;
  Status failure_;
};

}  // namespace heddle::runtime
