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

/// The fiber that this thread is in. Not inlined, so that no caller keeps the variable's address
/// while its fiber moves to another thread.
[[gnu::noinline]] void*& fiberOfThisThread() {
  thread_local void* fiber = nullptr;
  asm volatile("");
  return fiber;
}

}  // namespace

/// A fiber that runs tasks, and what it and its thread tell each other at a switch.
struct Scheduler::TaskFiber {
  enum class Pause : uint8_t { kIdle, kBlocked, kAbandoned };

  void pause(Pause why) {
    reason = why;
    context->suspend();
  }

  Scheduler* scheduler = nullptr;
  std::unique_ptr<Fiber> context;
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
  TaskFiber* spare = nullptr;
};

Scheduler::Scheduler(ThreadPool& pool) : pool_(pool), workers_(pool.threadCount()) {
  for (size_t i = 1; i < workers_.size(); ++i) freeWorkers_.push_back(&workers_[i]);
}

Scheduler::~Scheduler() {
  do {
    workUntilIdle(workers_[0]);
  } while (awaitWork());
}

Scheduler::TaskFiber* Scheduler::currentFiber() const {
  auto* fiber = static_cast<TaskFiber*>(fiberOfThisThread());
  return fiber != nullptr && fiber->scheduler == this ? fiber : nullptr;
}

int Scheduler::currentWorker() const {
  const TaskFiber* fiber = currentFiber();
  return fiber != nullptr ? static_cast<int>(fiber->worker - workers_.data()) : -1;
}

bool Scheduler::inMain() const {
  const TaskFiber* fiber = currentFiber();
  return fiber != nullptr && fiber == main_;
}

Status Scheduler::run(FunctionRef<void()> main) {
  // One that an earlier run left blocked or abandoned cannot start over.
  if (main_ == nullptr || main_->reason != TaskFiber::Pause::kIdle)
    main_ = makeFiber(kMainStackBytes);
  if (main_ != nullptr) {
    main_->task = {[](void* callable) { (*static_cast<FunctionRef<void()>*>(callable))(); }, &main};
    mainIsReady_ = true;
  }
  do {
    workUntilIdle(workers_[0]);
  } while (awaitWork());
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, {});
}

void Scheduler::spawn(Task task) {
  if (task.function == wakeFiber && task.argument == main_) {
    mainIsReady_ = true;
    return wakeCaller();
  }
  TaskFiber* fiber = currentFiber();
  (fiber != nullptr && fiber != main_ ? fiber->worker->queue : submitted_).push({&task, 1});
  notifyWork();
}

void Scheduler::runSoon(Task task) {
  TaskFiber* fiber = currentFiber();
  if (fiber == nullptr || task.function == wakeFiber || fiber->nestedTasks == kMostNestedTasks) {
    return spawn(task);
  }
  ++fiber->nestedTasks;
  task.function(task.argument);
  --fiber->nestedTasks;
}

void Scheduler::block(FunctionRef<void(Task)> subscribe) {
  if (TaskFiber* fiber = currentFiber()) {
    // The thread subscribes once it has left this stack, which another may then enter at once.
    fiber->subscribe = &subscribe;
    return fiber->pause(TaskFiber::Pause::kBlocked);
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
  if (TaskFiber* fiber = currentFiber()) fiber->pause(TaskFiber::Pause::kAbandoned);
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

Scheduler::TaskFiber* Scheduler::makeFiber(size_t stackBytes) {
  auto fiber = std::make_unique<TaskFiber>();
  Result<std::unique_ptr<Fiber>> context = Fiber::create(stackBytes, {runFiber, fiber.get()});
  const std::lock_guard lock(mutex_);
  if (!context.ok()) {
    if (failure_.ok()) {
      failure_ = context.status().within(fmt::format("{} tasks are blocked", fibers_.size()));
    }
    return nullptr;
  }
  fiber->scheduler = this;
  fiber->context = *std::move(context);
  return fibers_.emplace_back(std::move(fiber)).get();
}

Scheduler::TaskFiber* Scheduler::takeIdleFiber(Worker& worker) {
  if (worker.spare != nullptr) return std::exchange(worker.spare, nullptr);
  if (const std::lock_guard lock(mutex_); !idleFibers_.empty()) {
    TaskFiber* fiber = idleFibers_.back();
    idleFibers_.pop_back();
    return fiber;
  }
  return makeFiber(kTaskStackBytes);
}

void Scheduler::recycle(Worker& worker, TaskFiber& fiber) {
  if (TaskFiber* older = std::exchange(worker.spare, &fiber)) {
    const std::lock_guard lock(mutex_);
    idleFibers_.push_back(older);
  }
}

void Scheduler::runFiber(void* argument) {
  TaskFiber& fiber = *static_cast<TaskFiber*>(argument);
  Scheduler& self = *fiber.scheduler;
  for (;;) {
    while (fiber.task.function != nullptr && fiber.task.function != wakeFiber) {
      fiber.task.function(fiber.task.argument);
      fiber.task = &fiber == self.main_ ? Task() : self.nextTask(*fiber.worker);
    }
    fiber.pause(TaskFiber::Pause::kIdle);
  }
}

/// Only its address is used: it marks a task whose argument is a blocked fiber to enter.
void Scheduler::wakeFiber(void*) { std::abort(); }

Task Scheduler::nextTask(Worker& worker) {
  const size_t index = &worker - workers_.data();
  if (index == 0 && mainIsReady_.load() && mainIsReady_.exchange(false)) return {wakeFiber, main_};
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
    notifyWork();
  }
  return taken.front();
}

bool Scheduler::anyQueued() const {
  return !submitted_.empty() ||
         std::ranges::any_of(workers_, [](const Worker& worker) { return !worker.queue.empty(); });
}

void Scheduler::workUntilIdle(Worker& worker) {
  for (Task task = nextTask(worker); task.function != nullptr;) {
    if (task.function == wakeFiber) {
      task = enter(worker, *static_cast<TaskFiber*>(task.argument));
    } else if (TaskFiber* fiber = takeIdleFiber(worker)) {
      fiber->task = task;
      task = enter(worker, *fiber);
    } else {
      task = {};  // It is dropped, and the run fails.
    }
    if (task.function == nullptr) task = nextTask(worker);
  }
}

/// Runs a fiber until it pauses, and returns the task that it handed back, if any.
Task Scheduler::enter(Worker& worker, TaskFiber& fiber) {
  fiber.worker = &worker;
  void* outer = std::exchange(fiberOfThisThread(), &fiber);
  fiber.context->resume();
  fiberOfThisThread() = outer;

  if (fiber.reason == TaskFiber::Pause::kBlocked)
    (*fiber.subscribe)({wakeFiber, &fiber});
  else if (fiber.reason == TaskFiber::Pause::kIdle && &fiber != main_) {
    const Task handedBack = fiber.task;
    recycle(worker, fiber);
    return handedBack;
  }
  return {};
}

void Scheduler::notifyWork() {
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
  const auto hasWork = [&] { return mainIsReady_.load() || anyQueued(); };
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
