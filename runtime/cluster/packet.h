// A message between devices or ranks, and the pool that recycles their memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/abi/cluster.h"
#include "core/base/align.h"
#include "core/base/status.h"
#include "core/types/shape.h"

namespace heddle::runtime {

/// What a receiver asks for. Packets with equal addresses arrive in order.
struct Address {
  /// Topics are collective sites, or one of these.
  static constexpr uint32_t kDisconnect = UINT32_MAX;
  static constexpr uint32_t kOutcome = kDisconnect - 1;
  static constexpr uint32_t kBytes = kDisconnect - 2;
  static constexpr uint32_t kOutput = kDisconnect - 3;
  static constexpr uint32_t kVariable = kDisconnect - 4;
  static constexpr uint32_t kHeapMapped = kDisconnect - 5;

  uint32_t topic = 0;
  uint32_t phase = 0;
  int32_t from = 0;  ///< Positions, or whatever the topic needs.
  int32_t to = 0;

  bool operator==(const Address&) const = default;
};

/// Starts with the bytes that travel: this header, then the payload.
struct alignas(HEDDLE_MESSAGE_UNIT) Packet {
  enum class Home : uint32_t { kPool, kSharedHeap, kNone };

  Address address;
  uint64_t round = 0;        ///< Counts the rounds that the two ranks have shared.
  uint64_t fingerprint = 0;  ///< Of what the sender does in that round.
  uint64_t bytes = 0;        ///< Of the payload.
  uint32_t sequence = 0;     ///< Counts what one rank sends another, whichever way it goes.
  Home home = Home::kPool;   ///< A packet of a shared heap has none once it is recycled.

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
  std::span<std::byte> payload() { return {data(), bytes}; }
  size_t wireBytes() const { return sizeof(Packet) + alignUp(bytes, HEDDLE_MESSAGE_UNIT); }
};
static_assert(sizeof(Packet) == HEDDLE_MESSAGE_UNIT);

/// The logarithm of the capacity that a payload gets.
int sizeClassOf(size_t payloadBytes);

/// Safe to use from several threads. It outlives its packets.
class PacketPool {
 public:
  struct Recycler {
    PacketPool* pool;
    void operator()(Packet* packet) const { pool->recycle(packet); }
  };
  using Pointer = std::unique_ptr<Packet, Recycler>;

  PacketPool() = default;
  PacketPool(const PacketPool&) = delete;
  ~PacketPool();

  Result<Pointer> take(Address address, size_t bytes);
  /// Owns a packet of this pool again, after Pointer::release, or one of a shared heap.
  Pointer adopt(void* packet) { return Pointer(static_cast<Packet*>(packet), {this}); }

 private:
  void* carve(size_t bytes);
  void recycle(Packet* packet);

  std::mutex mutex_;
  std::array<std::vector<Packet*>, 64> free_;  ///< By size class.
  size_t outstanding_ = 0;
  std::vector<void*> allocations_;
  std::span<std::byte> slab_;  ///< What is left of the last huge pages.
};

using PacketPointer = PacketPool::Pointer;

/// Removes the oldest packet that `matches`, and gives null if there is none.
template <typename Matches>
PacketPointer takeFirst(std::vector<PacketPointer>& packets, const Matches& matches) {
  for (auto at = packets.begin(); at != packets.end(); ++at) {
    if (!matches(**at)) continue;
    PacketPointer packet = std::move(*at);
    packets.erase(at);
    return packet;
  }
  return nullptr;
}

}  // namespace heddle::runtime
