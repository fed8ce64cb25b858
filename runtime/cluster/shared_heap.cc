#include "runtime/cluster/shared_heap.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <random>

namespace heddle::runtime {
namespace {

/// Of address space. Only the pages that packets have used take memory.
constexpr size_t kHeapBytes = size_t{128} << 20;
/// A queue has as many entries, and so is never full.
constexpr size_t kMostPackets = 512;
/// Bounds the search for a free one, and leaves room for other sizes.
constexpr size_t kMostPacketsOfAClass = 128;
constexpr size_t kQueueBytes = kMostPackets * sizeof(uint64_t);

}  // namespace

/// A name is the path of the owner's descriptor, a space, and the file's own, random, name.
std::unique_ptr<SharedHeap> SharedHeap::create(int32_t ranks) {
  if (ranks * kQueueBytes > kHeapBytes / 2) return nullptr;
  rlimit limit = {};
  // Past this limit, ftruncate raises a signal.
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kHeapBytes) return nullptr;
  std::random_device random;
  const std::string label = fmt::format("heddle-packets-{:08x}{:08x}", random(), random());
  Result<Descriptor> file = Descriptor::inMemory(label.c_str());
  if (!file.ok() || ::ftruncate(file->get(), kHeapBytes) != 0) return nullptr;
  std::string name = fmt::format("/proc/{}/fd/{} {}", getpid(), file->get(), label);
  auto heap = map(*std::move(file), std::move(name));
  if (!heap) return nullptr;
  heap->used_ = ranks * kQueueBytes;
  heap->pushed_.resize(ranks);
  return heap;
}

std::unique_ptr<SharedHeap> SharedHeap::open(const std::string& name, int32_t rank) {
  const size_t space = name.find(' ');
  if (space == std::string::npos) return nullptr;
  const std::string path = name.substr(0, space);
  // In another container, the same path is some other process's file.
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(path, error);
  if (!target.starts_with("/memfd:" + name.substr(space + 1))) return nullptr;
  auto heap = map(Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC)), name);
  if (!heap) return nullptr;
  heap->file_ = {};
  heap->reader_ = rank;
  return heap;
}

std::unique_ptr<SharedHeap> SharedHeap::map(Descriptor file, std::string name) {
  void* memory = ::mmap(nullptr, kHeapBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  auto heap = std::make_unique<SharedHeap>();
  heap->file_ = std::move(file);
  heap->name_ = std::move(name);
  heap->memory_ = static_cast<std::byte*>(memory);
  return heap;
}

SharedHeap::~SharedHeap() { ::munmap(memory_, kHeapBytes); }

void* SharedHeap::allocate(size_t payloadBytes) {
  if (payloadBytes > kHeapBytes) return nullptr;
  const int sizeClass = sizeClassOf(payloadBytes);
  std::vector<Packet*>& packets = packets_[sizeClass];
  for (Packet* packet : packets) {
    if (std::atomic_ref(packet->home).load(std::memory_order_acquire) == Packet::Home::kNone)
      return packet;
  }
  const size_t bytes = sizeof(Packet) + (size_t{1} << sizeClass);
  if (packets.size() == kMostPacketsOfAClass || packetCount_ == kMostPackets ||
      bytes > kHeapBytes - used_)
    return nullptr;
  ++packetCount_;
  return packets.emplace_back(
      reinterpret_cast<Packet*>(memory_ + std::exchange(used_, used_ + bytes)));
}

/// Its upper half counts the packets up to this one, and its lower half is that one's offset.
uint64_t& SharedHeap::entry(int32_t rank, uint32_t index) const {
  return reinterpret_cast<uint64_t*>(memory_ + rank * kQueueBytes)[index % kMostPackets];
}

void SharedHeap::push(int32_t rank, const Packet& packet) {
  const uint32_t index = pushed_[rank]++;
  const uint64_t offset = reinterpret_cast<const std::byte*>(&packet) - memory_;
  std::atomic_ref(entry(rank, index))
      .store(uint64_t{pushed_[rank]} << 32 | offset, std::memory_order_release);
}

Packet* SharedHeap::front() const {
  const uint64_t next = std::atomic_ref(entry(reader_, popped_)).load(std::memory_order_acquire);
  if (next >> 32 != popped_ + 1) return nullptr;
  return reinterpret_cast<Packet*>(memory_ + static_cast<uint32_t>(next));
}

}  // namespace heddle::runtime
