#include "runtime/collectives/combine.h"

#include <array>
#include <type_traits>

#include "core/types/storage_types.h"

namespace heddle::runtime {
namespace {

template <CollectiveReduction kReduction, typename T>
T apply(T a, T b) {
  if constexpr (!std::is_integral_v<T> && sizeof(T) < sizeof(float)) {
    return T(apply<kReduction>(static_cast<double>(a), static_cast<double>(b)));
  } else if constexpr (kReduction == CollectiveReduction::kMin) {
    return b < a || std::isnan(b) ? b : a;
  } else if constexpr (kReduction == CollectiveReduction::kMax) {
    return b > a || std::isnan(b) ? b : a;
  } else {
    // Only unsigned integers wrap.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const Wide x = a;  // NOLINT(bugprone-signed-char-misuse)
    const Wide y = b;  // NOLINT(bugprone-signed-char-misuse)
    return static_cast<T>(kReduction == CollectiveReduction::kSum ? x + y : x * y);
  }
}

template <CollectiveReduction kReduction, typename T>
void combine(std::byte* totals, const std::byte* terms, int64_t count) {
  T* __restrict a = reinterpret_cast<T*>(totals);
  const T* __restrict b = reinterpret_cast<const T*>(terms);
  for (int64_t i = 0; i < count; ++i) a[i] = apply<kReduction>(a[i], b[i]);
}

}  // namespace

Combine combinerFor(ElementType type, CollectiveReduction reduction) {
  using enum CollectiveReduction;
  if (type == ElementType::kBool) reduction = reduction == kSum || reduction == kMax ? kMax : kMin;
  Combine chosen = nullptr;
  withStorage(type, [&]<typename T>(T) {
    constexpr std::array<Combine, kCollectiveReductionCount> kAll = {
        combine<kSum, T>, combine<kProduct, T>, combine<kMin, T>, combine<kMax, T>};
    chosen = kAll[static_cast<size_t>(reduction)];
  });
  return chosen;
}

}  // namespace heddle::runtime
