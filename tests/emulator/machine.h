// The state of a running kernel. Clusters run one after another, and the warps of one take turns
// in an order that the seed picks.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>

#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/program.h"
#include "tests/emulator/races.h"

namespace heddle::emulator {

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Dim3 grid{1, 1, 1};
  Dim3 block{1, 1, 1};
  Dim3 cluster{1, 1, 1};
  uint32_t dynamicSharedBytes = 0;
  std::vector<std::byte> parameters;
  int device = 0;
  uint32_t processors = 1;
  uint32_t residentClusters = 1;  ///< How many could run at once, and so wait for each other.
  uint64_t seed = 0;
  bool overlaps = false;  ///< With the kernel before it, until griddepcontrol.wait.
};

void runKernel(const Launch& launch, Memory& memory);

/// How many registers each thread starts with, if the kernel's directives settle it.
std::optional<uint32_t> registersAtEntry(const Limits& limits);

/// The generic address of byte 0 of a state space.
uint64_t windowOf(Space space);
/// The state space that a generic address lies in.
Space spaceOf(uint64_t generic);
/// A shared address holds the rank of its block from this bit up.
inline constexpr int kRankShift = 24;

/// Asynchronous operations that are waited for in the order of their issue.
struct Queue {
  enum Kind : uint8_t { kCopies, kBulkCopies, kTensorCore, kTensorLoads, kTensorStores, kKinds };
  using Effects = std::deque<std::pair<uint32_t, std::function<void()>>>;

  /// Ends a group.
  void commit() { groups.push_back(issued); }
  /// The number of the last operation that is not in the `pending` latest groups.
  uint32_t awaited(size_t pending);
  /// Carries out the effects of the operations up to number `last`.
  static void finish(Effects& effects, uint32_t last);

  Agent agent = 0;
  uint32_t issued = 0;
  uint32_t retired = 0;
  std::deque<uint32_t> groups;
  Effects effects;
  Effects globalEffects;  ///< Those that a wait for the reads alone leaves pending.
};

struct Block;
struct Cluster;

/// The lanes of a warp that are at the same operation.
struct Path {
  uint32_t next;
  Mask lanes;
  bool resting = false;
};

struct Warp {
  uint32_t now() const { return clock.seen(agent); }
  void tick() { clock.learn(agent, now() + 1); }
  /// Hands what this warp knows to a synchronizing object.
  void release(Clock& into) {
    into.join(clock);
    tick();
  }
  /// The tensor-memory loads and stores have one queue for the warp, as lane 0.
  Queue& queue(Queue::Kind kind, int lane);
  std::string name() const;

  Block* block = nullptr;
  int index = 0;
  Agent agent = 0;
  std::vector<uint32_t> words;
  std::vector<std::byte> local;
  Mask live = 0;
  std::vector<Path> paths;  ///< The earliest in the text first, so that they meet again soon.
  Clock clock;
  std::vector<std::unique_ptr<Queue>> queues;

  int barrier = -1;  ///< The named barrier that it waits at.
  uint32_t barrierVotes = 0;
  uint32_t barrierVoters = 0;
  uint32_t clusterArrivals = 0;
  uint32_t clusterWaits = 0;
  bool timedOut = false;  ///< Its next wait on an mbarrier gives up, and returns false.
  uint32_t registers = 0;
  bool hasAwaitedGrid = false;

  Queue wgmmas;  ///< Its agent is the warpgroup's.
  bool hasFencedWgmma = false;
  /// For each 32 words, the number and the line of the last wgmma that wrote them.
  std::vector<std::pair<uint32_t, uint32_t>> accumulators;
};

struct NamedBarrier {
  uint32_t expected = 0;  ///< Threads, or 0 for all that are alive.
  Mask arrived = 0;       ///< One bit for each warp.
  uint32_t votes = 0;
  uint32_t voters = 0;
  Clock gathered;
};

struct MBarrier {
  void arrive(uint32_t count);
  void addBytes(int64_t change);
  /// Numbers a copy that will complete on this barrier.
  uint32_t beginCopy();
  void endCopy(uint32_t number, uint32_t bytes);
  std::string name() const;

  Block* block = nullptr;
  uint32_t offset = 0;
  Access initialization;
  uint32_t expected = 0;
  uint32_t pending = 0;
  int64_t bytes = 0;
  uint32_t phase = 0;
  Clock gathered;
  Clock released;  ///< What a successful wait learns.
  std::optional<Agent> copyAgent;
  uint32_t copiesBegun = 0;
  std::set<uint32_t> copiesInFlight;
};

struct TensorMemory {
  static constexpr uint32_t kRows = 128;
  static constexpr uint32_t kColumns = 512;
  std::vector<uint32_t> cells;  ///< Column by column.
  Shadow shadow;
  std::map<uint32_t, uint32_t> allocations;  ///< First column and count.
  uint32_t lastAllocation = kColumns;
  bool relinquished = false;
};

struct Block {
  /// Faults unless [offset, offset + size) is in this block's shared memory.
  std::byte* sharedAt(uint64_t offset, uint32_t size);
  /// Records an access to shared memory, and faults if it races.
  void touch(uint32_t offset, uint32_t size, Access access, const Clock& clock);
  /// Records an access from another block, which must come before this one exits.
  void visit(const Access& access);
  /// Completes a named barrier if everyone is there.
  void settle(int id);
  std::string name() const;

  Cluster* cluster = nullptr;
  uint32_t rank = 0;
  Dim3 id{};
  std::vector<Warp> warps;
  uint32_t liveWarps = 0;
  std::vector<std::byte> shared;  ///< From offset 0, with the part below kSharedStart.
  Shadow shadow;
  NamedBarrier barriers[16];
  std::map<uint32_t, MBarrier> mbarriers;
  Clock flags;  ///< What atomics and volatile accesses to its shared memory pass on.
  Clock exited;
  std::map<Agent, Access> visitors;
  uint32_t spareRegisters = 0;
  std::map<int, Agent> wgmmaAgents;  ///< For each warpgroup.
  TensorMemory tensorMemory;
};

struct Cluster {
  Cluster(const Launch& launch, Memory& memory, GlobalShadow& shadow);

  /// `name` is called only to report a fault.
  Agent addAgent(std::function<std::string()> name);
  [[noreturn]] void report(const Conflict& conflict, const Access& later, const std::string& memory,
                           const std::string& place) const;
  /// Completes the cluster's barrier if everyone is there.
  void settle();

  /// An operation that completes on its own, at some time before the cluster would stall.
  struct Completion {
    const Warp* warp;
    uint32_t line;
    std::function<void()> run;
  };

  const Launch& launch;
  Memory& memory;
  GlobalShadow& shadow;
  uint32_t index = 0;
  Dim3 id{};
  /// It has used an atomic or volatile access to global memory, whose order is not followed.
  bool usesGlobalFlags = false;
  std::vector<Block> blocks;
  std::vector<std::function<std::string()>> agents;
  std::vector<Completion> completions;
  uint32_t phase = 0;  ///< Of its barrier.
  Clock gathered;
  Clock released;
  /// Counts what could end another warp's wait.
  uint64_t events = 0;
  /// Tensor maps that were written in global memory: the line, and whether it has been released.
  std::map<uint64_t, std::pair<uint32_t, bool>> unfencedMaps;
};

/// Bytes of some state space.
struct Place {
  std::byte* data;
  Block* block = nullptr;  ///< Set for shared memory.
  uint32_t offset = 0;
  bool isGlobal = false;
};

/// One warp's execution of an action.
struct Step {
  const uint32_t* in(size_t index) const { return &warp.words[action.inputs[index]]; }
  uint32_t* out(size_t index) const { return &warp.words[action.outputs[index]]; }
  const uint64_t* in64(size_t index) const { return reinterpret_cast<const uint64_t*>(in(index)); }
  uint64_t* out64(size_t index) const { return reinterpret_cast<uint64_t*>(out(index)); }
  bool holds(size_t index, int lane) const { return *in(index) >> lane & 1; }
  void setPredicate(size_t index, Mask value) const {
    *out(index) = (*out(index) & ~lanes) | (value & lanes);
  }
  /// An input that must be the same in all lanes.
  template <typename T>
  T uniform(const T* values, const char* what) const {
    T first = values[*Lanes{lanes}];
    for (int lane : Lanes{lanes}) {
      if (values[lane] != first) misuse("the lanes of a warp differ in {}", what);
    }
    return first;
  }

  Block& block() const { return *warp.block; }
  Cluster& cluster() const { return *warp.block->cluster; }

  /// Checks the bounds and the alignment of an address.
  Place resolve(Space space, uint64_t address, uint32_t size, uint32_t alignment, int lane) const;
  /// The initialized mbarrier at an address.
  MBarrier& mbarrier(Space space, uint64_t address) const;

  /// The mbarriers at the same offset as `named` in each block of a mask.
  std::vector<MBarrier*> multicast(const MBarrier& named, uint32_t blocks) const;
  /// Arrives on `barriers` some time after all that `queue` now holds is complete.
  void arriveAfter(Queue& queue, std::vector<MBarrier*> barriers) const;

  Access access(int flags, int lane = 0) const {
    return {warp.now(), action.line, warp.agent, 0, uint8_t(flags), uint8_t(lane)};
  }
  /// An access by the latest operation of `queue`.
  Access access(const Queue& queue, int flags) const {
    return {queue.issued, action.line, queue.agent, 0, uint8_t(flags | Access::kQueued)};
  }
  /// Records an access if it is to shared or global memory.
  void touch(const Place& place, uint32_t size, const Access& made) const;
  /// Stores with one lane's ordinary write.
  void store(const Place& place, const void* data, uint32_t size, int lane) const;
  void completeLater(std::function<void()> run) const {
    cluster().completions.push_back({&warp, action.line, std::move(run)});
  }

  template <typename Describe>
  Flow blocked(Describe describe) const {
    if (reason) *reason = describe();
    return Flow::kBlocked;
  }

  Warp& warp;
  const Action& action;
  Mask lanes;
  std::string* reason = nullptr;  ///< Set while a deadlock is being reported.
};

}  // namespace heddle::emulator
