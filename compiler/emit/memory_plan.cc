#include "compiler/emit/memory_plan.h"

#include <algorithm>
#include <set>

#include "compiler/emit/arena.h"

namespace heddle::emit {
namespace {

void addInterval(std::map<int, int>& intervals, int first, int last) {
  auto next = intervals.upper_bound(first);
  if (next != intervals.begin() && std::prev(next)->second >= first) --next;
  for (; next != intervals.end() && next->first <= last; next = intervals.erase(next)) {
    first = std::min(first, next->first);
    last = std::max(last, next->second);
  }
  intervals.emplace(first, last);
}

bool covers(const std::map<int, int>& intervals, int time) {
  const auto next = intervals.upper_bound(time);
  return next != intervals.begin() && std::prev(next)->second >= time;
}

}  // namespace

MemoryPlan::Buffer MemoryPlan::addPlaced(const Expr& bytes, Place place) {
  const auto buffer = static_cast<Buffer>(buffers_.size());
  buffers_.push_back({.bytes = bytes, .place = place, .mergedInto = buffer});
  return buffer;
}

MemoryPlan::Buffer MemoryPlan::addTemporary(const Expr& bytes) {
  const Buffer buffer = addPlaced(bytes, {});
  buffers_[buffer].isTemporary = true;
  return buffer;
}

void MemoryPlan::copy(CopyKind kind, Buffer to, Buffer from, const Expr& bytes) {
  read(from);
  Facts& target = buffers_[to];
  target.writes[now_] = from;
  if (kind == CopyKind::kToCell && !target.bytes.isConstant()) target.hasFixedSize = false;
  // A size that is equal only by a later check will not do.
  if (buffers_[from].bytes == bytes && (!target.bytes.isConstant() || target.bytes == bytes))
    copies_.push_back({kind, to, from, now_});
}

MemoryPlan::Block MemoryPlan::beginBlock(std::vector<Block> predecessors) {
  // A block starts and ends with a moment of its own.
  now_ += 2;
  blocks_.push_back({now_++, std::move(predecessors)});
  return block();
}

MemoryPlan::Buffer MemoryPlan::rootOf(Buffer buffer) const {
  while (buffers_[buffer].mergedInto != buffer) buffer = buffers_[buffer].mergedInto;
  return buffer;
}

bool MemoryPlan::isVariable(const Facts& facts) const {
  return !facts.isTemporary && facts.place.slot >= bytecode::SlotLayout::variable(0) &&
         facts.place.slot < slots_.input(0);
}

bool MemoryPlan::isReadOnly(const Facts& facts) const {
  return !facts.isTemporary && !isVariable(facts) && facts.place.slot < slots_.output(0);
}

void MemoryPlan::keepLive(Facts& facts, const std::vector<int>& reads) const {
  std::vector<int> pending = reads;
  std::set<const BlockFacts*> entered;
  while (!pending.empty()) {
    const int time = pending.back();
    pending.pop_back();
    const BlockFacts& block =
        *std::prev(std::ranges::upper_bound(blocks_, time, {}, &BlockFacts::start));
    const auto later = facts.writes.lower_bound(time);
    const int written = later == facts.writes.begin() ? -1 : std::prev(later)->first;
    addInterval(facts.live, std::max(written, block.start), time);
    if (written >= block.start || !entered.insert(&block).second) continue;
    for (const Block before : block.predecessors) pending.push_back(blocks_[before + 1].start - 1);
  }
}

/// A copy between the two, or within either, changes nothing once they are one.
bool MemoryPlan::overwrites(Buffer writer, Buffer other) const {
  const auto& writes = buffers_[writer].writes;
  const Intervals& live = buffers_[other].live;
  const auto changes = [&](const auto& write) {
    return write.second == kNone ||
           (rootOf(write.second) != writer && rootOf(write.second) != other);
  };
  if (writes.size() < live.size()) {
    return std::ranges::any_of(
        writes, [&](const auto& write) { return covers(live, write.first) && changes(write); });
  }
  return std::ranges::any_of(live, [&](const auto& interval) {
    return std::any_of(writes.lower_bound(interval.first), writes.upper_bound(interval.second),
                       changes);
  });
}

void MemoryPlan::coalesce(Buffer a, Buffer b) {
  const auto rank = [&](Buffer i) {
    return std::pair(!buffers_[i].isTemporary, buffers_[i].writes.size());
  };
  if (rank(a) < rank(b)) std::swap(a, b);
  Facts& root = buffers_[a];
  Facts& member = buffers_[b];
  const bool keepsSize = member.hasFixedSize && member.bytes == root.bytes;
  // An output may be the user's memory, which cannot grow on the way.
  if (a == b || !member.isTemporary || isReadOnly(root) || (!root.isTemporary && !keepsSize) ||
      interfere(a, b)) {
    return;
  }
  member.mergedInto = a;
  root.hasFixedSize &= keepsSize;
  if (root.bytes.isConstant()) root.bytes = member.bytes;
  root.writes.merge(member.writes);
  for (const auto [first, last] : member.live) addInterval(root.live, first, last);
}

void MemoryPlan::findAliases() {
  std::set<Buffer> taken;
  for (const Copy& copy : copies_) {
    const Buffer output = rootOf(copy.to);
    const Facts& to = buffers_[output];
    Facts& from = buffers_[copy.from];
    if (!isReadOnly(from) || from.place.slot < slots_.input(0) || to.isTemporary ||
        isVariable(to) || to.bytes != from.bytes || taken.contains(output) ||
        taken.contains(copy.from) || interfere(output, copy.from)) {
      continue;
    }
    taken.insert({output, copy.from});
    keepLive(from, failures_);
    aliases_.push_back({to.place.slot - slots_.output(0), from.place.slot - slots_.input(0),
                        !interfere(output, copy.from)});
  }
}

Status MemoryPlan::solve() {
  advance();
  for (Facts& facts : buffers_) {
    if (isVariable(facts)) keepLive(facts, failures_);
    if (!facts.isTemporary && !isReadOnly(facts)) facts.reads.push_back(now_);
    keepLive(facts, facts.reads);
    for (const auto [time, source] : facts.writes) addInterval(facts.live, time, time);
  }
  std::ranges::sort(copies_, {}, [](const Copy& copy) { return std::pair(copy.kind, copy.time); });
  for (const Copy& copy : copies_) {
    if (copy.kind != CopyKind::kOverwrite) coalesce(rootOf(copy.to), rootOf(copy.from));
  }
  findAliases();

  std::vector<Buffer> fixed;
  std::vector<ArenaBlock> blocks;
  std::vector<Buffer> growable;
  for (Buffer i = 0; i < buffers_.size(); ++i) {
    const Facts& facts = buffers_[i];
    if (!facts.isTemporary || facts.mergedInto != i) continue;
    if (facts.bytes.isConstant()) {
      fixed.push_back(i);
      blocks.push_back({static_cast<uint64_t>(facts.bytes.constant()), firstOf(i), lastOf(i)});
    } else {
      growable.push_back(i);
    }
  }
  arenaBytes_ = packArena(blocks);
  if (arenaBytes_ > INT64_MAX) return unsupported("the temporary tensors are too large");
  for (size_t i = 0; i < fixed.size(); ++i) {
    buffers_[fixed[i]].place = {bytecode::SlotLayout::kArena, blocks[i].offset};
  }
  assignGrowable(std::move(growable));
  return {};
}

void MemoryPlan::assignGrowable(std::vector<Buffer> buffers) {
  // Each slot grows to the largest of its tenants, so a tenant of the same size is the best one to
  // follow. Failing that, the latest to leave has left the most in cache.
  constexpr ptrdiff_t kCandidates = 8;
  std::ranges::sort(buffers, {}, [&](Buffer i) { return std::pair(firstOf(i), i); });
  std::multimap<int, Buffer> liveUntil;
  std::vector<Buffer> left;
  for (Buffer buffer : buffers) {
    Facts& facts = buffers_[buffer];
    while (!liveUntil.empty() && liveUntil.begin()->first < firstOf(buffer)) {
      left.push_back(liveUntil.extract(liveUntil.begin()).mapped());
    }
    if (left.empty()) {
      facts.place = {.slot = slots_.buffer(growableCount_++), .grows = true};
    } else {
      auto previous = std::find_if(left.end() - std::min(kCandidates, std::ssize(left)), left.end(),
                                   [&](Buffer i) { return buffers_[i].bytes == facts.bytes; });
      if (previous == left.end()) --previous;
      facts.place = buffers_[*previous].place;
      left.erase(previous);
    }
    liveUntil.emplace(lastOf(buffer), buffer);
  }
}

}  // namespace heddle::emit
