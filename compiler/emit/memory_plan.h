// Decides where each of a function's tensors lives.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/module/bytecode.h"
#include "core/module/program.h"
#include "core/symbolic/expr.h"

namespace heddle::emit {

struct Place {
  uint32_t slot = 0;
  uint64_t offset = 0;
  /// Whether it must be reserved before it is written.
  bool grows = false;
  /// Holds the offset instead, where that differs between devices.
  std::optional<uint32_t> offsetRegister;

  bool operator==(const Place&) const = default;
};

/// Hears of a function's blocks and accesses to buffers, in program order, and then places the
/// buffers.
///
/// The emitter copies wherever two tensors could ever share memory: into and out of variables,
/// values that control flow carries, and outputs, and from a scatter's base to its result. The plan
/// coalesces those copies as a register allocator does: both sides get one place, unless one is
/// written while the other is live.
class MemoryPlan {
 public:
  using Buffer = uint32_t;
  using Block = uint32_t;

  /// In the order in which the plan tries to remove them.
  enum class CopyKind : uint8_t {
    kTie,       ///< Into a result that a kernel goes on to update.
    kFromCell,  ///< From a variable or a carried value, into a new temporary.
    kToCell,
    kToOutput,
    kOverwrite,  ///< No copy: a kernel may make the one buffer over the other.
  };

  explicit MemoryPlan(bytecode::SlotLayout slots) : slots_(slots) {}

  Buffer addPlaced(const Expr& bytes, Place place);
  Buffer addTemporary(const Expr& bytes);

  /// Starts an instruction. What it writes shares no memory with anything else that it accesses.
  void advance() { ++now_; }
  void read(Buffer buffer) { buffers_[buffer].reads.push_back(now_); }
  /// Replaces all of the contents, unless the instruction reads them too.
  void write(Buffer buffer) { buffers_[buffer].writes[now_] = kNone; }
  void copy(CopyKind kind, Buffer to, Buffer from, const Expr& bytes);
  /// The instruction has read `from` for the last time, element by element, as it writes `to`.
  void mayOverwrite(Buffer to, Buffer from) {
    copies_.push_back({CopyKind::kOverwrite, to, from, now_});
  }
  /// The instruction can end the invocation, and variables must then hold their last assignment.
  void mayFail() { failures_.push_back(now_); }

  /// The present basic block.
  Block block() const { return static_cast<Block>(blocks_.size() - 1); }
  Block beginBlock(std::vector<Block> predecessors);
  void jumpBackTo(Block header) { blocks_[header].predecessors.push_back(block()); }

  Status solve();
  Place placeOf(Buffer buffer) const { return buffers_[rootOf(buffer)].place; }
  uint64_t arenaBytes() const { return arenaBytes_; }
  uint32_t growableCount() const { return growableCount_; }
  /// The outputs that are made from an input, which is dead by the time that they change.
  const std::vector<Alias>& aliases() const { return aliases_; }

 private:
  static constexpr Buffer kNone = UINT32_MAX;
  /// Disjoint, closed intervals of time, by their starts.
  using Intervals = std::map<int, int>;

  /// After a merge, those of the root cover all its members.
  struct Facts {
    Expr bytes;
    bool isTemporary = false;
    /// Whether `bytes` is its size at all times.
    bool hasFixedSize = true;
    Place place;
    std::vector<int> reads;
    /// By time, with the buffer that it copies.
    std::map<int, Buffer> writes;
    Intervals live;
    Buffer mergedInto = 0;  ///< Itself, at first.
  };
  struct Copy {
    CopyKind kind;
    Buffer to;
    Buffer from;
    int time;
  };
  struct BlockFacts {
    int start = 0;
    std::vector<Block> predecessors;
  };

  Buffer rootOf(Buffer buffer) const;
  bool isVariable(const Facts& facts) const;
  bool isReadOnly(const Facts& facts) const;
  /// Makes the buffer live from each of `reads` back to the writes that reach it.
  void keepLive(Facts& facts, const std::vector<int>& reads) const;
  bool overwrites(Buffer writer, Buffer other) const;
  bool interfere(Buffer a, Buffer b) const { return overwrites(a, b) || overwrites(b, a); }
  void coalesce(Buffer a, Buffer b);
  void findAliases();
  void assignGrowable(std::vector<Buffer> buffers);
  int firstOf(Buffer buffer) const { return buffers_[buffer].live.begin()->first; }
  int lastOf(Buffer buffer) const { return buffers_[buffer].live.rbegin()->second; }

  bytecode::SlotLayout slots_;
  std::vector<Facts> buffers_;
  std::vector<Copy> copies_;
  std::vector<BlockFacts> blocks_ = {{}};
  std::vector<int> failures_;
  std::vector<Alias> aliases_;
  int now_ = 0;
  uint64_t arenaBytes_ = 0;
  uint32_t growableCount_ = 0;
};

}  // namespace heddle::emit
