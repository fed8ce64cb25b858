#include "api/tensor/internal/scheduler.h"

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <new>
#include <optional>

namespace heddle::tensor::internal {
namespace {

/// Bounds how far a program runs ahead of its devices, and so the inputs that it keeps alive.
constexpr size_t kMostQueued = 256;
constexpr size_t kMostUnreported = 64;
constexpr std::chrono::milliseconds kPollInterval{20};

bool isNews(const std::shared_ptr<Fault>& fault) { return fault && !fault->isReported; }

Status closed() { return invalidArgument("the context of this tensor or mesh has been closed"); }

bool hasInputs(const Task& task) {
  return std::ranges::all_of(task.inputs, [](const auto& input) { return input->isReady.load(); });
}

Status guarded(const Task& task) {
  try {
    return task.work(task);
  } catch (const std::bad_alloc&) {
    return {StatusCode::kUnavailable, "out of memory"};
  } catch (const std::exception& exception) {
    return {StatusCode::kInternal, exception.what()};
  }
}

}  // namespace

Scheduler::Scheduler(const ContextOptions& options, std::function<void(Streams)> stopRun)
    : options_(options), stopRun_(std::move(stopRun)), process_(getpid()) {}

void Scheduler::blocking(FunctionRef<void()> stretch) const {
  options_.aroundBlocking ? options_.aroundBlocking(stretch) : stretch();
}

void Scheduler::yieldToOtherTasks() {
  constexpr std::chrono::milliseconds kMoment{1};
  Lock lock(mutex_);
  if (running_.size() > 1) workEnded_.wait_for(lock, kMoment);
}

void Scheduler::addSpan(Task& task) const {
  if (options_.sourceLine && task.line.empty()) task.line = options_.sourceLine();
  task.work = [this, work = std::move(task.work)](const Task& own) {
    const int64_t start = nowNanos();
    Status status = work(own);
    timeline_->add({own.category, std::string(own.name), own.line, start, nowNanos()});
    return status;
  };
}

bool Scheduler::mayStartNow(const Task& task) const {
  if (isIdle()) return true;
  Streams taken = busy_;
  for (auto earlier = queue_.begin(); earlier != queue_.end() && (taken & task.streams) == 0;)
    taken |= earlier++->task.streams;
  return (taken & task.streams) == 0 && hasInputs(task);
}

std::deque<Scheduler::Queued>::iterator Scheduler::findStartable() {
  Streams taken = busy_;
  return std::ranges::find_if(queue_, [&](const Queued& queued) {
    const Streams wanted = queued.task.streams;
    return (std::exchange(taken, taken | wanted) & wanted) == 0 && hasInputs(queued.task);
  });
}

void Scheduler::dispatch() {
  if (queue_.empty() || findStartable() == queue_.end()) return;
  if (workers_.size() == running_.size())
    workers_.push_back(std::make_unique<std::thread>([this] { serve(); }));
  workArrived_.notify_one();
}

Status Scheduler::submit(Task task) {
  if (timeline_ && !task.name.empty()) addSpan(task);
  for (const auto& input : task.inputs) {
    if (input->isDeferred) HEDDLE_TRY(launch(*input));
  }
  const auto runHere = [&] {
    run(task, /*isCancelled=*/false);
    release(task.streams);
  };
  Lock lock(mutex_);
  if (isClosed_) return closed();
  if (task.isBrief && mayStartNow(task)) {
    busy_ |= task.streams;
    lock.unlock();
    runHere();
    return {};
  }
  lock.unlock();
  // The workers do not come along into a forked child.
  if (staysOnCallers_ || getpid() != process_) {
    HEDDLE_TRY(waitUntil([&] { return mayStartNow(task); }, [&] { busy_ |= task.streams; }));
    blocking(runHere);
    return {};
  }

  uint64_t number = 0;
  HEDDLE_TRY(waitUntil([&] { return queue_.size() < kMostQueued; },
                       [&] {
                         if (isClosed_) return;
                         number = ++submitted_;
                         queue_.push_back({std::move(task), number});
                         dispatch();
                       }));
  if (number == 0) return closed();
  return options_.asynchronous ? Status() : waitUntil([&] { return isIdle(); }, [] {});
}

Status Scheduler::waitUntil(FunctionRef<bool()> isDone, FunctionRef<void()> then) {
  const auto attempt = [&](std::chrono::milliseconds patience) {
    Lock lock(mutex_);
    if (!isDone() && (patience.count() == 0 || !workEnded_.wait_for(lock, patience, isDone))) {
      return false;
    }
    then();
    return true;
  };
  bool done = attempt({});
  if (!done && getpid() != process_) {
    return {StatusCode::kUnavailable,
            "this process was forked while work on tensors was queued: wait before forking"};
  }
  while (!done) {
    blocking([&] { done = attempt(kPollInterval); });
    if (!done && options_.interrupted && options_.interrupted()) {
      return {StatusCode::kCancelled, "the wait was interrupted"};
    }
  }
  return {};
}

Status Scheduler::wait(const Storage& storage) {
  if (storage.isDeferred) HEDDLE_TRY(launch(storage));
  if (!storage.isReady) HEDDLE_TRY(waitUntil([&] { return storage.isReady.load(); }, [] {}));
  HEDDLE_TRY(flushTimeline());
  if (storage.fault) {
    storage.fault->isReported = true;
    return storage.fault->status;
  }
  if (!storage.missedUpdate || storage.missedUpdate->isReported.exchange(true)) return {};
  return storage.missedUpdate->status.within("an earlier update of a variable failed");
}

Status Scheduler::exclusively(FunctionRef<Status()> work) {
  bool isOpen = false;
  HEDDLE_TRY(waitUntil([&] { return isIdle(); },
                       [&] {
                         isOpen = !isClosed_;
                         if (isOpen) busy_ = kEveryStream;
                       }));
  if (!isOpen) return closed();
  const std::unique_ptr<Scheduler, void (*)(Scheduler*)> releaser(
      this, [](Scheduler* self) { self->release(kEveryStream); });
  Status status;
  blocking([&] { status = work(); });
  return status;
}

Status Scheduler::waitForAll() {
  Status first;
  // What a forked child finds in the queue is its parent's to finish.
  HEDDLE_TRY(waitUntil(
      [&] { return isIdle() || (getpid() != process_ && (!running_.empty() || !queue_.empty())); },
      [&] {
        for (const auto& fault : std::exchange(unreported_, {})) {
          if (!fault->isReported.exchange(true) && first.ok()) {
            first = fault->status;
          }
        }
      }));
  return first.ok() ? flushTimeline() : first;
}

void Scheduler::cancel() {
  if (getpid() != process_) return;
  blocking([&] {
    Lock lock(mutex_);
    const uint64_t last = cancelledUpTo_ = submitted_;
    // A run that has not quite begun misses the request, so it is repeated.
    while (true) {
      Streams streams = 0;
      for (const Running& task : running_) streams |= task.number <= last ? task.streams : 0;
      if (streams == 0) return;
      stopRun_(streams);
      workEnded_.wait_for(lock, kPollInterval);
    }
  });
}

void Scheduler::close() {
  Lock lock(mutex_);
  isClosed_ = true;
  const bool hasWorkers = !workers_.empty();
  if (hasWorkers && getpid() != process_) {
    // NOLINTNEXTLINE(bugprone-unused-return-value): there are no such threads to join.
    for (auto& worker : std::exchange(workers_, {})) worker.release();
    // These still count the parent's threads as waiting, and their destructors would wait for them.
    std::construct_at(&workArrived_);
    std::construct_at(&workEnded_);
    return;
  }
  lock.unlock();
  if (hasWorkers) {
    blocking([&] {
      // Until the queue is empty, it may start more workers.
      Lock own(mutex_);
      workEnded_.wait(own, [&] { return queue_.empty() && running_.empty(); });
      const auto workers = std::exchange(workers_, {});
      own.unlock();
      workArrived_.notify_all();
      for (const auto& worker : workers) worker->join();
    });
  }
  if (getpid() == process_) (void)flushTimeline();
}

void Scheduler::serve() {
  // Interrupts are for the program's own threads.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  Lock lock(mutex_);
  while (!isClosed_ || !queue_.empty()) {
    const auto next = findStartable();
    if (next == queue_.end()) {
      workArrived_.wait(lock);
      continue;
    }
    std::optional<Task> task = std::move(next->task);
    const Running own = running_.emplace_back(Running{next->number, task->streams});
    queue_.erase(next);
    busy_ |= own.streams;
    dispatch();
    const bool isCancelled = own.number <= cancelledUpTo_;
    lock.unlock();
    run(*task, isCancelled);
    // Outside the lock, since borrowed memory goes back to an owner that may take its own.
    task.reset();
    lock.lock();
    std::erase_if(running_, [&](const Running& other) { return other.number == own.number; });
    busy_ &= ~own.streams;
    workEnded_.notify_all();
  }
}

void Scheduler::run(Task& task, bool isCancelled) {
  std::shared_ptr<Fault> fault;
  std::shared_ptr<Fault> missedUpdate;
  for (const auto& input : task.inputs) {
    if (!fault && !task.seesFaults) fault = input->fault;
    if (!missedUpdate && isNews(input->missedUpdate)) missedUpdate = input->missedUpdate;
  }
  if (!fault) {
    // A task that sees faults is what keeps variables and other ranks sound, so it always runs.
    const Status status = isCancelled && !task.seesFaults
                              ? Status(StatusCode::kCancelled, "the work was cancelled")
                              : guarded(task);
    if (!status.ok()) fault = std::make_shared<Fault>(status);
    if (fault && status.code() != StatusCode::kCancelled) {
      const Lock lock(mutex_);
      std::erase_if(unreported_, [](const auto& earlier) { return !isNews(earlier); });
      if (unreported_.size() < kMostUnreported) unreported_.push_back(fault);
    }
  }
  for (const auto& output : task.outputs) {
    if (fault) output->fault = fault;
    if (output->fault) output->blocks.clear();
    if (!output->missedUpdate) output->missedUpdate = missedUpdate;
    output->isReady = true;
  }
}

void Scheduler::release(Streams streams) {
  const Lock lock(mutex_);
  busy_ &= ~streams;
  if (!queue_.empty() && getpid() == process_) dispatch();
  workEnded_.notify_all();
}

}  // namespace heddle::tensor::internal
