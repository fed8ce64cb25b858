// An allocator for many small objects that one thread makes and any thread frees.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "core/base/function_ref.h"

namespace heddle::runtime {

/// Cells are constructed once and then reused, so a freed one can still be inspected. A `Cell` has
/// a member `Cell* nextFree`.
template <typename Cell>
class SlabAllocator {
 public:
  /// For one thread at a time.
  Cell& allocate() {
    if (free_ == nullptr) free_ = returned_.exchange(nullptr, std::memory_order_acquire);
    if (free_ == nullptr) grow();
    Cell& cell = *free_;
    free_ = cell.nextFree;
    return cell;
  }

  /// From any thread.
  void release(Cell& cell) {
    Cell* head = returned_.load(std::memory_order_relaxed);
    do {
      cell.nextFree = head;
    } while (!returned_.compare_exchange_weak(head, &cell, std::memory_order_release,
                                              std::memory_order_relaxed));
  }

  /// Visits the free cells too. Nothing may be allocated meanwhile.
  void forEach(FunctionRef<void(Cell&)> visit) {
    for (const std::unique_ptr<Slab>& slab : slabs_) {
      for (Cell& cell : *slab) visit(cell);
    }
  }

 private:
  using Slab = std::array<Cell, 256>;

  void grow() {
    Slab& slab = *slabs_.emplace_back(std::make_unique<Slab>());
    for (auto cell = slab.rbegin(); cell != slab.rend(); ++cell) {
      cell->nextFree = free_;
      free_ = &*cell;
    }
  }

  std::vector<std::unique_ptr<Slab>> slabs_;
  Cell* free_ = nullptr;
  alignas(64) std::atomic<Cell*> returned_ = nullptr;
};

}  // namespace heddle::runtime
