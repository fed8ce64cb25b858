#include "api/llm/cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/base/file.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::llm {
namespace {

/// Calls `use(offset, bytes)` for each stretch that belongs to the slots [begin, end).
template <typename Use>
void forSlots(const StateLayout& layout, int64_t begin, int64_t end, Use use) {
  const size_t stride = layout.slots * layout.rowBytes;
  const int64_t block = layout.block;
  for (size_t at = layout.offset; at < layout.offset + layout.bytes; at += stride) {
    for (int64_t slot = begin, count = 0; slot < end; slot += count) {
      const int64_t within = slot % block;
      const size_t first = at + (slot - within) * layout.rowBytes;
      if (within == 0 && end - slot >= block) {
        count = (end - slot) / block * block;
        use(first, count * layout.rowBytes);
        continue;
      }
      count = std::min(block - within, end - slot);
      for (size_t column = 0; column < layout.rowBytes; column += sizeof(uint16_t)) {
        use(first + column * block + within * sizeof(uint16_t), count * sizeof(uint16_t));
      }
    }
  }
}

}  // namespace

size_t Cache::size() const {
  return std::max<size_t>(1, layouts_.back().offset + layouts_.back().bytes);
}

Status Cache::onDevice(FunctionRef<Status(runtime::Queue&)> work) const {
  runtime::ThreadPool pool(1);
  HEDDLE_ASSIGN(const auto queue, device_->createQueue(pool));
  HEDDLE_TRY(work(*queue));
  return queue->finish();
}

Result<Cache> Cache::create(std::vector<StateLayout> layouts,
                            std::shared_ptr<runtime::Device> device) {
  Cache cache;
  cache.layouts_ = std::move(layouts);
  cache.device_ = std::move(device);
  const size_t size = cache.size();
  if (!cache.device_->sharesHostMemory()) {
    HEDDLE_ASSIGN(cache.memory_, cache.device_->allocate(size));
    return cache;
  }
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    return systemFailure(fmt::format("cannot reserve {} bytes for a session's cache", size));
  }
  // With huge pages, the first token would take the memory of all.
  madvise(address, size, MADV_NOHUGEPAGE);
  cache.memory_.reset(static_cast<std::byte*>(address),
                      [size](std::byte* data) { munmap(data, size); });
  return cache;
}

std::span<std::byte> Cache::state(size_t index) const {
  return {memory_.get() + layouts_[index].offset, layouts_[index].bytes};
}

bool Cache::canTruncate(int64_t length, int64_t kept) const {
  const auto isOverwritten = [&](const StateLayout& layout) { return length > layout.slots; };
  return kept >= length || std::ranges::none_of(layouts_, isOverwritten);
}

Result<Cache> Cache::copy(int64_t length, int64_t kept) const {
  HEDDLE_ASSIGN(Cache other, create(layouts_, device_));
  if (!device_->sharesHostMemory()) {
    HEDDLE_TRY(onDevice([&](runtime::Queue& queue) {
      return queue.copy(other.memory_.get(), memory_.get(), size());
    }));
    if (!other.truncate(length, kept)) return Status(StatusCode::kUnavailable, "the device failed");
    return other;
  }
  const auto copyPart = [&](size_t offset, size_t bytes) {
    std::memcpy(other.memory_.get() + offset, memory_.get() + offset, bytes);
  };
  for (const StateLayout& layout : layouts_) {
    if (length > layout.slots) {
      copyPart(layout.offset, layout.bytes);
    } else if (kept > 0) {
      forSlots(layout, 0, kept, copyPart);
    }
  }
  return other;
}

bool Cache::overflows(size_t state, int64_t begin, int64_t end) const {
  const StateLayout& layout = layouts_[state];
  if (!layout.isNarrowed) return false;
  // Only an exponent of all ones carries into the sign. With no early exit, this is vectorized.
  uint16_t carries = 0;
  // Whole blocks are faster to read, and the rest of them is finite.
  const int64_t first = begin - begin % layout.block;
  const int64_t last = (end + layout.block - 1) / layout.block * layout.block;
  forSlots(layout, first, last, [&](size_t offset, size_t bytes) {
    const std::span halves(reinterpret_cast<const uint16_t*>(memory_.get() + offset), bytes / 2);
    uint16_t found = 0;
    for (const uint16_t half : halves) found |= (half & 0x7c00) + 0x0400;
    carries |= found;
  });
  return (carries & 0x8000) != 0;
}

bool Cache::truncate(int64_t length, int64_t kept) {
  if (kept >= length) return true;
  if (!canTruncate(length, kept)) return false;
  // A mask gives a row the weight 0, but 0 times a stale infinity is not 0.
  const auto clearWith = [&](auto zero) {
    for (const StateLayout& layout : layouts_) {
      forSlots(layout, kept, length,
               [&](size_t offset, size_t bytes) { zero(memory_.get() + offset, bytes); });
    }
  };
  if (device_->sharesHostMemory()) {
    clearWith([](std::byte* at, size_t bytes) { std::memset(at, 0, bytes); });
    return true;
  }
  const auto clear = [&](runtime::Queue& queue) {
    Status status;
    clearWith([&](std::byte* at, size_t bytes) {
      if (status.ok()) status = queue.zero(at, bytes);
    });
    return status;
  };
  return onDevice(clear).ok();
}

}  // namespace heddle::llm
