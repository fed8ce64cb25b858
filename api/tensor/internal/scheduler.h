// Runs the work on tensors in the order in which it was asked for, behind the caller's back.
//
// One order for everything is what lets the ranks of a job meet in the same collectives, and it
// means that a task's inputs are always ready when its turn comes.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "api/tensor/context.h"
#include "runtime/devices/device.h"

namespace heddle::tensor::internal {

struct Fault {
  explicit Fault(Status status) : status(std::move(status)) {}

  Status status;
  std::atomic<bool> isReported = false;
};

/// A tensor's data. Its task writes the other fields, and then sets `isReady`.
struct Storage {
  std::atomic<bool> isReady = false;
  std::vector<runtime::Buffer> blocks;  ///< One for each local device. They may share memory.
  uint64_t history = 0;                 ///< On a shared mesh: see history.h.
  std::shared_ptr<Fault> fault;         ///< Why there are no blocks.
  /// The blocks are sound, but stem from a variable that missed an update because of this.
  std::shared_ptr<Fault> missedUpdate;
  bool isBorrowed = false;           ///< The blocks are the user's memory.
  std::atomic<int32_t> tensors = 0;  ///< How many have it as theirs.
  bool isDonated = false;            ///< See Donation.
};

using Storages = std::vector<std::shared_ptr<Storage>>;

struct Task {
  Storages inputs;
  Storages outputs;
  /// Sets the outputs' blocks. Is skipped if an input has failed, unless `seesFaults`.
  std::function<Status(const Task&)> work;
  /// Takes less time than waking a thread does, and waits for no other process.
  bool isBrief = false;
  bool seesFaults = false;
};

class Scheduler {
 public:
  /// `stopRun` asks the work that is running to end early.
  Scheduler(const ContextOptions& options, std::function<void()> stopRun);
  ~Scheduler() { close(); }

  /// Fails only if the task was not taken. Blocks while the queue is full.
  Status submit(Task task);
  Status wait(const Storage& storage);
  /// Runs `work` on this thread, after all that is queued, and with nothing beside it.
  Status exclusively(FunctionRef<Status()> work);
  Status waitForAll();
  void cancel();
  /// From now on each task runs on the thread that submits it, before that returns.
  void stayOnCallers() { staysOnCallers_ = true; }
  /// Finishes the queue, and refuses later work.
  void close();

  /// For any stretch in which the calling thread may block.
  void blocking(FunctionRef<void()> stretch) const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Queued {
    Task task;
    uint64_t number;
  };

  /// Waits until `isDone`, and then calls `then` without letting go of the lock in between.
  Status waitUntil(FunctionRef<bool()> isDone, FunctionRef<void()> then);
  bool isIdle() const { return !isBusy_ && queue_.empty(); }
  void serve();
  void run(Task& task, bool isCancelled);
  void release();

  const ContextOptions& options_;
  std::function<void()> stopRun_;
  const pid_t process_;
  std::atomic<bool> staysOnCallers_ = false;

  std::mutex mutex_;
  std::condition_variable workArrived_;
  std::condition_variable workEnded_;
  std::deque<Queued> queue_;
  bool isBusy_ = false;
  bool isClosed_ = false;
  uint64_t submitted_ = 0;
  uint64_t running_ = 0;        ///< The number of the task that the worker has, or 0.
  uint64_t cancelledUpTo_ = 0;  ///< Tasks of these numbers fail.
  std::vector<std::shared_ptr<Fault>> unreported_;
  std::unique_ptr<std::thread> worker_;
};

}  // namespace heddle::tensor::internal
