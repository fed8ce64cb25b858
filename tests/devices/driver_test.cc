// What every driver must do.
#include <dlfcn.h>

#include <cfloat>
#include <random>

#include "core/abi/kernel.h"
#include "core/targets/gpu_target.h"
#include "runtime/devices/cuda/box_copier.h"
#include "runtime/devices/cuda/queue.h"
#include "runtime/devices/device.h"
#include "runtime/plugins/plugin_set.h"
#include "tests/devices/sample_kernels.h"
#include "tests/status_matchers.h"

namespace heddle::runtime {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr int64_t kCostly = 10'000'000;

/// The built-in drivers, and one that comes through the plug-in ABI.
DriverRegistry allDrivers() {
  return (*PluginSet::load(std::vector<std::string>{DRIVER_PLUGIN}))->drivers();
}

/// Loaded first, it is what the CUDA driver finds. TEST_REAL_GPU=1 leaves it out.
void* emulator() {
  static void* const kLibrary =
      std::getenv("TEST_REAL_GPU") != nullptr ? nullptr : dlopen(EMULATOR, RTLD_NOW);
  return kLibrary;
}

class Driver : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") emulator();
    ASSERT_ASSIGN(device_, allDrivers().open(GetParam()));
    image_ = sampleKernels(std::string(device_->driver()));
    ASSERT_ASSIGN(queue_, device_->createQueue(pool_));
    ASSERT_ASSIGN(kernels_, device_->load(image_.target, image_.code));
  }

  template <typename T>
  Buffer upload(const std::vector<T>& values) {
    Buffer buffer = *device_->allocate(values.size() * sizeof(T));
    EXPECT_OK(queue_->copy(buffer.get(), values.data(), values.size() * sizeof(T)));
    return buffer;
  }

  template <typename T = int32_t>
  std::vector<T> download(const Buffer& buffer, size_t count) {
    std::vector<T> values(count, 77);
    EXPECT_OK(queue_->copy(values.data(), buffer.get(), count * sizeof(T)));
    EXPECT_OK(queue_->finish());
    return values;
  }

  Status run(SampleKernel kernel, const std::vector<Buffer>& buffers, int64_t units,
             int64_t size = 0) {
    std::vector<void*> bindings(buffers.size());
    std::ranges::transform(buffers, bindings.begin(), &Buffer::get);
    return queue_->dispatch({kernels_.get(), kernel, bindings.data(), &size, units, kCostly});
  }

  ThreadPool pool_{3};
  ExecutableImage image_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<Executable> kernels_;
};

TEST_P(Driver, AllocatesZeroedAlignedMemory) {
  for (size_t bytes : {0, 4, 1000, 200'000, 1'500'000, 2'500'000}) {
    ASSERT_ASSIGN(const Buffer buffer, device_->allocate(bytes));
    ASSERT_NE(buffer, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % HEDDLE_KERNEL_ALIGNMENT, 0);
    EXPECT_EQ(download(buffer, bytes / 4), std::vector<int32_t>(bytes / 4));
  }
}

TEST_P(Driver, RefusesHugeAllocations) {
  EXPECT_THAT(device_->allocate(size_t{1} << 60), FailsWith("out of memory"));
  EXPECT_THAT(device_->allocate(SIZE_MAX), FailsWith("out of memory"));
}

TEST_P(Driver, CopiesAndZeroesInOrder) {
  const Buffer a = upload<int32_t>({1, 2, 3});
  const Buffer b = upload<int32_t>({4, 5, 6});
  ASSERT_OK(queue_->copy(b.get(), a.get() + 4, 8));
  ASSERT_OK(queue_->zero(a.get() + 4, 4));
  EXPECT_THAT(download(a, 3), ElementsAre(1, 0, 3));
  EXPECT_THAT(download(b, 3), ElementsAre(2, 3, 6));
}

TEST_P(Driver, RunsDispatchesInOrderOnImportedConstants) {
  const std::vector<int32_t> ones(1001, 1);
  ASSERT_ASSIGN(const Buffer constant, device_->import(std::as_bytes(std::span(ones))));
  Buffer from = upload(ones);
  Buffer to = upload(ones);
  for (int i = 0; i < 100; ++i) {
    ASSERT_OK(run(kMix, {from, constant, to}, 1001));
    std::swap(from, to);
  }
  EXPECT_THAT(download(from, 1001), Each(301));
}

TEST_P(Driver, PassesSizesAndSkipsEmptyDispatches) {
  const Buffer result = upload<int32_t>({9, 9, 9, 9});
  const Buffer operand = upload<int32_t>({7, 8});
  ASSERT_OK(run(kAppend, {operand, result}, 3, 2));
  ASSERT_OK(run(kPositive, {operand, result}, 0));
  EXPECT_THAT(download(result, 4), ElementsAre(7, 8, 2, 9));
  EXPECT_EQ(kernels_->arity(kAppend).sizes, 1);
}

TEST_P(Driver, GivesEachThreadItsOwnScratch) {
  constexpr int kCount = 5000;
  ASSERT_ASSIGN(const Buffer result, device_->allocate(kCount * sizeof(int32_t)));
  ASSERT_OK(run(kScratchSum, {result}, kCount));
  const std::vector<int32_t> sums = download(result, kCount);
  for (int i = 0; i < kCount; ++i) ASSERT_EQ(sums[i], 2000 * i);
}

TEST_P(Driver, FlushesDenormalsInKernelsOnly) {
  const std::vector<float> tiny(100'000, FLT_MIN);
  const Buffer operand = upload(tiny);
  const Buffer result = upload(tiny);
  ASSERT_OK(run(kHalve, {operand, result}, std::ssize(tiny)));
  EXPECT_THAT(download<uint32_t>(result, tiny.size()), Each(0));
  const volatile float smallest = FLT_MIN;
  EXPECT_NE(std::bit_cast<uint32_t>(smallest * 0.5F), 0);
}

TEST_P(Driver, OrdersQueuesByEvents) {
  const Buffer ones = upload<int32_t>({1});
  const Buffer result = upload<int32_t>({0});
  ASSERT_OK(run(kMix, {ones, ones, result}, 1));
  ASSERT_ASSIGN(const std::unique_ptr<Event> computed, queue_->record());
  ASSERT_ASSIGN(const std::unique_ptr<Queue> other, device_->createQueue(pool_));
  int32_t value = 0;
  ASSERT_OK(other->waitFor(*computed));
  ASSERT_OK(other->copy(&value, result.get(), sizeof(value)));
  ASSERT_OK(other->finish());
  EXPECT_EQ(value, 4);
  EXPECT_OK(computed->wait());
}

TEST_P(Driver, RepeatsWorkOnNewData) {
  const Buffer operand = upload<int32_t>({0, 0});
  const Buffer result = upload<int32_t>({0, 0});
  for (int32_t i = 0; i < 6; ++i) {
    std::vector<int32_t> values = {i, -i};
    ASSERT_OK(queue_->copy(operand.get(), values.data(), 8));
    values.assign(2, 99);  // The copy has read them.
    ASSERT_OK(queue_->zero(result.get(), 8));
    ASSERT_OK(run(kMix, {operand, operand, result}, i == 4 ? 1 : 2));
    EXPECT_THAT(download(result, 2), ElementsAre(4 * i, i == 4 ? 0 : -4 * i));
  }
}

TEST_P(Driver, RefusesForeignAndDamagedCode) {
  EXPECT_EQ(device_->load("abacus", image_.code).status().code(), StatusCode::kUnsupported);
  // While other code is loaded, so a driver that mistakes this for that would succeed.
  EXPECT_FALSE(device_->load(image_.target, bytesOf("not code")).ok());
}

INSTANTIATE_TEST_SUITE_P(All, Driver, testing::ValuesIn(allDrivers().names()),
                         [](const auto& test) { return test.param; });

class Gpu : public Driver {
 protected:
  static uint64_t count(const char* what) {
    return reinterpret_cast<uint64_t (*)(const char*)>(dlsym(emulator(), "emulatorCount"))(what);
  }
};

TEST_P(Gpu, ReplaysWorkThatRepeatsAsOneGraph) {
  if (emulator() == nullptr) GTEST_SKIP() << "only the emulator counts launches";
  const Buffer a = upload<int32_t>({1});
  const Buffer b = upload<int32_t>({0});
  const auto round = [&](int32_t value) {
    EXPECT_OK(queue_->copy(a.get(), &value, sizeof(value)));
    EXPECT_OK(run(kMix, {a, a, b}, 1));
    EXPECT_OK(run(kMix, {b, b, a}, 1));
    EXPECT_THAT(download(a, 1), ElementsAre(16 * value));
  };
  for (int32_t value = 0; value < 3; ++value) round(value);
  const uint64_t graphs = count("graph launches");
  const uint64_t kernels = count("kernel launches");
  const uint64_t allocations = count("allocations");
  for (int32_t value = 3; value < 8; ++value) round(value);
  EXPECT_EQ(count("graph launches"), graphs + 5);
  EXPECT_EQ(count("kernel launches"), kernels);
  EXPECT_EQ(count("allocations"), allocations);
}

TEST_P(Gpu, KeepsFreedMemoryUntilItsWorkIsDone) {
  const Buffer result = upload<int32_t>({0});
  ASSERT_OK(run(kMix, {upload<int32_t>({1}), upload<int32_t>({2}), result}, 1));
  const Buffer later = upload<int32_t>({50});
  EXPECT_THAT(download(result, 1), ElementsAre(7));
}

TEST_P(Gpu, KeepsEarlierCopiesWhenItsStagingGrows) {
  const Buffer small = upload<int32_t>({5});
  int32_t early = 0;
  ASSERT_OK(queue_->copy(&early, small.get(), sizeof(early)));
  const std::vector<int32_t> many(300'000, 3);
  EXPECT_EQ(download(upload(many), many.size()), many);
  EXPECT_EQ(early, 5);
}

TEST_P(Gpu, KnowsItsOwnMemory) {
  const Buffer own = upload<int32_t>({1, 2});
  const int32_t host = 0;
  EXPECT_TRUE(device_->holds(own.get() + 4));
  EXPECT_FALSE(device_->holds(&host));
  EXPECT_THAT(allDrivers().open("cuda:999"), FailsWith("there is no GPU 999"));
  EXPECT_THAT(allDrivers().open("cuda:x"), FailsWith("needs a GPU's number"));
}

TEST_P(Gpu, ExplainsCodeThatItCannotLoad) {
  GpuExecutable image = *GpuExecutable::decode(image_.code);
  image.kernels[0].name = "absent";
  EXPECT_THAT(device_->load("sm_80", bytesOf(image.encode())), FailsWith("kernel absent"));
  image.kernels[0].threads = 2048;
  EXPECT_THAT(device_->load("sm_80", bytesOf(image.encode())), FailsWith("is malformed"));
  image = {.ptx = image.ptx + "\n.visible .entry odd() { frobnicate; }"};
  EXPECT_THAT(device_->load("sm_80", bytesOf(image.encode())), FailsWith("frobnicate"));
  EXPECT_THAT(run(kHalve, {nullptr, nullptr}, int64_t{1} << 31), FailsWith("than a grid holds"));
}

TEST_P(Gpu, CopiesBoxesAsTheHostDoes) {
  auto& queue = static_cast<cuda::CudaQueue&>(*queue_);
  ASSERT_ASSIGN(const auto copier, cuda::BoxCopier::create(queue.gpu().shared_from_this()));
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    const size_t width = size_t{1} << round % 4;
    Shape extents, toShape, toStart, fromShape, fromStart;
    for (int d = 0; d < round % 7; ++d) {
      extents.push_back(1 + random() % (d + 1 == round % 7 ? 4 : 2));
      for (auto [shape, start] : {std::pair{&toShape, &toStart}, {&fromShape, &fromStart}}) {
        const int64_t spare = random() % 2;
        shape->push_back(extents.back() + spare);
        start->push_back(spare * (random() % 2));
      }
    }
    std::vector<uint8_t> source(*elementCount(fromShape) * width);
    std::ranges::generate(source, std::ref(random));
    std::vector<uint8_t> wanted(*elementCount(toShape) * width, 7);
    const Buffer from = upload(source);
    const Buffer to = upload(wanted);
    const Placed toPlace = {toShape, toStart};
    const Placed fromPlace = {fromShape, fromStart};
    ASSERT_ASSIGN(const cuda::abi::Stream stream, queue.stream());
    ASSERT_OK(queue.gpu().inContext([&] {
      return copier.copy(stream, extents, width, to.get(), toPlace, from.get(), fromPlace);
    }));
    copyBox(extents, width, reinterpret_cast<std::byte*>(wanted.data()), toPlace,
            reinterpret_cast<std::byte*>(source.data()), fromPlace);
    ASSERT_EQ(download<uint8_t>(to, wanted.size()), wanted) << "round " << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, Gpu, testing::Values("cuda"));

TEST(GpuTarget, IsTheBestThatTheDeviceRuns) {
  EXPECT_THAT(bestGpuArchFor(7, 5), FailsWith("needs 8.0 or later"));
  EXPECT_EQ(*bestGpuArchFor(8, 9), GpuArch::kSm80);
  EXPECT_EQ(*bestGpuArchFor(9, 0), GpuArch::kSm90a);
  EXPECT_EQ(*bestGpuArchFor(10, 0), GpuArch::kSm100a);
  EXPECT_EQ(*bestGpuArchFor(10, 3), GpuArch::kSm80);
  EXPECT_EQ(*bestGpuArchFor(12, 0), GpuArch::kSm80);
  EXPECT_OK(checkGpuRuns(GpuArch::kSm80, 9, 0));
  EXPECT_THAT(checkGpuRuns(GpuArch::kSm90a, 10, 0), FailsWith("its target is sm_100a"));
}

TEST(LaunchValue, RefusesWhatHasNoValue) {
  using enum LaunchValue::Op;
  const auto of = [](LaunchValue::Op op, int64_t a, int64_t b) {
    return LaunchValue::combine(op, LaunchValue::size(0), LaunchValue::constant(b))
        .evaluate(std::array{a});
  };
  EXPECT_EQ(*of(kSubtract, 7, 2), 5);
  EXPECT_EQ(*of(kDivide, -7, 2), -3);
  EXPECT_EQ(*of(kFloorDivide, -7, 2), -4);
  EXPECT_THAT(of(kRemainder, 7, 0), FailsWith("divided by zero"));
  EXPECT_THAT(of(kMultiply, INT64_MAX, 2), FailsWith("overflows"));
  EXPECT_THAT(LaunchValue::size(1).evaluate({}), FailsWith("malformed"));
  EXPECT_THAT((LaunchValue{{{kAdd}}}.evaluate({})), FailsWith("malformed"));
}

TEST(DriverRegistry, NamesWhatItHas) {
  DriverRegistry registry;
  EXPECT_THAT(registry.open("abacus"), FailsWith("'abacus'; there is: cpu"));
  EXPECT_THAT(registry.add("cpu", nullptr), FailsWith("already"));
  ASSERT_OK(registry.add("abacus", [] { return unsupported("no beads"); }));
  EXPECT_THAT(registry.open("abacus"), FailsWith("no beads"));
}

}  // namespace
}  // namespace heddle::runtime
