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

Scheduler::Scheduler(const ContextOptions& options, std::function<void()> stopRun)
    : options_(options), stopRun_(std::move(stopRun)), process_(getpid()) {}

void Scheduler::blocking(FunctionRef<void()> stretch) const {
  options_.aroundBlocking ? options_.aroundBlocking(stretch) : stretch();
}

Status Scheduler::submit(Task task) {
  const auto runHere = [&] {
    run(task, /*isCancelled=*/false);
    release();
  };
  Lock lock(mutex_);
  if (isClosed_) return closed();
  if (isIdle() && task.isBrief) {
    isBusy_ = true;
    lock.unlock();
    runHere();
    return {};
  }
  // The worker does not come along into a forked child.
  if (staysOnCallers_ || getpid() != process_) {
    lock.unlock();
    HEDDLE_TRY(waitUntil([&] { return isIdle(); }, [&] { isBusy_ = true; }));
    blocking(runHere);
    return {};
  }
  lock.unlock();

  uint64_t number = 0;
  HEDDLE_TRY(waitUntil([&] { return queue_.size() < kMostQueued; },
                       [&] {
                         if (isClosed_) return;
                         number = ++submitted_;
                         queue_.push_back({std::move(task), number});
                         if (!worker_) worker_ = std::make_unique<std::thread>([this] { serve(); });
                       }));
  if (number == 0) return closed();
  workArrived_.notify_one();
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
  if (!storage.isReady) HEDDLE_TRY(waitUntil([&] { return storage.isReady.load(); }, [] {}));
  if (storage.fault) {
    storage.fault->isReported = true;
    return storage.fault->status;
  }
  if (!storage.missedUpdate || storage.missedUpdate->isReported.exchange(true)) return {};
  return storage.missedUpdate->status.within("an earlier update of a variable failed");
}

Status Scheduler::exclusively(FunctionRef<Status()> work) {
  bool isOpen = false;
  HEDDLE_TRY(waitUntil([&] { return isIdle(); }, [&] { isOpen = isBusy_ = !isClosed_; }));
  if (!isOpen) return closed();
  const std::unique_ptr<Scheduler, void (*)(Scheduler*)> releaser(
      this, [](Scheduler* self) { self->release(); });
  Status status;
  blocking([&] { status = work(); });
  return status;
}

Status Scheduler::waitForAll() {
  Status first;
  // What a forked child finds in the queue is its parent's to finish.
  HEDDLE_TRY(waitUntil(
      [&] { return isIdle() || (getpid() != process_ && (running_ != 0 || !queue_.empty())); },
      [&] {
        for (const auto& fault : std::exchange(unreported_, {})) {
          if (!fault->isReported.exchange(true) && first.ok()) {
            first = fault->status;
          }
        }
      }));
  return first;
}

void Scheduler::cancel() {
  if (getpid() != process_) return;
  blocking([&] {
    Lock lock(mutex_);
    const uint64_t last = cancelledUpTo_ = submitted_;
    // A run that has not quite begun misses the request, so it is repeated.
    while (running_ != 0 && running_ <= last) {
      stopRun_();
      workEnded_.wait_for(lock, kPollInterval);
    }
  });
}

void Scheduler::close() {
  std::unique_ptr<std::thread> worker;
  {
    const Lock lock(mutex_);
    isClosed_ = true;
    worker = std::move(worker_);
  }
  if (!worker) return;
  if (getpid() != process_) {
    worker.release();  // NOLINT(bugprone-unused-return-value): there is no such thread to join.
    // These still count the parent's threads as waiting, and their destructors would wait for them.
    std::construct_at(&workArrived_);
    std::construct_at(&workEnded_);
    return;
  }
  workArrived_.notify_one();
  blocking([&] { worker->join(); });
}

void Scheduler::serve() {
  // Interrupts are for the program's own threads.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  Lock lock(mutex_);
  while (true) {
    workArrived_.wait(lock, [&] { return queue_.empty() ? isClosed_ : !isBusy_; });
    if (queue_.empty()) return;
    std::optional<Task> task = std::move(queue_.front().task);
    running_ = queue_.front().number;
    queue_.pop_front();
    isBusy_ = true;
    const bool isCancelled = running_ <= cancelledUpTo_;
    lock.unlock();
    run(*task, isCancelled);
    // Outside the lock, since borrowed memory goes back to an owner that may take its own.
    task.reset();
    lock.lock();
    running_ = 0;
    isBusy_ = false;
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

void Scheduler::release() {
  const Lock lock(mutex_);
  isBusy_ = false;
  if (!queue_.empty()) workArrived_.notify_one();
  workEnded_.notify_all();
}

}  // namespace heddle::tensor::internal
