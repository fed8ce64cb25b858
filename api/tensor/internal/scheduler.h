// Runs the work on tensors behind the caller's back.
//
// A task takes one or more *streams*, and starts once its inputs are ready and the earlier tasks of
// those streams have ended. Each mesh has a stream, so meshes work at the same time. All that talks
// to other ranks shares one, whose order is what lets the ranks meet in the same collectives.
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

#include "api/base/trace.h"
#include "api/tensor/context.h"
#include "runtime/devices/device.h"

namespace heddle::tensor::internal {

struct Fault {
  explicit Fault(Status status) : status(std::move(status)) {}

  Status status;
  std::atomic<bool> isReported = false;
};

struct Deferred;

/// A tensor's data. Its task writes the other fields, and then sets `isReady`.
struct Storage {
  std::atomic<bool> isReady = false;
  std::vector<runtime::Buffer> blocks;  ///< One for each local device. They may share memory.
  uint64_t history = 0;                 ///< On a shared mesh: see history.h.
  std::shared_ptr<Fault> fault;         ///< Why there are no blocks.
  /// The blocks are sound, but stem from a variable that missed an update because of this.
  std::shared_ptr<Fault> missedUpdate;
  std::atomic<bool> isDeferred = false;  ///< Its task has yet to be made: see deferral.h.
  std::shared_ptr<Deferred> deferred;
  bool isBorrowed = false;           ///< The blocks are the user's memory.
  std::atomic<int32_t> tensors = 0;  ///< How many have it as theirs.
  bool isDonated = false;            ///< See Donation.
};

using Storages = std::vector<std::shared_ptr<Storage>>;

/// A bit for each stream.
using Streams = uint64_t;
inline constexpr int kStreamCount = 64;
inline constexpr Streams kEveryStream = ~Streams{0};
/// For what cannot go on twice at once: talking to other ranks, NCCL, and external calls.
inline constexpr Streams kSerialStream = 1;

struct Task {
  Storages inputs;
  Storages outputs;
  /// Sets the outputs' blocks. Is skipped if an input has failed, unless `seesFaults`.
  std::function<Status(const Task&)> work;
  /// Takes less time than waking a thread does, and waits for no other process.
  bool isBrief = false;
  bool seesFaults = false;
  /// Includes those of the meshes whose blocks it reads, which a later task may overwrite.
  Streams streams = kEveryStream;
  /// For the `trace` option, which leaves out a task with no name. They last as long as `work`.
  std::string_view category = "op";
  std::string_view name;
  std::string line;  ///< Of the user's program. The scheduler fills it in.
};

class Scheduler {
 public:
  /// `stopRun` asks the work that is running on some streams to end early.
  Scheduler(const ContextOptions& options, std::function<void(Streams)> stopRun);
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
  /// Before the first task. The file is complete whenever a wait has ended.
  void setTimeline(std::shared_ptr<loader::Trace> timeline) { timeline_ = std::move(timeline); }
  /// Null without the `trace` option.
  const std::shared_ptr<loader::Trace>& timeline() const { return timeline_; }
  /// Finishes the queue, and refuses later work.
  void close();

  /// Queues the task of a deferred storage, when a task or a wait needs that.
  std::function<Status(const Storage&)> launch;

  /// For a task that polls: leaves the cores to the other running tasks, if any, for a moment.
  void yieldToOtherTasks();
  /// For any stretch in which the calling thread may block.
  void blocking(FunctionRef<void()> stretch) const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Queued {
    Task task;
    uint64_t number;
  };
  struct Running {
    uint64_t number;
    Streams streams;
  };

  /// Waits until `isDone`, and then calls `then` without letting go of the lock in between.
  Status waitUntil(FunctionRef<bool()> isDone, FunctionRef<void()> then);
  bool isIdle() const { return busy_ == 0 && queue_.empty(); }
  bool mayStartNow(const Task& task) const;
  std::deque<Queued>::iterator findStartable();
  /// Has a worker look at the queue, if that holds a task that may start.
  void dispatch();
  void addSpan(Task& task) const;
  Status flushTimeline() const { return timeline_ ? timeline_->flush() : Status(); }
  void serve();
  void run(Task& task, bool isCancelled);
  void release(Streams streams);

  const ContextOptions& options_;
  std::function<void(Streams)> stopRun_;
  std::shared_ptr<loader::Trace> timeline_;
  const pid_t process_;
  std::atomic<bool> staysOnCallers_ = false;

  std::mutex mutex_;
  std::condition_variable workArrived_;
  std::condition_variable workEnded_;
  std::deque<Queued> queue_;
  Streams busy_ = 0;
  bool isClosed_ = false;
  uint64_t submitted_ = 0;
  std::vector<Running> running_;  ///< The tasks that workers have.
  uint64_t cancelledUpTo_ = 0;    ///< Tasks of these numbers fail.
  std::vector<std::shared_ptr<Fault>> unreported_;
  std::vector<std::unique_ptr<std::thread>> workers_;
};

}  // namespace heddle::tensor::internal
