// The contract between the GPU back end and the CUDA driver: PTX, and how to launch each kernel.
//
// A kernel's parameters are, in order:
//   1. one .u64 for each binding (operands, then results): a global address, aligned to 64 bytes;
//   2. one .s64 for each size;
//   3. if it has scratch, one .u64: the address of block 0's, aligned to 256 bytes;
//   4. one .b8[128], aligned to 64, for each tensor map.
// Blocks and grids extend along x only. A dispatch of no units launches nothing.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"
#include "core/types/element_type.h"

namespace heddle {

/// An integer that the host works out from a dispatch's sizes, as a program for a stack.
struct LaunchValue {
  /// Modules store these values: never renumber them. Division rounds toward zero.
  enum class Op : uint8_t {
    kConstant = 0,  ///< Pushes the operand.
    kSize = 1,      ///< Pushes the size at that position.
    kAdd = 2,
    kSubtract = 3,
    kMultiply = 4,
    kDivide = 5,
    kRemainder = 6,
    kMin = 7,
    kMax = 8,
    kFloorDivide = 9,
  };
  struct Term {
    Op op = Op::kConstant;
    int64_t operand = 0;
    bool operator==(const Term&) const = default;
  };

  static LaunchValue constant(int64_t value) { return {{{Op::kConstant, value}}}; }
  static LaunchValue size(uint32_t position) { return {{{Op::kSize, position}}}; }
  static LaunchValue combine(Op op, LaunchValue left, const LaunchValue& right);

  /// Fails on overflow, a division by zero or a malformed program.
  Result<int64_t> evaluate(std::span<const int64_t> sizes) const;
  bool operator==(const LaunchValue&) const = default;

  std::vector<Term> terms = {Term()};
};

/// A tiled tensor map that the host encodes for each launch. Dimensions are in the hardware's
/// order, innermost first. Reads out of bounds give zeros. Any dimension may be 0.
struct TensorMapRecord {
  uint32_t binding = 0;
  LaunchValue byteOffset;  ///< From the binding; a multiple of 16.
  ElementType type = ElementType::kFloat32;
  std::vector<LaunchValue> dims;         ///< 1 to 5 of them, in elements.
  std::vector<LaunchValue> byteStrides;  ///< Of all but the innermost; multiples of 16.
  std::vector<uint32_t> box;             ///< What one copy moves, in elements.
  uint32_t swizzleBytes = 0;             ///< 0, 32, 64 or 128.

  bool operator==(const TensorMapRecord&) const = default;
};

struct LaunchRecord {
  std::string name;  ///< Of the PTX entry.
  uint32_t bindings = 0;
  uint32_t sizes = 0;
  uint32_t threads = 0;      ///< In a block.
  uint32_t sharedBytes = 0;  ///< Of dynamic shared memory.
  /// Blocks in a cluster. The grid is rounded up to a multiple of it.
  uint32_t clusterBlocks = 1;
  /// The grid has one block for each unit, unless the kernel is persistent. Then it has no more
  /// than the device runs at once, and the kernel steps through its units by the grid's size.
  bool persistent = false;
  /// The most blocks that a multiprocessor can hold for a reason that the driver cannot see, such
  /// as tensor memory; 0 if there is none.
  uint32_t maxResidentBlocks = 0;
  /// Global memory for each block, such as for tensor maps that it builds; a multiple of 128. Its
  /// contents on entry mean nothing.
  uint32_t scratchBytesPerBlock = 0;
  std::vector<TensorMapRecord> tensorMaps;
  /// It waits for the kernel before it by itself, so it may be launched before that one ends.
  bool overlaps = false;
};

/// The code section of an executable whose driver is "cuda".
struct GpuExecutable {
  std::string ptx;
  std::vector<LaunchRecord> kernels;  ///< By the numbers that dispatches use.
  /// The PTX as machine code, for a driver that takes it. May be empty.
  std::string cubin;

  std::string encode() const;
  /// Damage gives kDataLoss; another version of the contract gives kUnsupported.
  static Result<GpuExecutable> decode(Bytes code);
};

}  // namespace heddle
