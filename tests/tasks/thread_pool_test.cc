#include "runtime/tasks/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <random>

namespace heddle::runtime {
namespace {

constexpr int64_t kCostly = 100'000'000;

/// The counts are not atomic, so that ThreadSanitizer also checks the pool's ordering.
bool coversEachUnitOnce(ThreadPool& pool, int64_t units, int64_t cost) {
  std::vector<int> visits(units);
  std::vector<int> callsOfThread(pool.threadCount());
  pool.parallelFor(units, cost, [&](int64_t begin, int64_t end, int thread) {
    EXPECT_LT(begin, end);
    ++callsOfThread.at(thread);
    for (int64_t i = begin; i < end; ++i) ++visits.at(i);
  });
  return std::ranges::count(visits, 1) == units;
}

/// Returns only if two threads are in the loop at once.
void meetInLoop(ThreadPool& pool) {
  std::latch both(2);
  pool.parallelFor(2, kCostly, [&](int64_t, int64_t, int) { both.arrive_and_wait(); });
}

TEST(ThreadPool, CoversEachUnitOnce) {
  std::mt19937 random(1);
  for (int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 3000; ++round) {
      const int64_t units = random() % (round % 2 == 0 ? 10 : 500);
      const int64_t cost = int64_t{1} << random() % 32;
      ASSERT_TRUE(coversEachUnitOnce(pool, units, cost)) << units << " units, cost " << cost;
    }
  }
}

TEST(ThreadPool, SplitsHugeRangesWithoutOverflow) {
  ThreadPool pool(3);
  std::atomic<int64_t> total = 0;
  pool.parallelFor(INT64_MAX, INT64_MAX,
                   [&](int64_t begin, int64_t end, int) { total += end - begin; });
  EXPECT_EQ(total, INT64_MAX);
}

TEST(ThreadPool, KeepsCheapLoopsOnTheCaller) {
  ThreadPool pool(4);
  std::vector<std::array<int64_t, 3>> calls;
  pool.parallelFor(1000, 500, [&](int64_t begin, int64_t end, int thread) {
    calls.push_back({begin, end, thread});
  });
  EXPECT_THAT(calls, testing::ElementsAre(std::array<int64_t, 3>{0, 1000, 0}));
}

/// Whether the kernel says that every worker is asleep.
bool workersSleep() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string facts;
    std::getline(std::ifstream(thread.path() / "stat"), facts);
    if (facts.find("(heddle-worker) R") != std::string::npos) return false;
  }
  return true;
}

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ThreadPool pool(2);
  for (int round = 0; round < 20; ++round) {
    meetInLoop(pool);
    while (!workersSleep()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_TRUE(coversEachUnitOnce(pool, 100, kCostly));
}

TEST(ThreadPool, FinishesLoopsWhileItsWorkerIsStuck) {
  ThreadPool pool(2);
  std::array<std::latch, 2> steps = {std::latch(1), std::latch(1)};
  pool.submit({[](void* argument) {
                 auto* latches = static_cast<std::latch*>(argument);
                 latches[0].count_down();
                 latches[1].wait();
               },
               steps.data()});
  steps[0].wait();
  EXPECT_TRUE(coversEachUnitOnce(pool, 100, kCostly));
  steps[1].count_down();
  pool.drain();
}

TEST(ThreadPool, AllowsNestedAndConcurrentLoops) {
  ThreadPool pool(3);
  const auto nest = [&] {
    for (int round = 0; round < 300; ++round) {
      pool.parallelFor(4, kCostly, [&](int64_t, int64_t, int) {
        EXPECT_TRUE(coversEachUnitOnce(pool, 50, kCostly));
      });
    }
  };
  const std::jthread other(nest);
  nest();
}

struct Tree {
  ThreadPool* pool = nullptr;
  std::atomic<int> nodes = 0;

  static void grow(void* argument) {
    auto* tree = static_cast<Tree*>(argument);
    if (++tree->nodes > 1000) return;
    tree->pool->submit({grow, tree});
    tree->pool->submit({grow, tree});
  }
};

TEST(ThreadPool, FinishesTasksThatTasksSubmit) {
  for (int threads : {1, 2, 8}) {
    Tree drained;
    Tree abandoned;
    {
      ThreadPool pool(threads);
      drained.pool = abandoned.pool = &pool;
      pool.submit({Tree::grow, &drained});
      pool.drain();
      EXPECT_EQ(drained.nodes, 2001);
      pool.submit({Tree::grow, &abandoned});
    }
    EXPECT_EQ(abandoned.nodes, 2001);
  }
}

TEST(ThreadPool, WorksInAForkedChild) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "sanitizers cannot follow threads that start after a fork";
#endif
  auto pool = std::make_unique<ThreadPool>(2);
  meetInLoop(*pool);
  const pid_t child = fork();
  if (child == 0) {
    meetInLoop(*pool);
    const bool covered = coversEachUnitOnce(*pool, 100, kCostly);
    pool.reset();
    _exit(covered ? 0 : 1);
  }
  int outcome = -1;
  ASSERT_EQ(waitpid(child, &outcome, 0), child);
  EXPECT_EQ(outcome, 0);
  meetInLoop(*pool);
}

}  // namespace
}  // namespace heddle::runtime
