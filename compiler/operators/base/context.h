// What an operator of the library is given: its tensors, and a place to build and to check.
#pragma once

#include <optional>
#include <set>

#include "compiler/operators/base/types.h"
#include "core/module/reflection.h"
#include "core/operators/limits.h"

namespace heddle::ops {

/// An operator's input. Its shape is the value's, never the declared one.
struct Tensor {
  const TensorInfo* info = nullptr;  ///< What the IR leaves out: signedness and quantization.
  Value value;                       ///< Null if the input is omitted.
  size_t position = 0;               ///< Among the operator's inputs, for messages.
  /// Unless this is 0, each run of that many elements has a scale, and perhaps a zero point.
  int64_t blockSize = 0;
  std::vector<Tensor> blockParameters;

  operator Value() const { return value; }
  ElementType type() const { return info->type; }
  const Quantization& quantization() const { return info->quantization; }
  /// Without the dimension that holds the parts of a complex number.
  Extents shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  Expr dim(int64_t axis) const { return shape()[axis]; }

  /// These fail for an omitted input too.
  Status expectType(TypeSet types) const;
  Status expectRank(int64_t rank) const { return expectRank(rank, rank); }
  Status expectRank(int64_t least, int64_t most) const;

  /// The elements of an integer input, if they follow from constants and symbols.
  std::optional<Extents> contents() const;
  /// The elements of an integer input that has to be constant, such as a list of axes.
  Result<Integers> constant() const;
};

/// An input, and the result as it is declared. Trust its type and quantization, but not its shape.
struct Unary {
  Tensor input;
  const TensorInfo& output;
};

Status expectOutput(const TensorInfo& output, TypeSet types);
/// Makes an axis in [-rank, rank) nonnegative.
Result<int64_t> checkedAxis(int64_t axis, int64_t rank);
/// The type in the IR of a tensor of `type` and `shape`.
mlir::RankedTensorType tensorType(mlir::MLIRContext* context, ElementType type, Extents shape);
/// Checks all that was built after `last`, which is null at the start of the block. Padding and
/// then cropping, say, gives an output of a sound size by way of a tensor whose size overflows.
Status checkSizesAfter(mlir::Block& block, mlir::Operation* last);

/// One operator of a model, while it is built. An importer's node derives from this.
///
/// Operands are untrusted, and must be checked before they reach the builder. A failure's message
/// only says what is wrong: the importer puts the operator and its inputs in front.
class Context {
 public:
  /// What the operators before this one have required already.
  using Requirements = std::set<Expr, ExprLess>;

  Context(Builder& b, bool exact, int& nextSymbol, Requirements& required)
      : b(b), exact_(exact), nextSymbol_(nextSymbol), required_(required) {}
  virtual ~Context() = default;

  /// Inserts where the operator belongs, with its name as the location.
  Builder& b;

  /// Whether quantized results must be those of integer-only arithmetic, bit for bit.
  bool exact() const { return exact_; }
  mlir::Type storage(ElementType type) const { return storageType(b.getContext(), type); }
  /// The operator and its inputs, for the failures that come at run time.
  virtual std::string describe() const = 0;

  // Checks on sizes: now if they can be decided, and otherwise when the symbols have values.

  /// Fails with `message` unless `nonnegative` is at least 0.
  Status require(const Expr& nonnegative, std::string_view message);
  /// `what` names the two sizes in the plural, such as "the batch sizes".
  Status requireEqual(const Expr& left, const Expr& right, std::string_view what);
  /// Requires `value` to have `shape`, and gives it that spelling. `what` is such as "the bias".
  Result<Value> withShape(Value value, ArrayRef<Expr> shape, std::string_view what);
  /// Requires equal element counts, and reshapes.
  Result<Value> reshape(Value value, ArrayRef<Expr> shape);
  /// NumPy's rule, which `Builder::map` then follows. Sizes other than a static 1 must be equal.
  Result<Extents> broadcastShape(ArrayRef<Extents> shapes);
  /// `Placement::of`, and the checks that it leaves to its caller.
  Result<Placement> place(const Window& window, const Extents& input);

  /// Fails at run time with `message` unless every element of `condition`, of `i1`, is true. A
  /// small constant condition is decided now.
  Status check(Value condition, std::string_view message);

  /// A new symbol, bound to the only element of an `i32` or `i64` tensor.
  Expr defineDim(Value value);
  /// A symbol that nothing binds yet, for the result of a call or of a branch.
  Expr newSymbol() { return Expr::symbol(nextSymbol_++); }
  int symbolCount() const { return nextSymbol_; }

 private:
  bool exact_;
  int& nextSymbol_;
  Requirements& required_;
};

}  // namespace heddle::ops
