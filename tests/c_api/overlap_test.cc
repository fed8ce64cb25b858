// Inputs and outputs that the program puts in the same memory.
#include <numeric>
#include <random>

#include "tests/c_api/fixture.h"

namespace heddle {
namespace {

constexpr int kCount = 4096;

/// Gives a reversed, then that plus b, then -b.
constexpr const char* kThreeOutputs = R"(
  operator_codes: [{builtin_code: REVERSE_V2}, {builtin_code: ADD}, {builtin_code: NEG}],
  buffers: [{}, {data: [0, 0, 0, 0]}],
  subgraphs: [{inputs: [0, 1], outputs: [2, 3, 4],
    tensors: [{name: "a", shape: [4096]}, {name: "b", shape: [4096]}, {shape: [4096]},
              {shape: [4096]}, {shape: [4096]}, {type: INT32, shape: [1], buffer: 1}],
    operators: [{inputs: [0, 5], outputs: [2]}, {opcode_index: 1, inputs: [2, 1], outputs: [3]},
                {opcode_index: 2, inputs: [1], outputs: [4]}]}])";

class Overlap : public CApi, public testing::WithParamInterface<bool> {};

TEST_P(Overlap, OutputsAreAsIfWrittenLastAndInOrder) {
  TfLiteInterpreterOptionsSetNumThreads(options_, 2);
  if (GetParam()) {
    ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "mesh", "x=2"));
    ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "shard", "a=x;b=x"));
  }
  load(kThreeOutputs);
  std::mt19937 random(1);
  std::vector<float> memory(7 * kCount);
  for (int round = 0; round < 200; ++round) {
    // Equal, touching, half overlapping and barely overlapping places are all likely.
    std::array<size_t, 5> starts{};
    for (int tensor = 0; tensor < 5; ++tensor) {
      starts[tensor] = random() % 11 * kCount / 2 + (random() % 4 == 0 ? 1 : 0);
      const TfLiteCustomAllocation place{&memory[starts[tensor]], kCount * sizeof(float)};
      ASSERT_TFLITE_OK(TfLiteInterpreterSetCustomAllocationForTensor(
          interpreter_, tensor, &place, kTfLiteCustomAllocationFlagsSkipAlignCheck));
    }
    std::iota(memory.begin(), memory.end(), round);
    std::vector<float> expected = memory;
    for (int output = 0; output < 3; ++output) {
      for (int i = 0; i < kCount; ++i) {
        const float a = memory[starts[0] + kCount - 1 - i];
        const float b = memory[starts[1] + i];
        expected[starts[2 + output] + i] = std::array{a, a + b, -b}[output];
      }
    }
    ASSERT_TFLITE_OK(TfLiteInterpreterInvoke(interpreter_));
    ASSERT_TRUE(memory == expected) << testing::PrintToString(starts);
  }
}

INSTANTIATE_TEST_SUITE_P(OnAMesh, Overlap, testing::Bool());

}  // namespace
}  // namespace heddle
