#include "api/tensor/internal/history.h"

#include <algorithm>
#include <vector>

#include "api/tensor/internal/memory.h"
#include "core/base/hash.h"

namespace heddle::tensor::internal {
namespace {

/// Adds the elements in row-major order, and copies only a few at a time, if any.
void addElements(Hasher& hasher, const Array& array, std::vector<std::byte>& scratch) {
  constexpr size_t kMostCopied = size_t{1} << 20;
  const size_t bytes = array.size() * elementBytes(array.type);
  // Any byte but 0 is true, and a copy makes it 1.
  if (array.isDense() && array.type != ElementType::kBool) {
    hasher.add({static_cast<const std::byte*>(array.data), bytes});
  } else if (bytes <= kMostCopied) {
    scratch.resize(bytes);
    copyElements(array, scratch.data(), array.shape);
    hasher.add(scratch);
  } else {
    const size_t dim =
        std::ranges::find_if(array.shape, [](int64_t n) { return n > 1; }) - array.shape.begin();
    Shape start(array.shape.size());
    Shape half = array.shape;
    half[dim] /= 2;
    addElements(hasher, viewOf(array, start, half), scratch);
    start[dim] = half[dim];
    half[dim] = array.shape[dim] - start[dim];
    addElements(hasher, viewOf(array, start, half), scratch);
  }
}

}  // namespace

uint64_t historyOf(const Array& host) {
  Hasher hasher;
  std::vector<std::byte> scratch;
  if (host.size() != 0) addElements(hasher, host, scratch);
  uint64_t history = extended(hasher.digest().low, static_cast<uint64_t>(host.type));
  for (const int64_t extent : host.shape) history = extended(history, extent);
  return history;
}

uint64_t historyOf(flat::Function function) {
  function.labels.clear();
  for (flat::Node& node : function.nodes) node.label = -1;
  return hashOf(bytesOf(flat::encode(function))).low;
}

}  // namespace heddle::tensor::internal
