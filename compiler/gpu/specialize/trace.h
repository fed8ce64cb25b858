// Runs the scalar control of one partition, and lists what it does to barriers and shared buffers.
#pragma once

#include "compiler/dialects/tile/async.h"
#include "core/base/status.h"

namespace heddle::gpu {

/// One slot of a buffer, or one barrier of an array.
using Place = std::pair<mlir::Value, int64_t>;

/// The part of a slot that a view covers: the addresses that differ from `start` only in `bits`.
struct Area {
  bool overlaps(const Area& other) const {
    return ((start ^ other.start) & ~(bits | other.bits)) == 0;
  }
  bool covers(const Area& other) const { return (other.bits & ~bits) == 0 && overlaps(other); }

  Place slot;
  int64_t start = 0;
  int64_t bits = 0;
};

struct Event {
  mlir::Operation* op = nullptr;
  Place barrier;
  int64_t parity = 0;
  llvm::SmallVector<Area, 3> reads;
  Area written;
};

/// Settles what only a launch would know: how often loops run, and which way branches go. Equal
/// questions get equal answers, in whichever partition they are asked.
struct Scenario {
  /// For every loop whose bounds are unknown or far apart. If empty, each gets its own count.
  std::optional<int64_t> trips;
  /// Enough to go around the deepest ring.
  int64_t manyTrips = 0;
  uint64_t seed = 0;
};

Result<std::vector<Event>> traceOf(mlir::Region& partition, const Scenario& scenario);

/// Such as "tile.wait on line 12".
std::string describe(mlir::Operation* op);

}  // namespace heddle::gpu
