#include "compiler/gpu/layout/products.h"

#include "compiler/dialects/tile/formats.h"

namespace heddle::gpu {

using namespace mlir;
using tile::elementBytes;
using tile::shapeOf;

namespace {

constexpr int kGroupWarps = 4;
/// Of a block of scales: the steps of its 4 columns, and of its 128 rows.
constexpr std::array<int64_t, 2> kScaleColumnSteps = {1, 2};
constexpr std::array<int64_t, 7> kScaleRowSteps = {16, 32, 64, 128, 256, 4, 8};
constexpr int64_t kScaleBlockBytes = 512;

/// The scales are whole blocks, with room beside the sums.
bool fitsScales(const tile::Formats& formats, ArrayRef<int64_t> shape) {
  return formats.block == 0 || (formats.depth >= 4 * formats.block && shape[1] >= 128 &&
                                shape[0] / 128 * shape[1] <= 256);
}

bool isAccurateF32(tile::DotOp dot) {
  return tile::elementOf(dot.getA().getType()).isF32() && !dot.getTf32();
}

/// Four lanes share a row, in pairs of columns, and the lanes cover eight rows.
SmallVector<uint32_t> accumulatorLanes(uint32_t columns) {
  return {2, 4, columns, 2 * columns, 4 * columns};
}

bool doublesFrom(ArrayRef<int64_t> steps, int64_t first) {
  for (const auto [bit, step] : llvm::enumerate(steps)) {
    if (step != first << bit) return false;
  }
  return true;
}

}  // namespace

bool fitsWgmma(tile::DotOp dot, int warps) {
  const std::optional<tile::Formats> formats = tile::Formats::of(dot);
  if (formats && (formats->block != 0 || !formats->isNative())) return false;
  return !isAccurateF32(dot) && warps >= kGroupWarps && dot.getType().getDimSize(0) >= 64;
}

bool fitsTcgen05(tile::DotOp dot, int warps) {
  const ArrayRef<int64_t> shape = dot.getType().getShape();
  const std::optional<tile::Formats> formats = tile::Formats::of(dot);
  if (formats && !(formats->isNative() && fitsScales(*formats, shape))) return false;
  return !isAccurateF32(dot) && warps >= kGroupWarps && (shape[0] == 128 || shape[0] == 256) &&
         shape[1] >= 16 && shape[0] / 128 * shape[1] <= 512;
}

bool comesFromProduct(Value tile) {
  llvm::SetVector<Value> sources;
  sources.insert(tile);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation* op = sources[next].getDefiningOp();
    if (isa_and_nonnull<tile::DotOp, tile::WgmmaWaitOp>(op)) return true;
    if (op != nullptr && op->hasTrait<OpTrait::Elementwise>())
      sources.insert(op->operand_begin(), op->operand_end());
  }
  return false;
}

std::optional<MatrixLayout> matrixLayoutOf(tile::BufferType operand, Side side) {
  if (operand.getInTensorMemory() || operand.getSwizzle() == 0) return std::nullopt;
  const int64_t bytes = elementBytes(operand);
  const int64_t swizzle = operand.getSwizzle();
  const ArrayRef<int64_t> inner = operand.stepsOf(side == Side::kA ? 1 : 0);
  const ArrayRef<int64_t> outer = operand.stepsOf(side == Side::kA ? 0 : 1);
  const auto bitsIn = [&](int64_t width) { return llvm::Log2_64(width / bytes); };
  // An instruction reads 32 bytes along K, in groups of eight rows.
  if (doublesFrom(inner.take_front(bitsIn(32)), bytes) && doublesFrom(outer, swizzle))
    return MatrixLayout{true, 16, 8 * swizzle};
  if (bytes != 2 || !doublesFrom(inner, swizzle) ||
      !doublesFrom(outer.take_front(bitsIn(swizzle)), bytes))
    return std::nullopt;
  const ArrayRef<int64_t> slabs = outer.drop_front(std::min<size_t>(bitsIn(swizzle), outer.size()));
  const int64_t leading = slabs.empty() ? swizzle << inner.size() : slabs.front();
  if (!doublesFrom(slabs, leading)) return std::nullopt;
  return MatrixLayout{false, leading, 8 * swizzle};
}

tile::BufferType scaleBufferOf(Type scales) {
  const ArrayRef<int64_t> shape = shapeOf(scales);
  SmallVector<int64_t> steps(kScaleColumnSteps.begin(), kScaleColumnSteps.end());
  int64_t next = kScaleBlockBytes;
  for (; steps.size() < llvm::Log2_64(shape[1]); next *= 2) steps.push_back(next);
  llvm::append_range(steps, kScaleRowSteps);
  for (; std::ssize(steps) < tile::indexBits(shape); next *= 2) steps.push_back(next);
  return tile::BufferType::get(scales.getContext(), false, shape, tile::elementOf(scales), 0, steps,
                               0);
}

bool holdsScales(tile::BufferType buffer) {
  return !buffer.getInTensorMemory() && buffer.getSwizzle() == 0 &&
         buffer.stepsOf(0).take_front(kScaleRowSteps.size()) == ArrayRef(kScaleRowSteps) &&
         buffer.stepsOf(1).take_front(kScaleColumnSteps.size()) == ArrayRef(kScaleColumnSteps);
}

SmallVector<OpOperand*, 4> factorsOf(tile::DotOp dot) {
  SmallVector<OpOperand*, 4> factors = {&dot.getAMutable(), &dot.getBMutable()};
  for (OpOperand& scales : dot.getScalesMutable()) factors.push_back(&scales);
  return factors;
}

bool isScale(OpOperand& use) {
  return isa<tile::DotOp>(use.getOwner()) && use.getOperandNumber() > 2;
}

bool goesToTensorMemory(OpOperand& use) {
  auto dot = dyn_cast<tile::DotOp>(use.getOwner());
  return dot && dot.getAInTensorMemory() && &use == &dot.getAMutable();
}

bool isReadable(tile::BufferType buffer, OpOperand& factor) {
  if (isScale(factor)) return holdsScales(buffer);
  const std::optional<MatrixLayout> layout =
      matrixLayoutOf(buffer, factor.getOperandNumber() == 0 ? Side::kA : Side::kB);
  return layout && (layout->isKMajor || !goesToTensorMemory(factor));
}

tile::BufferType tensorBufferOf(OpOperand& factor) {
  const Type type = factor.get().getType();
  return tile::BufferType::tensorMemory(
      {shapeOf(type)[0], shapeOf(type)[1] * (isScale(factor) ? tile::kScaleCopies : 1)},
      tile::elementOf(type));
}

bool isView(Operation* op) {
  return isa_and_nonnull<tile::TransposeOp, tile::ReshapeOp, tile::SliceOp>(op);
}

Value applyView(ImplicitLocOpBuilder& builder, Operation* view, Value input) {
  const ArrayRef<int64_t> shape = shapeOf(view->getResult(0).getType());
  if (auto transpose = dyn_cast<tile::TransposeOp>(view))
    return tile::TransposeOp::create(builder, input, transpose.getPermutation());
  if (auto slice = dyn_cast<tile::SliceOp>(view))
    return tile::SliceOp::create(builder, input, slice.getOffsets(), shape);
  return tile::ReshapeOp::create(builder, input, shape);
}

tile::BufferType applyView(Operation* view, tile::BufferType input) {
  const ArrayRef<int64_t> shape = shapeOf(view->getResult(0).getType());
  if (auto transpose = dyn_cast<tile::TransposeOp>(view))
    return input.transposed(transpose.getPermutation());
  return isa<tile::SliceOp>(view) ? input.sliced(shape) : input.reshaped(shape);
}

RegisterLayout mmaLayout(ArrayRef<int64_t> shape, int warps, bool byRows) {
  SmallVector<uint32_t> order = accumulatorLanes(shape[1]);
  // Halves one warp's part, keeping it near square, since its sides are what the warp must load.
  for (int64_t rows = shape[0], columns = shape[1]; rows > 16 || columns > 8;) {
    const bool cutsRows = rows > 16 && (byRows || rows >= columns);
    order.push_back(cutsRows ? (rows /= 2) * shape[1] : columns /= 2);
  }
  return RegisterLayout::spread(tile::indexBits(shape), order, warps);
}

RegisterLayout wgmmaLayout(ArrayRef<int64_t> shape, int warps) {
  SmallVector<uint32_t> order = accumulatorLanes(shape[1]);
  order.push_back(16 * shape[1]);
  order.push_back(32 * shape[1]);
  for (int64_t rows = shape[0] / 2; rows >= 64; rows /= 2) order.push_back(rows * shape[1]);
  for (int64_t columns = shape[1] / 2; columns >= 16; columns /= 2) order.push_back(columns);
  return RegisterLayout::spread(tile::indexBits(shape), order, warps);
}

bool isMmaLayout(const RegisterLayout& layout, ArrayRef<int64_t> shape) {
  return layout.lanes() == LinearMap(accumulatorLanes(shape[1])) &&
         (layout.warps().mask() & (1 | 8 * shape[1])) == 0;
}

RegisterLayout operandLayout(const RegisterLayout& accumulator, ArrayRef<int64_t> shape,
                             Type operand, Side side) {
  const uint32_t word = 4 / elementBytes(operand);
  const uint32_t row = shapeOf(operand)[1];
  RegisterLayout layout{tile::indexBits(shapeOf(operand)),
                        side == Side::kA ? LinearMap({word, 2 * word, row, 2 * row, 4 * row})
                                         : LinearMap({word * row, 2 * word * row, 1, 2, 4})};
  for (const uint32_t distance : accumulator.threads.bases().drop_front(kLaneBits))
    layout.threads.push_back(side == Side::kA ? distance / shape[1] * row : distance % shape[1]);
  return layout;
}

RegisterLayout tensorMemoryLayout(tile::BufferType buffer, int warps) {
  const ArrayRef<int64_t> shape = buffer.getShape();
  SmallVector<uint32_t> order(LinearMap::onto(maskOf(shape, 0)).bases());
  for (int64_t columns = shape[1] / 2; columns * elementBytes(buffer) >= 4; columns /= 2)
    order.push_back(columns);
  return RegisterLayout::spread(tile::indexBits(shape), order, warps);
}

}  // namespace heddle::gpu
