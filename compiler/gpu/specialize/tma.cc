#include "compiler/gpu/specialize/tma.h"

#include "compiler/gpu/layout/passes.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;
using graph::Scalar;

namespace {

constexpr int64_t kTmaAlignment = 16;
constexpr int64_t kTmaMaxSide = 256;
/// Of each copy's place in shared memory.
constexpr int64_t kTmaBoxAlignment = 128;
constexpr int64_t kSwizzleRows = 8;
/// A coordinate beyond an array of one element.
constexpr int64_t kFarOutside = 1 << 30;
/// Nested in one descriptor. Each doubles the maps among a kernel's parameters.
constexpr int kMaxChoices = 3;

DescriptorOp descriptorOf(Operation* access) {
  return access->getOperand(isa<DescriptorStoreOp>(access) ? 1 : 0).getDefiningOp<DescriptorOp>();
}

/// The kernel arguments that `op` may access.
SmallVector<Value> argumentsAccessedBy(Operation* op) {
  if (!isa<LoadOp, StoreOp, AtomicOp, CopyOp, DescriptorLoadOp, DescriptorGatherOp,
           DescriptorStoreOp>(op))
    return {};
  return bindingsOf(op->getOperand(isa<StoreOp, AtomicOp, DescriptorStoreOp>(op) ? 1 : 0));
}

bool mayAccess(Operation* op, const DenseSet<Value>& arguments) {
  return llvm::any_of(argumentsAccessedBy(op), [&](Value argument) {
    return argument ? arguments.contains(argument) || arguments.contains(Value())
                    : !arguments.empty();
  });
}

bool givesScales(Value tile) {
  return llvm::any_of(tile.getUses(), [](OpOperand& use) {
    return isScale(use) || (isView(use.getOwner()) && givesScales(use.getOwner()->getResult(0)));
  });
}

/// A map that the host encodes, or a choice among such maps; null if the kernel must build it.
/// `parts` are a descriptor's operands.
Value hostMapOf(PartitionBuilder& builder, Type type, ValueRange parts, int64_t swizzle,
                int choices = kMaxChoices) {
  const ValueRange sizes = parts.slice(1, parts.size() / 2);
  const ValueRange strides = parts.take_back(sizes.size());
  if (hostArrayOf(parts.front(), sizes, strides))
    return TensorMapOp::create(builder, type, parts.front(), sizes, strides,
                               static_cast<uint64_t>(swizzle));
  const auto chosen =
      llvm::find_if(parts, [](Value part) { return part.getDefiningOp<arith::SelectOp>(); });
  if (chosen == parts.end() || choices == 0) return {};
  const Value condition = (*chosen).getDefiningOp()->getOperand(0);
  SmallVector<Value, 2> maps;
  for (const unsigned side : {1, 2}) {
    const auto taken = llvm::map_to_vector(parts, [&](Value part) {
      auto choice = part.getDefiningOp<arith::SelectOp>();
      return choice && choice.getCondition() == condition ? choice->getOperand(side) : part;
    });
    if (!maps.emplace_back(hostMapOf(builder, type, taken, swizzle, choices - 1))) return {};
  }
  return arith::SelectOp::create(builder, condition, maps[0], maps[1]);
}

std::optional<LaunchValue> launchValueOf(Value value, int budget = 8) {
  using Op = LaunchValue::Op;
  if (const auto constant = getConstantIntValue(value)) return LaunchValue::constant(*constant);
  if (!value.getType().isInteger(64)) return std::nullopt;
  if (isKernelArgument(value)) {
    const auto earlier = value.getParentBlock()->getArguments().take_front(
        cast<BlockArgument>(value).getArgNumber());
    return LaunchValue::size(
        llvm::count_if(earlier, [](Value argument) { return argument.getType().isInteger(64); }));
  }
  Operation* op = value.getDefiningOp();
  if (op == nullptr || budget == 0) return std::nullopt;
  if (isa<MultipleOfOp>(op)) return launchValueOf(op->getOperand(0), budget);
  // Sizes and strides are not negative, so the unsigned forms agree with the signed ones.
  const auto combiner =
      TypeSwitch<Operation*, std::optional<Op>>(op)
          .Case([](arith::AddIOp) { return Op::kAdd; })
          .Case([](arith::SubIOp) { return Op::kSubtract; })
          .Case([](arith::MulIOp) { return Op::kMultiply; })
          .Case<arith::DivSIOp, arith::DivUIOp>([](auto) { return Op::kDivide; })
          .Case<arith::RemSIOp, arith::RemUIOp>([](auto) { return Op::kRemainder; })
          .Case([](arith::MinSIOp) { return Op::kMin; })
          .Case([](arith::MaxSIOp) { return Op::kMax; })
          .Case([](arith::FloorDivSIOp) { return Op::kFloorDivide; })
          .Default([](Operation*) { return std::nullopt; });
  if (!combiner) return std::nullopt;
  const auto left = launchValueOf(op->getOperand(0), budget - 1);
  const auto right = left ? launchValueOf(op->getOperand(1), budget - 1) : std::nullopt;
  if (!right) return std::nullopt;
  return LaunchValue::combine(*combiner, *left, *right);
}

}  // namespace

std::optional<TensorMapRecord> hostArrayOf(Value base, ValueRange sizes, ValueRange strides) {
  bool isKnown = true;
  const auto scaled = [&](Value value, int64_t factor) {
    const std::optional<LaunchValue> known = launchValueOf(value);
    isKnown &= known.has_value();
    if (!known || factor == 1) return known.value_or(LaunchValue());
    return LaunchValue::combine(LaunchValue::Op::kMultiply, *known, LaunchValue::constant(factor));
  };
  const int64_t bytes = elementBytes(base.getType());
  TensorMapRecord record;
  while (auto advance = base.getDefiningOp<AdvanceOp>()) {
    record.byteOffset = LaunchValue::combine(LaunchValue::Op::kAdd, record.byteOffset,
                                             scaled(advance.getOffset(), bytes));
    base = advance.getBase();
  }
  if (auto cast = base.getDefiningOp<PointerCastOp>()) base = cast.getInput();
  for (const Value size : llvm::reverse(sizes)) record.dims.push_back(scaled(size, 1));
  for (const Value stride : llvm::reverse(strides.drop_back()))
    record.byteStrides.push_back(scaled(stride, bytes));
  if (!isKnown || !isKernelArgument(base)) return std::nullopt;
  record.binding = cast<BlockArgument>(base).getArgNumber();
  return record;
}

BufferType tmaBufferOf(Operation* load) {
  const Type tile = load->getResult(0).getType();
  const bool isPlain = givesScales(load->getResult(0)) && shapeOf(tile).back() <= kTmaMaxSide;
  return BufferType::shared(shapeOf(tile), elementOf(tile), 0, false,
                            isPlain ? std::optional<int64_t>(0) : std::nullopt);
}

int sharesOf(Operation* load) {
  if (!isa<DescriptorLoadOp>(load) || !load->hasAttr(kMulticast)) return 1;
  const BufferType buffer = tmaBufferOf(load);
  const ArrayRef<int64_t> rows = buffer.getShape().drop_back();
  const size_t shared = sharedDimensionOf(buffer, buffer.getShape().size());
  const int blocks = clusterOf(load);
  const bool isTall = shared < rows.size() && rows[shared] >= blocks &&
                      (int64_t{1} << indexBits(rows)) >= blocks * kSwizzleRows;
  return isTall ? blocks : 1;
}

TmaAnalysis::TmaAnalysis(func::FuncOp kernel, const GpuTarget& target)
    : target_(target), facts_(kernel) {
  kernel.walk([&](Operation* op) {
    const SmallVector<Value> arguments = argumentsAccessedBy(op);
    if (isa<StoreOp, AtomicOp, DescriptorStoreOp>(op)) written_.insert_range(arguments);
    if (!isa<DescriptorStoreOp>(op)) touchedByThreads_.insert_range(arguments);
  });
  // A store that falls to threads takes the others to the same memory with it.
  for (size_t known = -1; known != touchedByThreads_.size();) {
    known = touchedByThreads_.size();
    kernel.walk([&](DescriptorStoreOp store) {
      if (!obstacle(store).empty()) touchedByThreads_.insert_range(argumentsAccessedBy(store));
    });
  }
}

bool TmaAnalysis::readsWrittenMemory(Operation* op) const {
  return !isa<StoreOp, AtomicOp, DescriptorStoreOp>(op) && mayAccess(op, written_);
}

StringRef TmaAnalysis::descriptorObstacle(DescriptorOp descriptor) const {
  const ArrayRef<int64_t> box = descriptor.getType().getShape();
  const int64_t bytes = elementBytes(descriptor.getType());
  if (descriptor.getType().getElementType().isInteger(1)) return "its elements are i1";
  if (getConstantIntValue(descriptor.getStrides().back()) != 1) return "its last stride is not 1";
  if (box.back() * bytes < kTmaAlignment) return "its rows are under 16 bytes";
  if (!facts_.isMultipleOf(descriptor.getBase(), kTmaAlignment))
    return "its base is not provably aligned to 16 bytes";
  for (const auto [size, stride] :
       llvm::zip(descriptor.getSizes(), descriptor.getStrides().drop_back())) {
    if (getConstantIntValue(size) == 1) continue;
    if (getConstantIntValue(stride).value_or(0) < 0) return "a stride is negative";
    if (!facts_.isMultipleOf(stride, kTmaAlignment / bytes))
      return "a stride is not provably a multiple of 16 bytes";
  }
  return {};
}

StringRef TmaAnalysis::obstacle(Operation* access) const {
  if (!isa<DescriptorLoadOp, DescriptorGatherOp, DescriptorStoreOp>(access))
    return "it has no descriptor";
  if (!target_.hasTma()) return "the target has no TMA";
  DescriptorOp descriptor = descriptorOf(access);
  if (const StringRef reason = descriptorObstacle(descriptor); !reason.empty()) return reason;

  auto store = dyn_cast<DescriptorStoreOp>(access);
  const Type tile = store ? store.getValue().getType() : access->getResult(0).getType();
  const BufferType buffer = BufferType::shared(shapeOf(tile), elementOf(tile));
  const int64_t run = kTmaAlignment / elementBytes(tile);
  const bool isGather = isa<DescriptorGatherOp>(access);
  const SmallVector<int64_t> box = tmaBoxOf(buffer, descriptor.getSizes().size());
  if (*llvm::max_element(ArrayRef(box).drop_front(isGather ? 1 : 0)) > kTmaMaxSide)
    return "its box has a side over 256";
  if (tileBytesOf(buffer) < kTmaBoxAlignment) return "its tile is under 128 bytes";
  if (!facts_.isMultipleOf(access->getOperands().back(), run))
    return "its last coordinate is not provably a multiple of 16 bytes";
  if (readsWrittenMemory(access)) return "the kernel also stores to its array";

  if (isGather) {
    const int64_t rowsAtOnce = target_.hasTensorMemory() ? 4 : 1;
    if (box.front() < rowsAtOnce || rowsAtOnce * box.back() * elementBytes(tile) < kTmaBoxAlignment)
      return "its rows are too short to gather";
  }
  if (store) {
    if (mayAccess(store, touchedByThreads_)) return "threads also access its array";
    if (!facts_.isMultipleOf(descriptor.getSizes().back(), run))
      return "its array's rows are not provably whole multiples of 16 bytes";
    if (!llvm::all_of(store.getCoordinates(), [&](Value at) { return facts_[at].isNonNegative; }))
      return "a coordinate may be negative";
  }
  return {};
}

TmaAccess::TmaAccess(Operation* access, BufferType buffer, int shares, int64_t inFlight,
                     Variables& variables)
    : access_(access),
      partition_(partitionOf(access)),
      isMulticast_(shares > 1),
      variables_(variables) {
  DescriptorOp descriptor = descriptorOf(access);
  SmallVector<int64_t> box = tmaBoxOf(buffer, descriptor.getSizes().size(), shares);
  if (isa<DescriptorGatherOp>(access)) box.front() = 1;
  const Type type = DescriptorType::get(access->getContext(), box, elementOf(buffer));

  PartitionBuilder builder(descriptor);
  SmallVector<Value> strides(descriptor.getStrides());
  for (size_t i = 0; i + 1 < strides.size(); ++i) {
    // Such a stride is never used, but the hardware still wants it aligned.
    if (getConstantIntValue(descriptor.getSizes()[i]) == 1)
      strides[i] = builder.constant(builder.getI64IntegerAttr(kTmaAlignment));
  }
  SmallVector<Value> parts(descriptor->getOperands().drop_back(strides.size()));
  parts.append(strides);
  map_ = hostMapOf(builder, type, parts, buffer.getSwizzle());
  if (!map_) buildInKernel(builder, descriptor, type, strides, buffer.getSwizzle(), inFlight);
}

Scalar TmaAccess::hasChanged(PartitionBuilder& builder, DescriptorOp descriptor) {
  const auto isPassed = [](Value part) { return alternativesOf(part) != ArrayRef(part); };
  if (!descriptor->getParentOfType<LoopLikeOpInterface>() ||
      llvm::none_of(descriptor->getOperands(), isPassed))
    return builder.i1(true);
  PartitionBuilder start = PartitionBuilder::atStartOf(access_->getParentOfType<func::FuncOp>());
  // No aligned base is this, so the first map is new.
  const Value none = start.constant(start.getI64IntegerAttr(-1));
  Scalar differs = builder.i1(false);
  for (Value part : descriptor->getOperands()) {
    if (isa<PointerType>(part.getType())) {
      part = AddressOp::create(builder, part);
    } else if (getConstantIntValue(part) || isKernelArgument(part)) {
      continue;
    }
    const Variables::Id last = variables_.declare(none);
    differs = differs | (builder.wrap(variables_.get(builder, last)) != builder.wrap(part));
    variables_.set(builder, last, part);
  }
  return differs;
}

void TmaAccess::buildInKernel(PartitionBuilder& builder, DescriptorOp descriptor, Type type,
                              ValueRange strides, int64_t swizzle, int64_t inFlight) {
  // A map cannot describe an empty array: it gets one element, which every copy then misses.
  Scalar isEmpty = builder.i1(false);
  SmallVector<Value> sizes;
  for (const Value size : descriptor.getSizes()) {
    isEmpty = isEmpty | (builder.wrap(size) < 1);
    sizes.push_back(maximum(builder.wrap(size), 1));
  }
  isEmpty_ = isEmpty;

  const Scalar isNew = hasChanged(builder, descriptor);
  int64_t slots = 1;
  Scalar slot = builder.i32(0);
  if (inFlight > 0 && descriptor->getParentOfType<LoopLikeOpInterface>()) {
    // A map that no copy used gives its slot to the next, so the ring outlasts every copy.
    slots = inFlight + 1;
    PartitionBuilder start = PartitionBuilder::atStartOf(access_->getParentOfType<func::FuncOp>());
    const Variables::Id index = variables_.declare(start.i32(0));
    isUsed_ = variables_.declare(start.i1(false));
    const Scalar last = builder.wrap(variables_.get(builder, index));
    const Scalar isUsed = builder.wrap(variables_.get(builder, *isUsed_));
    slot = select(isUsed & isNew, select(last == inFlight, slot, last + 1), last);
    variables_.set(builder, index, slot);
    variables_.set(builder, *isUsed_, isUsed & ~isNew);
  }
  map_ = builder.in<BuildTensorMapOp>(partition_, type, descriptor.getBase(), sizes, strides,
                                      static_cast<uint64_t>(swizzle), slot.value(),
                                      static_cast<uint64_t>(slots), isNew.value());
  map_.getDefiningOp()->setAttr(kScratchBytes, builder.getI32IntegerAttr(kTensorMapBytes));
}

SmallVector<Value> TmaAccess::use(PartitionBuilder& builder, ValueRange coordinates) {
  if (isUsed_) variables_.set(builder, *isUsed_, builder.i1(true));
  SmallVector<Value> moved(coordinates);
  if (isEmpty_)
    moved.back() =
        select(builder.wrap(isEmpty_), builder.i32(kFarOutside), builder.wrap(moved.back()));
  return moved;
}

void TmaAccess::load(PartitionBuilder& builder, Value buffer, Value barriers, Value index) {
  if (auto plain = dyn_cast<DescriptorLoadOp>(access_)) {
    builder.in<TmaLoadOp>(partition_, map_, use(builder, plain.getCoordinates()), buffer, barriers,
                          index, isMulticast_);
    return;
  }
  // Whatever the layout of the row numbers, any lane can fetch those of its copies from here.
  auto gather = cast<DescriptorGatherOp>(access_);
  const RankedTensorType list = gather.getRows().getType();
  PartitionBuilder early = PartitionBuilder::afterDefinitionOf(gather.getRows());
  const Value rows =
      AllocOp::create(early, BufferType::shared(list.getShape(), list.getElementType()), false);
  early.in<WriteOp>(partition_, gather.getRows(), rows);
  builder.in<TmaGatherOp>(partition_, map_, rows, use(builder, gather.getColumn()).front(), buffer,
                          barriers, index);
}

void TmaAccess::store(PartitionBuilder& builder, Value buffer, int64_t column) {
  SmallVector<Value> coordinates = use(builder, cast<DescriptorStoreOp>(access_).getCoordinates());
  coordinates.back() = builder.wrap(coordinates.back()) + column;
  TmaStoreOp::create(builder, buffer, map_, coordinates);
}

}  // namespace heddle::gpu
