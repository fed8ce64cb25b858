// What every driver must do.
#include <cfloat>

#include "core/abi/kernel.h"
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

class Driver : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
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

TEST_P(Driver, RefusesForeignAndDamagedCode) {
  EXPECT_EQ(device_->load("abacus", image_.code).status().code(), StatusCode::kUnsupported);
  // While other code is loaded, so a driver that mistakes this for that would succeed.
  EXPECT_FALSE(device_->load(image_.target, bytesOf("not code")).ok());
}

INSTANTIATE_TEST_SUITE_P(All, Driver, testing::ValuesIn(allDrivers().names()),
                         [](const auto& test) { return test.param; });

TEST(DriverRegistry, NamesWhatItHas) {
  DriverRegistry registry;
  EXPECT_THAT(registry.open("abacus"), FailsWith("'abacus'; there is: cpu"));
  EXPECT_THAT(registry.add("cpu", nullptr), FailsWith("already"));
  ASSERT_OK(registry.add("abacus", [] { return unsupported("no beads"); }));
  EXPECT_THAT(registry.open("abacus"), FailsWith("no beads"));
}

}  // namespace
}  // namespace heddle::runtime
