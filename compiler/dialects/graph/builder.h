// Builds primitives and works out their result types.
#pragma once

#include "compiler/dialects/graph/dialect.h"
#include "compiler/dialects/graph/scalar.h"

namespace heddle::graph {

/// Callers check their input first: arguments must meet what the .td files ask of each operation.
/// A request that would change nothing, such as an identity transpose, gives its input back.
class Builder : public mlir::ImplicitLocOpBuilder {
 public:
  using Value = mlir::Value;
  using Axes = llvm::ArrayRef<int64_t>;
  using Dims = llvm::ArrayRef<Expr>;
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// Inserts before `op`, at its location, telling `rewriter` of each new operation.
  Builder(mlir::OpBuilder& rewriter, mlir::Operation* op);

  /// Copies `bytes`: little-endian elements, `i1` as one byte each.
  Value constant(Axes shape, mlir::Type element, llvm::ArrayRef<char> bytes);
  template <typename T>
  Value constantOf(Axes shape, mlir::Type element, llvm::ArrayRef<T> values) {
    return constant(shape, element,
                    {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }
  /// Points at `bytes`, which need no alignment and must outlive the MLIR context.
  Value weights(Axes shape, mlir::Type element, llvm::ArrayRef<char> bytes, llvm::StringRef name);
  Value splat(Dims shape, mlir::TypedAttr element);
  /// A tensor of rank 1, which is a plain constant if every value is.
  Value sizes(Dims values, mlir::Type element);
  Value iota(Dims shape, int64_t axis);

  /// Broadcasts the inputs against each other as NumPy does, then applies `body` to their elements.
  Value map(mlir::ValueRange inputs, llvm::function_ref<Scalar(llvm::ArrayRef<Scalar>)> body);
  Value map(Value input, llvm::function_ref<Scalar(Scalar)> body);
  Value map(Value a, Value b, llvm::function_ref<Scalar(Scalar, Scalar)> body);
  /// A signed conversion of each element.
  Value convert(Value input, mlir::Type element);

  Value reshape(Value input, Dims shape);
  Value transpose(Value input, Axes permutation);
  /// As NumPy's broadcast_to: missing dimensions are added in front.
  Value broadcast(Value input, Dims shape);
  /// Strides default to 1.
  Value slice(Value input, Dims starts, Dims shape, Axes strides = {});
  Value sliceAxis(Value input, int64_t axis, const Expr& start, const Expr& count,
                  int64_t stride = 1);
  Value reverse(Value input, int64_t axis);
  /// The fill defaults to zero.
  Value pad(Value input, Dims low, Dims high, mlir::TypedAttr fill = {});
  Value padAxis(Value input, int64_t axis, const Expr& low, const Expr& high,
                mlir::TypedAttr fill = {});
  Value concat(mlir::ValueRange inputs, int64_t axis);
  /// The source and the indices, all of one rank, are broadcast against each other off `axes`.
  Value gather(Value source, mlir::ValueRange indices, Axes axes);
  /// The indices are broadcast to the shape of `updates`.
  Value scatter(Value base, Value updates, mlir::ValueRange indices, Axes axes,
                std::optional<Combiner> combiner = std::nullopt);

  Value reduce(Value input, Combiner combiner, Axes axes);
  Value pool(Value input, Combiner combiner, Axes window, Axes strides, Axes dilations);
  Value contract(Value lhs, Value rhs, mlir::Type accumulator);
  Value conv(Value input, Value filter, Axes strides, Axes dilations, int64_t groups,
             mlir::Type accumulator);
  Value scan(Value input, Combiner combiner, int64_t axis);
  Value sort(Value input, bool descending, const Expr& count);
  Value fft(Value input, int64_t bins);

  /// The `i1` that `scf` branches on, from a tensor of one.
  Value condition(Value flag) { return ConditionOp::create(*this, getI1Type(), flag); }

  /// `body` builds, with this builder, from the values that it is given and no others.
  Value composite(llvm::StringRef name, mlir::ValueRange inputs,
                  llvm::function_ref<Value(mlir::ValueRange)> body);

  DimsAttr dims(Dims values) { return DimsAttr::get(getContext(), values); }
};

}  // namespace heddle::graph
