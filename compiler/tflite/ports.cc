#include "compiler/tflite/ports.h"

#include "compiler/operators/base/shapes.h"
#include "compiler/operators/quantized/affine.h"
#include "core/module/rank_outputs.h"

namespace heddle::import {

using namespace mlir;

namespace {

Result<Shape> fixedShape(const TensorInfo& port, ArrayRef<Expr> shape) {
  if (const auto sizes = toSizes(shape)) return Shape(sizes->begin(), sizes->end());
  return unsupported("the {} tensor '{}' needs fixed sizes", nameOf(port.type), port.name);
}

Value pack(Builder& b, Value elements, ElementType type) {
  const int bits = bitsOf(type);
  const int64_t lanes = 8 / bits;
  const Expr count = sizeOf(elements);
  const Expr bytes = floorDiv(count + (lanes - 1), lanes);
  const Value rows =
      b.reshape(b.padAxis(b.reshape(elements, count), 0, 0, bytes * lanes - count), {bytes, lanes});
  const Value fields = b.map(rows, b.iota({1, lanes}, 1), [&](Scalar x, Scalar lane) {
    return (x.to(b.getI32Type()) & ((1 << bits) - 1)) << (lane * bits);
  });
  return b.convert(b.reduce(fields, Combiner::Add, {1}), b.getI8Type());
}

}  // namespace

Result<Type> portType(MLIRContext* context, const TensorInfo& port, Extents shape) {
  if (!kPacked.contains(port.type)) return tensorType(context, port.type, std::move(shape));
  HEDDLE_ASSIGN(const Shape sizes, fixedShape(port, shape));
  HEDDLE_ASSIGN(const int64_t bytes, byteSize(port.type, sizes));
  return tensorType(context, port.type, {bytes, 1});
}

Value fromPort(Builder& b, const TensorInfo& port, Value argument) {
  if (!kPacked.contains(port.type)) return argument;
  return unpack(b, argument, port.type, toExtents(port.shape));
}

Result<Values> toPorts(Builder& b, int& nextSymbol, EntryPoint& entry, ArrayRef<Ranked> results,
                       bool isSymbolic) {
  Values values;
  for (auto [position, result] : llvm::enumerate(results)) {
    TensorInfo& port = entry.outputs[position];
    Value& value = values.emplace_back(result.value);
    if (result.rank) {
      // Callers learn from an unknown size that the shape comes with each run.
      Extents shape = shapeOf(value);
      const Value first = b.map(result.rank, sizeValue(b, shape[0]), [](Scalar rank, Scalar size) {
        return select(rank < 0, rank, size);
      });
      graph::DefineDimOp::create(b, nextSymbol, first);
      shape[0] = Expr::symbol(nextSymbol++);
      value = b.reshape(value, shape);
    }
    if (kPacked.contains(port.type)) {
      HEDDLE_ASSIGN(port.shape, fixedShape(port, shapeOf(value)));
      value = pack(b, value, port.type);
    }
    if (!result.rank || findRankOutput(entry, position)) continue;
    if (isSymbolic) return unsupported("the rank of '{}' depends on sizes", port.name);
    addRankOutput(entry, position);
  }
  // The first variant may have added one that this does not need.
  for (size_t i = results.size(); i < entry.outputs.size(); ++i) {
    const size_t position = rankedPosition(entry.outputs[i]);
    const Ranked& result = results[position];
    const int parts = kComplex.contains(entry.outputs[position].type);
    values.push_back(b.map(result.rank ? result.rank : sizeValue(b, rankOf(result.value)),
                           [&](Scalar rank) { return rank - parts; }));
  }
  return values;
}

}  // namespace heddle::import
