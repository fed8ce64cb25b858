#include "tools/heddle/roofline.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

#include "core/base/align.h"
#include "core/base/clock.h"
#include "core/types/shape.h"
#include "runtime/devices/cpu_device.h"

namespace heddle::cli {
namespace {

constexpr int kTrials = 9;
constexpr int64_t kRounds = 500'000;
/// Enough independent sums to fill two pipes of latency four or five, and few enough for registers.
constexpr int kSums = 12;
constexpr int64_t kSmallestSet = 16 << 10;
constexpr int64_t kLargestSet = 256 << 20;
constexpr int64_t kBytesPerTrial = 64 << 20;
/// A core has too few reads in flight for one stream to reach memory's limit.
constexpr size_t kStreams = 4;

struct alignas(64) Block {
  std::array<float, 32> values;
};

using Vector4 [[gnu::vector_size(16)]] = float;
using Vector8 [[gnu::vector_size(32)]] = float;
using Vector16 [[gnu::vector_size(64)]] = float;

template <typename Vector>
struct Loops {
  /// Returns the number of operations done.
  [[gnu::always_inline]] static int64_t multiplyAndAdd() {
    volatile float opaque = 0.5;
    const Vector factor = Vector{} + opaque;
    Vector sums[kSums];
    for (Vector& sum : sums) sum = Vector{} + opaque;
    for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 16
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    for (const Vector& sum : sums) {
      [[maybe_unused]] volatile Vector kept = sum;
    }
    return kRounds * kSums * (sizeof(Vector) / sizeof(float)) * 2;
  }

  [[gnu::always_inline]] static void read(std::span<const Block> blocks) {
    const size_t length = blocks.size() / kStreams;
    for (size_t at = 0; at < length; ++at) {
#pragma GCC unroll 4
      for (size_t stream = 0; stream < kStreams; ++stream) {
        const auto* vectors =
            reinterpret_cast<const volatile Vector*>(&blocks[stream * length + at]);
#pragma GCC unroll 8
        for (size_t i = 0; i < sizeof(Block) / sizeof(Vector); ++i) {
          [[maybe_unused]] const Vector loaded = vectors[i];
        }
      }
    }
  }
};

struct Probes {
  int64_t (*multiplyAndAdd)();
  void (*read)(std::span<const Block>);
};

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] int64_t multiplyAndAdd8() { return Loops<Vector8>::multiplyAndAdd(); }
[[gnu::target("avx2,fma")]] void read8(std::span<const Block> blocks) {
  Loops<Vector8>::read(blocks);
}
[[gnu::target("avx512f")]] int64_t multiplyAndAdd16() { return Loops<Vector16>::multiplyAndAdd(); }
[[gnu::target("avx512f")]] void read16(std::span<const Block> blocks) {
  Loops<Vector16>::read(blocks);
}
#endif
int64_t multiplyAndAdd4() { return Loops<Vector4>::multiplyAndAdd(); }
void read4(std::span<const Block> blocks) { Loops<Vector4>::read(blocks); }

Probes widestProbes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {multiplyAndAdd16, read16};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return {multiplyAndAdd8, read8};
#endif
  return {multiplyAndAdd4, read4};
}

/// The best rate at which all threads together get through `work`, which says how much it did.
double bestRate(runtime::ThreadPool& pool, FunctionRef<int64_t(int64_t share)> work) {
  constexpr int64_t kWorthSplitting = 1'000'000'000;
  std::vector<int64_t> done(pool.threadCount());
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const int64_t start = nowNanos();
    pool.parallelFor(done.size(), kWorthSplitting, [&](int64_t begin, int64_t end, int) {
      for (int64_t share = begin; share < end; ++share) done[share] = work(share);
    });
    best = std::max(best, static_cast<double>(done[0]) * done.size() / (nowNanos() - start));
  }
  return best;
}

}  // namespace

Roofline::Roofline(int threads) : pool_(threads) {
  flopsPerNanosecond_ = bestRate(pool_, [](int64_t) { return widestProbes().multiplyAndAdd(); });
}

double Roofline::bytesPerNanosecond(int64_t workingSet) {
  const int64_t bytes = std::bit_floor<uint64_t>(std::clamp(workingSet, kSmallestSet, kLargestSet));
  double& bandwidth = bandwidths_[bytes];
  if (bandwidth > 0) return bandwidth;
  const int64_t count = alignUp(bytes / pool_.threadCount() / sizeof(Block) + 1, kStreams);
  // With huge pages, as the kernels' buffers have.
  const auto memory =
      runtime::openCpuDevice()->allocate(count * pool_.threadCount() * sizeof(Block));
  if (!memory.ok()) return INFINITY;
  const std::span blocks(reinterpret_cast<Block*>(memory->get()), count * pool_.threadCount());
  std::ranges::fill(blocks, Block{{1}});
  const int64_t passes = std::max<int64_t>(1, kBytesPerTrial / bytes);
  const auto read = widestProbes().read;
  return bandwidth = bestRate(pool_, [&](int64_t share) -> int64_t {
           for (int64_t pass = 0; pass < passes; ++pass) read(blocks.subspan(share * count, count));
           return passes * count * sizeof(Block);
         });
}

double Roofline::leastNanoseconds(int64_t flops, int64_t bytes) {
  return std::max(flops / flopsPerNanosecond_, bytes / bytesPerNanosecond(bytes));
}

}  // namespace heddle::cli
