// Threads, cancellation and fork.
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/c_api/fixture.h"

namespace heddle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Negates x while x != 0, so it ends at once or never.
constexpr const char* kEndlessModel = R"(
  operator_codes: [{builtin_code: WHILE}, {builtin_code: NOT_EQUAL}, {builtin_code: NEG}],
  buffers: [{}, {data: [0, 0, 0, 0]}],
  subgraphs: [
    {tensors: [{shape: [1]}, {shape: [1]}], inputs: [0], outputs: [1],
     operators: [{inputs: [0], outputs: [1], builtin_options_type: WhileOptions,
                  builtin_options: {cond_subgraph_index: 1, body_subgraph_index: 2}}]},
    {tensors: [{shape: [1]}, {shape: [1], buffer: 1}, {shape: [1], type: BOOL}], inputs: [0], outputs: [2],
     operators: [{opcode_index: 1, inputs: [0, 1], outputs: [2]}]},
    {tensors: [{shape: [1]}, {shape: [1]}], inputs: [0], outputs: [1],
     operators: [{opcode_index: 2, inputs: [0], outputs: [1]}]}])";

TEST_F(CApi, CancelEndsOnlyTheInvokeInProgress) {
  create(kEndlessModel);
  EXPECT_EQ(TfLiteInterpreterCancel(interpreter_), kTfLiteError);
  TfLiteInterpreterOptionsEnableCancellation(options_, true);
  load(kEndlessModel);
  fill(input(), {1});
  std::atomic<bool> done = false;
  std::thread canceller([&] {
    while (!done) {
      EXPECT_EQ(TfLiteInterpreterCancel(interpreter_), kTfLiteOk);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteCancelled);
  done = true;
  canceller.join();
  ASSERT_TFLITE_OK(TfLiteInterpreterCancel(interpreter_));
  EXPECT_THAT(run({0}), ElementsAre(0));
}

TEST_F(CApi, ASecondThreadIsToldThatTheInterpreterIsBusy) {
  static TfLiteInterpreter* shared = nullptr;
  const TfLiteRegistration intruder = {.invoke = [](TfLiteContext*, TfLiteNode*) {
    std::thread([] {
      EXPECT_EQ(TfLiteInterpreterInvoke(shared), kTfLiteError);
      EXPECT_EQ(TfLiteInterpreterAllocateTensors(shared), kTfLiteError);
    }).join();
    return kTfLiteOk;
  }};
  TfLiteInterpreterOptionsAddBuiltinOp(options_, kTfLiteBuiltinAdd, &intruder, 1, 1);
  load(kAddModel);
  shared = interpreter_;
  ASSERT_TFLITE_OK(TfLiteInterpreterInvoke(interpreter_));
  EXPECT_THAT(errors_, HasSubstr("in another call"));
}

TEST(Threads, InterpretersOfADeletedModelRunInParallel) {
  const std::string bytes = modelFrom(kAddModel);
  TfLiteModel* model = TfLiteModelCreate(bytes.data(), bytes.size());
  std::array<TfLiteInterpreter*, 16> interpreters{};
  for (auto& interpreter : interpreters) interpreter = TfLiteInterpreterCreate(model, nullptr);
  TfLiteModelDelete(model);
  std::vector<std::jthread> threads;
  threads.reserve(interpreters.size());
  for (TfLiteInterpreter* interpreter : interpreters) {
    threads.emplace_back([interpreter, value = static_cast<float>(threads.size())] {
      ASSERT_EQ(TfLiteInterpreterAllocateTensors(interpreter), kTfLiteOk);
      for (int i = 0; i < 100; ++i) {
        fill(TfLiteInterpreterGetInputTensor(interpreter, 0), {value, static_cast<float>(i)});
        ASSERT_EQ(TfLiteInterpreterInvoke(interpreter), kTfLiteOk);
        ASSERT_THAT(floatsOf(TfLiteInterpreterGetOutputTensor(interpreter, 0)),
                    ElementsAre(value + 1, i + 2));
      }
      TfLiteInterpreterDelete(interpreter);
    });
  }
}

TEST_F(CApi, WorksAndRecompilesInAForkedChild) {
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
  GTEST_SKIP() << "ThreadSanitizer cannot start threads after a fork";
#endif
#endif
  TfLiteInterpreterOptionsSetNumThreads(options_, 2);
  // With no cache, the parent has a compiler running when it forks.
  ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "cache-size", "0"));
  load(kAddModel);
  constexpr int kRows = 1 << 18;  // Enough to be split among threads.
  ASSERT_TFLITE_OK(resize({kRows, 2}));
  const auto works = [&] {
    const std::vector<float> sums = run(std::vector<float>(input()->bytes / sizeof(float), 1));
    return sums.front() == 2 && sums.back() == 3;
  };
  ASSERT_TRUE(works());
  const pid_t child = fork();
  if (child == 0) {
    const bool right = works() && resize({3, 1}) == kTfLiteOk && works();
    TfLiteInterpreterDelete(interpreter_);
    _exit(right ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  ASSERT_TFLITE_OK(resize({4, 1}));
  EXPECT_TRUE(works());
}

TEST_F(CApi, CompilesAndLoadsAfterTheMainThreadHasEnded) {
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
  GTEST_SKIP() << "ThreadSanitizer cannot start threads after a fork";
#endif
#endif
  ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "cache-size", "0"));
  const pid_t child = fork();
  if (child == 0) {
    std::thread([this] {
      while (access("/proc/self/fd/1", F_OK) == 0) std::this_thread::yield();
      load(kAddModel);
      _exit(run({1, 1}) == std::vector<float>{2, 3} ? 0 : 1);
    }).detach();
    // As pthread_exit does, but with no unwinding through the test's frames.
    syscall(SYS_exit, 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(CApi, SignaturesTakeTurnsButCannotCallEachOther) {
  static TfLiteSignatureRunner* other = nullptr;
  static std::jthread waiter;
  const TfLiteRegistration caller = {.invoke = [](TfLiteContext*, TfLiteNode*) {
    EXPECT_EQ(TfLiteSignatureRunnerInvoke(other), kTfLiteError);
    waiter = std::jthread([] { EXPECT_EQ(TfLiteSignatureRunnerInvoke(other), kTfLiteOk); });
    std::this_thread::yield();
    return kTfLiteOk;
  }};
  TfLiteInterpreterOptionsAddBuiltinOp(options_, kTfLiteBuiltinAbs, &caller, 1, 1);
  load(R"(operator_codes: [{builtin_code: ABS}, {builtin_code: NEG}], buffers: [{}],
    subgraphs: [
      {tensors: [{shape: [1]}, {shape: [1]}], inputs: [0], outputs: [1],
       operators: [{inputs: [0], outputs: [1]}]},
      {tensors: [{shape: [1]}, {shape: [1]}], inputs: [0], outputs: [1],
       operators: [{opcode_index: 1, inputs: [0], outputs: [1]}]}],
    signature_defs: [{signature_key: "negate", subgraph_index: 1, inputs: [{name: "x"}],
                      outputs: [{name: "y", tensor_index: 1}]}])");
  other = TfLiteInterpreterGetSignatureRunner(interpreter_, "negate");
  ASSERT_TFLITE_OK(TfLiteSignatureRunnerAllocateTensors(other));
  fill(TfLiteSignatureRunnerGetInputTensor(other, "x"), {5});
  EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteOk);
  waiter.join();
  EXPECT_THAT(floatsOf(TfLiteSignatureRunnerGetOutputTensor(other, "y")), ElementsAre(-5));
  TfLiteSignatureRunnerDelete(other);
}

TEST_F(CApi, LeavesNoProcessOrDescriptorBehind) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "cache-size", "0"));
  for (int i = 0; i < 3; ++i) load(kAddModel);
  TfLiteInterpreterDelete(std::exchange(interpreter_, nullptr));
  EXPECT_EQ(descriptors(), before);
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

}  // namespace
}  // namespace heddle
