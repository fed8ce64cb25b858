#include "core/tflite/sparse.h"

#include <algorithm>
#include <numeric>

#include "core/operators/limits.h"

namespace heddle::tflite {

namespace {

/// One loop of the traversal that lists the stored elements.
struct Level {
  int64_t extent = 0;
  int64_t stride = 0;  ///< In elements of the dense tensor.
  bool compressed = false;
  std::vector<int64_t> segments;
  std::vector<int64_t> indices;
};

Status malformed(std::string_view what) { return invalidArgument("its sparse encoding {}", what); }

Result<std::vector<Level>> levelsOf(const Tensor& tensor) {
  const auto order = toVector<int64_t>(tensor.sparsity->traversal_order());
  const auto blockMap = toVector<int64_t>(tensor.sparsity->block_map());
  const auto* metadata = tensor.sparsity->dim_metadata();
  const size_t rank = tensor.shape.size();
  if (blockMap.size() > rank || order.size() != rank + blockMap.size() || !metadata ||
      metadata->size() != order.size()) {
    return malformed("has the wrong number of dimensions");
  }
  std::vector<int64_t> identity(order.size());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(order, identity)) return malformed("repeats a dimension");

  // The tensor's own dimensions, then those within a block.
  std::vector<Level> dimensions(order.size());
  int64_t stride = 1;
  for (size_t axis = rank; axis-- > 0; stride *= tensor.shape[axis]) {
    dimensions[axis] = {tensor.shape[axis], stride};
  }
  for (size_t i = 0; i < order.size(); ++i) {
    if (std::cmp_less(order[i], rank)) continue;
    const int64_t axis = blockMap[order[i] - rank];
    const int64_t size = metadata->Get(i)->dense_size();
    if (axis < 0 || std::cmp_greater_equal(axis, rank) || size <= 0 ||
        dimensions[axis].extent % size != 0) {
      return malformed("has blocks that do not divide the tensor");
    }
    dimensions[order[i]] = {size, dimensions[axis].stride};
    dimensions[axis].extent /= size;
    dimensions[axis].stride *= size;
  }

  std::vector<Level> levels;
  for (size_t i = 0; i < order.size(); ++i) {
    Level& level = levels.emplace_back(dimensions[order[i]]);
    const schema::DimensionMetadata& table = *metadata->Get(i);
    level.compressed = table.format() != schema::DimensionType::DENSE;
    level.segments = indexVector(table.array_segments_type(), table.array_segments());
    level.indices = indexVector(table.array_indices_type(), table.array_indices());
    const bool segmentsFit =
        level.segments.empty() ||
        (std::ranges::is_sorted(level.segments) && level.segments.front() >= 0 &&
         level.segments.back() <= std::ssize(level.indices));
    const auto inside = [&](int64_t index) { return index >= 0 && index < level.extent; };
    if (!segmentsFit || !std::ranges::all_of(level.indices, inside)) {
      return malformed("has an index out of range");
    }
  }
  return levels;
}

class Expander {
 public:
  Expander(const Tensor& tensor, std::vector<char>& dense)
      : stored_(tensor.data), bits_(bitsOf(tensor.type)), dense_(dense) {}

  /// `position` counts the entries of the level above, and in the end the stored elements.
  Status visit(std::span<const Level> levels, int64_t position, int64_t offset) {
    // Repeated indices could otherwise multiply the work at each level.
    if (++visits_ > 8 * (2 * ops::kMaxRank + 1) * std::ssize(dense_))
      return malformed("repeats itself");
    if (levels.empty()) return copy(position, offset);
    const Level& level = levels.front();
    int64_t begin = position * level.extent;
    int64_t end = begin + level.extent;
    if (level.compressed) {
      if (position + 1 >= std::ssize(level.segments)) return malformed("has too few segments");
      begin = level.segments[position];
      end = level.segments[position + 1];
    }
    for (int64_t entry = begin; entry < end; ++entry) {
      const int64_t index = level.compressed ? level.indices[entry] : entry - begin;
      HEDDLE_TRY(visit(levels.subspan(1), entry, offset + index * level.stride));
    }
    return {};
  }

 private:
  Status copy(int64_t from, int64_t to) {
    if (from >= std::ssize(stored_) * 8 / bits_) return malformed("has too few values");
    if (bits_ >= 8) {
      std::memcpy(&dense_[to * bits_ / 8], &stored_[from * bits_ / 8], bits_ / 8);
    } else {
      const int element = std::to_integer<int>(stored_[from * bits_ / 8]) >> (from * bits_ % 8);
      dense_[to * bits_ / 8] |= (element & ((1 << bits_) - 1)) << (to * bits_ % 8);
    }
    return {};
  }

  Bytes stored_;
  int bits_;
  std::vector<char>& dense_;
  int64_t visits_ = 0;
};

}  // namespace

std::vector<int64_t> indexVector(schema::SparseIndexVector kind, const void* table) {
  if (!table) return {};
  switch (kind) {
    case schema::SparseIndexVector::Int32Vector:
      return toVector<int64_t>(static_cast<const schema::Int32Vector*>(table)->values());
    case schema::SparseIndexVector::Uint16Vector:
      return toVector<int64_t>(static_cast<const schema::Uint16Vector*>(table)->values());
    case schema::SparseIndexVector::Uint8Vector:
      return toVector<int64_t>(static_cast<const schema::Uint8Vector*>(table)->values());
    default:
      return {};
  }
}

Result<std::vector<char>> densify(const Tensor& tensor) {
  HEDDLE_ASSIGN(const int64_t size, byteSize(tensor.type, tensor.shape));
  if (size > kMaxDensifiedBytes) {
    return unsupported("it would expand to {} bytes; the limit is {}", size, kMaxDensifiedBytes);
  }
  std::vector<char> dense(size);
  if (size == 0) return dense;
  HEDDLE_ASSIGN(const std::vector<Level> levels, levelsOf(tensor));
  HEDDLE_TRY(Expander(tensor, dense).visit(levels, 0, 0));
  return dense;
}

}  // namespace heddle::tflite
