// Computes constant subgraphs on the host. Threads take tiles of one result, so they need no
// memory of their own, and each element is computed alike whatever their number.

#include <cstring>
#include <map>
#include <numeric>

#include "compiler/constants/batch.h"
#include "compiler/constants/constants.h"
#include "compiler/constants/parallel.h"
#include "compiler/constants/per_device.h"
#include "compiler/constants/post_order.h"
#include "core/symbolic/device.h"
#include "llvm/ADT/TypeSwitch.h"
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

/// Widens a tile of a box along `axes`, one after another, until it has about `elements`.
void widen(MutableArrayRef<int64_t> tile, ArrayRef<int64_t> box, ArrayRef<int64_t> axes,
           int64_t elements) {
  for (const int64_t axis : axes) {
    const int64_t others = llvm::product_of(tile) / tile[axis];
    tile[axis] = std::clamp(elements / others, tile[axis], box[axis]);
    if (tile[axis] < box[axis]) return;
  }
}

/// Calls `run(extents, layouts)` in parallel for each tile of a box that is not empty. The first
/// axis moves fastest.
template <size_t N, typename Run>
void forEachTile(MLIRContext* context, ArrayRef<int64_t> box, ArrayRef<int64_t> tile,
                 const std::array<Strided, N>& layouts, Run run) {
  SmallVector<int64_t> counts;
  for (auto [extent, step] : llvm::zip_equal(box, tile))
    counts.push_back(llvm::divideCeilSigned(extent, step));
  forEachChunk(
      context, llvm::product_of(counts), llvm::product_of(tile), [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          SmallVector<int64_t> extents;
          std::array<Strided, N> shifted = layouts;
          for (int64_t axis = 0, rest = index; axis < std::ssize(box); rest /= counts[axis++]) {
            const int64_t first = rest % counts[axis] * tile[axis];
            extents.push_back(std::min(tile[axis], box[axis] - first));
            for (Strided& layout : shifted) layout.start += first * layout.strides[axis];
          }
          run(extents, shifted);
        }
      });
}

template <size_t N>
void makeLast(size_t axis, SmallVector<int64_t>& box, std::array<Strided, N>& layouts) {
  std::swap(box[axis], box.back());
  for (Strided& layout : layouts) std::swap(layout.strides[axis], layout.strides.back());
}

template <size_t Bytes>
void copyElements(SmallVector<int64_t> box, std::array<Strided, 2> layouts, const char* from,
                  char* to) {
  // Packing ends in axes of 2 or 4, which would cost more to start than to run.
  constexpr int64_t kShortestRow = 8;
  if (box.back() < kShortestRow) makeLast(llvm::max_element(box) - box.begin(), box, layouts);
  const int64_t count = box.back();
  const auto copyRows = [&](auto fromStep, auto toStep) {
    forEachRow(box, layouts, [=](std::array<int64_t, 2> at) {
      const char* __restrict source = from + at[0] * Bytes;
      char* __restrict target = to + at[1] * Bytes;
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(target + i * toStep * Bytes, source + i * fromStep * Bytes, Bytes);
    });
  };
  const std::array steps = {layouts[0].strides.back(), layouts[1].strides.back()};
  constexpr std::integral_constant<int64_t, 1> kOne;
  if (steps[1] != 1 || steps[0] < 0 || steps[0] > 1) return copyRows(steps[0], steps[1]);
  if (steps[0] == 1) return copyRows(kOne, kOne);
  copyRows(std::integral_constant<int64_t, 0>(), kOne);
}

/// Copies a box of shape `extents`. Both positions are in terms of the box's variables.
void copyBox(ArrayRef<int64_t> extents, const HostTensor& from, ArrayRef<Expr> fromPosition,
             WritableTensor& to, ArrayRef<Expr> toPosition) {
  if (llvm::is_contained(extents, 0)) return;
  SmallVector<int64_t> box(extents);
  std::array layouts = {Strided(fromPosition, from.type, box.size()),
                        Strided(toPosition, to.type, box.size())};
  squeeze(box, layouts);
  // Neighbouring axes that run on from each other on both sides are one.
  for (size_t axis = 1; axis < box.size(); ++axis) {
    const auto runsOn = [&](const Strided& layout) {
      return layout.strides[axis - 1] == layout.strides[axis] * box[axis];
    };
    if (llvm::all_of(layouts, runsOn)) box[axis] *= std::exchange(box[axis - 1], 1);
  }
  squeeze(box, layouts);
  const int64_t bytes = bytesOf(to.type.getElementType());
  const auto copy = bytes == 1   ? copyElements<1>
                    : bytes == 2 ? copyElements<2>
                    : bytes == 4 ? copyElements<4>
                                 : copyElements<8>;
  // A tile has short runs of the result, and long ones of the source, so a transpose reads and
  // writes whole cache lines.
  constexpr int64_t kRunBytes = 64;
  constexpr int64_t kTileBytes = 32 << 10;
  SmallVector<int64_t> tile(box.size(), 1);
  auto axes = llvm::to_vector(llvm::reverse(llvm::seq<int64_t>(box.size())));
  const auto distance = [&](int64_t axis) { return std::abs(layouts[0].strides[axis]); };
  widen(tile, box, axes, (distance(axes[0]) > 1 ? kRunBytes : kTileBytes) / bytes);
  std::ranges::sort(axes, {}, [&](int64_t axis) { return std::pair(distance(axis), -axis); });
  widen(tile, box, axes, kTileBytes / bytes);
  forEachTile(to.type.getContext(), box, tile, layouts, [&](const auto& part, const auto& at) {
    copy(part, at, from.bytes.data(), to.data);
  });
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
  forEachChunk(op.getContext(), result.type.getNumElements(), std::ssize(shape),
               [&](int64_t begin, int64_t end) {
                 for (int64_t element = begin; element < end; ++element) {
                   int64_t offset = 0;
                   for (int64_t axis = std::ssize(shape) - 1, rest = element, stride = 1; axis >= 0;
                        --axis) {
                     const int64_t coordinate =
                         indices[axis].empty() ? rest % shape[axis] : indices[axis][element];
                     offset += std::clamp<int64_t>(coordinate, 0, source[axis] - 1) * stride;
                     rest /= shape[axis];
                     stride *= source[axis];
                   }
                   std::memcpy(result.data + element * bytes, &operands[0].bytes[offset * bytes],
                               bytes);
                 }
               });
}

/// Combines a box of the operation's factors into `totals`. The layouts are those of `a`, `b` and
/// it.
template <typename T>
void accumulate(Reduction op, SmallVector<int64_t> box, std::array<Strided, 3> layouts, const T* a,
                const T* b, T* totals) {
  auto type = cast<ShapedType>(op->getResult(0).getType());
  const int64_t rank = type.getRank();
  // Rows run along the result's last axis, where the sums are independent.
  if (rank > 0 && box[rank - 1] > 1) makeLast(rank - 1, box, layouts);
  squeeze(box, layouts);
  const auto run = [&](auto combine) {
    const std::array steps = {layouts[0].strides.back(), layouts[1].strides.back(),
                              layouts[2].strides.back()};
    forEachRow(box, layouts, [=, size = box.back()](std::array<int64_t, 3> at) {
      // A multiple of one row of a product's right side, which vectorizes.
      if (steps == std::array<int64_t, 3>{0, 1, 1}) {
        const T factor = a[at[0]];
        for (int64_t i = 0; i < size; ++i)
          totals[at[2] + i] = combine(totals[at[2] + i], factor, b[at[1] + i]);
        return;
      }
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
  if (type.getElementType().isInteger(1)) {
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
  const TypedAttr identity = identityOf(op.getCombiner(), element);
  const Indexing indexing = op.getIndexing();
  const SmallVector<int64_t> box =
      llvm::map_to_vector(indexing.factors, [](const Factor& f) { return f.size.constant(); });
  if (llvm::is_contained(box, 0)) return fill(result, identity);
  const std::array layouts = {
      Strided(indexing.operands.front(), operands.front().type, box.size()),
      Strided(indexing.operands.back(), operands.back().type, box.size()),
      Strided(indexVariables(shapeOf(result.type)), result.type, box.size())};
  const Batch a = toBatch(operands.front());
  const Batch second = operands.size() > 1 ? toBatch(operands.back()) : Batch();
  const Batch& b = operands.size() > 1 ? second : a;

  // A tile is a run of the result whose totals stay in the cache, with all of their terms.
  const int64_t rank = result.type.getRank();
  const int64_t depth = llvm::product_of(ArrayRef(box).drop_front(rank));
  SmallVector<int64_t> tile(rank, 1);
  widen(tile, box, llvm::to_vector(llvm::reverse(llvm::seq(rank))),
        std::clamp<int64_t>(kStepsPerChunk / depth, 64, 1024));
  llvm::append_range(tile, ArrayRef(box).drop_front(rank));
  forEachTile(op.getContext(), box, tile, layouts, [&](const SmallVector<int64_t>& part, auto at) {
    const int64_t first = std::exchange(at[2].start, 0);
    Batch totals;
    fillBatch(identity, llvm::product_of(ArrayRef(part).take_front(rank)), totals);
    if (element.isInteger()) {
      accumulate(op, part, at, a.integers.data(), b.integers.data(), totals.integers.data());
    } else {
      accumulate(op, part, at, a.reals.data(), b.reals.data(), totals.reals.data());
    }
    storeBatch(element, totals, result.data + first * bytesOf(element));
  });
}

void map(MapOp op, ArrayRef<HostTensor> operands, WritableTensor& result) {
  forEachChunk(op.getContext(), result.type.getNumElements(), 1, [&](int64_t begin, int64_t end) {
    const auto offsetIn = [&](const HostTensor& tensor) {
      return begin * bytesOf(tensor.type.getElementType());
    };
    SmallVector<const char*> inputs;
    for (const HostTensor& operand : operands)
      inputs.push_back(operand.bytes.data() + offsetIn(operand));
    applyMap(op, inputs, end - begin, result.data + offsetIn(result));
  });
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
      .Case([&](MapOp function) { map(function, operands, result); })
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
  const auto descend = [](Value next) { return !padBehindSlice(next); };
  const auto operandsOf = [&](Value next) {
    return descend(next) ? ValueRange(next.getDefiningOp()->getOperands()) : ValueRange();
  };
  DenseMap<Value, int> readers;
  computeBottomUp(value, readers, descend, [&](Value next, ArrayRef<int>) {
    for (const Value operand : operandsOf(next)) ++readers[operand];
    return 0;
  });
  DenseMap<Value, HostTensor> memo;
  return computeBottomUp(value, memo, descend, [&](Value next, ArrayRef<HostTensor> operands) {
    // After its last reader, only `operands` keeps a tensor's memory.
    for (const Value operand : operandsOf(next)) {
      if (--readers[operand] == 0) memo[operand] = {};
    }
    return compute(next, operands, device);
  });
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
