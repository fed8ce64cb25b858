// Operators that the program registers.
#include <sched.h>

#include "tests/c_api/fixture.h"

namespace heddle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// y = -Custom(x), with the options [3]. `declared` is the shape that the file gives the result.
std::string customModel(const std::string& declared = "[2]") {
  return R"(operator_codes: [{builtin_code: CUSTOM, custom_code: "Custom", version: 2},
                             {builtin_code: NEG}],
    buffers: [{}], subgraphs: [{inputs: [0], outputs: [2],
      operators: [{inputs: [0, -1], outputs: [1], custom_options: [3]},
                  {opcode_index: 1, inputs: [1], outputs: [2]}],
      tensors: [{shape: [2], shape_signature: [-1]}, {shape: )" +
         declared + "}, {shape: [2]}]}]";
}

TfLiteTensor& operand(TfLiteContext* context, const TfLiteIntArray* indices) {
  return context->tensors[indices->data[0]];
}

TfLiteIntArray* vectorOf(int size) {
  TfLiteIntArray* dims = TfLiteIntArrayCreate(1);
  dims->data[0] = size;
  return dims;
}

std::string calls;

/// Repeats its input as often as its options say, by way of a temporary.
const TfLiteRegistration kRepeat = {
    .init = [](TfLiteContext*, const char* options, size_t) -> void* {
      calls += "init ";
      return new int(options[0]);
    },
    .free =
        [](TfLiteContext*, void* data) {
          calls += "free ";
          delete static_cast<int*>(data);
        },
    .prepare =
        [](TfLiteContext* context, TfLiteNode* node) {
          calls += "prepare ";
          TF_LITE_ENSURE_EQ(context, node->inputs->data[1], kTfLiteOptionalTensor);
          const int size = operand(context, node->inputs).dims->data[0];
          TF_LITE_ENSURE_MSG(context, size < 100, "%d is too many", size);
          if (node->temporaries->size == 0) {
            TfLiteIntArrayFree(std::exchange(node->temporaries, TfLiteIntArrayCreate(1)));
            TF_LITE_ENSURE_STATUS(context->AddTensors(context, 1, node->temporaries->data));
          }
          TfLiteTensor& scratch = operand(context, node->temporaries);
          scratch.type = kTfLiteFloat32;
          scratch.allocation_type = kTfLiteArenaRw;
          TF_LITE_ENSURE_STATUS(context->ResizeTensor(context, &scratch, vectorOf(size)));
          return context->ResizeTensor(context, &operand(context, node->outputs),
                                       vectorOf(size * *static_cast<int*>(node->user_data)));
        },
    .invoke =
        [](TfLiteContext* context, TfLiteNode* node) {
          TfLiteTensor& scratch = operand(context, node->temporaries);
          TF_LITE_ENSURE_STATUS(TfLiteTensorCopy(&operand(context, node->inputs), &scratch));
          const TfLiteTensor& result = operand(context, node->outputs);
          for (int i = 0; i < result.dims->data[0]; ++i)
            result.data.f[i] = scratch.data.f[i % scratch.dims->data[0]];
          return kTfLiteOk;
        }};

TEST_F(CApi, ARegistrationSetsShapesWhenTensorsAreAllocated) {
  TfLiteInterpreterOptionsAddCustomOp(options_, "Custom", &kRepeat, 1, 2);
  calls.clear();
  create(customModel());
  EXPECT_EQ(calls, "init ");
  ASSERT_TFLITE_OK(TfLiteInterpreterAllocateTensors(interpreter_));
  EXPECT_THAT(dimsOf(output()), ElementsAre(6));
  EXPECT_THAT(run({1, 2}), ElementsAre(-1, -2, -1, -2, -1, -2));
  EXPECT_EQ(resize({100}), kTfLiteError);
  EXPECT_THAT(errors_, HasSubstr("Custom: its prepare failed: 100 is too many"));
  ASSERT_TFLITE_OK(resize({1}));
  EXPECT_THAT(run({5}), ElementsAre(-5, -5, -5));
  TfLiteInterpreterDelete(std::exchange(interpreter_, nullptr));
  EXPECT_THAT(calls, testing::MatchesRegex("init (prepare )+free "));
}

TEST_F(CApi, ARegistrationMayGiveAnotherRankThanTheFile) {
  TfLiteInterpreterOptionsAddCustomOp(options_, "Custom", &kRepeat, 2, 2);
  load(customModel("[]"));
  EXPECT_THAT(dimsOf(output()), ElementsAre(6));
  EXPECT_THAT(run({1, 2}), ElementsAre(-1, -2, -1, -2, -1, -2));
}

TEST_F(CApi, ZeroThreadsAreEveryCoreAndMoreAreCapped) {
  static int recommended = 0;
  const TfLiteRegistration probe = {
      .init = [](TfLiteContext* context, const char*, size_t) -> void* {
        recommended = context->recommended_num_threads;
        return nullptr;
      }};
  TfLiteInterpreterOptionsAddCustomOp(options_, "Custom", &probe, 2, 2);
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  const int cores = CPU_COUNT(&allowed);
  for (const auto& [text, threads] : {std::pair{"0", cores}, {"1", 1}, {"100000", cores}}) {
    ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "threads", text));
    create(customModel());
    EXPECT_EQ(recommended, threads) << text;
  }
}

TEST_F(CApi, AnOperatorOfAnotherVersionIsMissing) {
  TfLiteInterpreterOptionsAddCustomOp(options_, "Custom", &kRepeat, 1, 1);
  create(customModel());
  EXPECT_EQ(TfLiteInterpreterAllocateTensors(interpreter_), kTfLiteUnresolvedOps);
  EXPECT_THAT(errors_, HasSubstr("Custom"));
}

TEST_F(CApi, AResolverMayGiveAnOldRegistration) {
  auto old = std::make_unique<TfLiteRegistration_V1>(
      TfLiteRegistration_V1{kRepeat.init, kRepeat.free, kRepeat.prepare, kRepeat.invoke});
  const auto find = [](void* data, const char* name, int version) -> const TfLiteRegistration_V1* {
    return name == std::string("Custom") && version == 2 ? static_cast<TfLiteRegistration_V1*>(data)
                                                         : nullptr;
  };
  TfLiteInterpreterOptionsSetOpResolverV1(options_, nullptr, find, old.get());
  load(customModel());
  EXPECT_EQ(run({1, 2}).size(), 6);
}

TEST_F(CApi, AnOpaqueOperatorSizesItsOutputWhenInvoked) {
  float threshold = 2;
  TfLiteOperator* filter = TfLiteOperatorCreate(kTfLiteBuiltinCustom, "Custom", 2, &threshold);
  TfLiteOperatorSetPrepare(filter, [](TfLiteOpaqueContext* context, TfLiteOpaqueNode* node) {
    TF_LITE_OPAQUE_ENSURE(context, TfLiteOpaqueNodeGetInput(context, node, 1) == nullptr);
    TfLiteOpaqueTensorSetAllocationTypeToDynamic(TfLiteOpaqueNodeGetOutput(context, node, 0));
    return kTfLiteOk;
  });
  TfLiteOperatorSetInvokeWithData(filter, [](void* least, TfLiteOpaqueContext* context,
                                             TfLiteOpaqueNode* node) {
    const TfLiteOpaqueTensor* source = TfLiteOpaqueNodeGetInput(context, node, 0);
    const auto* values = static_cast<float*>(TfLiteOpaqueTensorData(source));
    std::vector<float> kept(values, values + TfLiteOpaqueTensorDim(source, 0));
    std::erase_if(kept, [&](float value) { return value < *static_cast<float*>(least); });
    TF_LITE_OPAQUE_ENSURE_MSG(context, !kept.empty(), "nothing is left");
    TfLiteOpaqueTensor* result = TfLiteOpaqueNodeGetOutput(context, node, 0);
    TF_LITE_ENSURE_STATUS(TfLiteOpaqueContextResizeTensor(context, result, vectorOf(kept.size())));
    return TfLiteOpaqueTensorCopyFromBuffer(result, kept.data(), kept.size() * sizeof(float));
  });
  TfLiteInterpreterOptionsAddOperator(options_, filter);
  for (const char* declared : {"[2]", "[1, 1]"}) {
    load(customModel(declared));
    EXPECT_THAT(run({1, 3}), ElementsAre(-3));
    fill(input(), {0, 0});
    EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteError);
    EXPECT_THAT(errors_, HasSubstr("nothing is left"));
    EXPECT_THAT(run({4, 3}), ElementsAre(-4, -3));
  }
  TfLiteInterpreterDelete(std::exchange(interpreter_, nullptr));
  TfLiteOperatorDelete(filter);
}

TEST_F(CApi, ABuiltInCanBeReplaced) {
  const TfLiteRegistration secondOperand = {.invoke = [](TfLiteContext* context, TfLiteNode* node) {
    return TfLiteTensorCopy(&context->tensors[node->inputs->data[1]],
                            &operand(context, node->outputs));
  }};
  TfLiteInterpreterOptionsAddBuiltinOp(options_, kTfLiteBuiltinAdd, &secondOperand, 1, 1);
  const auto model = [](const std::string& options) {
    return R"(operator_codes: [{builtin_code: ADD}], buffers: [{}, {data: [0, 0, 0, 64]}],
      subgraphs: [{inputs: [0], outputs: [2], tensors: [{shape: [1]}, {shape: [1], buffer: 1}, {shape: [1]}],
        operators: [{inputs: [0, 1], outputs: [2], builtin_options_type: AddOptions, builtin_options: {)" +
           options + "}}]}]";
  };
  load(model(""));
  EXPECT_THAT(run({5}), ElementsAre(2));
  load(model("fused_activation_function: RELU"));
  EXPECT_THAT(run({5}), ElementsAre(2));
}

}  // namespace
}  // namespace heddle
