// Decides where each of a function's tensors lives.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "compiler/symbolic/expr.h"
#include "core/bytecode.h"
#include "core/status.h"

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

/// Hears of a function's accesses to buffers, in program order, and then places the buffers.
///
/// A cell is a buffer that is written more than once: a variable, or a value that control flow
/// carries. The emitter copies into and out of cells and outputs every time. The plan removes a
/// copy by giving both sides one place, where that cannot change what any instruction reads.
class MemoryPlan {
 public:
  using Buffer = uint32_t;

  enum class CopyKind : uint8_t {
    kFromCell,  ///< Into a new temporary.
    kToCell,
    kToOutput,
  };

  explicit MemoryPlan(bytecode::SlotLayout slots) : slots_(slots) {}

  Buffer addPlaced(const Expr& bytes, Place place);
  /// Its life starts with the present instruction.
  Buffer addTemporary(const Expr& bytes);

  /// Starts an instruction. The buffers of one instruction never share memory.
  void advance() { ++now_; }
  void read(Buffer buffer);
  void write(Buffer buffer);
  void copy(CopyKind kind, Buffer to, Buffer from, const Expr& bytes);

  /// Starts a stretch of straight code, and gives what `resumeBlock` needs to return to this one.
  int beginBlock() { return std::exchange(block_, ++blockCount_); }
  void resumeBlock(int block) { block_ = block; }
  void beginLoop() { loops_.push_back({.start = ++now_}); }
  void endLoop();

  Status solve();
  Place placeOf(Buffer buffer) const { return buffers_[rootOf(buffer)].place; }
  uint64_t arenaBytes() const { return arenaBytes_; }
  uint32_t growableCount() const { return growableCount_; }

 private:
  struct Facts {
    Expr bytes;
    bool isTemporary = false;
    bool isCell = false;
    Place place;
    int block = 0;
    int first = 0;
    int last = 0;
    std::set<int> writes;
    std::set<int> accesses;
    Buffer mergedInto = 0;  ///< Itself, at first.
  };
  struct Copy {
    CopyKind kind;
    Buffer to;
    Buffer from;
    Expr bytes;
    int time;
    int block;
  };
  struct Loop {
    int start;
    std::vector<Buffer> usedFromOutside;
  };

  Buffer rootOf(Buffer buffer) const;
  bool isRemovable(const Copy& copy) const;
  void merge(Buffer from, Buffer into);
  void assignGrowable(std::vector<Buffer> buffers);

  bytecode::SlotLayout slots_;
  std::vector<Facts> buffers_;
  std::vector<Copy> copies_;
  std::vector<Loop> loops_;
  int now_ = 0;
  int block_ = 0;
  int blockCount_ = 0;
  uint64_t arenaBytes_ = 0;
  uint32_t growableCount_ = 0;
};

}  // namespace heddle::emit
