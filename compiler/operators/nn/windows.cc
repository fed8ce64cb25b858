#include "compiler/operators/nn/windows.h"

#include "compiler/operators/base/summation.h"

namespace heddle::ops {

namespace {

/// Respells a result's spatial sizes as the placement has them, which is the simplest way.
Value respell(Builder& b, Value result, const Placement& placement) {
  Extents shape = shapeOf(result);
  std::copy(placement.output.begin() + 1, placement.output.end() - 1, shape.begin() + 1);
  return b.reshape(result, shape);
}

}  // namespace

Value convolve(Builder& b, Value x, Value filter, const Placement& placement, int64_t groups,
               mlir::Type accumulator) {
  const Value sums =
      b.conv(b.pad(x, placement.low, placement.high), filter, placement.window.strides,
             placement.window.dilations, groups, accumulator);
  return respell(b, sums, placement);
}

Value pool(Builder& b, Value x, Combiner combiner, const Placement& placement) {
  const Window& window = placement.window;
  x = b.pad(x, placement.low, placement.high, graph::identityOf(combiner, elementOf(x)));
  if (llvm::equal(ArrayRef<Expr>(shapeOf(x)).drop_front().drop_back(), toExtents(window.taps)) &&
      llvm::all_of(window.dilations, [](int64_t dilation) { return dilation == 1; })) {
    return reduceInStages(b, x, combiner, llvm::to_vector(llvm::seq<int64_t>(1, rankOf(x) - 1)));
  }
  const auto all = [](Integers spatial) {
    spatial.insert(spatial.begin(), 1);
    spatial.push_back(1);
    return spatial;
  };
  return respell(b,
                 b.pool(x, combiner, all(window.taps), all(window.strides), all(window.dilations)),
                 placement);
}

Value averagePool(Builder& b, Value x, const Placement& placement,
                  function_ref<Scalar(Scalar, Scalar)> finish) {
  const Value sums = pool(b, x, Combiner::Add, placement);
  if (!placement.isPadded()) {
    const int64_t count = product(toExtents(placement.window.taps)).constant();
    return b.map(sums, [&](Scalar sum) { return finish(sum, sum.like(count)); });
  }
  Extents image = shapeOf(x);
  image.front() = image.back() = 1;
  const Value ones = b.splat(image, b.getOneAttr(elementOf(x)));
  return b.map(sums, pool(b, ones, Combiner::Add, placement), finish);
}

Value averagePool(Builder& b, Value x, const Placement& placement) {
  return averagePool(b, widened(b, x), placement,
                     [&](Scalar sum, Scalar count) { return (sum / count).to(elementOf(x)); });
}

}  // namespace heddle::ops
