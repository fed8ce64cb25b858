// What the function that imports an operator works with.
#pragma once

#include <optional>
#include <vector>

#include "compiler/dialects/graph/builder.h"
#include "compiler/tflite/types.h"
#include "core/tflite/model.h"

namespace heddle::import {

namespace schema = tflite::schema;
using graph::Builder;
using graph::Combiner;
using graph::elementOf;
using graph::rankOf;
using graph::Scalar;
using graph::shapeOf;
using graph::sizeOf;
using mlir::Value;
using Values = llvm::SmallVector<Value>;
using Integers = std::vector<int64_t>;

/// A tensor of the file, with its value. Its shape is the value's, never the declared one.
struct Tensor {
  const tflite::Tensor* info = nullptr;
  Value value;

  operator Value() const { return value; }
  ElementType type() const { return info->type; }
  const Quantization& quantization() const { return info->quantization; }
  /// Without the dimension that holds the parts of a complex number.
  Extents shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  Expr dim(int64_t axis) const { return shape()[axis]; }
};

class Scope;

/// One operator of the file, while it is imported.
///
/// By then its row in the operator table has been checked: the counts of inputs and outputs, that
/// required inputs are there, and the type of the main input. All else is untrusted, and must be
/// checked before it reaches the builder. A failure's message only says what is wrong: the
/// operator, its tensors and their shapes are put in front.
class Node {
 public:
  Node(Scope& scope, const tflite::Operator& op, int32_t index, std::vector<Tensor> inputs);

  /// Inserts where the operator belongs, with a location such as "CONV_2D#12".
  Builder& b;

  const tflite::Operator& op() const { return op_; }
  const tflite::Model& model() const;
  /// The subgraph in progress, for the operators that deal with state and other subgraphs.
  Scope& scope() const { return scope_; }
  /// Whether integer results must equal the reference kernels', bit for bit.
  bool exact() const;

  /// The options, or their defaults if the file has none of that type.
  template <typename Options>
  const Options& options() const {
    const Options* found = op_.findOptions<Options>();
    return found ? *found : *static_cast<const Options*>(emptyTable());
  }

  // Inputs and outputs.

  size_t inputCount() const { return inputs_.size(); }
  size_t outputCount() const { return op_.outputs.size(); }
  bool hasInput(size_t i) const { return i < inputs_.size() && inputs_[i].value; }
  const Tensor& input(size_t i) const { return inputs_[i]; }
  /// As declared. Trust its type and quantization, but not its shape.
  const tflite::Tensor& output(size_t i = 0) const;
  mlir::Type storage(ElementType type) const { return storageType(b.getContext(), type); }

  /// Fails unless `value` is stored as the declared type is, and its size is within the limits.
  Status setOutput(Value value, size_t i = 0);
  Status setOutputs(mlir::ValueRange values);

  // Checks, now.

  Status expectType(size_t input, TypeSet types) const;
  Status expectOutputType(TypeSet types, size_t output = 0) const;
  Status expectRank(size_t input, int64_t rank) const { return expectRank(input, rank, rank); }
  Status expectRank(size_t input, int64_t least, int64_t most) const;
  /// Makes an axis in [-rank, rank) nonnegative.
  static Result<int64_t> axis(int64_t axis, int64_t rank);

  // Checks on sizes: now if they can be decided, and otherwise when the symbols have values.

  /// Fails with `message` unless `nonnegative` is at least 0.
  Status require(const Expr& nonnegative, std::string_view message);
  /// `what` names the two sizes in the plural, such as "the batch sizes".
  Status requireEqual(const Expr& left, const Expr& right, std::string_view what);
  /// Requires `value` to have `shape`, and gives it that spelling. `what` is such as "the bias".
  Result<Value> withShape(Value value, llvm::ArrayRef<Expr> shape, std::string_view what);
  /// Requires equal element counts, and reshapes.
  Result<Value> reshape(Value value, llvm::ArrayRef<Expr> shape);
  /// NumPy's rule, which `Builder::map` then follows. Sizes other than a static 1 must be equal.
  Result<Extents> broadcastShape(llvm::ArrayRef<Extents> shapes);
  /// Requires that all inputs broadcast against each other.
  Status broadcastInputs();

  /// Fails at run time with `message` unless every element of `condition`, of `i1`, is true. A
  /// small constant condition is decided now.
  Status check(Value condition, std::string_view message);

  // The contents of inputs.

  /// The elements of an integer input, if they follow from constants and symbols.
  std::optional<Extents> contents(size_t input) const;
  /// The elements of an integer input that has to be constant, such as a list of axes.
  Result<Integers> constant(size_t input) const;
  /// The elements of a short integer input. Those that depend on data become new symbols, which
  /// fail at run time if they are below `least`.
  Result<Extents> sizes(size_t input, int64_t least = 0);
  /// A new symbol, bound to the only element of an `i32` or `i64` tensor.
  Expr defineDim(Value value);
  /// A symbol that nothing binds yet, for a result of `callRuntime`.
  Expr newSymbol();

  // Calls.

  /// Imports another subgraph in place, on these arguments.
  Result<Values> inlineSubgraph(int64_t subgraph, mlir::ValueRange arguments);
  /// Makes the operator a `graph.call` on all inputs that are present, and sets all outputs.
  Status callRuntime(std::string_view callee, llvm::ArrayRef<Extents> outputShapes,
                     std::string_view config = {});

  /// Such as "ADD#3", or "ADD#1.3" in subgraph 1.
  std::string name() const;
  /// The name, with the inputs' names, types and shapes.
  std::string describe() const;

 private:
  static const void* emptyTable();

  Scope& scope_;
  const tflite::Operator& op_;
  int32_t index_;
  std::vector<Tensor> inputs_;
};

}  // namespace heddle::import
