#include "runtime/tasks/loop.h"

#include <algorithm>

namespace heddle::runtime::tasks {
namespace {

/// The least work, in nanoseconds, that is worth another thread. On a virtual Zen 3 machine, two
/// threads gain nothing on a loop of 2 microseconds, a sixth on one of 4, and a third on one of 8.
constexpr int64_t kMinCostPerThread = 2'000;
/// A part is cut further only into shares of at least this much work, since a kernel that chains
/// several layers computes some rows again at every cut.
constexpr int64_t kMinCostPerShare = 1'000'000;
constexpr uint32_t kMaxSharesPerPart = 5;
/// Waking a thread takes microseconds, so each that wakes passes that on to this many.
constexpr int kChildren = 4;

}  // namespace

std::optional<uint32_t> ShareRange::claim(bool fromFront) {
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

int64_t Loop::usefulThreads(int64_t units, int64_t cost) {
  return std::clamp<int64_t>(cost / kMinCostPerThread, 1, units);
}

Loop::Loop(int64_t units, int64_t cost, ThreadPool::LoopBody body,
           std::span<Mailbox* const> helpers, const cpu_set_t& affinity)
    : body_(body),
      units_(units),
      helpers_(helpers),
      affinity_(affinity),
      caller_(helpers.front()->caller) {
  while (sharesPerPart_ < kMaxSharesPerPart &&
         (cost / parts() >> sharesPerPart_) >= kMinCostPerShare &&
         (units / parts() >> sharesPerPart_) > 0) {
    ++sharesPerPart_;
  }
  unfinished_.store(parts() * sharesPerPart_, std::memory_order_relaxed);
}

void Loop::lead() {
  callerShares_.offer(1, sharesPerPart_);
  // Children first, so that theirs are there when a parent wakes them.
  for (int part = parts() - 1; part > 0; --part) {
    Mailbox& mailbox = *helpers_[part - 1];
    mailbox.loop = this;
    mailbox.part = part;
    mailbox.shares.offer(0, sharesPerPart_);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  runShare(0, 0, 0);
  uint32_t done = 1;
  for (int part = 0; part < parts(); ++part) done += runRest(part, 0);

  const auto finished = [&] { return unfinished_.load() == 0; };
  if (unfinished_.fetch_sub(done) != done && !spinFor(finished)) {
    while (!finished()) caller_.sleepUnless(finished);
  }
}

void Loop::help(int part, uint32_t share) {
  runShare(part, share, part);
  uint32_t done = 1 + runRest(part, part);
  // Only the caller looks at every part. Each still has about as many thieves as it has shares.
  for (int distance = 1; distance < parts(); distance *= 2)
    done += runRest((part + distance) % parts(), part);
  Futex& caller = caller_;
  if (unfinished_.fetch_sub(done) == done) caller.wake();
}

int64_t Loop::partStart(int part) const {
  return units_ / parts() * part + units_ % parts() * part / parts();
}

void Loop::wakeChildren(int part) const {
  const int end = std::min(parts(), (part + 1) * kChildren + 1);
  for (int child = part * kChildren + 1; child < end; ++child) helpers_[child - 1]->worker.wake();
}

/// Each share is half of what is left, so those that others take are small.
void Loop::runShare(int part, uint32_t share, int thread) const {
  // A thief does this for an absent worker.
  if (share == 0 || thread != part) wakeChildren(part);
  const int64_t end = partStart(part + 1);
  const int64_t length = end - partStart(part);
  const int64_t from = end - (length >> share);
  const int64_t to = share + 1 == sharesPerPart_ ? end : end - (length >> (share + 1));
  if (from < to) body_(from, to, thread);
}

uint32_t Loop::runRest(int part, int thread) {
  ShareRange& shares = part == 0 ? callerShares_ : helpers_[part - 1]->shares;
  uint32_t done = 0;
  while (const std::optional<uint32_t> share = shares.claim(part == thread)) {
    runShare(part, *share, thread);
    ++done;
  }
  return done;
}

}  // namespace heddle::runtime::tasks
