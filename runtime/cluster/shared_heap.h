// Memory that the ranks of one host map from each other, so that a packet is read where its sender
// wrote it. The network then carries only its offset, and the sender need not wait for a copy.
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
  static std::unique_ptr<SharedHeap> create();
  /// Another's, by its name(). Null if that process is not one that this one can see and read.
  static std::unique_ptr<SharedHeap> open(const std::string& name);
  ~SharedHeap();

  const std::string& name() const { return name_; }

  /// Memory for a packet, which is free again once either side has recycled that. Null if the
  /// network serves better, or the receivers have fallen too far behind.
  void* allocate(size_t payloadBytes);
  uint64_t offsetOf(const Packet& packet) const;
  /// Null if there is no packet at that place.
  Packet* at(uint64_t offset) const;

 private:
  static std::unique_ptr<SharedHeap> map(Descriptor file, std::string name);

  Descriptor file_;
  std::string name_;
  std::byte* memory_ = nullptr;
  size_t used_ = 0;
  /// All that were ever allocated, by size class.
  std::array<std::vector<Packet*>, 64> packets_;
};

}  // namespace heddle::runtime
