#include "tests/emulator/races.h"

#include <utility>

#include <bit>

#include "tests/emulator/tally.h"

namespace heddle::emulator {
namespace {

std::optional<Conflict::Kind> conflictOf(const Access& earlier, const Access& later,
                                         const Clock& clock) {
  if (!((earlier.flags | later.flags) & Access::kWrite)) return std::nullopt;
  if (earlier.flags & later.flags & Access::kAtomic) return std::nullopt;
  bool sameAgent = earlier.agent == later.agent;
  if (sameAgent && later.is(Access::kInOrder)) return std::nullopt;
  if (earlier.time > clock.seen(earlier.agent)) return Conflict::kUnordered;
  if (earlier.is(Access::kWrite) && sameAgent && earlier.time == later.time &&
      earlier.lane != later.lane) {
    return Conflict::kWithinWarp;
  }
  if (later.is(Access::kQueued) && later.is(Access::kAsyncProxy) &&
      !earlier.is(Access::kAsyncProxy) && earlier.time > clock.fenced(earlier.agent)) {
    return Conflict::kUnfenced;
  }
  return std::nullopt;
}

/// Whether all that could conflict with `earlier` would conflict with `later` too.
bool supersedes(const Access& later, const Access& earlier, const Clock& clock) {
  if (later.is(Access::kWrite) && !later.is(Access::kAtomic)) return true;
  constexpr int kManner =
      Access::kWrite | Access::kAtomic | Access::kUnchanging | Access::kAsyncProxy;
  if ((earlier.flags & kManner) != (later.flags & kManner)) return false;
  return earlier.agent == later.agent || earlier.time <= clock.seen(earlier.agent);
}

bool hasStoredToo(const std::vector<Access>& history, const Access& reader) {
  uint16_t parts = 0;
  for (const Access& access : history) {
    if (access.agent == reader.agent && access.is(Access::kUnchanging)) parts |= access.parts;
  }
  return (reader.parts & ~parts) == 0;
}

}  // namespace

void Clock::join(const Clock& other) {
  if (times_.size() < other.times_.size()) times_.resize(other.times_.size());
  for (size_t i = 0, size = other.times_.size(); i < size; ++i) {
    times_[i].seen = std::max(times_[i].seen, other.times_[i].seen);
    times_[i].fenced = std::max(times_[i].fenced, other.times_[i].fenced);
  }
}

void Clock::fence() {
  for (Times& times : times_) times.fenced = times.seen;
}

void Shadow::reset(size_t cells) {
  if (cells_.size() < cells) cells_.resize(cells);
  for (size_t i = 0; i < cells; ++i) cells_[i].clear();
}

std::optional<Conflict> Shadow::record(size_t cell, Access access, const Clock& clock) {
  std::vector<Access>& history = cells_[cell];
  bool unchanging = access.is(Access::kUnchanging);
  access.flags &= ~Access::kUnchanging;
  for (const Access& earlier : history) {
    if (!(earlier.parts & access.parts)) continue;
    std::optional<Conflict::Kind> kind = conflictOf(earlier, access, clock);
    if (!kind) {
      // Triton reads the result of tcgen05.alloc, and then lets a bulk copy overwrite it unfenced.
      if (access.flags == Access::kRead &&
          earlier.flags == (Access::kWrite | Access::kAsyncProxy)) {
        access.flags = Access::kAsyncProxy;
      }
      continue;
    }
    // Threads that hold copies of a value may all store it, and each may then read it back. The
    // first store stands as the write, and the others are remembered as reads.
    if (unchanging && !earlier.is(Access::kQueued)) {
      access.flags = Access::kUnchanging;
      break;
    }
    if (access.flags == Access::kRead && hasStoredToo(history, access)) break;
    return Conflict{*kind, earlier};
  }

  bool merged = false;
  for (size_t i = history.size(); i-- > 0;) {
    Access& earlier = history[i];
    if (!merged && earlier.agent == access.agent && earlier.time == access.time &&
        earlier.flags == access.flags &&
        (!access.is(Access::kWrite) || earlier.lane == access.lane)) {
      earlier.parts |= access.parts;
      merged = true;
    } else if ((earlier.parts & access.parts) && supersedes(access, earlier, clock)) {
      earlier.parts &= ~access.parts;
      if (earlier.parts == 0) {
        earlier = history.back();
        history.pop_back();
      }
    }
  }
  if (!merged) history.push_back(access);
  return std::nullopt;
}

std::optional<Conflict> GlobalShadow::record(uint64_t address, uint32_t size, Access access,
                                             uint32_t cluster, const Clock& clock) {
  uint64_t number = address / kCellBytes / kPageCells;
  auto& [cachedNumber, page] = recent_[number % recent_.size()];
  if (!page || cachedNumber != number) {
    cachedNumber = number;
    page = &pages_[number];
  }
  Cell& cell = (*page)[address / kCellBytes % kPageCells];
  if (cell.cluster != cluster) {
    for (History& history : cell.histories) {
      if (history.own == 0) continue;
      history.foreign |= std::exchange(history.own, 0);
      history.foreignCluster = cell.cluster;
      history.foreignLine = std::exchange(history.latest, {}).line;
    }
    cell.cluster = cluster;
  }
  access.parts = ((1u << size) - 1) << address % kCellBytes;
  bool writes = access.is(Access::kWrite);
  // As in shared memory, it is harmless to store what is there, and to read back one's own store.
  for (int kind = Access::kWrite; kind >= !writes && !access.is(Access::kUnchanging); --kind) {
    const History& history = cell.histories[kind];
    if (access.parts & history.foreign & (writes ? 0xffff : ~history.own)) {
      return Conflict{Conflict::kOtherCluster,
                      {0, history.foreignLine, 0, 0, static_cast<uint8_t>(kind)},
                      history.foreignCluster};
    }
    if (!(access.parts & history.latest.parts) || history.latest.is(Access::kUnchanging)) continue;
    if (auto found = conflictOf(history.latest, access, clock))
      return Conflict{*found, history.latest};
  }
  History& history = cell.histories[writes];
  tally.bytes += std::popcount<uint16_t>(access.parts & ~(history.own | history.foreign));
  history.own |= access.parts;
  history.latest = access;
  return std::nullopt;
}

}  // namespace heddle::emulator
