#include "runtime/async/scheduler.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <utility>

#include "runtime/async/fiber.h"

namespace heddle::runtime {
namespace {

constexpr size_t kMainStackBytes = 64 << 20;
constexpr size_t kTaskStackBytes = 8 << 20;  // As a thread has.
constexpr int kMostNestedTasks = 32;
constexpr size_t kMostTasksTaken = 64;
/// About what it costs to fall asleep and be woken.
constexpr auto kSpinTime = std::chrono::microseconds(20);

bool spinUntil(FunctionRef<bool()> condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

/// The strand that this thread is in. Not inlined, so that no caller keeps the variable's address
/// while its fiber moves to another thread.
[[gnu::noinline]] void*& strandOfThisThread() {
  thread_local void* strand = nullptr;
  asm volatile("");
  return strand;
}

}  // namespace

/// A fiber that runs tasks, and what it and its thread tell each other at a switch.
struct Scheduler::Strand {
  enum class Pause : uint8_t { kIdle, kBlocked, kAbandoned };

  void pause(Pause why) {
    reason = why;
    fiber->suspend();
  }

  Scheduler* scheduler = nullptr;
  std::unique_ptr<Fiber> fiber;
  Worker* worker = nullptr;
  /// Going in, the first task to run. Coming out idle, the wake-up that it came upon, if any.
  Task task;
  Pause reason = Pause::kIdle;
  const FunctionRef<void(Task)>* subscribe = nullptr;
  int nestedTasks = 0;
};

struct Scheduler::Worker {
  /// What its tasks spawn. It takes the newest, so recursion goes depth first; others the oldest.
  TaskQueue queue;
  Strand* spare = nullptr;
};

Scheduler::Scheduler(ThreadPool& pool) : pool_(pool), workers_(pool.threadCount()) {
  for (size_t i = 1; i < workers_.size(); ++i) freeWorkers_.push_back(&workers_[i]);
}

Scheduler::~Scheduler() {
  do {
    workUntilIdle(workers_[0]);
  } while (awaitWork());
}

Scheduler::Strand* Scheduler::currentStrand() const {
  auto* strand = static_cast<Strand*>(strandOfThisThread());
  return strand != nullptr && strand->scheduler == this ? strand : nullptr;
}

int Scheduler::currentWorker() const {
  const Strand* strand = currentStrand();
  return strand != nullptr ? static_cast<int>(strand->worker - workers_.data()) : -1;
}

bool Scheduler::inMain() const {
  const Strand* strand = currentStrand();
  return strand != nullptr && strand == main_;
}

Status Scheduler::run(FunctionRef<void()> main) {
  // One that an earlier run left blocked or abandoned cannot start over.
  if (main_ == nullptr || main_->reason != Strand::Pause::kIdle)
    main_ = makeStrand(kMainStackBytes);
  if (main_ != nullptr) {
    main_->task = {[](void* callable) { (*static_cast<FunctionRef<void()>*>(callable))(); }, &main};
    mainCanGoOn_ = true;
  }
  do {
    workUntilIdle(workers_[0]);
  } while (awaitWork());
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, {});
}

void Scheduler::spawn(Task task) {
  if (task.function == wakeStrand && task.argument == main_) {
    mainCanGoOn_ = true;
    return wakeCaller();
  }
  Strand* strand = currentStrand();
  (strand != nullptr && strand != main_ ? strand->worker->queue : submitted_).push({&task, 1});
  announceWork();
}

void Scheduler::runSoon(Task task) {
  Strand* strand = currentStrand();
  if (strand == nullptr || task.function == wakeStrand || strand->nestedTasks == kMostNestedTasks) {
    return spawn(task);
  }
  ++strand->nestedTasks;
  task.function(task.argument);
  --strand->nestedTasks;
}

void Scheduler::block(FunctionRef<void(Task)> subscribe) {
  if (Strand* strand = currentStrand()) {
    // The thread subscribes once it has left this stack, which another may then enter at once.
    strand->subscribe = &subscribe;
    return strand->pause(Strand::Pause::kBlocked);
  }
  std::promise<void> woken;
  const std::future<void> future = woken.get_future();
  // The promise moves to the waker's stack, since this one may end as soon as it is fulfilled.
  subscribe(
      {[](void* promise) {
         std::promise<void>(std::move(*static_cast<std::promise<void>*>(promise))).set_value();
       },
       &woken});
  future.wait();
}

void Scheduler::reportFailure(Status failure) {
  const std::lock_guard lock(mutex_);
  if (failure_.ok()) failure_ = std::move(failure);
}

void Scheduler::abandon() {
  if (Strand* strand = currentStrand()) strand->pause(Strand::Pause::kAbandoned);
  const std::lock_guard lock(mutex_);
  fmt::print(stderr, "{}\n", failure_.message());
  std::fflush(nullptr);
  std::abort();
}

void Scheduler::changeOutsideWork(int change) {
  const std::lock_guard lock(mutex_);
  outsideWork_ += change;
  callerWakes_.notify_one();
}

Scheduler::Strand* Scheduler::makeStrand(size_t stackBytes) {
  auto strand = std::make_unique<Strand>();
  Result<std::unique_ptr<Fiber>> fiber = Fiber::create(stackBytes, {runStrand, strand.get()});
  const std::lock_guard lock(mutex_);
  if (!fiber.ok()) {
    if (failure_.ok()) {
      failure_ = fiber.status().within(fmt::format("{} tasks are blocked", strands_.size()));
    }
    return nullptr;
  }
  strand->scheduler = this;
  strand->fiber = *std::move(fiber);
  return strands_.emplace_back(std::move(strand)).get();
}

Scheduler::Strand* Scheduler::takeIdleStrand(Worker& worker) {
  if (worker.spare != nullptr) return std::exchange(worker.spare, nullptr);
  if (const std::lock_guard lock(mutex_); !idleStrands_.empty()) {
    Strand* strand = idleStrands_.back();
    idleStrands_.pop_back();
    return strand;
  }
  return makeStrand(kTaskStackBytes);
}

void Scheduler::recycle(Worker& worker, Strand& strand) {
  if (Strand* older = std::exchange(worker.spare, &strand)) {
    const std::lock_guard lock(mutex_);
    idleStrands_.push_back(older);
  }
}

void Scheduler::runStrand(void* argument) {
  Strand& strand = *static_cast<Strand*>(argument);
  Scheduler& self = *strand.scheduler;
  for (;;) {
    while (strand.task.function != nullptr && strand.task.function != wakeStrand) {
      strand.task.function(strand.task.argument);
      strand.task = &strand == self.main_ ? Task() : self.nextTask(*strand.worker);
    }
    strand.pause(Strand::Pause::kIdle);
  }
}

/// Only its address is used: it marks a task whose argument is a blocked strand to enter.
void Scheduler::wakeStrand(void*) { std::abort(); }

Task Scheduler::nextTask(Worker& worker) {
  const size_t index = &worker - workers_.data();
  if (index == 0 && mainCanGoOn_.load() && mainCanGoOn_.exchange(false)) return {wakeStrand, main_};
  if (const Task own = worker.queue.takeNewest(); own.function != nullptr) return own;
  if (!anyQueued()) return {};

  std::array<Task, kMostTasksTaken> room;
  std::span<Task> taken = submitted_.takeOldest(room);
  for (size_t i = 1; taken.empty() && i < workers_.size(); ++i) {
    taken = workers_[(index + i) % workers_.size()].queue.takeOldest(room);
  }
  if (taken.empty()) return {};
  if (const std::span<Task> rest = taken.subspan(1); !rest.empty()) {
    std::ranges::reverse(rest);
    worker.queue.push(rest);
    announceWork();
  }
  return taken.front();
}

bool Scheduler::anyQueued() const {
  return !submitted_.empty() ||
         std::ranges::any_of(workers_, [](const Worker& worker) { return !worker.queue.empty(); });
}

void Scheduler::workUntilIdle(Worker& worker) {
  for (Task task = nextTask(worker); task.function != nullptr;) {
    if (task.function == wakeStrand) {
      task = enter(worker, *static_cast<Strand*>(task.argument));
    } else if (Strand* strand = takeIdleStrand(worker)) {
      strand->task = task;
      task = enter(worker, *strand);
    } else {
      task = {};  // It is dropped, and the run fails.
    }
    if (task.function == nullptr) task = nextTask(worker);
  }
}

/// Runs a strand until it pauses, and returns the task that it handed back, if any.
Task Scheduler::enter(Worker& worker, Strand& strand) {
  strand.worker = &worker;
  void* outer = std::exchange(strandOfThisThread(), &strand);
  strand.fiber->resume();
  strandOfThisThread() = outer;

  if (strand.reason == Strand::Pause::kBlocked)
    (*strand.subscribe)({wakeStrand, &strand});
  else if (strand.reason == Strand::Pause::kIdle && &strand != main_) {
    const Task handedBack = strand.task;
    recycle(worker, strand);
    return handedBack;
  }
  return {};
}

void Scheduler::announceWork() {
  int helpers = helpers_.load();
  while (helpers < threadCount() - 1) {
    if (helpers_.compare_exchange_weak(helpers, helpers + 1)) {
      pool_.submit({help, this});
      break;
    }
  }
  wakeCaller();
}

void Scheduler::wakeCaller() {
  if (!callerAsleep_.load() || !callerAsleep_.exchange(false)) return;
  const std::lock_guard lock(mutex_);
  callerWakes_.notify_one();
}

void Scheduler::help(void* argument) {
  Scheduler& self = *static_cast<Scheduler*>(argument);
  std::unique_lock lock(self.mutex_);
  Worker& worker = *self.freeWorkers_.back();
  self.freeWorkers_.pop_back();
  lock.unlock();

  do {
    self.workUntilIdle(worker);
  } while (spinUntil([&] { return self.anyQueued(); }));

  // The scheduler may be destroyed as soon as the lock is released.
  lock.lock();
  self.freeWorkers_.push_back(&worker);
  int helpers = --self.helpers_;
  // Whoever queued a task just now counted on this helper.
  if (self.anyQueued() && self.helpers_.compare_exchange_strong(helpers, helpers + 1)) {
    self.pool_.submit({help, &self});
  }
  self.callerWakes_.notify_one();
}

/// Waits until the caller's thread has something to do. False if that can no longer happen.
bool Scheduler::awaitWork() {
  const auto hasWork = [&] { return mainCanGoOn_.load() || anyQueued(); };
  if (helpers_.load() > 0 && spinUntil(hasWork)) return true;
  std::unique_lock lock(mutex_);
  for (;;) {
    callerAsleep_ = true;
    // In this order: once nobody else is at work, nobody can add a task behind our back.
    const bool alone = helpers_.load() == 0 && outsideWork_ <= 0;
    const bool found = hasWork();
    if (found || alone) {
      callerAsleep_ = false;
      return found;
    }
    callerWakes_.wait(lock);
  }
}

}  // namespace heddle::runtime
