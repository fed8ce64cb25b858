#include "compiler/gpu/layout/linear_map.h"

namespace heddle::gpu {

using namespace mlir;

LinearMap LinearMap::onto(uint32_t mask) {
  LinearMap map;
  for (; mask != 0; mask &= mask - 1) map.push_back(mask & -mask);
  return map;
}

uint32_t LinearMap::operator()(uint32_t x) const {
  uint32_t image = 0;
  for (; x != 0; x &= x - 1) image ^= bases_[std::countr_zero(x)];
  return image;
}

uint32_t LinearMap::mask() const {
  uint32_t mask = 0;
  for (const uint32_t basis : bases_) mask |= basis;
  return mask;
}

uint32_t LinearMap::ignoredBits() const {
  uint32_t ignored = 0;
  for (int bit = 0; bit < bits(); ++bit) ignored |= bases_[bit] == 0 ? 1U << bit : 0;
  return ignored;
}

LinearMap LinearMap::then(const LinearMap& next) const {
  LinearMap map;
  for (const uint32_t basis : bases_) map.push_back(next(basis));
  return map;
}

LinearMap LinearMap::masked(uint32_t mask) const {
  LinearMap map;
  for (const uint32_t basis : bases_) map.push_back(basis & mask);
  return map;
}

bool LinearMap::agreesWith(const LinearMap& other) const {
  for (int bit = 0; bit < bits(); ++bit) {
    if (bases_[bit] != 0 && bases_[bit] != other[bit]) return false;
  }
  return true;
}

LinearMap LinearMap::inverse(int bits) const {
  LinearMap map;
  map.bases_.resize(bits);
  for (int bit = 0; bit < this->bits(); ++bit) {
    if (bases_[bit] != 0) map.bases_[std::countr_zero(bases_[bit])] = 1U << bit;
  }
  return map;
}

RegisterLayout RegisterLayout::of(Type type, int warps) {
  auto tile = dyn_cast<RankedTensorType>(type);
  if (!tile) return spread(0, {}, warps);
  auto attribute = cast<tile::LayoutAttr>(tile.getEncoding());
  RegisterLayout layout{tile::indexBits(tile.getShape())};
  for (const int64_t distance : attribute.getLanes()) layout.threads.push_back(distance);
  for (const int64_t distance : attribute.getWarps()) layout.threads.push_back(distance);
  return layout;
}

RegisterLayout RegisterLayout::spread(int bits, ArrayRef<uint32_t> order, int warps) {
  RegisterLayout layout{bits};
  for (size_t bit = 0; bit < kLaneBits + llvm::Log2_32(warps); ++bit)
    layout.threads.push_back(bit < order.size() ? order[bit] : 0);
  return layout;
}

tile::LayoutAttr RegisterLayout::attribute(MLIRContext* context) const {
  const SmallVector<int64_t> distances(threads.bases());
  return tile::LayoutAttr::get(context, ArrayRef(distances).take_front(kLaneBits),
                               ArrayRef(distances).drop_front(kLaneBits));
}

uint32_t RegisterLayout::registerOf(uint32_t element) const {
  uint32_t reg = 0;
  uint32_t bit = 1;
  for (uint32_t mask = registerMask(); mask != 0; mask &= mask - 1, bit <<= 1)
    reg |= (element & mask & -mask) != 0 ? bit : 0;
  return reg;
}

uint32_t maskOf(ArrayRef<int64_t> shape, int64_t dimension) {
  return (shape[dimension] - 1) << tile::indexBits(shape.drop_front(dimension + 1));
}

LinearMap sourceMap(Operation* rearrangement) {
  const ArrayRef<int64_t> from = tile::shapeOf(rearrangement->getOperand(0).getType());
  const ArrayRef<int64_t> to = tile::shapeOf(rearrangement->getResult(0).getType());
  if (auto transpose = dyn_cast<tile::TransposeOp>(rearrangement)) {
    LinearMap map;
    for (const int bit : tile::transposedBits(from, transpose.getPermutation()))
      map.push_back(1U << bit);
    return map;
  }
  if (isa<tile::SliceOp>(rearrangement)) {
    uint32_t inside = 0;
    for (const auto [dimension, size] : llvm::enumerate(to))
      inside |= (size - 1) << tile::indexBits(from.drop_front(dimension + 1));
    return LinearMap::onto(inside);
  }
  uint32_t kept = (1U << tile::indexBits(to)) - 1;
  if (isa<tile::BroadcastOp>(rearrangement)) {
    for (size_t dimension = 0; dimension < to.size(); ++dimension)
      kept &= from[dimension] == 1 ? ~maskOf(to, dimension) : ~0U;
  }
  return LinearMap::onto(kept).inverse(tile::indexBits(to));
}

uint32_t sourceStart(Operation* rearrangement) {
  auto slice = dyn_cast<tile::SliceOp>(rearrangement);
  if (!slice) return 0;
  uint32_t start = 0;
  for (const auto [size, offset] :
       llvm::zip_equal(tile::shapeOf(slice.getInput().getType()), slice.getOffsets()))
    start = start * size + offset;
  return start;
}

int64_t startOf(tile::SliceOp slice) {
  const auto steps = cast<tile::BufferType>(slice.getInput().getType()).getSteps();
  return LinearMap(SmallVector<uint32_t>(steps))(sourceStart(slice));
}

LinearMap addressMap(tile::BufferType buffer) {
  LinearMap map;
  for (const int64_t step : buffer.getSteps()) map.push_back(swizzled(step, buffer.getSwizzle()));
  return map;
}

}  // namespace heddle::gpu
