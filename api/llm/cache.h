// The memory in which one sequence keeps its keys, values and recurrent states.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/function_ref.h"
#include "core/base/status.h"
#include "runtime/devices/device.h"

namespace heddle::llm {

/// Where one state lies. Its contents are opaque, but for which bytes belong to which position.
struct StateLayout {
  size_t offset = 0;
  size_t bytes = 0;
  /// The extent of the time axis, or 0 if every token changes all of it.
  int64_t slots = 0;
  size_t rowBytes = 0;      ///< Of the axes after the time axis.
  bool isNarrowed = false;  ///< From float32 to float16.
  /// How many positions of a narrowed state take turns element by element, and not row by row.
  int64_t block = 1;
};

/// Starts as zeros. On the host, a page takes memory only once it is written. A device with memory
/// of its own holds all of it.
class Cache {
 public:
  /// `layouts` are in the order of their offsets.
  static Result<Cache> create(std::vector<StateLayout> layouts,
                              std::shared_ptr<runtime::Device> device);

  std::span<std::byte> state(size_t index) const;

  /// Whether a cache of `length` tokens still has all that it had after the first `kept`.
  bool canTruncate(int64_t length, int64_t kept) const;

  /// A copy of the first `kept` tokens of a cache that holds `length`, which can be truncated so.
  Result<Cache> copy(int64_t length, int64_t kept) const;

  /// Whether a state is narrowed, and has an infinity or a NaN at the positions [begin, end).
  bool overflows(size_t state, int64_t begin, int64_t end) const;

  /// Makes a cache of `length` tokens one of the first `kept`, as if the others had never been
  /// written. Gives false if they have overwritten something, or the device fails.
  bool truncate(int64_t length, int64_t kept);

 private:
  size_t size() const;
  /// Runs `work` on a queue of the device, and waits for it.
  Status onDevice(FunctionRef<Status(runtime::Queue&)> work) const;

  std::shared_ptr<runtime::Device> device_;
  std::vector<StateLayout> layouts_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace heddle::llm
