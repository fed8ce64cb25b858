#include "compiler/autodiff/pullback.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

// clang-format off
#include "compiler/autodiff/differentiable.cc.inc"
// clang-format on

namespace heddle::autodiff {

using namespace mlir;
using namespace graph;

namespace {

bool holdsFloats(Value value) {
  return isa<RankedTensorType>(value.getType()) && elementOf(value).isFloat();
}

/// `total` plus the gradient of an index or a slice, as an update that costs what that holds. Null
/// if `term` is neither.
Value addSparse(graph::Builder& b, Value total, Value term) {
  constexpr int64_t kMostShare = 8;
  Value isPresent;
  if (auto masked = term.getDefiningOp<CompositeOp>();
      masked && masked.getName() == kIfPresent && rankOf(masked.getOperand(1)) == 0) {
    term = masked.getOperand(0);
    isPresent = masked.getOperand(1);
  }
  while (auto reshape = term.getDefiningOp<ReshapeOp>()) term = reshape.getInput();
  const auto update = [&](Value updates, ValueRange indices, ArrayRef<int64_t> axes) -> Value {
    if (likelySize(sizeOf(updates)) * kMostShare > likelySize(sizeOf(term))) return {};
    updates = ifPresent(b, updates, isPresent);
    return b.reshape(
        b.scatter(b.reshape(total, shapeOf(term)), updates, indices, axes, Combiner::Add),
        shapeOf(total));
  };
  const Attribute zero = b.getZeroAttr(elementOf(term));
  if (auto pad = term.getDefiningOp<PadOp>(); pad && pad.getFill() == zero) {
    const Extents shape = shapeOf(pad.getInput());
    Values indices;
    SmallVector<int64_t> axes;
    for (auto [axis, low] : llvm::enumerate(pad.getLow().getValues())) {
      if (shape[axis] == shapeOf(term)[axis]) continue;
      Extents line(shape.size(), 1);
      line[axis] = shape[axis];
      axes.push_back(axis);
      indices.push_back(b.map(b.iota(line, axis), b.sizes(low, b.getI32Type()), std::plus<>()));
    }
    return update(pad.getInput(), indices, axes);
  }
  auto scatter = term.getDefiningOp<ScatterOp>();
  if (!scatter || scatter.getCombiner() != Combiner::Add) return {};
  Value base = scatter.getBase();
  while (auto view = base.getDefiningOp<View>()) base = view->getOperand(0);
  auto constant = base.getDefiningOp<ConstantOp>();
  auto splat = constant ? dyn_cast<SplatElementsAttr>(constant.getValue()) : nullptr;
  if (!splat || splat.getSplatValue<Attribute>() != zero) return {};
  return update(scatter.getUpdates(), scatter.getIndices(), scatter.getAxes());
}

/// Such as "gradient of matmul", for traces.
Location gradientLocation(Operation* op) {
  auto named = dyn_cast<NameLoc>(op->getLoc());
  if (!named) return op->getLoc();
  return NameLoc::get(StringAttr::get(op->getContext(), "gradient of " + named.getName().strref()));
}

}  // namespace

Pullback::Pullback(Session& session, ValueRange inputs)
    : session(session),
      b(session.builder),
      inputList_(inputs),
      inputs_(inputs.begin(), inputs.end()),
      active_(inputs_) {}

SmallVector<Operation*> Pullback::findActiveOps(Operation* after) {
  Block* block = b.getInsertionBlock();
  SmallVector<Operation*> ops;
  for (Operation& op :
       llvm::make_range(after != nullptr ? ++after->getIterator() : block->begin(), block->end())) {
    auto composite = dyn_cast<CompositeOp>(op);
    if ((composite && composite.getName() == ops::kStopGradient) ||
        llvm::none_of(valuesReadBy(&op), [&](Value read) { return isActive(read); })) {
      continue;
    }
    ops.push_back(&op);
    active_.insert_range(llvm::make_filter_range(op.getResults(), holdsFloats));
  }
  return ops;
}

Cotangents Pullback::run(ValueRange outputs, ArrayRef<Cotangent> cotangents, Operation* after) {
  const SmallVector<Operation*> ops = findActiveOps(after);
  for (auto [output, cotangent] : llvm::zip_equal(outputs, cotangents)) add(output, cotangent);
  const Location outer = b.getLoc();
  for (Operation* op : llvm::reverse(ops)) {
    if (llvm::none_of(op->getResults(), [&](Value result) { return cotangents_.contains(result); }))
      continue;
    b.setLoc(gradientLocation(op));
    isPresent_ = lookup(op->getResult(0)).isPresent;
    if (auto differentiable = dyn_cast<Differentiable>(op)) {
      differentiable.pullBack(*this);
    } else if (session.status.ok()) {
      auto launch = dyn_cast<graph::DispatchOp>(op);
      session.status = unsupported(
          "{} has no gradient", (launch ? launch.getName() : op->getName().getStringRef()).str());
    }
  }
  b.setLoc(outer);
  return llvm::map_to_vector(inputList_, [&](Value input) { return lookup(input); });
}

void Pullback::add(Value value, function_ref<Value()> gradient) {
  if (!isActive(value) || sizeOf(value) == 0) return;
  add(value, Cotangent{ifPresent(b, gradient(), isPresent_), isPresent_});
}

void Pullback::add(Value value, Cotangent term) {
  if (!term.value || !isActive(value) || sizeOf(value) == 0) return;
  term.value = b.convert(term.value, elementOf(value));
  // A rule may spell a symbolic size in a way of its own.
  if (term.value.getType() != value.getType()) term.value = b.reshape(term.value, shapeOf(value));
  const Cotangent sum = sumOf(b, lookup(value), term);
  cotangents_[value] = sum;
}

void Pullback::through(Value result, ValueRange operands,
                       function_ref<Value(ValueRange)> equivalent) {
  throughSeveral(result, operands, [&](ValueRange copies) { return Values{equivalent(copies)}; });
}

void Pullback::throughSeveral(ValueRange results, ValueRange operands,
                              function_ref<Values(ValueRange)> equivalent) {
  Values copies(operands);
  Values originals;
  Values inputs;
  for (Value& copy : copies) {
    if (!isActive(copy)) continue;
    originals.push_back(copy);
    inputs.push_back(copy = identity(b, copy));
  }
  if (inputs.empty()) return;
  const Cotangents given = llvm::map_to_vector(results, [&](Value y) { return lookup(y); });
  const Cotangents terms =
      Pullback(session, inputs).run(equivalent(copies), given, inputs.back().getDefiningOp());
  for (auto [original, term] : llvm::zip_equal(originals, terms)) add(original, term);
}

Cotangent spelledOut(graph::Builder& b, Cotangent cotangent, Value primal) {
  if (!cotangent.isPresent) cotangent.isPresent = b.splat({}, b.getBoolAttr(!!cotangent.value));
  if (!cotangent.value) cotangent.value = zerosLike(b, primal);
  return cotangent;
}

Cotangent sumOf(graph::Builder& b, Cotangent first, Cotangent second) {
  if (!first.value || !second.value) return first.value ? first : second;
  Cotangent sum = {addSparse(b, first.value, second.value), {}};
  if (!sum.value) sum.value = b.map(first.value, second.value, std::plus<>());
  if (first.isPresent == second.isPresent) {
    sum.isPresent = first.isPresent;
  } else if (first.isPresent && second.isPresent) {
    sum.isPresent = b.map(first.isPresent, second.isPresent, std::bit_or<>());
  }
  return sum;
}

Value ifPresent(graph::Builder& b, Value tensor, Value isPresent) {
  if (!isPresent) return tensor;
  return b.composite(kIfPresent, Values{tensor, isPresent}, [&](ValueRange in) {
    return b.map(in[0], in[1], [](Scalar x, Scalar is) { return select(is, x, x.like(0)); });
  });
}

Values valuesReadBy(Operation* op) {
  SetVector<Value> read(op->operand_begin(), op->operand_end());
  if (!op->hasTrait<OpTrait::IsIsolatedFromAbove>())
    getUsedValuesDefinedAbove(op->getRegions(), read);
  return read.takeVector();
}

Values cloneBody(graph::Builder& b, Block& block, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(block.getArguments(), arguments);
  for (Operation& op : block.without_terminator()) b.clone(op, mapping);
  return llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value value) { return mapping.lookupOrDefault(value); });
}

Value zerosLike(graph::Builder& b, Value tensor) {
  return b.splat(shapeOf(tensor), b.getZeroAttr(elementOf(tensor)));
}

Value unslice(graph::Builder& b, Value tensor, int64_t axis, Expr start, int64_t stride,
              const Expr& extent) {
  Extents shape = shapeOf(tensor);
  const Expr count = shape[axis];
  if (stride < 0) {
    tensor = b.reverse(tensor, axis);
    start += (count - 1) * stride;
    stride = -stride;
  }
  const Expr span = (count - 1) * stride + 1;
  if (stride > 1 && count != 1) {
    Extents split = shape;
    split.insert(split.begin() + axis + 1, 1);
    shape[axis] *= stride;
    tensor = b.reshape(b.padAxis(b.reshape(tensor, split), axis + 1, 0, stride - 1), shape);
    tensor = b.sliceAxis(tensor, axis, 0, span);
  }
  return b.padAxis(tensor, axis, start, extent - start - span);
}

Value identity(graph::Builder& b, Value input) {
  return b.composite(kIdentity, input, [](ValueRange inputs) { return inputs.front(); });
}

void attachRules(MLIRContext& context) {
  if (OperationName(MapOp::getOperationName(), &context).hasInterface<Differentiable>()) return;
  attachMapRules(context);
  attachTensorRules(context);
  attachRegionRules(context);
}

Values differentiate(Session& session, Value output, Value cotangent, ValueRange inputs) {
  const Cotangents found = Pullback(session, inputs).run(output, Cotangent{cotangent, {}});
  Values gradients;
  for (auto [input, gradient] : llvm::zip_equal(inputs, found))
    gradients.push_back(gradient.value ? gradient.value : zerosLike(session.builder, input));
  return gradients;
}

}  // namespace heddle::autodiff
