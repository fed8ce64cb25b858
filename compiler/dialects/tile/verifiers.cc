// What holds on every target. `tile-check` knows the target, and checks the rest.

#include "compiler/dialects/tile/async.h"
#include "compiler/dialects/tile/formats.h"
#include "mlir/IR/Matchers.h"

namespace heddle::tile {

using namespace mlir;

namespace {

constexpr int64_t kMaxWarps = 32;
constexpr int64_t kMaxStages = 16;
constexpr int64_t kMaxCluster = 8;

/// Layouts aside.
LogicalResult expect(Operation* op, StringRef role, Type type, ArrayRef<int64_t> shape,
                     Type element) {
  if (shapeOf(type) == shape && elementOf(type) == element) return success();
  return op->emitOpError() << "needs " << role << " of shape [" << shape << "] and element type "
                           << element << ", not " << type;
}

LogicalResult verifyIndices(Operation* op, StringRef role, Type type) {
  if (elementOf(type).isInteger(32) || elementOf(type).isInteger(64)) return success();
  return op->emitOpError() << "needs " << role << " of i32 or i64, not " << type;
}

LogicalResult verifyAxis(Operation* op, int64_t axis, Type type) {
  if (axis >= 0 && axis < std::ssize(shapeOf(type))) return success();
  return op->emitOpError() << "has the axis " << axis << ", which " << type << " lacks";
}

LogicalResult verifyAccess(Operation* op, Value base, Value offsets, Value mask, Type data) {
  const ArrayRef<int64_t> shape = shapeOf(offsets.getType());
  return success(succeeded(verifyIndices(op, "offsets", offsets.getType())) &&
                 succeeded(expect(op, "data", data, shape, elementOf(base.getType()))) &&
                 (!mask || succeeded(expect(op, "a mask", mask.getType(), shape,
                                            IntegerType::get(op->getContext(), 1)))));
}

LogicalResult verifyBoxAccess(Operation* op, DescriptorType descriptor, ValueRange coordinates,
                              RankedTensorType tile) {
  ArrayRef<int64_t> box = descriptor.getShape();
  if (coordinates.size() != box.size())
    return op->emitOpError() << "needs " << box.size() << " coordinates, not "
                             << coordinates.size();
  while (std::ssize(box) > tile.getRank() && box.front() == 1) box = box.drop_front();
  return expect(op, "a tile", tile, box, descriptor.getElementType());
}

/// `view` gives the type that the result must have if the input is a buffer.
LogicalResult verifyRearrangement(Operation* op, ArrayRef<int64_t> shape,
                                  function_ref<BufferType(BufferType)> view) {
  const Type input = op->getOperand(0).getType();
  const Type result = op->getResult(0).getType();
  if (failed(expect(op, "a result", result, shape, elementOf(input)))) return failure();
  auto buffer = dyn_cast<BufferType>(input);
  if (!buffer) {
    if (isa<BufferType>(result)) return op->emitOpError("cannot make a buffer of a tile");
    return success();
  }
  if (buffer.getInTensorMemory() && (!isa<SliceOp>(op) || shape[0] != buffer.getShape()[0]))
    return op->emitOpError("cannot view tensor memory but by slicing its columns");
  if (view(buffer) != result)
    return op->emitOpError() << "gives " << view(buffer) << ", not " << result;
  return success();
}

LogicalResult verifyCombining(Operation* op, int64_t axis, bool dropsAxis) {
  const size_t count = op->getNumOperands();
  if (count == 0 || count != op->getNumResults())
    return op->emitOpError("needs an input, and one result for each");
  const Type first = op->getOperand(0).getType();
  if (failed(verifyAxis(op, axis, first))) return failure();
  SmallVector<int64_t> shape(shapeOf(first));
  if (dropsAxis) shape.erase(shape.begin() + axis);
  SmallVector<Type> elements;
  for (const auto [input, result] : llvm::zip(op->getOperandTypes(), op->getResultTypes())) {
    elements.push_back(elementOf(input));
    if (failed(expect(op, "an input", input, shapeOf(first), elements.back())) ||
        failed(expect(op, "a result", result, shape, elements.back())))
      return failure();
  }
  Block& body = op->getRegion(0).front();
  SmallVector<Type> bothSides = elements;
  llvm::append_range(bothSides, elements);
  if (!llvm::equal(body.getArgumentTypes(), bothSides))
    return op->emitOpError() << "needs a body that takes " << bothSides;
  if (!isa<YieldOp>(body.back()) || !llvm::equal(body.back().getOperandTypes(), elements))
    return op->emitOpError() << "needs a body that ends in a tile.yield of " << elements;
  for (Operation& inner : body.without_terminator()) {
    if (!isa_and_nonnull<arith::ArithDialect, math::MathDialect>(inner.getDialect()) ||
        !llvm::all_of(inner.getOperandTypes(), isElement) ||
        !llvm::all_of(inner.getResultTypes(), isElement))
      return inner.emitOpError() << "is not scalar arithmetic, so cannot be in " << op->getName();
  }
  return success();
}

bool isOperandFormat(Attribute name) {
  const std::optional<Format> format = parseFormat(cast<StringAttr>(name));
  return format && format != Format::kE8m0;
}

template <typename Op>
LogicalResult verifyProduct(Op op, ValueRange scales = {}) {
  const Type a = op.getA().getType();
  const Type b = op.getB().getType();
  const Type element = elementOf(a);
  if (shapeOf(a).size() != 2 || shapeOf(b).size() != 2)
    return op.emitOpError() << "multiplies matrices, not " << a << " and " << b;
  if (!element.isInteger(8) && (!element.isFloat() || element.isF64()))
    return op.emitOpError() << "multiplies f16, bf16, f32 or i8, not " << element;
  const ArrayAttr names = op.getFormatsAttr();
  if (names &&
      (!element.isInteger(8) || names.size() != 2 || !llvm::all_of(names, isOperandFormat)))
    return op.emitOpError("needs i8 operands for formats, and e4m3, e5m2 or e2m1 for each side");
  if (!scales.empty() && (!names || scales.size() != 2))
    return op.emitOpError("needs formats to go with scales, and scales for both sides");
  const bool isInteger = element.isInteger(8) && !names;
  if (!isInteger && (op.getUnsignedA() || op.getUnsignedB()))
    return op.emitOpError() << "has an unsigned operand of " << element;
  const std::optional<Formats> formats = Formats::of(op);
  const int64_t m = shapeOf(a)[0];
  const int64_t k = shapeOf(a)[1];
  const int64_t n = shapeOf(b)[1];
  const int64_t rows = formats ? formats->depth / Formats::packingOf(formats->b) : k;
  Builder types(op);
  if (failed(expect(op, "a right side", b, {rows, n}, element)) ||
      failed(expect(op, "an accumulator", op.getAccumulator().getType(), {m, n},
                    isInteger ? Type(types.getI32Type()) : types.getF32Type())))
    return failure();
  if (m < 16 || n < 8 || k * elementBytes(a) < 32) {
    return op.emitOpError() << "needs M, N and K of at least 16, 8 and " << 32 / elementBytes(a)
                            << ", not " << m << ", " << n << " and " << k;
  }
  if (scales.empty()) return success();
  if (formats->block != 16 && formats->block != 32)
    return op.emitOpError() << "needs a scale for every 16 or 32 of its " << formats->depth
                            << " terms, not " << scales[0].getType();
  const int64_t columns = formats->depth / formats->block * (isa<BufferType>(a) ? kScaleCopies : 1);
  return success(succeeded(expect(op, "left scales", scales[0].getType(), {m, columns}, element)) &&
                 succeeded(expect(op, "right scales", scales[1].getType(), {n, columns}, element)));
}

LogicalResult verifyConversion(Operation* op, StringRef name, Type real) {
  const std::optional<Format> format = parseFormat(name);
  if (!format || (format == Format::kE8m0 && isa<EncodeOp>(op)))
    return op->emitOpError() << "has no format '" << name << "': it takes e4m3, e5m2, e2m1"
                             << (isa<EncodeOp>(op) ? "" : ", e8m0");
  if (!elementOf(real).isFloat() || elementOf(real).isF64())
    return op->emitOpError() << "converts f16, bf16 or f32, not " << real;
  return success();
}

LogicalResult verifyShared(Operation* op, StringRef role, Type type) {
  auto buffer = dyn_cast<BufferType>(type);
  if (!buffer || !buffer.getInTensorMemory()) return success();
  return op->emitOpError() << "needs " << role << " in shared memory, not " << type;
}

}  // namespace

LogicalResult TileDialect::verifyOperationAttribute(Operation* op, NamedAttribute attribute) {
  const StringRef name = attribute.getName();
  constexpr std::array kChoices = {kWarps,     kPersistent, kCluster,   kSpecialize,
                                   kStages,    kPingPong,   kMulticast, kSingleAccumulator,
                                   kPartition, kLoadWarps};
  if (!llvm::is_contained(kChoices, name) &&
      !llvm::is_contained({kOffset, kSharedBytes, kTensorColumns, kScratchBytes}, name))
    return op->emitError() << name << " is none of " << llvm::join(kChoices, ", ");
  auto integer = dyn_cast<IntegerAttr>(attribute.getValue());
  const int64_t number =
      integer && integer.getType().isSignlessInteger() && integer.getValue().isSignedIntN(32)
          ? integer.getInt()
          : 0;
  const auto isCount = [](int64_t count, int64_t most) {
    return count > 0 && count <= most && llvm::isPowerOf2_64(count);
  };
  if (name == kWarps) {
    auto counts = dyn_cast<DenseI32ArrayAttr>(attribute.getValue());
    const bool isValid =
        isa<func::FuncOp>(op)
            ? isCount(number, kMaxWarps)
            : counts && isa<WarpSpecializeOp>(op) && counts.size() == op->getNumRegions() &&
                  llvm::all_of(counts.asArrayRef(), [&](int n) { return isCount(n, kMaxWarps); });
    if (!isValid)
      return op->emitError() << name << " is a kernel's power of two up to " << kMaxWarps;
  }
  if (name == kStages && (number < 1 || number > kMaxStages))
    return op->emitError() << name << " must be 1 to " << kMaxStages;
  if (name == kCluster && !isCount(number, kMaxCluster))
    return op->emitError() << name << " must be a power of two up to " << kMaxCluster;
  return success();
}

LogicalResult RangeOp::verify() {
  return success(succeeded(verifyAxis(*this, getAxis(), getType())) &&
                 succeeded(verifyIndices(*this, "a result", getType())));
}

LogicalResult BroadcastOp::verify() {
  const RankedTensorType input = getInput().getType();
  bool fits = input.getRank() == getType().getRank() && elementOf(input) == elementOf(getType());
  for (const auto [from, to] : llvm::zip(input.getShape(), getType().getShape()))
    fits &= from == to || from == 1;
  if (!fits) return emitOpError() << "cannot repeat " << input << " to fill " << getType();
  return success();
}

LogicalResult ReshapeOp::verify() {
  const ArrayRef<int64_t> shape = shapeOf(getType());
  if (indexBits(shape) != indexBits(shapeOf(getInput().getType())))
    return emitOpError() << "changes the size of " << getInput().getType() << " to " << getType();
  return verifyRearrangement(*this, shape, [&](BufferType input) { return input.reshaped(shape); });
}

LogicalResult TransposeOp::verify() {
  const ArrayRef<int64_t> input = shapeOf(getInput().getType());
  SmallVector<int64_t> sorted(getPermutation());
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq<int64_t>(input.size()))) {
    return emitOpError() << "needs a permutation of " << input.size() << " dimensions, not ["
                         << getPermutation() << "]";
  }
  SmallVector<int64_t> shape;
  for (const int64_t dimension : getPermutation()) shape.push_back(input[dimension]);
  return verifyRearrangement(
      *this, shape, [&](BufferType buffer) { return buffer.transposed(getPermutation()); });
}

LogicalResult SliceOp::verify() {
  const ArrayRef<int64_t> whole = shapeOf(getInput().getType());
  const ArrayRef<int64_t> part = shapeOf(getType());
  bool fits = part.size() == whole.size() && getOffsets().size() == whole.size();
  for (const auto [offset, size, limit] : llvm::zip(getOffsets(), part, whole))
    fits &= offset >= 0 && offset % size == 0 && offset <= limit - size;
  if (!fits) {
    return emitOpError() << "cannot take [" << part << "] at [" << getOffsets() << "] from ["
                         << whole << "]: it must lie inside, at a multiple of its size";
  }
  return verifyRearrangement(*this, part, [&](BufferType input) { return input.sliced(part); });
}

LogicalResult ConvertLayoutOp::verify() {
  const RankedTensorType input = getInput().getType();
  return expect(*this, "a result", getType(), input.getShape(), input.getElementType());
}

LogicalResult LoadOp::verify() {
  if (getOther() && (!getMask() || getOther().getType() != getType()))
    return emitOpError("needs a mask to go with `else`, and a value of the result's type");
  return verifyAccess(*this, getBase(), getOffsets(), getMask(), getType());
}

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, getBase(), getOffsets(), getMask(), getValue().getType());
}

LogicalResult AtomicOp::verify() {
  const auto isAmong = [&](StringRef name, ArrayRef<StringRef> choices) -> LogicalResult {
    if (llvm::is_contained(choices, name)) return success();
    return emitOpError() << "has '" << name << "' for one of " << llvm::join(choices, ", ");
  };
  if (failed(isAmong(getKind(),
                     {"add", "min", "max", "umin", "umax", "and", "or", "xor", "exchange"})) ||
      failed(isAmong(getOrder(), {"relaxed", "acquire", "release", "acq_rel"})) ||
      failed(isAmong(getScope(), {"cta", "gpu", "sys"})))
    return failure();
  const bool exchanges = getKind() == "exchange";
  if (getExpected() && (!exchanges || getExpected().getType() != getType()))
    return emitOpError("can expect a value only in an exchange, and of the result's type");
  const Type element = elementOf(getType());
  const int64_t bytes = elementBytes(element);
  const bool exists = exchanges           ? bytes >= (getExpected() ? 2 : 4)
                      : element.isFloat() ? getKind() == "add"
                                          : bytes >= 4;
  if (!exists) return emitOpError() << "has no '" << getKind() << "' of " << element;
  return verifyAccess(*this, getBase(), getOffsets(), getMask(), getType());
}

LogicalResult CopyOp::verify() {
  if (failed(verifyShared(*this, "a buffer", getBuffer().getType()))) return failure();
  return verifyAccess(*this, getBase(), getOffsets(), getMask(), getBuffer().getType());
}

LogicalResult DescriptorOp::verify() {
  const size_t rank = getType().getShape().size();
  if (getNumOperands() != 1 + 2 * rank)
    return emitOpError() << "needs " << rank << " sizes and as many strides";
  if (elementOf(getBase().getType()) != getType().getElementType())
    return emitOpError() << "cannot make " << getType() << " from " << getBase().getType();
  return success();
}

LogicalResult DescriptorLoadOp::verify() {
  return verifyBoxAccess(*this, getDescriptor().getType(), getCoordinates(), getType());
}

LogicalResult DescriptorStoreOp::verify() {
  return verifyBoxAccess(*this, getDescriptor().getType(), getCoordinates(), getValue().getType());
}

LogicalResult DescriptorGatherOp::verify() {
  const DescriptorType descriptor = getDescriptor().getType();
  const RankedTensorType rows = getRows().getType();
  if (descriptor.getShape().size() != 2 || descriptor.getShape()[0] != 1)
    return emitOpError() << "needs a box that is one row of a matrix, not " << descriptor;
  if (rows.getRank() != 1 || !rows.getElementType().isInteger(32))
    return emitOpError() << "needs a list of i32 rows, not " << rows;
  return expect(*this, "a result", getType(), {rows.getDimSize(0), descriptor.getShape()[1]},
                descriptor.getElementType());
}

LogicalResult ReduceOp::verifyRegions() { return verifyCombining(*this, getAxis(), true); }
LogicalResult ScanOp::verifyRegions() { return verifyCombining(*this, getAxis(), false); }

LogicalResult EncodeOp::verify() {
  return verifyConversion(*this, getFormat(), getInput().getType());
}

LogicalResult DecodeOp::verify() { return verifyConversion(*this, getFormat(), getType()); }

LogicalResult DotOp::verify() {
  if (getTf32() && !elementOf(getA().getType()).isF32())
    return emitOpError() << "can use tf32 only for f32, not " << getA().getType();
  return verifyProduct(*this, getScales());
}

LogicalResult WgmmaOp::verify() {
  return success(succeeded(verifyShared(*this, "a left side", getA().getType())) &&
                 succeeded(verifyShared(*this, "a right side", getB().getType())) &&
                 succeeded(verifyProduct(*this)));
}

LogicalResult WgmmaWaitOp::verify() {
  if (!llvm::equal(getOperandTypes(), getResultTypes()))
    return emitOpError("needs results of its inputs' types");
  return success();
}

LogicalResult Tcgen05MmaOp::verify() {
  if (!getAccumulator().getType().getInTensorMemory())
    return emitOpError() << "accumulates in tensor memory, not " << getAccumulator().getType();
  if (failed(verifyShared(*this, "a right side", getB().getType()))) return failure();
  for (const Type scales : getScales().getTypes()) {
    if (!cast<BufferType>(scales).getInTensorMemory())
      return emitOpError() << "needs scales in tensor memory, not " << scales;
  }
  return verifyProduct(*this, getScales());
}

LogicalResult Tcgen05CopyOp::verify() {
  const BufferType from = getFrom().getType();
  if (from.getInTensorMemory() || from.getShape().size() != 2 ||
      !getTo().getType().getInTensorMemory())
    return emitOpError("copies a matrix from shared memory to tensor memory");
  return expect(*this, "a target", getTo().getType(),
                {from.getShape()[0], from.getShape()[1] * (getScales() ? kScaleCopies : 1)},
                from.getElementType());
}

LogicalResult AllocOp::verify() {
  if (getType().getInTensorMemory() && !getType().isRowMajor())
    return emitOpError("cannot choose the steps of tensor memory");
  return success();
}

LogicalResult SlotOp::verify() {
  const int64_t slots = getRing().getType().getSlots();
  if (slots == 0) return emitOpError() << "needs a ring, not " << getRing().getType();
  if (APInt index; matchPattern(getIndex(), m_ConstantInt(&index)) && index.uge(slots))
    return emitOpError() << "takes slot " << index.getSExtValue() << " of " << slots;
  return success();
}

LogicalResult ReadOp::verify() {
  const BufferType buffer = getBuffer().getType();
  return expect(*this, "a result", getType(), buffer.getShape(), buffer.getElementType());
}

LogicalResult WriteOp::verify() {
  const BufferType buffer = getBuffer().getType();
  const RankedTensorType tile = getValue().getType();
  const auto column = static_cast<int64_t>(getColumn());
  SmallVector<int64_t> shape(buffer.getShape());
  if (column < 0 || column % shape.back() != 0 || column >= tile.getShape().back())
    return emitOpError() << "has no window of " << shape.back() << " columns at " << column;
  if (!buffer.getInTensorMemory() && shape.size() == 2)
    shape.back() = std::max(shape.back(), tile.getShape().back());
  return expect(*this, "a tile", tile, shape, buffer.getElementType());
}

}  // namespace heddle::tile
