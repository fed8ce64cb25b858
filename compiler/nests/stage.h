// One fusion seen as a loop nest: what it iterates over, and what each element reads and writes.
#pragma once

#include "compiler/dialects/graph/dialect.h"
#include "llvm/ADT/DenseMap.h"

namespace heddle::graph {

/// An element, or a vector of them, of one of the fusion's arguments or yielded values.
struct Access {
  mlir::Value tensor;
  Coordinates position;
  bool isStore = false;

  /// Whether the position holds a stand-in for a gather's index, and so has no value.
  bool dependsOnData() const;
};

class Stage {
 public:
  explicit Stage(FusionOp fusion);

  FusionOp fusion() const { return fusion_; }
  /// The operation that needs a nest of its own kind, if there is one.
  mlir::Operation* anchor() const { return anchor_; }
  /// The tensor whose elements the nest produces: the anchor's result, if any.
  mlir::Value source() const { return source_; }
  /// What each element then passes through, in order: maps, views and pads.
  llvm::ArrayRef<mlir::Operation*> epilogue() const { return epilogue_; }
  mlir::ValueRange outputs() const {
    return fusion().getBody().front().getTerminator()->getOperands();
  }

  /// Where the source's element at `position` lies in each value of the epilogue.
  llvm::DenseMap<mlir::Value, Coordinates> placements(llvm::ArrayRef<Expr> position) const;

  /// Adds what computing `value` at `position` loads.
  static void traceReads(mlir::Value value, llvm::ArrayRef<Expr> position,
                         llvm::SmallVectorImpl<Access>& accesses);
  /// Adds what the anchor loads, given a value for each of its factors.
  void traceAnchor(llvm::ArrayRef<Expr> factors, llvm::SmallVectorImpl<Access>& accesses) const;
  /// Adds what the epilogue loads and stores.
  void traceEpilogue(llvm::ArrayRef<Expr> position, llvm::SmallVectorImpl<Access>& accesses) const;

  /// Scalar operations for each element, counting an elementary function as many.
  int64_t mapWork() const;
  Expr flops() const;
  /// An estimate, in nanoseconds on one core with vectors of `lanes` floats.
  Expr cost(int64_t lanes) const;

 private:
  FusionOp fusion_;
  mlir::Operation* anchor_ = nullptr;
  mlir::Value source_;
  llvm::SmallVector<mlir::Operation*> epilogue_;
};

}  // namespace heddle::graph
