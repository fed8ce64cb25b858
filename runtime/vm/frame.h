// Everything that a running function reads and writes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/module/bytecode.h"
#include "core/types/shape.h"
#include "runtime/vm/slot.h"

namespace heddle::runtime {

/// The type in which slots hold elements of `type`.
constexpr ElementType storedType(ElementType type) {
  return type == ElementType::kString ? ElementType::kUInt32 : type;
}

struct Frame {
  /// The `bytes` bytes at the two-word `address`, if its slot has them.
  Result<std::span<std::byte>> locate(const uint32_t* address, int64_t bytes) const {
    const Slot& slot = slots[address[0]];
    const auto offset = static_cast<size_t>(registers[address[1]]);
    if (!slot.isBacked() || offset > slot.size() ||
        static_cast<size_t>(bytes) > slot.size() - offset) {
      return failure(StatusCode::kInternal, "the bytecode reaches outside slot {}", address[0]);
    }
    return std::span(slot.data() + offset, bytes);
  }

  /// Sizes a growable slot.
  Status reserve(Device& device, uint32_t index, int64_t bytes) {
    if (bytes < 0) return invalidArgument("a tensor would have a negative size");
    Slot& slot = slots[index];
    HEDDLE_TRY(slot.resize(device, bytes));
    if (slot.isBacked()) return {};
    return invalidArgument("output {} needs {} bytes, but its buffer has {}",
                           index - layout.output(0), bytes, slot.capacity());
  }

  bytecode::SlotLayout layout;
  std::vector<int64_t> registers;
  std::vector<Slot> slots;
  std::vector<int64_t> outputDims;  ///< Of all the outputs, in order.
  uint32_t pc = 0;
};

}  // namespace heddle::runtime
