// The algebra of layouts. Every tile has 2^n elements, so an index is a vector of n bits, and each
// layout in use is a linear map of such vectors over GF(2), where addition is exclusive or.
#pragma once

#include <bit>
#include <cstdint>

#include "compiler/dialects/tile/dialect.h"

namespace heddle::gpu {

class LinearMap {
 public:
  LinearMap() = default;
  /// `bases[i]` is the image of bit i.
  explicit LinearMap(llvm::ArrayRef<uint32_t> bases) : bases_(bases) {}
  /// Spreads its argument over the bits of `mask`, in order.
  static LinearMap onto(uint32_t mask);

  uint32_t operator()(uint32_t x) const;
  uint32_t operator[](int bit) const { return bases_[bit]; }
  llvm::ArrayRef<uint32_t> bases() const { return bases_; }
  int bits() const { return static_cast<int>(bases_.size()); }
  void push_back(uint32_t basis) { bases_.push_back(basis); }
  /// The bits that some image has.
  uint32_t mask() const;
  /// The bits of the argument that have no effect.
  uint32_t ignoredBits() const;
  /// x -> next(this(x)).
  LinearMap then(const LinearMap& next) const;
  /// The same map, with only these bits of each image.
  LinearMap masked(uint32_t mask) const;
  /// Whether each bit that this map does not ignore has the same image in `other`.
  bool agreesWith(const LinearMap& other) const;
  /// For a map whose bases are distinct bits or 0: takes an image of `bits` bits back to the least
  /// argument that gives it, and ignores the bits outside `mask()`.
  LinearMap inverse(int bits) const;

  bool operator==(const LinearMap&) const = default;

 private:
  llvm::SmallVector<uint32_t, 20> bases_;
};

inline constexpr int kLaneBits = 5;
inline constexpr int kWarpLanes = 1 << kLaneBits;
/// The most that one thread moves at once, and one pass through the banks of shared memory.
inline constexpr int64_t kVectorBytes = 16;
inline constexpr int64_t kLineBytes = 128;

/// A tile in registers: thread t's register r holds the element `threads(t) ^ registers()(r)`.
struct RegisterLayout {
  /// Of a tile with a layout. A scalar has one element, which all `warps` hold.
  static RegisterLayout of(mlir::Type type, int warps);
  /// Gives the lanes, then the warps, the index bits in `order`; those left without hold copies.
  static RegisterLayout spread(int bits, llvm::ArrayRef<uint32_t> order, int warps);

  tile::LayoutAttr attribute(mlir::MLIRContext* context) const;
  LinearMap lanes() const { return LinearMap(threads.bases().take_front(kLaneBits)); }
  LinearMap warps() const { return LinearMap(threads.bases().drop_front(kLaneBits)); }
  uint32_t registerMask() const { return ((1U << bits) - 1) & ~threads.mask(); }
  LinearMap registers() const { return LinearMap::onto(registerMask()); }
  uint32_t registerCount() const { return 1U << std::popcount(registerMask()); }
  /// The register that holds `element` in the threads that have it.
  uint32_t registerOf(uint32_t element) const;
  /// The layout of a tile with `newBits` that `map` takes these indices to.
  RegisterLayout through(const LinearMap& map, int newBits) const {
    return {newBits, threads.then(map)};
  }

  bool operator==(const RegisterLayout&) const = default;

  int bits = 0;       ///< Of a row-major index.
  LinearMap threads;  ///< From a thread's number among the warps that share the tile.
};

/// The width of an index into a tile; 0 for a scalar.
inline int bitsOf(mlir::Value tile) { return tile::indexBits(tile::shapeOf(tile.getType())); }
/// The bits of a row-major index that one dimension takes.
uint32_t maskOf(llvm::ArrayRef<int64_t> shape, int64_t dimension);
/// From an index into the result of a broadcast, reshape, transpose or slice to the one that it
/// reads, less `sourceStart`.
LinearMap sourceMap(mlir::Operation* rearrangement);
uint32_t sourceStart(mlir::Operation* rearrangement);
/// The distance in bytes, before swizzling, at which the slice of a buffer starts.
int64_t startOf(tile::SliceOp slice);
/// From an index to the distance in bytes from the buffer's start, after swizzling.
LinearMap addressMap(tile::BufferType buffer);
/// The hardware's permutation of the 16-byte pieces in rows of `swizzle` bytes.
inline uint32_t swizzled(uint32_t address, uint32_t swizzle) {
  return swizzle == 0 ? address : address ^ ((address >> 3) & (swizzle - 16));
}

}  // namespace heddle::gpu
