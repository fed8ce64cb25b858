// The C++ classes, delegates that Heddle hosts, and memory for tensors that are no ports.
#include "tensorflow/lite/kernels/register.h"
#include "tests/c_api/fixture.h"

namespace heddle {
namespace {

using testing::ElementsAre;

/// y = -(2 * x) + x, through tensors 1 and 2.
constexpr const char* kChain = R"(buffers: [{}],
  operator_codes: [{builtin_code: ADD}, {builtin_code: NEG}],
  subgraphs: [{inputs: [0], outputs: [3],
    tensors: [{name: "x", shape: [2]}, {shape: [2]}, {shape: [2]}, {name: "y", shape: [2]}],
    operators: [{inputs: [0, 0], outputs: [1]}, {opcode_index: 1, inputs: [1], outputs: [2]},
                {inputs: [2, 0], outputs: [3], builtin_options_type: AddOptions,
                 builtin_options: {fused_activation_function: RELU6}}]}],
  signature_defs: [{signature_key: "go", inputs: [{name: "in"}],
                    outputs: [{name: "out", tensor_index: 3}]}])";

class Cxx : public testing::Test {
 protected:
  void build() {
    ASSERT_EQ(tflite::InterpreterBuilder(*model_, resolver_)(&interpreter_), kTfLiteOk);
  }

  std::vector<float> run(const std::vector<float>& values) {
    EXPECT_EQ(interpreter_->AllocateTensors(), kTfLiteOk);
    fill(interpreter_->input_tensor(0), values);
    EXPECT_EQ(interpreter_->Invoke(), kTfLiteOk);
    return floatsOf(interpreter_->output_tensor(0));
  }

  std::string bytes_ = modelFrom(kChain);
  std::unique_ptr<tflite::FlatBufferModel> model_ =
      tflite::FlatBufferModel::BuildFromBuffer(bytes_.data(), bytes_.size());
  tflite::ops::builtin::BuiltinOpResolver resolver_;
  std::unique_ptr<tflite::Interpreter> interpreter_;
};

TEST_F(Cxx, DescribesRunsAndProfilesAModel) {
  build();
  EXPECT_EQ(interpreter_->tensors_size(), 4);
  EXPECT_STREQ(interpreter_->GetOutputName(0), "y");
  EXPECT_EQ(interpreter_->signature_outputs("go").at("out"), 3);
  EXPECT_EQ(interpreter_->node_and_registration(1)->second.builtin_code, kTfLiteBuiltinNeg);
  tflite::profiling::Profiler profiler;
  interpreter_->SetProfiler(&profiler);
  profiler.StartProfiling();
  ASSERT_EQ(interpreter_->GetSignatureRunner("go")->ResizeInputTensor("in", {3}), kTfLiteOk);
  EXPECT_THAT(run({-1, -9, 4}), ElementsAre(1, 6, 0));
  EXPECT_EQ(interpreter_->typed_output_tensor<float>(0)[1], 6);
  EXPECT_EQ(interpreter_->typed_output_tensor<int>(0), nullptr);
  ASSERT_EQ(profiler.GetProfileEvents().size(), 1);
  EXPECT_NE(interpreter_->node_and_registration(profiler.GetProfileEvents()[0]->event_metadata),
            nullptr);
}

/// Gives 10 times its first input, plus its activation's number if it has one.
TfLiteStatus timesTen(TfLiteContext* context, TfLiteNode* node) {
  const auto* options =
      static_cast<TfLiteAddParams*>(node->delegate ? nullptr : node->builtin_data);
  for (int i = 0; i < tflite::NumElements(tflite::GetOutput(context, node, 0)); ++i) {
    tflite::GetOutput(context, node, 0)->data.f[i] =
        10 * tflite::GetInput(context, node, 0)->data.f[i] + (options ? +options->activation : 0);
  }
  return kTfLiteOk;
}

TEST_F(Cxx, AReplacementOfABuiltinGetsItsOptions) {
  const TfLiteRegistration replacement{.invoke = timesTen};
  resolver_.AddBuiltin(tflite::BuiltinOperator_ADD, &replacement);
  build();
  EXPECT_THAT(run({1, 2}), ElementsAre(-100 + kTfLiteActRelu6, -200 + kTfLiteActRelu6));
}

TEST_F(Cxx, BuildsAGraphInCode) {
  interpreter_ = std::make_unique<tflite::Interpreter>();
  interpreter_->AddTensors(6);
  for (const int i : {0, 2, 3, 4}) {
    interpreter_->SetTensorParametersReadWrite(i, kTfLiteFloat32, "", {2}, {});
  }
  const std::array<float, 2> offsets = {5, -5};
  interpreter_->SetTensorParametersReadOnly(1, kTfLiteFloat32, "", {2}, {},
                                            reinterpret_cast<const char*>(offsets.data()), 8);
  auto* options = new (std::malloc(sizeof(TfLiteSubParams))) TfLiteSubParams{kTfLiteActRelu};
  interpreter_->AddNodeWithParameters({0, 1}, {2}, nullptr, 0, options,
                                      resolver_.FindOp(tflite::BuiltinOperator_SUB, 1));
  const TfLiteRegistration own{.invoke = timesTen};
  interpreter_->AddNodeWithParameters({2}, {3}, nullptr, 0, nullptr, &own);
  interpreter_->SetInputs({0});
  interpreter_->SetOutputs({3});
  EXPECT_EQ(interpreter_->nodes_size(), 2);
  EXPECT_THAT(run({1, 2}), ElementsAre(0, 70));
  EXPECT_EQ(TfLiteTensorNumDims(interpreter_->tensor(4)), 1);
  EXPECT_EQ(TfLiteTensorNumDims(interpreter_->tensor(5)), -1);
  EXPECT_EQ(interpreter_->AddTensors(1), kTfLiteError);
}

TEST_F(Cxx, ADelegateRunsTheNodesThatItTakes) {
  TfLiteDelegate delegate{.Prepare = [](TfLiteContext* context, TfLiteDelegate* self) {
    TfLiteIntArray* nodes = GraphDraft::intArray({0, 1});
    context->ReplaceNodeSubsetsWithDelegateKernels(context, {.invoke = timesTen}, nodes, self);
    TfLiteIntArrayFree(nodes);
    return self->data_ ? kTfLiteError : kTfLiteOk;
  }};
  build();
  delegate.data_ = &delegate;
  EXPECT_EQ(interpreter_->ModifyGraphWithDelegate(&delegate), kTfLiteDelegateError);
  EXPECT_THAT(run({-1, 0.5}), ElementsAre(1, 0));
  delegate.data_ = nullptr;
  ASSERT_EQ(interpreter_->ModifyGraphWithDelegate(&delegate), kTfLiteOk);
  EXPECT_THAT(run({-1, 0.5}), ElementsAre(0, 5.5));
  // Its kernel sizes no output.
  interpreter_->ResizeInputTensor(0, {3});
  EXPECT_THAT(run({-1, 0.5, 0.25}), ElementsAre(0, 5.5, 2.75));
  interpreter_.reset();
}

TEST_F(Cxx, APartitionSpansTheDecodingOfWeights) {
  // y = x + w + w, with w decoded before each sum.
  bytes_ = modelFrom(R"(buffers: [{}, {data: [0, 64]}],
    operator_codes: [{builtin_code: ADD}, {builtin_code: DEQUANTIZE}],
    subgraphs: [{inputs: [0], outputs: [5],
      tensors: [{shape: [1]}, {shape: [1], type: FLOAT16, buffer: 1}, {shape: [1]}, {shape: [1]},
                {shape: [1]}, {shape: [1]}],
      operators: [{opcode_index: 1, inputs: [1], outputs: [2]}, {inputs: [0, 2], outputs: [3]},
                  {opcode_index: 1, inputs: [1], outputs: [4]}, {inputs: [3, 4], outputs: [5]}]}])");
  model_ = tflite::FlatBufferModel::BuildFromBuffer(bytes_.data(), bytes_.size());
  TfLiteDelegate delegate{.Prepare = [](TfLiteContext* context, TfLiteDelegate* self) {
    const auto product = [](TfLiteContext* context, TfLiteNode* node) {
      float& result = *tflite::GetOutput(context, node, 0)->data.f = 1;
      for (int i = 0; i < tflite::NumInputs(node); ++i)
        result *= *tflite::GetInput(context, node, i)->data.f;
      return kTfLiteOk;
    };
    TfLiteIntArray* nodes = GraphDraft::intArray({1, 3});
    context->ReplaceNodeSubsetsWithDelegateKernels(context, {.invoke = product}, nodes, self);
    TfLiteIntArrayFree(nodes);
    return kTfLiteOk;
  }};
  build();
  EXPECT_THAT(interpreter_->execution_plan(), ElementsAre(0, 1, 2, 3));
  ASSERT_EQ(interpreter_->ModifyGraphWithDelegate(&delegate), kTfLiteOk);
  EXPECT_THAT(interpreter_->execution_plan(), ElementsAre(0, 2, 4));
  EXPECT_EQ(interpreter_->node_and_registration(4)->second.builtin_code, kTfLiteBuiltinDelegate);
  EXPECT_THAT(run({5}), ElementsAre(20));
  interpreter_.reset();
}

TEST(TensorCopy, KeepsADelegatesHandleAndRefusesAVariant) {
  TfLiteTensor from{.buffer_handle = 5, .data_is_stale = true};
  TfLiteTensor to{};
  ASSERT_EQ(TfLiteTensorCopy(&from, &to), kTfLiteOk);
  EXPECT_EQ(to.buffer_handle, 5);
  EXPECT_TRUE(to.data_is_stale);
  from.allocation_type = kTfLiteVariantObject;
  EXPECT_EQ(TfLiteTensorCopy(&from, &to), kTfLiteError);
}

TEST_F(Cxx, AnIntermediateMayLieInTheProgramsMemory) {
  build();
  run({0, 0});
  alignas(64) std::array<float, 2> memory{};
  ASSERT_EQ(interpreter_->SetCustomAllocationForTensor(2, {memory.data(), 8}), kTfLiteOk);
  EXPECT_THAT(run({-1, 3}), ElementsAre(1, 0));
  EXPECT_THAT(memory, ElementsAre(2, -6));
}

TEST_F(CApi, AVariableMayLieInTheProgramsMemory) {
  create(R"(operator_codes: [{builtin_code: RNN}], buffers: [{}, {data: [0, 0, 128, 63]}],
    subgraphs: [{inputs: [0], outputs: [4], operators: [{inputs: [0, 1, 1, 2, 3], outputs: [4]}],
      tensors: [{shape: [1, 1]}, {shape: [1, 1], buffer: 1}, {shape: [1], buffer: 1},
                {shape: [1, 1], is_variable: true}, {shape: [1, 1]}]}])");
  alignas(64) float state = 10;
  const TfLiteCustomAllocation allocation{&state, sizeof(state)};
  ASSERT_TFLITE_OK(TfLiteInterpreterSetCustomAllocationForTensor(interpreter_, 3, &allocation, 0));
  ASSERT_TFLITE_OK(TfLiteInterpreterAllocateTensors(interpreter_));
  EXPECT_THAT(run({2}), ElementsAre(13));
  EXPECT_EQ(std::exchange(state, 0), 13);
  EXPECT_THAT(run({2}), ElementsAre(3));
}

}  // namespace
}  // namespace heddle
