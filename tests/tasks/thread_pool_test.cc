#include "runtime/tasks/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <deque>
#include <latch>
#include <random>
#include <set>

#include "core/targets/cpu_target.h"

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

/// Returns only if all of the pool's threads are in the loop at once.
void meetInLoop(ThreadPool& pool, const std::function<void(int thread)>& then = nullptr) {
  std::latch all(pool.threadCount());
  pool.parallelFor(pool.threadCount(), kCostly, [&](int64_t, int64_t, int thread) {
    all.arrive_and_wait();
    if (then) then(thread);
  });
}

/// The threads that a loop with a unit for each runs on, counted by the calls that it makes.
int partsOfALoop(ThreadPool& pool) {
  std::atomic<int> calls = 0;
  pool.parallelFor(pool.threadCount(), 900'000, [&](int64_t, int64_t, int) { ++calls; });
  return calls;
}

/// The kernel's word for the state of each worker.
std::string workerStates() {
  constexpr std::string_view kName = "(heddle-worker) ";
  std::string states;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string facts;
    std::getline(std::ifstream(thread.path() / "stat"), facts);
    if (const size_t at = facts.find(kName); at != std::string::npos)
      states += facts[at + kName.size()];
  }
  return states;
}

void awaitWorkers(const std::function<bool(const std::string& states)>& condition) {
  while (!condition(workerStates())) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

TEST(ThreadPool, CoversEachUnitOnce) {
  std::mt19937 random(1);
  for (int threads : {1, 2, 3, 8, 64}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 6000 / threads; ++round) {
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

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  for (const int threads : {2, 23}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 5; ++round) {
      meetInLoop(pool);
      awaitWorkers([](const std::string& states) { return states.find('R') == std::string::npos; });
    }
    EXPECT_TRUE(coversEachUnitOnce(pool, 100, kCostly));
  }
}

TEST(ThreadPool, PoolsThatTakeTurnsShareWorkersThatEndWithTheLast) {
  std::deque<ThreadPool> pools;
  std::mutex mutex;
  std::set<pid_t> threads;
  for (int i = 0; i < 20; ++i) {
    meetInLoop(pools.emplace_back(2 + i % 3), [&](int) {
      const std::scoped_lock lock(mutex);
      threads.insert(gettid());
    });
  }
  EXPECT_EQ(threads.size(), 4);
  pools.clear();
  awaitWorkers([](const std::string& states) { return states.empty(); });
}

TEST(ThreadPool, ConcurrentPoolsStayWithinTheCores) {
  const int cores = std::max(availableCores(), 4);
  ThreadPool keepsTheWorkers(cores);
  meetInLoop(keepsTheWorkers);
  std::vector<std::jthread> callers;
  for (int i = 0; i < 6; ++i) {
    callers.emplace_back([&] {
      ThreadPool pool(cores);
      for (int round = 0; round < 200; ++round) EXPECT_TRUE(coversEachUnitOnce(pool, 50, kCostly));
    });
  }
  callers.clear();
  EXPECT_EQ(workerStates().size(), cores - 1);
}

TEST(ThreadPool, ALoopLeavesCoresToOthersThatAreRunning) {
  const int cores = std::max(availableCores(), 8);
  ThreadPool pool(cores);
  EXPECT_EQ(partsOfALoop(pool), cores);
  std::latch entered(cores);
  std::latch mayLeave(1);
  std::vector<std::jthread> others;
  for (int i = 0; i < cores; ++i) {
    others.emplace_back([&] {
      ThreadPool(1).parallelFor(1, kCostly, [&](int64_t, int64_t, int) {
        entered.count_down();
        mayLeave.wait();
      });
    });
  }
  entered.wait();
  EXPECT_EQ(partsOfALoop(pool), cores / 2);
  mayLeave.count_down();
  others.clear();
  EXPECT_EQ(partsOfALoop(pool), cores);
}

TEST(ThreadPool, WorkersRunWhereThePoolsFirstCallerMay) {
  const auto affinity = [] {
    cpu_set_t set;
    EXPECT_EQ(sched_getaffinity(0, sizeof(set), &set), 0);
    return set;
  };
  const auto check = [&](ThreadPool& pool) {
    const cpu_set_t callers = affinity();
    meetInLoop(pool, [&](int) {
      const cpu_set_t own = affinity();
      EXPECT_TRUE(CPU_EQUAL(&own, &callers));
    });
  };
  ThreadPool anywhere(2);
  check(anywhere);
  std::jthread([&] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    ThreadPool pinned(2);
    check(pinned);
  }).join();
  check(anywhere);
}

TEST(ThreadPool, ABlockedTaskDoesNotHoldUpAnotherPools) {
  std::latch both(2);
  std::array<ThreadPool, 2> pools = {ThreadPool(2), ThreadPool(2)};
  for (ThreadPool& pool : pools)
    pool.submit({[](void* latch) { static_cast<std::latch*>(latch)->arrive_and_wait(); }, &both});
  both.wait();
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
