// Step 5: plays the partitions' traces against each other, for trip counts from none to more than
// any ring holds. Vector clocks find accesses that nothing orders, even where the schedule that is
// played happens to run them in the right order. The blocks of a cluster are taken to act alike.

#include <numeric>

#include "compiler/gpu/specialize/steps.h"
#include "compiler/gpu/specialize/trace.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

constexpr uint64_t kMixedScenarios = 5;

/// For each agent, how many of its steps are known to have happened. The agents are the partitions,
/// each partition's stream of products, and each barrier's copies.
class Clock {
 public:
  int64_t& operator[](size_t agent) {
    if (agent >= times_.size()) times_.resize(agent + 1);
    return times_[agent];
  }
  void join(const Clock& other) {
    for (const auto [agent, time] : llvm::enumerate(other.times_))
      (*this)[agent] = std::max((*this)[agent], time);
  }

 private:
  SmallVector<int64_t, 0> times_;
};

class Playback {
 public:
  Playback(WarpSpecializeOp op, ArrayRef<std::vector<Event>> traces)
      : op_(op), traces_(traces), partitions_(traces.size()) {}

  /// Always runs the first partition in `priority` that is not blocked.
  Status run(ArrayRef<size_t> priority) {
    while (true) {
      const auto* next = llvm::find_if(priority, [&](size_t i) { return canRun(i); });
      if (next == priority.end()) return finish();
      const Event& event = traces_[*next][partitions_[*next].position++];
      HEDDLE_TRY(step(*next, event));
    }
  }

 private:
  struct PartitionState {
    size_t position = 0;
    Clock clock;
    int64_t products = 0;
  };
  struct Barrier {
    size_t agent = 0;
    int64_t phase = 0;
    int64_t arrivals = 0;
    int64_t bytes = 0;  ///< Expected, and not yet copied.
    Clock gathered;
    Clock published;
    bool isAwaited = true;
    Operation* lastSignal = nullptr;
  };
  struct Access {
    size_t agent = 0;
    int64_t time = 0;
    Operation* op = nullptr;
    Area area;
    bool writes = false;
  };

  Barrier& barrierAt(const Place& place) {
    return barriers_.insert({place, {.agent = 2 * traces_.size() + barriers_.size()}})
        .first->second;
  }

  static int64_t arrivalsOf(const Place& barrier) {
    return static_cast<int64_t>(barrier.first.getDefiningOp<MbarriersOp>().getArrivals());
  }

  bool canRun(size_t partition) {
    if (partitions_[partition].position == traces_[partition].size()) return false;
    const Event& event = traces_[partition][partitions_[partition].position];
    return !isa<WaitOp>(event.op) || barrierAt(event.barrier).phase % 2 != event.parity;
  }

  Status record(const Access& access, Clock& known) {
    SmallVector<Access, 0>& history = slots_[access.area.slot];
    for (const Access& earlier : history) {
      if ((!earlier.writes && !access.writes) || !earlier.area.overlaps(access.area) ||
          earlier.agent == access.agent || earlier.time <= known[earlier.agent])
        continue;
      return invalidArgument("{} and {} use the same slot, and no barrier orders them",
                             describe(earlier.op), describe(access.op));
    }
    // Whatever races with one of these races with the new access too.
    llvm::erase_if(history, [&](const Access& earlier) {
      return access.area.covers(earlier.area) &&
             (access.writes || (!earlier.writes && earlier.agent == access.agent));
    });
    history.push_back(access);
    return {};
  }

  Status touch(const Event& event, size_t agent, int64_t time, Clock& known) {
    for (const Area& area : event.reads) HEDDLE_TRY(record({agent, time, event.op, area}, known));
    if (!event.written.slot.first) return {};
    return record({agent, time, event.op, event.written, true}, known);
  }

  Status signal(const Event& event, int64_t arrivals, int64_t bytes, const Clock& known) {
    Barrier& barrier = barrierAt(event.barrier);
    barrier.arrivals += arrivals;
    barrier.bytes += bytes;
    barrier.gathered.join(known);
    barrier.lastSignal = event.op;
    const int64_t wanted = arrivalsOf(event.barrier);
    if (barrier.bytes < 0) {
      return invalidArgument("{} copies {} bytes more than its barrier expects", describe(event.op),
                             -barrier.bytes);
    }
    if (barrier.arrivals > wanted) {
      return invalidArgument("{} makes {} arrivals in a phase that takes {}{}", describe(event.op),
                             barrier.arrivals, wanted, missingBytes(barrier));
    }
    if (barrier.arrivals < wanted || barrier.bytes > 0) return {};
    if (!barrier.isAwaited) {
      return invalidArgument("{} completes a phase before anything has waited for the last one",
                             describe(event.op));
    }
    barrier.arrivals = 0;
    barrier.isAwaited = false;
    barrier.published = barrier.gathered;
    barrier.published[barrier.agent] = ++barrier.phase;
    return {};
  }

  static std::string missingBytes(const Barrier& barrier) {
    return barrier.bytes == 0
               ? ""
               : fmt::format(", and {} expected bytes are never copied", barrier.bytes);
  }

  Status step(size_t partition, const Event& event) {
    PartitionState& state = partitions_[partition];
    Clock& clock = state.clock;
    const size_t stream = traces_.size() + partition;
    const int64_t warps = op_.getWarps()[partition];
    const int64_t blocks = event.op->hasAttr("cluster") ? clusterOf(op_) : 1;
    const int64_t now = ++clock[partition];

    if (isa<WaitOp>(event.op)) {
      Barrier& barrier = barrierAt(event.barrier);
      barrier.isAwaited = true;
      clock.join(barrier.published);
    } else if (isa<ArriveOp>(event.op)) {
      return signal(event, warps * blocks, 0, clock);
    } else if (auto expect = dyn_cast<ExpectOp>(event.op)) {
      return signal(event, warps, static_cast<int64_t>(expect.getBytes()), clock);
    } else if (isa<CommitOp>(event.op)) {
      Clock completed = clock;
      completed[stream] = state.products;
      return signal(event, blocks, 0, completed);
    } else if (isa<TmaLoadOp, TmaGatherOp>(event.op)) {
      const Barrier& barrier = barrierAt(event.barrier);
      HEDDLE_TRY(touch(event, barrier.agent, barrier.phase + 1, clock));
      const Value buffer = event.op->getOperands().drop_back(2).back();
      return signal(event, 0, -tileBytesOf(cast<BufferType>(buffer.getType())), {});
    } else if (isa<WgmmaOp, Tcgen05MmaOp, Tcgen05CopyOp>(event.op)) {
      return touch(event, stream, ++state.products, clock);
    } else if (isa<WgmmaWaitOp, Tcgen05WaitOp>(event.op)) {
      auto wait = dyn_cast<WgmmaWaitOp>(event.op);
      const int64_t pending = wait ? static_cast<int64_t>(wait.getPending()) : 0;
      clock[stream] = std::max(clock[stream], state.products - pending);
    } else {
      return touch(event, partition, now, clock);
    }
    return {};
  }

  Status finish() {
    std::vector<std::string> waiters;
    for (const auto [i, state] : llvm::enumerate(partitions_)) {
      if (state.position == traces_[i].size()) continue;
      const Event& event = traces_[i][state.position];
      const Barrier& barrier = barrierAt(event.barrier);
      waiters.push_back(fmt::format("'{}' never passes {}, whose barrier has {} of {} arrivals{}",
                                    op_.getPartitionName(i).str(), describe(event.op),
                                    barrier.arrivals, arrivalsOf(event.barrier),
                                    missingBytes(barrier)));
    }
    if (!waiters.empty()) return invalidArgument("{}", fmt::join(waiters, "; "));
    for (const auto& [place, barrier] : barriers_) {
      if (barrier.arrivals != 0 || !barrier.isAwaited)
        return invalidArgument("nothing waits for the last {}", describe(barrier.lastSignal));
    }
    for (size_t i = 0; i < partitions_.size(); ++i) {
      const auto isDone = [&](PartitionState& witness) {
        return witness.clock[traces_.size() + i] == partitions_[i].products;
      };
      if (llvm::none_of(partitions_, isDone))
        return invalidArgument("nothing waits for the last product of '{}'",
                               op_.getPartitionName(i).str());
    }
    return {};
  }

  WarpSpecializeOp op_;
  ArrayRef<std::vector<Event>> traces_;
  std::vector<PartitionState> partitions_;
  llvm::MapVector<Place, Barrier> barriers_;
  DenseMap<Place, SmallVector<Access, 0>> slots_;
};

Status verifyScenario(WarpSpecializeOp op, const Scenario& scenario) {
  std::vector<std::vector<Event>> traces;
  for (Region& partition : op.getPartitions()) {
    HEDDLE_ASSIGN(traces.emplace_back(), traceOf(partition, scenario));
  }
  // Each partition in turn runs as far ahead as it can.
  SmallVector<size_t> priority(traces.size());
  std::iota(priority.begin(), priority.end(), 0);
  for (size_t i = 0; i < priority.size(); ++i) {
    HEDDLE_TRY(Playback(op, traces).run(priority));
    std::rotate(priority.begin(), priority.begin() + 1, priority.end());
  }
  return {};
}

}  // namespace

Status verifyProtocol(WarpSpecializeOp op) {
  int64_t deepest = 1;
  for (MbarriersOp barriers : op->getBlock()->getOps<MbarriersOp>())
    deepest = std::max(deepest, barriers.getType().getCount());
  // The second time around a ring is the first in which the producer really waits.
  const int64_t many = 2 * deepest + 1;
  uint64_t seed = 0;
  for (const int64_t trips : {int64_t{0}, int64_t{1}, int64_t{2}, many}) {
    HEDDLE_TRY(verifyScenario(op, {trips, many, seed++})
                   .within(fmt::format("with loops of {} trip{}", trips, trips == 1 ? "" : "s")));
  }
  for (uint64_t i = 0; i < kMixedScenarios; ++i) {
    HEDDLE_TRY(
        verifyScenario(op, {std::nullopt, many, seed++}).within("with loops of differing trips"));
  }
  return {};
}

}  // namespace heddle::gpu
