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
  std::optional<int64_t> lastStart;

  /// Blocks of exactly `size`, then the remainder: at once if it is static, else one by one.
  static Blocks fixed(const Expr& extent, int64_t size);
  /// As few blocks of at most `size` as possible, as even as possible. An index may occur twice.
  static Blocks balanced(const Expr& extent, int64_t size);

  Expr total() const { return count + tailCount; }
};

struct Span {
  Expr index;  ///< Among the loop's blocks.
  Expr start;
  int64_t size;
  bool isTail;
};

class LoopNest {
 public:
  /// Adds a loop inside the others, and gives its position.
  size_t add(const Blocks& blocks);
  size_t addEach(const Expr& extent) { return add({extent}); }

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

  llvm::SmallVector<Blocks> loops_;
};

}  // namespace heddle::cpu
