// What a rule of differentiation works with.
#pragma once

#include "compiler/autodiff/differentiate.h"
#include "compiler/operators/base/derivatives.h"
#include "llvm/ADT/DenseSet.h"

namespace heddle::autodiff {

using ops::widened;
using Values = llvm::SmallVector<mlir::Value>;

/// Whether a value reaches the output at all can depend on a branch, or on how often a loop runs.
/// One that does not must add nothing, and zeros in its place would not do: times an infinite
/// derivative they make NaN.
struct Cotangent {
  mlir::Value value;      ///< Null if it never arrives. Zeros in the runs in which it does not.
  mlir::Value isPresent;  ///< One bool, or null if it always arrives.
};

using Cotangents = llvm::SmallVector<Cotangent>;

/// A composite of a tensor and one bool, which gives zeros unless that is true.
inline constexpr llvm::StringLiteral kIfPresent = "if_present";

/// One backward sweep over a block.
class Pullback {
 public:
  Pullback(Session& session, mlir::ValueRange inputs);

  /// Gives the cotangents of the inputs, through the operations that follow `after`.
  Cotangents run(mlir::ValueRange outputs, llvm::ArrayRef<Cotangent> cotangents,
                 mlir::Operation* after = nullptr);

  /// Whether the value is a float that depends on an input.
  bool isActive(mlir::Value value) const { return active_.contains(value); }
  bool isInput(mlir::Value value) const { return inputs_.contains(value); }
  /// Null if nothing has been added to it.
  mlir::Value cotangentOf(mlir::Value value) const { return lookup(value).value; }
  Cotangent lookup(mlir::Value value) const { return cotangents_.lookup(value); }
  /// Adds to the cotangent of `value`, in the runs in which the operation's result has one. Calls
  /// `gradient` only if that matters.
  void add(mlir::Value value, llvm::function_ref<mlir::Value()> gradient);
  /// For the rules that work out for themselves when a term is present.
  void add(mlir::Value value, Cotangent term);
  /// Pulls the cotangent of `result` back through `equivalent`, which computes it from `operands`
  /// by other primitives.
  void through(mlir::Value result, mlir::ValueRange operands,
               llvm::function_ref<mlir::Value(mlir::ValueRange)> equivalent);
  void throughSeveral(mlir::ValueRange results, mlir::ValueRange operands,
                      llvm::function_ref<Values(mlir::ValueRange)> equivalent);

  Session& session;
  graph::Builder& b;

 private:
  llvm::SmallVector<mlir::Operation*> findActiveOps(mlir::Operation* after);

  mlir::ValueRange inputList_;
  llvm::DenseSet<mlir::Value> inputs_;
  llvm::DenseSet<mlir::Value> active_;
  llvm::DenseMap<mlir::Value, Cotangent> cotangents_;
  mlir::Value isPresent_;  ///< Of the result of the operation whose rule is running.
};

/// The same with no null field, as a region must take and give it. `primal` is what it is for.
Cotangent spelledOut(graph::Builder& b, Cotangent cotangent, mlir::Value primal);
Cotangent sumOf(graph::Builder& b, Cotangent first, Cotangent second);
/// See kIfPresent. A null `isPresent` is true.
mlir::Value ifPresent(graph::Builder& b, mlir::Value tensor, mlir::Value isPresent);

mlir::Value zerosLike(graph::Builder& b, mlir::Value tensor);
/// The transpose of Builder::sliceAxis: zeros of size `extent`, with `tensor` in the slice's
/// places.
mlir::Value unslice(graph::Builder& b, mlir::Value tensor, int64_t axis, Expr start, int64_t stride,
                    const Expr& extent);

}  // namespace heddle::autodiff

#include "compiler/autodiff/differentiable.h.inc"

namespace heddle::autodiff {

template <typename Op, void (*Rule)(Op, Pullback&)>
struct RuleModel : Differentiable::ExternalModel<RuleModel<Op, Rule>, Op> {
  void pullBack(mlir::Operation* op, Pullback& pullback) const {
    Rule(llvm::cast<Op>(op), pullback);
  }
};

template <typename Op, void (*Rule)(Op, Pullback&)>
void attach(mlir::MLIRContext& context) {
  Op::template attachInterface<RuleModel<Op, Rule>>(context);
}

void attachMapRules(mlir::MLIRContext& context);
void attachTensorRules(mlir::MLIRContext& context);
void attachRegionRules(mlir::MLIRContext& context);

}  // namespace heddle::autodiff
