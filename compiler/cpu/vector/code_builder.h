// Builds a CPU kernel's body from loops, indices and vectors.
#pragma once

#include "compiler/cpu/vector/target.h"
#include "compiler/nests/index_builder.h"

namespace heddle::cpu {

using graph::kLane;
using graph::laneOf;
using graph::likelySize;
using graph::Scalar;

class CodeBuilder : public graph::IndexBuilder {
 public:
  /// Appends to `entry`. `sizes` points at the values of `symbols()`.
  CodeBuilder(mlir::Block* entry, mlir::Value sizes, mlir::Value scratch, const Target& target);

  const Target& target() const { return target_; }
  /// How many elements of this type fill a register.
  int64_t lanesOf(mlir::Type element) const {
    return target_.vectorBytes() / graph::bytesOf(element);
  }
  Scalar constant(mlir::TypedAttr element, int64_t lanes = 1);
  /// One lane is a plain scalar, and so is any value that is the same in all lanes. This makes a
  /// vector of such a value.
  Scalar spread(mlir::Value value, int64_t lanes);
  Scalar extract(mlir::Value value, int64_t lane);
  /// Picks lanes from the two vectors laid end to end.
  Scalar shuffle(mlir::Value a, mlir::Value b, llvm::ArrayRef<int64_t> lanes);
  Scalar takeLanes(mlir::Value value, int64_t first, int64_t count);
  /// Swaps the rows and columns of as many vectors as each has lanes, a power of two.
  void transpose(Values& square);
  Scalar intrinsic(llvm::StringRef name, mlir::Type result, mlir::ValueRange operands);

  /// Runs `build`, and lets its chains of dependent instructions take turns, so that a core need
  /// not look far ahead to overlap them. Nothing in it may load what it stores.
  void interleave(llvm::function_ref<void()> build);

  /// The address of scratch memory that nothing else in the kernel uses.
  mlir::Value reserveScratch(int64_t bytes);
  int64_t scratchBytes() const { return scratchBytes_; }

 private:
  mlir::Value fetchSymbol(int32_t position) override;

  const Target& target_;
  mlir::Value sizes_;
  mlir::Value scratch_;
  int64_t scratchBytes_ = 0;
};

/// 1 for a scalar.
int64_t laneCount(mlir::Value value);
/// `a * b + c`, fused where the target can.
Scalar multiplyAdd(Scalar a, Scalar b, Scalar c);

}  // namespace heddle::cpu
