// Loops over blocks of indices, of which a call runs any contiguous share.
#pragma once

#include "compiler/cpu/vector/code_builder.h"

namespace heddle::cpu {

/// A range cut into `count` blocks of `size`, then `tailCount` blocks of `tailSize`. Each size gets
/// its own code, so that no inner loop tests for an edge.
struct Blocks {
  Expr count;
  int64_t size = 1;
  Expr tailCount = 0;
  int64_t tailSize = 1;
  /// If set, the last block starts here instead, and repeats some of its neighbour's work.
  std::optional<Expr> lastStart;

  /// Blocks of exactly `size`, then the remainder: at once if it is static, else one by one.
  static Blocks fixed(const Expr& extent, int64_t size);
  /// The same, but once a symbolic extent holds one block, its remainder is a block that overlaps.
  static Blocks overlapping(const Expr& extent, int64_t size);
  /// As few blocks of at most `size` as possible, as even as possible. An index may occur twice.
  static Blocks balanced(const Expr& extent, int64_t size);
  /// The same, but a symbolic extent ends in blocks of `tailSize`, the last of which may overhang.
  static Blocks overhanging(const Expr& extent, int64_t size, int64_t tailSize);

  Expr total() const { return count + tailCount; }
};

struct Span {
  Expr index;  ///< Among the loop's trips.
  Expr start;
  int64_t size;
  bool isTail;
};

/// Covers [0, count) with vectors, and then single elements.
void inVectors(CodeBuilder& code, const Expr& count, int64_t lanes,
               llvm::function_ref<void(const Expr& index, int64_t lanes)> body);

class LoopNest {
 public:
  /// Adds a loop inside the others, and gives its position.
  size_t add(const Blocks& blocks);
  /// The same for a loop that runs only one equal part of its blocks in each trip of loop `strips`.
  size_t addStripMined(const Blocks& blocks, size_t strips);
  size_t addEach(const Expr& extent) { return add({extent}); }

  const Expr& trips(size_t loop) const { return loops_[loop].trips; }
  /// The pieces of work that can be handed out: the iterations of the first few loops.
  Expr units() const;
  /// Calls `body` with the current block of each loop.
  void emit(CodeBuilder& code, const Expr& begin, const Expr& end,
            llvm::function_ref<void(llvm::ArrayRef<Span>)> body) const;

 private:
  size_t sharedLoops() const;
  Expr iterations(size_t first, size_t last) const;
  void emitFrom(CodeBuilder& code, llvm::SmallVector<Span>& outer, const Expr& begin,
                const Expr& end, llvm::function_ref<void(llvm::ArrayRef<Span>)> body) const;

  struct Loop : Blocks {
    Expr trips;
    std::optional<size_t> strips;
  };
  llvm::SmallVector<Loop> loops_;
};

}  // namespace heddle::cpu
