#include "compiler/operators/nn/rotary.h"

namespace heddle::ops {

Value rotaryEmbedding(Builder& b, Value x, Value cosines, Value sines, bool interleaved) {
  const int64_t last = rankOf(x) - 1;
  const Expr pairs = shapeOf(cosines).back(), rest = shapeOf(x).back() - 2 * pairs;
  const int64_t stride = interleaved ? 2 : 1;
  const Values operands = {b.sliceAxis(x, last, 0, pairs, stride),
                           b.sliceAxis(x, last, interleaved ? 1 : pairs, pairs, stride), cosines,
                           sines};
  Values halves;
  for (const bool isSecond : {false, true}) {
    const Value half = b.map(operands, [&](ArrayRef<Scalar> y) {
      const Scalar u = widenFloat(y[0]), v = widenFloat(y[1]);
      const Scalar cosine = y[2].to(u.element()), sine = y[3].to(u.element());
      return (isSecond ? u * sine + v * cosine : u * cosine - v * sine).to(y[0].element());
    });
    halves.push_back(interleaved ? withUnitAxis(b, half, last + 1) : half);
  }
  Extents shape = shapeOf(x);
  shape.back() = 2 * pairs;
  const Value rotated = b.reshape(b.concat(halves, interleaved ? last + 1 : last), shape);
  return rest == 0 ? rotated : b.concat({rotated, b.sliceAxis(x, last, 2 * pairs, rest)}, last);
}

}  // namespace heddle::ops
