// Finds races from the order that synchronization proves, whatever order the schedule took.
//
// An agent is a warp, or a queue of asynchronous operations. Each counts its own time: a warp
// ticks when it synchronizes, and a queue numbers its operations. A warp learns of another agent's
// progress only by waiting, so an asynchronous access stays in flight until someone has waited.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

namespace heddle::emulator {

using Agent = uint16_t;

inline constexpr uint32_t kCellBytes = 16;

/// A vector clock: how far each agent is known to have come.
class Clock {
 public:
  uint32_t seen(Agent agent) const { return agent < times_.size() ? times_[agent].seen : 0; }
  /// How far the agent had come at the last fence.proxy.async that is known to follow it.
  uint32_t fenced(Agent agent) const { return agent < times_.size() ? times_[agent].fenced : 0; }

  void learn(Agent agent, uint32_t time) {
    if (agent >= times_.size()) times_.resize(agent + 1);
    times_[agent].seen = std::max(times_[agent].seen, time);
  }
  void join(const Clock& other);
  void fence();
  void clear() { times_.clear(); }

 private:
  struct Times {
    uint32_t seen = 0;
    uint32_t fenced = 0;
  };
  std::vector<Times> times_;
};

struct Access {
  enum Flags : uint8_t {
    kRead = 0,
    kWrite = 1,
    kAtomic = 2,       ///< Does not conflict with other atomics.
    kAsyncProxy = 4,   ///< If it is queued, it needs a proxy fence after ordinary accesses.
    kQueued = 8,       ///< The agent is a queue.
    kInOrder = 16,     ///< Follows the earlier operations of its queue without a wait.
    kUnchanging = 32,  ///< A write of the bytes that are already there.
  };
  uint32_t time = 0;
  uint32_t line = 0;
  Agent agent = 0;
  uint16_t parts = 0;  ///< Which of a cell's sixteen parts it touches.
  uint8_t flags = kRead;
  uint8_t lane = 0;

  bool is(Flags flag) const { return flags & flag; }
};

struct Conflict {
  enum Kind : uint8_t { kUnordered, kWithinWarp, kUnfenced, kOtherCluster };
  Kind kind;
  Access earlier;
  uint32_t cluster = 0;  ///< The other one.
};

/// The accesses to a memory that a later one could still conflict with, for cells of sixteen parts.
class Shadow {
 public:
  void reset(size_t cells);

  /// Records `access`, made by someone who knows `clock`, unless it conflicts with an earlier one.
  std::optional<Conflict> record(size_t cell, Access access, const Clock& clock);

 private:
  std::vector<std::vector<Access>> cells_;
};

/// The accesses of one launch to global memory. It finds every conflict between two clusters, and
/// within a cluster those with the latest read and the latest write of a cell.
class GlobalShadow {
 public:
  /// The bytes must lie in one cell.
  std::optional<Conflict> record(uint64_t address, uint32_t size, Access access, uint32_t cluster,
                                 const Clock& clock);

 private:
  struct History {
    Access latest;
    uint16_t own = 0;      ///< The parts that the cell's cluster has touched.
    uint16_t foreign = 0;  ///< Those that clusters before it have.
    uint32_t foreignCluster = 0;
    uint32_t foreignLine = 0;
  };
  struct Cell {
    uint32_t cluster = 0;
    History histories[2];  ///< Of reads, and of writes.
  };
  static constexpr size_t kPageCells = 64;
  using Page = std::array<Cell, kPageCells>;

  std::unordered_map<uint64_t, Page> pages_;
  std::array<std::pair<uint64_t, Page*>, 509> recent_{};
};

}  // namespace heddle::emulator
