// An attention mask: a row for each token of a step, and a column for each key.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/status.h"
#include "runtime/calls/external_call.h"

namespace heddle::llm {

class Mask {
 public:
  /// A token sees the last `window` positions, its own included. The cache has `slots` rows, and is
  /// a ring if that is less than `context`. `memory` must stay as this class leaves it.
  static Result<Mask> create(runtime::TensorView memory, int64_t rows, int64_t window,
                             int64_t slots, int64_t context);

  /// For `count` tokens from position `start`. The other rows are padding, and see only themselves.
  /// Unless the cache is a ring, it writes only what changes.
  void update(int64_t start, int64_t count);

 private:
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };

  void paint(int64_t row, Range columns, bool isVisible) const;
  void paintRing(int64_t row, Range positions) const;

  std::byte* data_ = nullptr;
  int64_t rows_ = 0;
  int64_t width_ = 0;
  int64_t window_ = 0;
  int64_t slots_ = 0;
  bool wraps_ = false;
  int elementBits_ = 0;
  uint32_t visibleBits_ = 0;
  uint32_t hiddenBits_ = 0;
  std::vector<Range> shown_;  ///< Empty until the memory is first written.
};

}  // namespace heddle::llm
