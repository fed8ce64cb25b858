#include "runtime/cluster/packet.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/base/align.h"

namespace heddle::runtime {
namespace {

/// MPI has the kernel copy a message from one process to another, which pins each page first.
constexpr size_t kHugePageBytes = size_t{2} << 20;
/// Below this, a packet is not worth a share of a huge page.
constexpr size_t kSlabFromBytes = size_t{4} << 10;
/// Larger packets come from moving whole tensors, and would tie up memory for good.
constexpr size_t kLargestKept = size_t{64} << 20;

}  // namespace

int sizeClassOf(size_t payloadBytes) {
  return std::countr_zero(std::bit_ceil(std::max<size_t>(payloadBytes, HEDDLE_MESSAGE_UNIT)));
}

PacketPool::~PacketPool() {
  // A network that was cut off may still be using some.
  if (outstanding_ != 0) return;
  for (void* memory : allocations_) std::free(memory);
}

void* PacketPool::carve(size_t bytes) {
  if (bytes < kSlabFromBytes)
    return allocations_.emplace_back(std::aligned_alloc(alignof(Packet), bytes));
  if (slab_.size() < bytes) {
    const size_t slabBytes = alignUp(bytes, kHugePageBytes);
    void* memory = allocations_.emplace_back(std::aligned_alloc(kHugePageBytes, slabBytes));
    if (memory == nullptr) return nullptr;
    ::madvise(memory, slabBytes, MADV_HUGEPAGE);
    slab_ = {static_cast<std::byte*>(memory), slabBytes};
  }
  return std::exchange(slab_, slab_.subspan(bytes)).data();
}

Result<PacketPointer> PacketPool::take(Address address, size_t bytes) {
  void* memory = nullptr;
  if (bytes <= kLargestKept) {
    const int sizeClass = sizeClassOf(bytes);
    const std::lock_guard lock(mutex_);
    if (std::vector<Packet*>& packets = free_[sizeClass]; !packets.empty()) {
      memory = packets.back();
      packets.pop_back();
    } else {
      memory = carve(sizeof(Packet) + (size_t{1} << sizeClass));
    }
    if (memory != nullptr) ++outstanding_;
  } else if (bytes <= PTRDIFF_MAX / 2) {
    memory = std::aligned_alloc(alignof(Packet), alignUp(sizeof(Packet) + bytes, alignof(Packet)));
  }
  if (memory == nullptr) {
    return failure(StatusCode::kUnavailable, "out of memory for a message of {} bytes", bytes);
  }
  Packet* packet = new (memory) Packet{.address = address, .bytes = bytes};
  // The padding travels too, and must not show what the memory held before.
  std::memset(packet->data() + bytes, 0, packet->wireBytes() - sizeof(Packet) - bytes);
  return adopt(packet);
}

void PacketPool::recycle(Packet* packet) {
  if (packet->home == Packet::Home::kSharedHeap)
    return std::atomic_ref(packet->home).store(Packet::Home::kNone, std::memory_order_release);
  if (packet->bytes > kLargestKept) return std::free(packet);
  const std::lock_guard lock(mutex_);
  free_[sizeClassOf(packet->bytes)].push_back(packet);
  --outstanding_;
}

}  // namespace heddle::runtime
