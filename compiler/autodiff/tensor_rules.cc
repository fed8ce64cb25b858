// Gradients of the primitives that move or combine elements.

#include "compiler/autodiff/pullback.h"
#include "compiler/dialects/spmd/dialect.h"
#include "compiler/operators/base/shapes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace heddle::autodiff {

using namespace mlir;
using namespace graph;

namespace {

using graph::Builder;
using Axes = SmallVector<int64_t>;

Axes axesOf(Value tensor) { return llvm::to_vector(llvm::seq(rankOf(tensor))); }

Value swapAxes(Builder& b, Value tensor, int64_t first, int64_t second) {
  Axes order = axesOf(tensor);
  std::swap(order[first], order[second]);
  return b.transpose(tensor, order);
}

Value keepWhere(Builder& b, Value condition, Value tensor) {
  return b.map(condition, tensor, [](Scalar keep, Scalar x) { return select(keep, x, x.like(0)); });
}

/// For parts of one long product. A zero wins over a part that has overflowed, as it does in the
/// product itself.
Value times(Builder& b, Value first, Value second) {
  return b.map(first, second, [](Scalar x, Scalar y) {
    const auto annuls = [](Scalar u, Scalar v) {
      return (u == 0) & (v.apply<math::AbsFOp>() == INFINITY);
    };
    return select(annuls(x, y) | annuls(y, x), x.like(0), x * y);
  });
}

/// Each element's neighbour at `distance` along `axis`, which is `fill` beyond the ends.
Value shifted(Builder& b, Value tensor, int64_t axis, int64_t distance, double fill) {
  const Value padded =
      b.padAxis(tensor, axis, std::max<int64_t>(-distance, 0), std::max<int64_t>(distance, 0),
                b.getFloatAttr(elementOf(tensor), fill));
  return b.sliceAxis(padded, axis, std::max<int64_t>(distance, 0), shapeOf(tensor)[axis]);
}

Value productsBefore(Builder& b, Value tensor, int64_t axis) {
  return shifted(b, b.scan(tensor, Combiner::Mul, axis), axis, -1, 1);
}

// Views, and other data movement.

void pullBack(ReshapeOp op, Pullback& p) {
  p.add(op.getInput(), [&] { return p.b.reshape(p.cotangentOf(op), shapeOf(op.getInput())); });
}

void pullBack(TransposeOp op, Pullback& p) {
  p.add(op.getInput(), [&] {
    return p.b.transpose(p.cotangentOf(op), invertPermutationVector(op.getPermutation()));
  });
}

Axes repeatedAxes(BroadcastOp op) {
  const Extents from = shapeOf(op.getInput());
  const Extents to = shapeOf(op.getType());
  return llvm::filter_to_vector(axesOf(op), [&](int64_t axis) { return from[axis] != to[axis]; });
}

void pullBack(BroadcastOp op, Pullback& p) {
  p.add(op.getInput(), [&] {
    return p.b.reduce(widened(p.b, p.cotangentOf(op)), Combiner::Add, repeatedAxes(op));
  });
}

void pullBack(SliceOp op, Pullback& p) {
  p.add(op.getInput(), [&] {
    Value g = p.cotangentOf(op);
    for (auto [axis, extent] : llvm::enumerate(shapeOf(op.getInput())))
      g = unslice(p.b, g, axis, op.getStarts().getValues()[axis], op.getStrides()[axis], extent);
    return g;
  });
}

void pullBack(PadOp op, Pullback& p) {
  p.add(op.getInput(), [&] {
    return p.b.slice(p.cotangentOf(op), op.getLow().getValues(), shapeOf(op.getInput()));
  });
}

void pullBack(ConcatOp op, Pullback& p) {
  Expr start;
  for (const Value input : op.getInputs()) {
    const Expr count = shapeOf(input)[op.getAxis()];
    p.add(input, [&] { return p.b.sliceAxis(p.cotangentOf(op), op.getAxis(), start, count); });
    start += count;
  }
}

/// Null unless the program states it.
spmd::LayoutAttr statedLayout(Value tensor) {
  while (auto copy = tensor.getDefiningOp<CompositeOp>()) {
    if (copy.getName() != kIdentity) return {};
    tensor = copy.getOperand(0);
  }
  if (auto reshard = tensor.getDefiningOp<spmd::ReshardOp>()) return reshard.getLayout();
  auto argument = dyn_cast<BlockArgument>(tensor);
  auto function = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  if (!function) return {};
  return function.getArgAttrOfType<spmd::LayoutAttr>(argument.getArgNumber(), spmd::kLayoutAttr);
}

/// The cotangent goes back to where the input was, so an all-gather becomes a reduce-scatter. Where
/// that is not stated, it lies as the result does.
void pullBack(spmd::ReshardOp op, Pullback& p) {
  p.add(op.getInput(), [&] {
    const spmd::LayoutAttr from = statedLayout(op.getInput());
    Layout layout = (from ? from : op.getLayout()).getValue();
    // Each term of a pending sum has the whole cotangent.
    layout.sumAxes.clear();
    return spmd::reshard(p.b, p.cotangentOf(op), layout);
  });
}

void pullBack(GatherOp op, Pullback& p) {
  Builder& b = p.b;
  Value source = op.getSource();
  std::map<int64_t, Value> indexOf;
  for (auto [axis, index] : llvm::zip_equal(op.getAxes(), op.getIndices())) {
    indexOf[axis] = b.map(beforeBroadcast(index), ops::sizeValue(b, shapeOf(source)[axis] - 1),
                          [](Scalar i, Scalar last) { return maximum(minimum(i, last), 0); });
  }
  // A table that a batch shares gets its updates directly, rather than one copy of it per example.
  auto shared = source.getDefiningOp<BroadcastOp>();
  if (shared && !p.isInput(source) && shared->getBlock() == op->getBlock()) {
    for (const int64_t axis : repeatedAxes(shared))
      indexOf[axis] = b.splat({}, b.getI32IntegerAttr(0));
    source = shared.getInput();
  }
  p.add(source, [&] {
    const Value g = widened(b, p.cotangentOf(op));
    return b.scatter(b.splat(shapeOf(source), b.getZeroAttr(elementOf(g))), g,
                     llvm::to_vector(llvm::make_second_range(indexOf)),
                     llvm::to_vector(llvm::make_first_range(indexOf)), Combiner::Add);
  });
}

// Combining. A reduce and a scatter differ only in which elements meet.

/// How the elements of an operation's operands meet in its result.
struct Grouping {
  /// The operation, with another combiner, on tensors that are shaped as its operands.
  function_ref<Value(ValueRange, Combiner)> combine;
  /// For each element of an operand, the element that it goes to, of a tensor shaped as the result.
  function_ref<Value(Value, size_t)> spread;
};

void pullBackCombiner(Pullback& p, Combiner combiner, ValueRange operands, Value result,
                      const Grouping& grouping) {
  Builder& b = p.b;
  const Value g = p.cotangentOf(result);
  const auto each = [&](function_ref<Value(Value, size_t)> function) {
    Values mapped;
    for (auto [i, operand] : llvm::enumerate(operands)) mapped.push_back(function(operand, i));
    return mapped;
  };
  const auto count = [&](const Values& flags) {
    return grouping.combine(
        each([&](Value, size_t i) { return b.convert(flags[i], b.getI32Type()); }), Combiner::Add);
  };
  const auto addEach = [&](function_ref<Value(Value, size_t)> gradient) {
    for (auto [i, operand] : llvm::enumerate(operands))
      p.add(operand, [&] { return gradient(operand, i); });
  };

  if (combiner == Combiner::Add)
    return addEach([&](Value, size_t i) { return grouping.spread(g, i); });
  if (combiner != Combiner::Mul) {
    // Ties share equally.
    const Values wins = each(
        [&](Value x, size_t i) { return b.map(x, grouping.spread(result, i), std::equal_to<>()); });
    const Value share =
        b.map(g, count(wins), [](Scalar x, Scalar n) { return x / maximum(n, 1).to(x.element()); });
    return addEach(
        [&](Value, size_t i) { return keepWhere(b, wins[i], grouping.spread(share, i)); });
  }
  // The product of the others, without dividing by zero. Where one of them is zero, that is the sum
  // of the other zeros, which still has a derivative.
  const Values isZero =
      each([&](Value x, size_t) { return b.map(x, [](Scalar v) { return v == 0; }); });
  const Values nonzero = each([&](Value x, size_t) {
    return b.map(x, [](Scalar v) { return select(v == 0, v.like(1), v); });
  });
  const Values zero = each([&](Value x, size_t i) { return keepWhere(b, isZero[i], x); });
  const Value zeros = count(isZero);
  const Value sumOfZeros = grouping.combine(zero, Combiner::Add);
  const Value scaled = b.map(g, grouping.combine(nonzero, Combiner::Mul), std::multiplies<>());
  addEach([&](Value, size_t i) {
    return b.map({grouping.spread(scaled, i), nonzero[i], grouping.spread(zeros, i), isZero[i],
                  grouping.spread(sumOfZeros, i), zero[i]},
                 [](ArrayRef<Scalar> e) {
                   const Scalar rest = e[0] / e[1];
                   const Scalar otherZeros = e[2] - e[3].to(e[2].element());
                   return select(otherZeros == 0, rest,
                                 select(otherZeros == 1, rest * (e[4] - e[5]), rest.like(0)));
                 });
  });
}

/// For each element, the product of the others. With no division it holds for zeros, infinities
/// and totals out of range, and so do its derivatives.
Value productsOfOthers(Builder& b, Value x, ArrayRef<int64_t> axes) {
  const int64_t axis = axes.back();
  const Value others = times(b, productsBefore(b, x, axis),
                             b.reverse(productsBefore(b, b.reverse(x, axis), axis), axis));
  if (axes.size() == 1) return others;
  return times(b, others, productsOfOthers(b, b.reduce(x, Combiner::Mul, axis), axes.drop_back()));
}

void pullBack(ReduceOp op, Pullback& p) {
  if (op.getCombiner() == Combiner::Mul) {
    return p.add(op.getInput(), [&] {
      return times(p.b, p.cotangentOf(op), productsOfOthers(p.b, op.getInput(), op.getAxes()));
    });
  }
  pullBackCombiner(
      p, op.getCombiner(), op.getInput(), op.getResult(),
      {[&](ValueRange x, Combiner combiner) { return p.b.reduce(x[0], combiner, op.getAxes()); },
       [&](Value x, size_t) { return p.b.broadcast(x, shapeOf(op.getInput())); }});
}

void pullBack(ScatterOp op, Pullback& p) {
  Builder& b = p.b;
  const Value g = p.cotangentOf(op);
  const auto scatter = [&](ValueRange x, std::optional<Combiner> combiner) {
    return b.scatter(x[0], x[1], op.getIndices(), op.getAxes(), combiner);
  };
  // An update that was dropped reads zero.
  const auto gather = [&](Value tensor) {
    Value found = b.gather(tensor, op.getIndices(), op.getAxes());
    for (auto [axis, index] : llvm::zip_equal(op.getAxes(), op.getIndices())) {
      const Value inside = b.map(beforeBroadcast(index), ops::sizeValue(b, shapeOf(tensor)[axis]),
                                 [](Scalar i, Scalar size) { return (i >= 0) & (i < size); });
      found = keepWhere(b, inside, found);
    }
    return found;
  };
  const Value updates = op.getUpdates();
  if (op.getCombiner()) {
    return pullBackCombiner(p, *op.getCombiner(), Values{op.getBase(), updates}, op.getResult(),
                            {scatter, [&](Value x, size_t i) { return i == 0 ? x : gather(x); }});
  }

  p.add(op.getBase(), [&] { return scatter(Values{g, zerosLike(b, updates)}, std::nullopt); });
  p.add(updates, [&] {
    // Of several updates to one place, only the last counts. Scattering their numbers finds it.
    Extents rivals(rankOf(updates), 1);
    for (const int64_t axis : op.getAxes()) rivals[axis] = shapeOf(updates)[axis];
    if (product(rivals) == 1) return gather(g);
    const Value numbers =
        b.broadcast(b.reshape(b.iota(product(rivals), 0), rivals), shapeOf(updates));
    const Value winners =
        scatter(Values{b.splat(shapeOf(g), b.getI32IntegerAttr(0)), numbers}, std::nullopt);
    return keepWhere(b, b.map(gather(winners), numbers, std::equal_to<>()), gather(g));
  });
}

/// Replaces `axis` by two: the places of a window, and its taps.
Value unfoldWindows(Builder& b, Value tensor, int64_t axis, int64_t taps, int64_t stride,
                    int64_t dilation) {
  Extents shape = shapeOf(tensor);
  const Expr places = windowCount(shape[axis], taps, stride, dilation);
  if (taps == 1 || ((stride == taps || places == 1) && dilation == 1)) {
    tensor = b.sliceAxis(tensor, axis, 0, places * taps, taps == 1 ? stride : 1);
  } else {
    const Value counter = ops::counting(b, places * taps, axis, std::ssize(shape));
    tensor = b.gather(
        tensor, b.map(counter, [&](Scalar i) { return i / taps * stride + i % taps * dilation; }),
        axis);
  }
  shape[axis] = places;
  shape.insert(shape.begin() + axis + 1, taps);
  return b.reshape(tensor, shape);
}

/// The cotangent of a sliding window's result, spread out and padded so that the mirrored window
/// with stride 1 gives `extent` sums.
Value forMirroredWindow(Builder& b, Value g, int64_t axis, const Expr& taps, int64_t stride,
                        int64_t dilation, const Expr& extent) {
  const Expr reach = (taps - 1) * dilation;
  return unslice(b, g, axis, reach, stride, extent + reach);
}

void pullBack(PoolOp op, Pullback& p) {
  Builder& b = p.b;
  const Extents shape = shapeOf(op.getInput());
  const auto windows = llvm::enumerate(op.getWindow(), op.getStrides(), op.getDilations());
  if (op.getCombiner() == Combiner::Add && op.getWindow() != op.getStrides()) {
    return p.add(op.getInput(), [&] {
      Value g = p.cotangentOf(op);
      for (auto [axis, taps, stride, dilation] : windows)
        g = forMirroredWindow(b, g, axis, taps, stride, dilation, shape[axis]);
      return b.pool(g, Combiner::Add, op.getWindow(), Axes(shape.size(), 1), op.getDilations());
    });
  }
  p.through(op.getResult(), op.getInput(), [&](ValueRange inputs) {
    Value x = inputs[0];
    Axes tapAxes;
    for (auto [axis, taps, stride, dilation] : windows) {
      x = unfoldWindows(b, x, 2 * axis, taps, stride, dilation);
      tapAxes.push_back(2 * axis + 1);
    }
    return b.reshape(b.reduce(x, op.getCombiner(), tapAxes), shapeOf(op.getType()));
  });
}

void pullBack(ScanOp op, Pullback& p) {
  Builder& b = p.b;
  const int64_t axis = op.getAxisAttr().getInt();
  const Value x = op.getInput();
  const Value g = p.cotangentOf(op);
  p.add(x, [&] {
    if (op.getCombiner() == Combiner::Add)
      return b.reverse(b.scan(b.reverse(g, axis), Combiner::Add, axis), axis);
    if (op.getCombiner() != Combiner::Mul) {
      const Value isRecord = b.map(x, op.getResult(), std::equal_to<>());
      const Value holder =
          b.scan(keepWhere(b, isRecord, b.iota(shapeOf(x), axis)), Combiner::Max, axis);
      return b.scatter(zerosLike(b, x), g, holder, axis, Combiner::Add);
    }
    // Solves later[i] = g[i] + x[i + 1] * later[i + 1] by doubling, which needs no division.
    if (!shapeOf(x)[axis].isConstant() && p.session.status.ok())
      p.session.status = unsupported("the gradient of a running product needs a static length");
    Value later = g;
    Value factors = shifted(b, x, axis, 1, 1);
    for (int64_t reach = 1; reach < shapeOf(x)[axis].constant(); reach *= 2) {
      later = b.map(later, times(b, factors, shifted(b, later, axis, reach, 0)), std::plus<>());
      factors = times(b, factors, shifted(b, factors, axis, reach, 1));
    }
    return times(b, productsBefore(b, x, axis), later);
  });
}

// Products.

void pullBack(ContractOp op, Pullback& p) {
  Builder& b = p.b;
  const Value g = p.cotangentOf(op);
  const int64_t batchRank = rankOf(op.getRhs()) - 2;
  const auto transposed = [&](Value matrices) {
    return swapAxes(b, matrices, batchRank, batchRank + 1);
  };
  const auto asMatrices = [&](Value tensor) {
    const Extents shape = shapeOf(tensor);
    Extents merged(ArrayRef(shape).take_front(batchRank));
    merged.append({product(ArrayRef(shape).drop_front(batchRank).drop_back()), shape.back()});
    return b.reshape(tensor, merged);
  };
  // The right side comes first: it is most often a weight, whose gradient a mesh can then sum while
  // the rest goes on.
  p.add(op.getRhs(), [&] {
    const Value left = asMatrices(op.getLhs());
    // That of a transposed matrix is made in the order in which the matrix is stored.
    auto turned = op.getRhs().getDefiningOp<TransposeOp>();
    if (turned && turned.getPermutation()[batchRank] == batchRank + 1)
      return transposed(b.contract(transposed(asMatrices(g)), left, elementOf(op)));
    return b.contract(transposed(left), asMatrices(g), elementOf(op));
  });
  p.add(op.getLhs(), [&] { return b.contract(g, transposed(op.getRhs()), elementOf(op)); });
}

/// [rows, middle..., groups * columns] becomes [columns, middle..., groups * rows], where `first`
/// is the axis of the rows.
Value swapWithinGroups(Builder& b, Value tensor, int64_t first, int64_t groups) {
  Extents shape = shapeOf(tensor);
  const Expr columns = floorDiv(shape.pop_back_val(), groups);
  Extents split = shape;
  split.append({groups, columns});
  shape.push_back(std::exchange(shape[first], columns) * groups);
  return b.reshape(swapAxes(b, b.reshape(tensor, split), first, std::ssize(split) - 1), shape);
}

void pullBack(ConvOp op, Pullback& p) {
  Builder& b = p.b;
  const Value g = p.cotangentOf(op);
  const Extents input = shapeOf(op.getInput());
  const Extents filter = shapeOf(op.getFilter());
  const int64_t spatial = std::ssize(op.getStrides());
  const int64_t groups = op.getGroupsAttr().getInt();

  p.add(op.getFilter(), [&] {
    // The batch takes the place of the channels, and the cotangent slides over the input.
    Axes order = axesOf(g);
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    Extents reached = input;
    for (int64_t i = 0; i < spatial; ++i) {
      reached[i + 1] =
          (shapeOf(g)[i + 1] - 1) * op.getStrides()[i] + (filter[i] - 1) * op.getDilations()[i] + 1;
    }
    const Value used = b.slice(op.getInput(), Extents(input.size()), reached);
    return b.transpose(b.conv(swapWithinGroups(b, used, 0, groups), b.transpose(g, order),
                              op.getDilations(), op.getStrides(), groups, elementOf(op)),
                       order);
  });
  p.add(op.getInput(), [&] {
    Value spread = g;
    Value mirrored = swapWithinGroups(b, op.getFilter(), spatial, groups);
    for (int64_t i = 0; i < spatial; ++i) {
      spread = forMirroredWindow(b, spread, i + 1, filter[i], op.getStrides()[i],
                                 op.getDilations()[i], input[i + 1]);
      mirrored = b.reverse(mirrored, i);
    }
    return b.conv(spread, mirrored, Axes(spatial, 1), op.getDilations(), groups, elementOf(op));
  });
}

/// The adjoint transform is the transform itself, between two conjugations.
void pullBack(FftOp op, Pullback& p) {
  Builder& b = p.b;
  p.add(op.getInput(), [&] {
    const Extents shape = shapeOf(op.getInput());
    const int64_t axis = std::ssize(shape) - 2;
    const Value signs =
        b.convert(b.constantOf<float>({2}, b.getF32Type(), {1.0F, -1.0F}), elementOf(op));
    const auto conjugate = [&](Value z) { return b.map(z, signs, std::multiplies<>()); };
    const Value g = conjugate(p.cotangentOf(op));
    const Value all = b.padAxis(g, axis, 0, shape[axis] - shapeOf(g)[axis]);
    return b.sliceAxis(conjugate(b.fft(all, shape[axis].constant())), axis + 1, 0, shape.back());
  });
}

template <typename... Ops>
void attachEach(MLIRContext& context) {
  (attach<Ops, pullBack>(context), ...);
}

}  // namespace

// A sort gives positions, so its gradient is that of the gather which follows.
void attachTensorRules(MLIRContext& context) {
  attachEach<ReshapeOp, TransposeOp, BroadcastOp, SliceOp, PadOp, ConcatOp, GatherOp, ScatterOp,
             ReduceOp, PoolOp, ScanOp, ContractOp, ConvOp, FftOp, spmd::ReshardOp>(context);
}

}  // namespace heddle::autodiff
