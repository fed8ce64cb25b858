#include "compiler/cpu/pack/panels.h"

#include "compiler/nests/value_range.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

void PanelFormat::narrowTo(Value weights, int64_t channels) {
  const Interval range = rangeOf(weights);
  const Type byte = IntegerType::get(weights.getContext(), 8);
  for (const int64_t count : {2, 4, 8}) {
    if (range.high - range.low >= (1 << count) ||
        (count < 8 && channels % (group * 8 / count) != 0))
      continue;
    element = byte;
    if (count < 8 || range.low < INT8_MIN || range.high > INT8_MAX)
      std::tie(bits, offset) = std::pair(count, range.low);
    return;
  }
}

Value PanelFormat::pack(graph::Builder& builder, Value weights, int64_t batchRank) const {
  Extents shape = shapeOf(weights);
  const auto rank = std::ssize(shape);
  const Expr columns = shape.pop_back_val();
  const Expr channels = shape.pop_back_val();
  weights = builder.padAxis(weights, rank - 2, 0, mod(-channels, group));
  weights = builder.padAxis(weights, rank - 1, 0, mod(-columns, width));
  const Expr steps = ceilDiv(channels, group);
  shape.append({steps, group, ceilDiv(columns, width), width});
  auto order = llvm::to_vector(llvm::seq(rank - 1));
  order.insert(order.begin() + batchRank, rank);
  order.append({rank + 1, rank - 1});
  const Value panels = builder.transpose(builder.reshape(weights, shape), order);
  if (bits == 0) return builder.convert(panels, element);

  const int64_t count = codesInElement();
  const auto parts = llvm::map_to_vector(llvm::seq(count), [&](int64_t part) {
    return builder.sliceAxis(panels, rank - 1, part, floorDiv(steps, count), count);
  });
  return builder.map(parts, [&](ArrayRef<Scalar> codes) {
    Scalar byte = (codes[0] - offset).to(element);
    // The zeros of the padding may lie outside the range, but share a byte only with each other.
    for (int64_t part = 1; part < count; ++part)
      byte = byte | ((codes[part] - offset).to(element) << (part * bits));
    return byte;
  });
}

Value PanelFormat::unpack(graph::Builder& builder, Value panels, Type matrix) const {
  const Type wide = cast<ShapedType>(matrix).getElementType();
  Extents shape = shapeOf(panels);
  shape.insert(shape.begin() + 2, 1);
  Value codes = builder.reshape(panels, shape);
  if (bits != 0) {
    codes = builder.map(
        codes, builder.iota({codesInElement(), 1, 1}, 0), [&](Scalar byte, Scalar part) {
          return (((byte.toUnsigned(part.element()) >> (part * bits)) & ((1 << bits) - 1)) + offset)
              .to(wide);
        });
  }
  codes = builder.transpose(builder.convert(codes, wide), {1, 2, 4, 0, 3});
  codes = builder.reshape(codes, {shape[1] * codesInElement() * group, shape[0] * width});
  return builder.slice(codes, {0, 0}, shapeOf(matrix));
}

}  // namespace heddle::cpu
