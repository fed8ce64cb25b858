// Communication between devices, as a module describes it.
//
// Every collective is one operation, an exchange of boxes. Each device of one mesh holds a block
// of a tensor, and each device of another, or of the same, wants a box of it. That covers uneven
// blocks, halos of any width and changes of mesh, and moves no element that is not wanted.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/types/element_type.h"

namespace heddle {

/// What people call an exchange. It does not change the meaning. Modules store these values.
enum class CollectiveKind : uint8_t {
  kAllReduce = 0,
  kAllGather = 1,
  kReduceScatter = 2,
  kAllToAll = 3,
  kPermute = 4,
  kHalo = 5,
  kSend = 6,  ///< From one mesh to another.
};
inline constexpr int kCollectiveKindCount = 7;

/// Modules store these values. Integers wrap. On booleans, kSum and kMax are "or".
enum class CollectiveReduction : uint8_t { kSum = 0, kProduct = 1, kMin = 2, kMax = 3 };
inline constexpr int kCollectiveReductionCount = 4;

constexpr std::string_view nameOf(CollectiveKind kind) {
  constexpr std::array<std::string_view, kCollectiveKindCount> kNames = {
      "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute", "halo", "send"};
  return kNames[static_cast<size_t>(kind)];
}

/// One dimension of an exchange. Buffers are dense and row-major.
struct ExchangeDim {
  int64_t size = 0;  ///< Of the whole tensor.
  /// Member i along `fromAxes` holds [i * fromBlock, + fromBlock), as far as that is below `size`.
  int64_t fromBlock = 0;
  /// Member j along `toAxes` gets [j * toStep + toOffset, + toLength). Step and offset may be
  /// negative.
  int64_t toStep = 0;
  int64_t toOffset = 0;
  int64_t toLength = 0;

  bool operator==(const ExchangeDim&) const = default;
};
inline constexpr int kExchangeDimWords = 5;

/// A place where the bytecode communicates. All devices of both meshes start it equally often, so
/// between meshes its index is the step id that pairs a send with its receive.
///
/// A box comes from the holder that has the receiver's coordinates on the axes that are neither in
/// `fromAxes` nor in `reducedAxes`. Between meshes, those holders share the receivers out.
struct CollectiveSite {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  uint32_t fromMesh = 0;  ///< Among Program::meshes.
  uint32_t toMesh = 0;
  /// For each dimension, the mesh axes that split it, the slowest first.
  std::vector<std::vector<int>> fromAxes;
  std::vector<std::vector<int>> toAxes;
  /// The holders along these axes of `fromMesh` are combined, in the same order for everyone.
  std::vector<int> reducedAxes;
  CollectiveReduction reduction = CollectiveReduction::kSum;
  ElementType type = ElementType::kFloat32;  ///< Of whole bytes.
  uint64_t fill = 0;                         ///< The bits of the elements outside the tensor.

  // For people.
  int64_t bytes = 0;  ///< The most that one device gets from others; 0 if symbols decide that.
  std::string cause;  ///< The source operator.
  std::string from;   ///< The layouts before and after.
  std::string to;
};

/// What one device does in a run of the first entry point, at its declared shapes.
struct DeviceLoad {
  int64_t macs = 0;
  int64_t weightBytes = 0;
  int64_t arenaBytes = 0;
};

}  // namespace heddle
