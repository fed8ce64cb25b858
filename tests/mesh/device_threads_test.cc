#include "runtime/cluster/device_threads.h"

#include <sched.h>

#include <latch>

#include "core/targets/cpu_target.h"

namespace heddle::runtime {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kCostly = 100'000'000;

std::vector<int> allowedProcessors() {
  cpu_set_t set;
  EXPECT_EQ(sched_getaffinity(0, sizeof(set), &set), 0);
  std::vector<int> processors;
  for (int i = 0; i < CPU_SETSIZE; ++i) {
    if (CPU_ISSET(i, &set)) processors.push_back(i);
  }
  return processors;
}

/// Calls `body` while `count` other threads are each in a loop.
void besideLoops(int count, FunctionRef<void()> body) {
  std::latch entered(count);
  std::latch mayLeave(1);
  std::vector<std::jthread> others;
  others.reserve(count);
  for (int i = 0; i < count; ++i) {
    others.emplace_back([&] {
      ThreadPool(1).parallelFor(1, kCostly, [&](int64_t, int64_t, int) {
        entered.count_down();
        mayLeave.wait();
      });
    });
  }
  entered.wait();
  body();
  mayLeave.count_down();
}

TEST(DeviceThreads, BeginsEveryLaneBeforeAnyEndsHoweverFewThreadsItGets) {
  const int lanes = std::max(availableCores(), 8);
  DeviceThreads threads(lanes, lanes, {});
  for (const int others : {0, lanes, 2 * lanes}) {
    std::latch begun(lanes);
    std::atomic<int> calls = 0;
    besideLoops(others, [&] {
      threads.run([&](size_t begin, size_t end) {
        ++calls;
        begun.arrive_and_wait(static_cast<ptrdiff_t>(end - begin));
      });
    });
    EXPECT_EQ(calls < lanes, others != 0);
  }
}

/// Two processors that the process may use, said to be on two NUMA nodes.
class DeviceThreadsOnTwoNodes : public testing::Test {
 protected:
  void SetUp() override {
    const std::vector<int> allowed = allowedProcessors();
    if (allowed.size() < 2) GTEST_SKIP() << "needs two processors";
    for (const int node : {0, 1}) processors.push_back({allowed[node], node, node, node});
  }

  std::vector<HeddleProcessor> processors;
};

TEST_F(DeviceThreadsOnTwoNodes, BindsAPoolThatAnUnboundThreadUsesFirst) {
  DeviceThreads threads(4, 2, processors);
  const std::vector<int> anywhere = allowedProcessors();
  for (const size_t device : {0, 1}) {
    std::latch both(2);
    threads.poolOf(device).parallelFor(2, kCostly, [&](int64_t, int64_t, int thread) {
      both.arrive_and_wait();
      EXPECT_EQ(allowedProcessors(),
                thread == 0 ? anywhere : std::vector{processors[device].os_index});
    });
  }
}

TEST_F(DeviceThreadsOnTwoNodes, BindsAThreadToTheNodeOfTheLaneThatItRuns) {
  const int lanes = std::max(availableCores(), 8);
  DeviceThreads threads(lanes, lanes, processors);
  std::latch begun(lanes);
  besideLoops(lanes, [&] {
    threads.run([&](size_t begin, size_t end) {
      begun.arrive_and_wait(static_cast<ptrdiff_t>(end - begin));
      if (begin == 0) return;
      EXPECT_THAT(allowedProcessors(), ElementsAre(processors[2 * begin / lanes].os_index));
    });
  });
}

}  // namespace
}  // namespace heddle::runtime
