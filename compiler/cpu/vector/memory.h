// Loads and stores of vectors, in whatever pattern their lanes lie.
#pragma once

#include "compiler/cpu/vector/code_builder.h"

namespace heddle::cpu {

/// The axis along which a kernel hands rows from one stage to the next.
inline constexpr size_t kRowAxis = 1;

/// Where a tensor is stored, row-major.
struct Buffer {
  mlir::Value pointer;
  Extents shape;
  mlir::Type element;
  /// If not 0, only this many of the latest rows of one outer index are kept, in a ring.
  int64_t ringRows = 0;

  /// In elements.
  Expr offsetOf(llvm::ArrayRef<Expr> position) const;
};

/// In the kernel's scratch memory. The shape is static.
Buffer allocate(CodeBuilder& code, const Extents& shape, mlir::Type element);

/// A scalar if `offset` does not use the lane.
Scalar load(CodeBuilder& code, const Buffer& buffer, const Expr& offset, int64_t lanes);
/// Keeps a load where it stands. LLVM would cluster the loads of a tile's steps, for which there
/// are no registers.
Scalar inOrder(Scalar loaded);
void store(CodeBuilder& code, const Buffer& buffer, const Expr& offset, int64_t lanes,
           mlir::Value value);
/// Sets `count` consecutive elements.
void fill(CodeBuilder& code, const Buffer& buffer, const Expr& offset, const Expr& count,
          mlir::TypedAttr element);
/// Asks for the line at `bytes` into the buffer, which may lie past its end, to come into L2.
void prefetch(CodeBuilder& code, const Buffer& buffer, const Expr& bytes);

/// Roughly how many instructions such an access takes.
double accessCost(const Target& target, const Expr& offset, int64_t lanes, bool isStore);

}  // namespace heddle::cpu
