#include "tests/emulator/memory.h"

#include <new>
#include <utility>

#include "tests/emulator/fault.h"

namespace heddle::emulator {

void poison(void* data, size_t size) {
  auto* bytes = static_cast<uint8_t*>(data);
  for (size_t i = 0; i < size; ++i) bytes[i] = i % 2 ? 0x7f : 0xff;
}

uint64_t Memory::allocate(int device, uint64_t size) {
  std::unique_ptr<std::byte[]> data(new (std::nothrow) std::byte[size]);
  if (!data) fail(Code::kOutOfMemory, "the host cannot spare {} bytes", size);
  poison(data.get(), size);
  // An address comes back only long after it was freed, so that a stale one is recognized.
  constexpr size_t kQuarantine = 1 << 14;
  uint64_t index = allocations_.size();
  if (freed_.size() > kQuarantine) {
    index = freed_.front();
    freed_.pop_front();
  } else {
    allocations_.emplace_back();
  }
  allocations_[index] = {std::move(data), size, device, ++serials_};
  bytesInUse_[device] += size;
  return baseOf(index);
}

void Memory::free(uint64_t address) {
  uint64_t index = (address >> kIndexShift) - kFirstIndex;
  if (index >= allocations_.size() || address != baseOf(index) || !allocations_[index].data) {
    fail(Code::kInvalidValue, "{:#x} is not the start of a live allocation", address);
  }
  bytesInUse_[allocations_[index].device] -= allocations_[index].size;
  allocations_[index] = {};
  freed_.push_back(index);
}

std::string Memory::describe(const std::byte* data) const {
  for (const Allocation& allocation : allocations_) {
    auto offset =
        reinterpret_cast<uint64_t>(data) - reinterpret_cast<uint64_t>(allocation.data.get());
    if (offset < allocation.size) {
      return fmt::format("offset {} of an allocation of {}", offset, allocation.size);
    }
  }
  return "an address of pinned memory";
}

void Memory::pin(void* data, uint64_t size) {
  if (isPinned(data)) fail(Code::kInvalidValue, "the memory is already pinned");
  pinned_[reinterpret_cast<uint64_t>(data)] = size;
}

void Memory::unpin(void* data) {
  if (!pinned_.erase(reinterpret_cast<uint64_t>(data))) {
    fail(Code::kInvalidValue, "the address is not the start of pinned memory");
  }
}

uint64_t Memory::pinnedBytesFrom(uint64_t address) const {
  auto range = pinned_.upper_bound(address);
  if (range == pinned_.begin()) return 0;
  --range;
  uint64_t end = range->first + range->second;
  return address < end ? end - address : 0;
}

bool Memory::isPinned(const void* data) const {
  return pinnedBytesFrom(reinterpret_cast<uint64_t>(data)) > 0;
}

std::optional<Memory::Owner> Memory::ownerOf(uint64_t address) const {
  uint64_t index = (address >> kIndexShift) - kFirstIndex;
  if (index >= allocations_.size() || address - baseOf(index) >= allocations_[index].size) {
    return std::nullopt;
  }
  return Owner{allocations_[index].device, allocations_[index].serial};
}

std::byte* Memory::unusual(uint64_t address, uint64_t size, int device) const {
  if (pinnedBytesFrom(address) >= size) return reinterpret_cast<std::byte*>(address);
  uint64_t index = (address >> kIndexShift) - kFirstIndex;
  if (index >= allocations_.size()) {
    fail(Code::kIllegalAddress, "out of bounds: {} bytes at {:#x} are in no allocation", size,
         address);
  }
  const Allocation& allocation = allocations_[index];
  if (!allocation.data) {
    fail(Code::kIllegalAddress, "out of bounds: {:#x} is in an allocation that was freed", address);
  }
  uint64_t offset = address - baseOf(index);
  if (offset >= allocation.size || size > allocation.size - offset) {
    fail(Code::kIllegalAddress, "out of bounds: {} bytes at offset {} of a global allocation of {}",
         size, static_cast<int64_t>(offset), allocation.size);
  }
  if (device != kAnyDevice && device != allocation.device) {
    fail(Code::kIllegalAddress, "out of bounds: device {} has no access to memory of device {}",
         device, allocation.device);
  }
  return allocation.data.get() + offset;
}

}  // namespace heddle::emulator
