#include "runtime/async/async_runtime.h"

#include <unistd.h>

#include "tests/status_matchers.h"

namespace heddle::runtime {
namespace {

using testing::AllOf;
using testing::ElementsAre;

constexpr const char* kHere = "test.mlir:1:1";

Task taskOf(std::function<void()> body) {
  return {[](void* erased) {
            const std::unique_ptr<std::function<void()>> owned(
                static_cast<std::function<void()>*>(erased));
            (*owned)();
          },
          new std::function(std::move(body))};
}

class Async : public testing::TestWithParam<int> {
 protected:
  void spawn(std::function<void()> body) { async.scheduler().spawn(taskOf(std::move(body))); }
  void complete(AsyncObject* object, bool error = false) { async.complete(kHere, object, error); }
  void drop(AsyncObject* object) { async.changeReferences(kHere, object, -1); }

  /// Blocks at every level of the recursion.
  int64_t fibonacci(int64_t n) {
    if (n < 2) return n;
    AsyncObject* value = async.createValue(kHere, sizeof(int64_t));
    auto* storage = reinterpret_cast<int64_t*>(AsyncRuntime::storage(value));
    spawn([=, this] {
      *storage = fibonacci(n - 1);
      complete(value);
    });
    const int64_t other = fibonacci(n - 2);
    async.await(kHere, value);
    const int64_t sum = *storage + other;
    drop(value);
    return sum;
  }

  void spawnTree(int depth, std::atomic<int>& count) {
    ++count;
    for (int child = 0; depth > 0 && child < 2; ++child) {
      spawn([=, this, &count] { spawnTree(depth - 1, count); });
    }
  }

  ThreadPool pool{GetParam()};
  AsyncRuntime async{pool};
};

INSTANTIATE_TEST_SUITE_P(Threads, Async, testing::Values(1, 2, 8));

TEST_P(Async, BlockingAwaitsNest) {
  int64_t result = 0;
  EXPECT_OK(async.run([&] { result = fibonacci(18); }));
  EXPECT_EQ(result, 2584);
}

// Running one task on top of the other's stack would deadlock, whichever came first.
TEST_P(Async, TwoTasksTakeTurns) {
  std::vector<AsyncObject*> turns;
  std::vector<int> order;
  EXPECT_OK(async.run([&] {
    for (int i = 0; i <= 6; ++i) turns.push_back(async.createToken(kHere));
    for (int player : {0, 1}) {
      spawn([&, player] {
        for (int turn = player; turn < 6; turn += 2) {
          async.await(kHere, turns[turn]);
          order.push_back(turn);
          complete(turns[turn + 1]);
        }
      });
    }
    complete(turns[0]);
  }));
  EXPECT_THAT(order, ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_P(Async, FinishesUnawaitedTasksAndTheirs) {
  for (int round = 0; round < 200; ++round) {
    std::atomic<int> count = 0;
    ASSERT_OK(async.run([&] { spawnTree(6, count); }));
    ASSERT_EQ(count, 127);
  }
}

TEST_P(Async, MainStaysOnItsThread) {
  const pid_t caller = gettid();
  EXPECT_OK(async.run([&] {
    for (int round = 0; round < 50; ++round) {
      fibonacci(6);
      EXPECT_EQ(gettid(), caller);
    }
  }));
}

TEST_P(Async, EveryThreadTakesPart) {
  std::atomic<int> arrived = 0;
  EXPECT_OK(async.run([&] {
    for (int i = 0; i < GetParam(); ++i) {
      spawn([&] {
        ++arrived;
        while (arrived < GetParam()) std::this_thread::yield();
      });
    }
  }));
  EXPECT_EQ(arrived, GetParam());
}

TEST_P(Async, AGroupWaitsForAllAndKeepsAnError) {
  std::atomic<int> done = 0;
  EXPECT_OK(async.run([&] {
    AsyncObject* group = async.createGroup(kHere, 100);
    for (int i = 0; i < 100; ++i) {
      AsyncObject* token = async.createToken(kHere);
      spawn([&, token, i] {
        ++done;
        complete(token, i == 37);
      });
      EXPECT_EQ(async.addToGroup(kHere, token, group), i);
      drop(token);
    }
    async.await(kHere, group);
    EXPECT_EQ(done, 100);
    EXPECT_TRUE(AsyncRuntime::isError(group));
  }));
}

TEST_P(Async, ALongChainOfReadyAwaitsDoesNotOverflowTheStack) {
  int left = 1'000'000;
  AsyncObject* ready = async.createGroup(kHere, 0);
  std::function<void()> next = [&] {
    if (--left == 0) return;
    async.whenReady(kHere, ready, {[](void* f) { (*static_cast<decltype(next)*>(f))(); }, &next});
  };
  EXPECT_OK(async.run(next));
  EXPECT_EQ(left, 0);
}

TEST_P(Async, ReportsWhatADeadlockWaitsFor) {
  const Status status = async.run([&] {
    AsyncObject* group = async.createGroup("a.mlir:2:3", 2);
    async.addToGroup(kHere, async.createToken("a.mlir:4:5"), group);
    async.createToken("a.mlir:6:7");
    async.await(kHere, group);
    ADD_FAILURE() << "the await returned";
  });
  EXPECT_EQ(status.message(),
            "error: deadlock: no task can run, and these are still awaited:\n"
            "a.mlir:2:3: note: pending group of size 2, with 1 added and 0 ready\n"
            "a.mlir:4:5: note: pending token");
  EXPECT_OK(async.run([&] { EXPECT_EQ(fibonacci(5), 5); }));
}

TEST_P(Async, AFailureEndsOneTaskAndTheOthersFinish) {
  std::atomic<int> count = 0;
  const Status status = async.run([&] {
    AsyncObject* never = async.createToken(kHere);
    async.scheduler().spawn(
        {[](void* self) { static_cast<AsyncRuntime*>(self)->fail("b.mlir:1:2", "broken"); },
         &async});
    spawnTree(5, count);
    async.await(kHere, never);
  });
  EXPECT_EQ(status.message(), "b.mlir:1:2: error: broken");
  EXPECT_EQ(count, 63);
}

TEST_P(Async, RefusesMisuse) {
  const auto failureOf = [&](FunctionRef<void(AsyncObject*)> misuse) {
    return async.run([&] {
      AsyncObject* token = async.createToken(kHere);
      complete(token);
      misuse(token);
    });
  };
  EXPECT_THAT(failureOf([&](AsyncObject* token) { complete(token); }), FailsWith("ready twice"));
  EXPECT_THAT(failureOf([&](AsyncObject* token) { async.changeReferences(kHere, token, -2); }),
              FailsWith("more references dropped"));
  EXPECT_THAT(failureOf([&](AsyncObject* token) {
                drop(token);
                async.await(kHere, token);
              }),
              FailsWith("after its last reference"));
  EXPECT_THAT(failureOf([&](AsyncObject* token) {
                async.addToGroup(kHere, token, async.createGroup(kHere, 0));
              }),
              AllOf(FailsWith(kHere), FailsWith("more members than its size")));
  EXPECT_THAT(failureOf([&](AsyncObject*) { async.createGroup(kHere, -1); }), FailsWith("size"));
}

TEST_P(Async, WaitsForAnnouncedWorkOnOtherThreads) {
  std::thread outsider;
  int64_t result = 0;
  EXPECT_OK(async.run([&] {
    AsyncObject* token = async.createToken(kHere);
    async.scheduler().changeOutsideWork(1);
    outsider = std::thread([&, token] {
      result = fibonacci(10);
      complete(token);
      async.scheduler().changeOutsideWork(-1);
    });
    async.await(kHere, token);
    EXPECT_EQ(result, 55);
  }));
  outsider.join();
}

}  // namespace
}  // namespace heddle::runtime
