// Memory that the ranks of one host map from each other, so that a packet is read where its sender
// wrote it. It starts with a queue for each rank, which lists the packets that are for that one.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "runtime/cluster/packet.h"

namespace heddle::runtime {

/// For one thread at a time. It outlives its packets.
class SharedHeap {
 public:
  /// This process's own. Null if the system has no room for one.
  static std::unique_ptr<SharedHeap> create(int32_t ranks);
  /// Another's, by its name(), as `rank` reads it. Null if this process cannot see or read that
  /// one.
  static std::unique_ptr<SharedHeap> open(const std::string& name, int32_t rank);
  ~SharedHeap();

  const std::string& name() const { return name_; }

  /// Memory for a packet, which is free again once either side has recycled that. Null if it is
  /// too large, or the receivers have fallen too far behind.
  void* allocate(size_t payloadBytes);
  void push(int32_t rank, const Packet& packet);

  /// Of another's heap: the oldest packet for this rank, or null.
  Packet* front() const;
  void pop() { ++popped_; }

 private:
  static std::unique_ptr<SharedHeap> map(Descriptor file, std::string name);
  uint64_t& entry(int32_t rank, uint32_t index) const;

  Descriptor file_;
  std::string name_;
  std::byte* memory_ = nullptr;

  size_t used_ = 0;
  size_t packetCount_ = 0;
  std::array<std::vector<Packet*>, 64> packets_;  ///< All that there are, by size class.
  std::vector<uint32_t> pushed_;                  ///< By rank.

  int32_t reader_ = 0;
  uint32_t popped_ = 0;
};

}  // namespace heddle::runtime
