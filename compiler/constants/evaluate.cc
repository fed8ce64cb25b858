// Computes constant subgraphs on the host.

#include <cstring>

#include "compiler/constants/batch.h"
#include "compiler/constants/constants.h"
#include "compiler/constants/per_device.h"
#include "compiler/constants/post_order.h"
#include "core/symbolic/device.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace heddle::graph {

using namespace mlir;

namespace {

struct WritableTensor : HostTensor {
  explicit WritableTensor(Type tensor) {
    type = cast<RankedTensorType>(tensor);
    const size_t size = type.getNumElements() * bytesOf(type.getElementType());
    std::shared_ptr<char[]> storage(new char[size]);
    data = storage.get();
    bytes = {data, size};
    owner = std::move(storage);
  }
  char* data;
};

/// The offsets of a box of elements inside a tensor.
struct Strided {
  int64_t start = 0;
  SmallVector<int64_t> strides;

  /// Of `position`, which is linear in the first `count` variables.
  Strided(ArrayRef<Expr> position, Type tensor, size_t count) {
    const Expr offset = linearize(position, shapeOf(tensor));
    start = offset.constant();
    for (size_t i = 0; i < count; ++i) strides.push_back(offset.slope(i)->constant());
  }
};

/// Calls `row(offsets)` for the first element of each last-axis row of a box, with its offset in
/// each of `layouts`.
template <size_t N, typename Row>
void forEachRow(ArrayRef<int64_t> box, const std::array<Strided, N>& layouts, Row row) {
  if (llvm::is_contained(box, 0)) return;
  SmallVector<int64_t> position(box.size());
  std::array<int64_t, N> offsets;
  for (size_t i = 0; i < N; ++i) offsets[i] = layouts[i].start;
  while (true) {
    row(offsets);
    int64_t axis = std::ssize(box) - 2;
    for (; axis >= 0; --axis) {
      const bool wraps = ++position[axis] == box[axis];
      for (size_t i = 0; i < N; ++i)
        offsets[i] += layouts[i].strides[axis] * (wraps ? 1 - box[axis] : 1);
      if (!wraps) break;
      position[axis] = 0;
    }
    if (axis < 0) return;
  }
}

/// Drops axes of size 1, and makes sure that there is a last axis.
template <size_t N>
void squeeze(SmallVector<int64_t>& box, std::array<Strided, N>& layouts) {
  for (int64_t axis = std::ssize(box) - 1; axis >= 0; --axis) {
    if (box[axis] != 1) continue;
    box.erase(box.begin() + axis);
    for (Strided& layout : layouts) layout.strides.erase(layout.strides.begin() + axis);
  }
  if (!box.empty()) return;
  box.push_back(1);
  for (Strided& layout : layouts) layout.strides.push_back(0);
}

template <size_t Bytes>
void copyElements(ArrayRef<int64_t> box, const std::array<Strided, 2>& layouts, const char* from,
                  char* to) {
  const int64_t count = box.back();
  const int64_t fromStep = layouts[0].strides.back();
  const int64_t toStep = layouts[1].strides.back();
  forEachRow(box, layouts, [=](std::array<int64_t, 2> at) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(to + (at[1] + i * toStep) * Bytes, from + (at[0] + i * fromStep) * Bytes, Bytes);
    }
  });
}

/// Copies a box of shape `extents`. Both positions are in terms of the box's variables.
void copyBox(ArrayRef<int64_t> extents, const HostTensor& from, ArrayRef<Expr> fromPosition,
             WritableTensor& to, ArrayRef<Expr> toPosition) {
  SmallVector<int64_t> box(extents);
  std::array layouts = {Strided(fromPosition, from.type, box.size()),
                        Strided(toPosition, to.type, box.size())};
  squeeze(box, layouts);
  const int64_t bytes = bytesOf(to.type.getElementType());
  const auto copy = bytes == 1   ? copyElements<1>
                    : bytes == 2 ? copyElements<2>
                    : bytes == 4 ? copyElements<4>
                                 : copyElements<8>;
  copy(box, layouts, from.bytes.data(), to.data);
}

void fill(WritableTensor& tensor, TypedAttr element) {
  Batch batch;
  fillBatch(element, 1, batch);
  WritableTensor one(RankedTensorType::get({}, element.getType()));
  storeBatch(element.getType(), batch, one.data);
  copyBox(tensor.type.getShape(), one, {}, tensor, indexVariables(shapeOf(tensor.type)));
}

HostTensor contentsOf(ElementsAttr value) {
  auto type = cast<RankedTensorType>(value.getType());
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) return {type, resource.getData()};
  auto dense = cast<DenseElementsAttr>(value);
  if (!dense.isSplat() && !type.getElementType().isInteger(1)) return {type, dense.getRawData()};
  WritableTensor result(type);
  if (dense.isSplat()) {
    fill(result, dense.getSplatValue<TypedAttr>());
  } else {
    llvm::copy(dense.getValues<bool>(), result.data);
  }
  return result;
}

/// Places each operand of a pad or concat.
void assemble(Primitive op, ArrayRef<HostTensor> operands, WritableTensor& result) {
  const Indexing indexing = op.getIndexing();
  for (auto [operand, source] : llvm::zip_equal(operands, indexing.operands)) {
    const Coordinates from = indexVariables(shapeOf(operand.type));
    Coordinates to = from;
    for (auto [coordinate, shifted] : llvm::zip_equal(to, source)) coordinate -= shifted.constant();
    copyBox(operand.type.getShape(), operand, from, result, to);
  }
}

void gather(GatherOp op, ArrayRef<HostTensor> operands, WritableTensor& result) {
  const ArrayRef<int64_t> shape = result.type.getShape();
  const ArrayRef<int64_t> source = operands[0].type.getShape();
  const int64_t bytes = bytesOf(result.type.getElementType());
  if (operands[0].bytes.empty())
    return fill(result, identityOf(Combiner::Add, result.type.getElementType()));
  SmallVector<std::vector<int64_t>> indices(shape.size());
  for (auto [axis, index] : llvm::zip_equal(op.getAxes(), operands.drop_front()))
    indices[axis] = index.integers();
  for (int64_t element = 0; element < result.type.getNumElements(); ++element) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(shape) - 1, rest = element, stride = 1; axis >= 0; --axis) {
      const int64_t coordinate =
          indices[axis].empty() ? rest % shape[axis] : indices[axis][element];
      offset += std::clamp<int64_t>(coordinate, 0, source[axis] - 1) * stride;
      rest /= shape[axis];
      stride *= source[axis];
    }
    std::memcpy(result.data + element * bytes, &operands[0].bytes[offset * bytes], bytes);
  }
}

template <typename T>
void accumulate(Reduction op, const std::vector<T>& a, const std::vector<T>& b,
                std::vector<T>& totals) {
  const Indexing indexing = op.getIndexing();
  const Type type = op->getResult(0).getType();
  const size_t rank = shapeOf(type).size();
  const size_t count = indexing.factors.size();
  SmallVector<int64_t> box =
      llvm::map_to_vector(indexing.factors, [](const Factor& f) { return f.size.constant(); });
  std::array layouts = {
      Strided(indexing.operands.front(), op->getOperandTypes().front(), count),
      Strided(indexing.operands.back(), op->getOperands().back().getType(), count),
      Strided(indexVariables(shapeOf(type)), type, count)};
  // Rows run along the result's last axis, where the sums are independent.
  if (rank > 0 && box[rank - 1] > 1) {
    std::swap(box[rank - 1], box.back());
    for (Strided& layout : layouts) std::swap(layout.strides[rank - 1], layout.strides.back());
  }
  squeeze(box, layouts);
  const auto run = [&](auto combine) {
    const std::array steps = {layouts[0].strides.back(), layouts[1].strides.back(),
                              layouts[2].strides.back()};
    forEachRow(box, layouts, [&, size = box.back()](std::array<int64_t, 3> at) {
      for (int64_t i = 0; i < size; ++i) {
        T& total = totals[at[2] + i * steps[2]];
        total = combine(total, a[at[0] + i * steps[0]], b[at[1] + i * steps[1]]);
      }
    });
  };
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (op->getNumOperands() == 2)
    return run([](Wrapping total, Wrapping x, Wrapping y) { return total + x * y; });
  Combiner combiner = op.getCombiner();
  // True is -1, so "or" is the minimum.
  if (cast<ShapedType>(type).getElementType().isInteger(1)) {
    combiner =
        combiner == Combiner::Add || combiner == Combiner::Max ? Combiner::Min : Combiner::Max;
  }
  switch (combiner) {
    case Combiner::Add:
      return run([](Wrapping total, Wrapping x, T) { return total + x; });
    case Combiner::Mul:
      return run([](Wrapping total, Wrapping x, T) { return total * x; });
    case Combiner::Max:
      return run([](T total, T x, T) { return std::max(total, x); });
    case Combiner::Min:
      return run([](T total, T x, T) { return std::min(total, x); });
  }
}

Batch toBatch(const HostTensor& tensor) {
  Batch batch;
  loadBatch(tensor.type.getElementType(), tensor.bytes.data(), tensor.type.getNumElements(), batch);
  return batch;
}

void reduce(Reduction op, ArrayRef<HostTensor> operands, WritableTensor& result) {
  const Type element = result.type.getElementType();
  Batch totals;
  fillBatch(identityOf(op.getCombiner(), element), result.type.getNumElements(), totals);
  const Batch a = toBatch(operands.front());
  const Batch second = operands.size() > 1 ? toBatch(operands.back()) : Batch();
  const Batch& b = operands.size() > 1 ? second : a;
  if (element.isInteger()) {
    accumulate(op, a.integers, b.integers, totals.integers);
  } else {
    accumulate(op, a.reals, b.reals, totals.reals);
  }
  storeBatch(element, totals, result.data);
}

void iota(IotaOp op, WritableTensor& result) {
  const int64_t extent = result.type.getDimSize(op.getAxis());
  std::vector<int32_t> counting(extent);
  std::iota(counting.begin(), counting.end(), 0);
  const HostTensor line{
      result.type.clone(ArrayRef(extent)),
      {reinterpret_cast<char*>(counting.data()), counting.size() * sizeof(int32_t)}};
  const Coordinates position = indexVariables(shapeOf(result.type));
  copyBox(result.type.getShape(), line, position[op.getAxis()], result, position);
}

/// The pad that a value is a dense slice of, if any. The last block of weights that do not divide
/// evenly is such a value, and computing the pad would read all the other blocks.
PadOp padBehindSlice(Value value) {
  auto slice = value.getDefiningOp<SliceOp>();
  if (!slice || llvm::any_of(slice.getStrides(), [](int64_t stride) { return stride != 1; }))
    return {};
  return slice.getInput().getDefiningOp<PadOp>();
}

void sliceOfPad(SliceOp slice, PadOp pad, const HostTensor& input, int64_t device,
                WritableTensor& result) {
  fill(result, pad.getFill());
  SmallVector<int64_t> box;
  Coordinates from;
  Coordinates to;
  for (auto [axis, start] : llvm::enumerate(slice.getStarts().getValues())) {
    const int64_t shift = (onDevice(start, device) - pad.getLow().getValues()[axis]).constant();
    const int64_t first = std::max<int64_t>(shift, 0);
    const int64_t end = std::min(shift + result.type.getDimSize(axis), input.type.getDimSize(axis));
    if (end <= first) return;
    box.push_back(end - first);
    from.push_back(indexVariable(axis, box.back()) + first);
    to.push_back(from.back() - shift);
  }
  copyBox(box, input, from, result, to);
}

HostTensor evaluateOn(Value value, int64_t device);

HostTensor compute(Value value, ArrayRef<HostTensor> operands, int64_t device) {
  Operation* op = value.getDefiningOp();
  auto type = cast<RankedTensorType>(value.getType());
  if (auto constant = dyn_cast<ConstantOp>(op)) return contentsOf(constant.getValue());
  if (isa<ReshapeOp>(op)) return {type, operands[0].bytes, operands[0].owner};

  WritableTensor result(type);
  if (result.bytes.empty()) return result;
  if (PadOp pad = padBehindSlice(value)) {
    sliceOfPad(cast<SliceOp>(op), pad, evaluateOn(pad.getInput(), device), device, result);
    return result;
  }
  llvm::TypeSwitch<Operation*>(op)
      .Case([&](View view) {
        Coordinates position = view.getIndexing().operands[0];
        for (Expr& coordinate : position) coordinate = onDevice(coordinate, device);
        copyBox(type.getShape(), operands[0], position, result, indexVariables(shapeOf(type)));
      })
      .Case([&](MapOp map) {
        applyMap(map,
                 llvm::map_to_vector(operands, [](const HostTensor& t) { return t.bytes.data(); }),
                 type.getNumElements(), result.data);
      })
      .Case([&](PadOp pad) {
        fill(result, pad.getFill());
        assemble(pad, operands, result);
      })
      .Case([&](ConcatOp concat) { assemble(concat, operands, result); })
      .Case([&](GatherOp lookup) { gather(lookup, operands, result); })
      .Case([&](Reduction reduction) { reduce(reduction, operands, result); })
      .Case([&](IotaOp counter) { iota(counter, result); });
  return result;
}

HostTensor evaluateOn(Value value, int64_t device) {
  DenseMap<Value, HostTensor> memo;
  return computeBottomUp(
      value, memo, [](Value next) { return !padBehindSlice(next); },
      [&](Value next, ArrayRef<HostTensor> operands) { return compute(next, operands, device); });
}

/// The starts of slices through which the device enters a value.
Extents deviceStarts(Value value) {
  Extents starts;
  DenseMap<Value, bool> seen;
  computeBottomUp(
      value, seen, [](Value) { return true; },
      [&](Value next, ArrayRef<bool>) {
        if (auto slice = next.getDefiningOp<SliceOp>()) {
          llvm::copy_if(slice.getStarts().getValues(), std::back_inserter(starts),
                        [](const Expr& start) { return !start.isConstant(); });
        }
        return true;
      });
  return starts;
}

}  // namespace

std::vector<int64_t> HostTensor::integers() const {
  std::vector<int64_t> values = toBatch(*this).integers;
  if (type.getElementType().isInteger(1)) {
    for (int64_t& value : values) value &= 1;
  }
  return values;
}

std::vector<double> HostTensor::reals() const {
  if (!type.getElementType().isInteger()) return toBatch(*this).reals;
  const std::vector<int64_t> values = integers();
  return {values.begin(), values.end()};
}

HostTensor evaluate(Value value) { return evaluateOn(value, 0); }

bool differsByDevice(Value value) { return !deviceStarts(value).empty(); }

void evaluatePerDevice(Value value, function_ref<void(const HostTensor&, ArrayRef<size_t>)> visit) {
  auto function = value.getDefiningOp()->getParentOfType<func::FuncOp>();
  const auto local = function->getAttrOfType<DenseI32ArrayAttr>(kLocalDevicesAttr);
  if (!local) return visit(evaluate(value), {0});
  const Extents starts = deviceStarts(value);
  std::map<std::vector<int64_t>, SmallVector<size_t>> groups;
  for (auto [index, position] : llvm::enumerate(local.asArrayRef())) {
    std::vector<int64_t> key;
    for (const Expr& start : starts) key.push_back(onDevice(start, position).constant());
    groups[key].push_back(index);
  }
  for (const auto& [key, members] : groups)
    visit(evaluateOn(value, local[members.front()]), members);
}

}  // namespace heddle::graph
