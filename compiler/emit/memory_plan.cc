#include "compiler/emit/memory_plan.h"

#include <algorithm>
#include <map>

#include "compiler/emit/arena.h"

namespace heddle::emit {
namespace {

/// Whether any time lies in [first, last].
bool anyWithin(const std::set<int>& times, int first, int last) {
  const auto found = times.lower_bound(first);
  return found != times.end() && *found <= last;
}

}  // namespace

MemoryPlan::Buffer MemoryPlan::addPlaced(const Expr& bytes, Place place) {
  const auto buffer = static_cast<Buffer>(buffers_.size());
  buffers_.push_back({.bytes = bytes, .place = place, .mergedInto = buffer});
  return buffer;
}

MemoryPlan::Buffer MemoryPlan::addTemporary(const Expr& bytes) {
  const Buffer buffer = addPlaced(bytes, {});
  Facts& facts = buffers_[buffer];
  facts.isTemporary = true;
  facts.block = block_;
  facts.first = facts.last = now_;
  return buffer;
}

void MemoryPlan::read(Buffer buffer) {
  Facts& facts = buffers_[buffer];
  facts.accesses.insert(now_);
  facts.last = now_;
  // The next iteration needs it too.
  const auto outermost = std::ranges::upper_bound(loops_, facts.first, {}, &Loop::start);
  if (outermost != loops_.end()) outermost->usedFromOutside.push_back(buffer);
}

void MemoryPlan::write(Buffer buffer) {
  read(buffer);
  buffers_[buffer].writes.insert(now_);
}

void MemoryPlan::copy(CopyKind kind, Buffer to, Buffer from, const Expr& bytes) {
  read(from);
  write(to);
  if (kind == CopyKind::kToCell) buffers_[to].isCell = true;
  copies_.push_back({kind, to, from, bytes, now_, block_});
}

void MemoryPlan::endLoop() {
  ++now_;
  for (Buffer buffer : loops_.back().usedFromOutside) buffers_[buffer].last = now_;
  loops_.pop_back();
}

MemoryPlan::Buffer MemoryPlan::rootOf(Buffer buffer) const {
  while (buffers_[buffer].mergedInto != buffer) buffer = buffers_[buffer].mergedInto;
  return buffer;
}

bool MemoryPlan::isRemovable(const Copy& copy) const {
  const Facts& to = buffers_[rootOf(copy.to)];
  const Facts& from = buffers_[rootOf(copy.from)];
  if (&to == &from) return false;
  // A snapshot can be the cell itself while nothing writes the cell.
  if (copy.kind == CopyKind::kFromCell) return !anyWithin(from.writes, copy.time, to.last);

  // Otherwise the source is produced in place. A size that is equal only by a later check will not
  // do, and neither will one that varies on the way, since an output may be the user's memory.
  if (!from.isTemporary || from.bytes != copy.bytes) return false;
  if (to.bytes.isConstant() && to.bytes != copy.bytes) return false;
  if (copy.kind == CopyKind::kToOutput) return from.bytes.isConstant() || !from.isCell;
  return from.block == copy.block && !anyWithin(from.writes, copy.time, now_) &&
         !anyWithin(to.accesses, from.first, copy.time - 1) &&
         !anyWithin(to.writes, copy.time + 1, from.last);
}

void MemoryPlan::merge(Buffer from, Buffer into) {
  Facts& source = buffers_[from];
  Facts& target = buffers_[into];
  source.mergedInto = into;
  target.first = std::min(target.first, source.first);
  target.last = std::max(target.last, source.last);
  target.accesses.merge(source.accesses);
  target.writes.merge(source.writes);
}

Status MemoryPlan::solve() {
  for (CopyKind kind : {CopyKind::kFromCell, CopyKind::kToCell, CopyKind::kToOutput}) {
    for (const Copy& copy : copies_) {
      if (copy.kind != kind || !isRemovable(copy)) continue;
      if (kind == CopyKind::kFromCell) {
        buffers_[copy.to].writes.clear();
        merge(copy.to, rootOf(copy.from));
      } else {
        merge(rootOf(copy.from), rootOf(copy.to));
      }
    }
  }

  std::vector<Buffer> fixed;
  std::vector<ArenaBlock> blocks;
  std::vector<Buffer> growable;
  for (Buffer i = 0; i < buffers_.size(); ++i) {
    const Facts& facts = buffers_[i];
    if (!facts.isTemporary || facts.mergedInto != i) continue;
    if (facts.bytes.isConstant()) {
      fixed.push_back(i);
      blocks.push_back({static_cast<uint64_t>(facts.bytes.constant()), facts.first, facts.last});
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
  std::ranges::sort(buffers, {}, [&](Buffer i) { return std::pair(buffers_[i].first, i); });
  std::multimap<int, Buffer> liveUntil;
  std::vector<Buffer> left;
  for (Buffer buffer : buffers) {
    Facts& facts = buffers_[buffer];
    while (!liveUntil.empty() && liveUntil.begin()->first < facts.first) {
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
    liveUntil.emplace(facts.last, buffer);
  }
}

}  // namespace heddle::emit
