#include "runtime/tasks/workers.h"

#include <algorithm>
#include <utility>

#include "core/targets/cpu_quota.h"
#include "core/targets/cpu_target.h"

namespace heddle::runtime::tasks {
namespace {

thread_local bool isInLoop = false;

}  // namespace

struct Workers::Worker : Mailbox {
  void work() {
    ::pthread_setname_np(::pthread_self(), "heddle-worker");
    const auto wanted = [&] { return shares.any() || assignment != nullptr || stopping; };
    cpu_set_t affinity = {};
    const auto follow = [&](const cpu_set_t& asked) {
      if (CPU_EQUAL(&affinity, &asked)) return;
      affinity = asked;
      ::sched_setaffinity(0, sizeof(affinity), &affinity);
    };
    while (!stopping) {
      if (!spinFor(wanted)) {
        // A wake-up whose work someone else took is still a sign of more to come, so spin again.
        worker.sleepUnless(wanted);
      } else if (const std::optional<uint32_t> share = shares.claim(true)) {
        follow(loop->affinity());
        isInLoop = true;
        loop->help(part, *share);
        isInLoop = false;
      } else if (Borrower* borrower = assignment.load()) {
        follow(borrower->affinity());
        borrower->runTask(assignment);
      }
    }
  }

  alignas(kCacheLine) std::atomic<Borrower*> assignment = nullptr;
  std::atomic<bool> stopping = false;
  pthread_t thread = {};
  /// The worker never reads this, so the line stays with the thread that leases it.
  alignas(kCacheLine) std::atomic<bool> leased = false;
};

Workers& Workers::ofThisProcess() {
  static constinit std::atomic<Workers*> current = nullptr;
  return madeInThisProcess(current);
}

void Workers::add(const Borrower& borrower) {
  const std::scoped_lock lock(mutex_);
  ++borrowers_;
  CPU_OR(&affinities_, &affinities_, &borrower.affinity());
  cores_ = std::max(availableCores(), limitToCpuQuota(CPU_COUNT(&affinities_)));
}

void Workers::remove() {
  const std::scoped_lock lock(mutex_);
  if (--borrowers_ != 0) return;
  const std::span running(workers_.data(), started_.exchange(0));
  for (Worker* worker : running) {
    worker->stopping = true;
    worker->worker.wake();
  }
  for (Worker* worker : running) {
    ::pthread_join(worker->thread, nullptr);
    worker->stopping = false;
  }
  affinities_ = {};
  refused_ = false;
}

Workers::Demand::Demand(Workers& workers, int threads)
    : workers_(workers), threads_(threads), isNested_(std::exchange(isInLoop, true)) {
  total_ = workers_.demand_ += threads_ - (isNested_ ? 1 : 0);
}

Workers::Demand::~Demand() {
  workers_.demand_ -= threads_ - (isNested_ ? 1 : 0);
  isInLoop = isNested_;
}

int Workers::Demand::fairShare(int cores) const {
  if (total_ <= cores) return threads_;
  return std::max(1, static_cast<int>((int64_t{threads_} * cores + (total_ - 1) / 2) / total_));
}

template <typename Take>
size_t Workers::search(const Borrower& borrower, size_t count, const Take& take) {
  const size_t started = started_.load(std::memory_order_acquire);
  size_t taken = 0;
  for (const bool own : {true, false}) {
    for (size_t i = 0; i < started && taken < count; ++i) {
      if ((lastBorrowers_[i].load(std::memory_order_relaxed) == &borrower) != own) continue;
      Worker& worker = *workers_[i];
      if ((!own && (worker.leased || worker.assignment != nullptr)) || !take(worker)) continue;
      if (!own) lastBorrowers_[i].store(&borrower, std::memory_order_relaxed);
      ++taken;
    }
  }
  return taken;
}

void Workers::lease(const Borrower& borrower, size_t count, size_t most,
                    std::vector<Mailbox*>& leased) {
  const auto take = [&](Worker& worker) {
    if (worker.leased.exchange(true, std::memory_order_acquire)) return false;
    leased.push_back(&worker);
    return true;
  };
  do {
    count -= search(borrower, count, take);
  } while (count != 0 && start(most));
}

void Workers::release(std::vector<Mailbox*>& leased) {
  for (Mailbox* mailbox : leased)
    static_cast<Worker*>(mailbox)->leased.store(false, std::memory_order_release);
  leased.clear();
}

bool Workers::assign(Borrower& borrower) {
  const auto take = [&](Worker& worker) {
    Borrower* none = nullptr;
    if (!worker.assignment.compare_exchange_strong(none, &borrower)) return false;
    worker.worker.wake();
    return true;
  };
  while (search(borrower, 1, take) == 0) {
    if (!start(kMostWorkers)) return false;
  }
  return true;
}

bool Workers::start(size_t most) {
  const auto isFull = [&] { return started_ >= std::min(most, kMostWorkers) || refused_; };
  if (isFull()) return false;
  const std::scoped_lock lock(mutex_);
  if (isFull()) return false;
  Worker*& worker = workers_[started_];
  if (worker == nullptr) worker = new Worker;
  const auto work = [](void* argument) -> void* {
    static_cast<Worker*>(argument)->work();
    return nullptr;
  };
  const std::optional<pthread_t> thread = startThread(work, worker);
  refused_ = !thread;
  if (!thread) return false;
  worker->thread = *thread;
  ++started_;
  return true;
}

}  // namespace heddle::runtime::tasks
