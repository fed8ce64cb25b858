// Global memory. Device addresses are not host addresses: their high bits number the allocation,
// so every access is checked against the exact size that was asked for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace heddle::emulator {

inline constexpr int kMaxDevices = 8;

/// Fills memory with bytes that are a NaN in every float type and far from zero in every integer
/// type wider than a byte.
void poison(void* data, size_t size);

class Memory {
 public:
  static constexpr int kIndexShift = 40;
  /// Smaller indexes belong to host addresses, and to the windows of generic addressing.
  static constexpr uint64_t kFirstIndex = 256;
  /// For accesses that are not a kernel's, which reach every device.
  static constexpr int kAnyDevice = -1;

  static bool isDeviceAddress(uint64_t address) { return address >> kIndexShift >= kFirstIndex; }

  uint64_t allocate(int device, uint64_t size);
  void free(uint64_t address);
  uint64_t bytesInUse(int device) const { return bytesInUse_[device]; }

  /// Says where a host address that `at` has returned lies, for a report.
  std::string describe(const std::byte* data) const;

  void pin(void* data, uint64_t size);
  void unpin(void* data);
  bool isPinned(const void* data) const;

  struct Owner {
    int device;
    uint64_t serial;  ///< No other allocation has had it.
  };
  std::optional<Owner> ownerOf(uint64_t address) const;

  /// Where [address, address + size) lies on the host. Faults if `device` cannot reach all of it.
  std::byte* at(uint64_t address, uint64_t size, int device) const {
    uint64_t index = (address >> kIndexShift) - kFirstIndex;
    if (index < allocations_.size()) {
      const Allocation& allocation = allocations_[index];
      uint64_t offset = address - baseOf(index);
      if (allocation.device == device && offset < allocation.size &&
          size <= allocation.size - offset) {
        return allocation.data.get() + offset;
      }
    }
    return unusual(address, size, device);
  }

 private:
  struct Allocation {
    std::unique_ptr<std::byte[]> data;
    uint64_t size = 0;  ///< Zero once freed.
    int device = 0;
    uint64_t serial = 0;
  };

  /// Aligned no more than the driver promises, and just below a carry out of the low 32 bits.
  static uint64_t baseOf(uint64_t index) {
    return ((index + kFirstIndex) << kIndexShift) + (uint64_t{1} << 32) - 256;
  }

  std::byte* unusual(uint64_t address, uint64_t size, int device) const;
  uint64_t pinnedBytesFrom(uint64_t address) const;

  std::vector<Allocation> allocations_;
  std::deque<uint64_t> freed_;
  std::map<uint64_t, uint64_t> pinned_;
  uint64_t bytesInUse_[kMaxDevices] = {};
  uint64_t serials_ = 0;
};

}  // namespace heddle::emulator
