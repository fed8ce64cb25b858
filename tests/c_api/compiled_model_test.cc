// LiteRT's C API for compiled models.
#include "litert/c/litert_compiled_model.h"
#include "tests/c_api/fixture.h"

#define ASSERT_LITERT_OK(call) ASSERT_EQ(call, kLiteRtStatusOk)

namespace heddle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(CompiledModelLayout, HasNoRankPastItsStorage) {
  const LiteRtLayout layout{.rank = LITERT_TENSOR_MAX_RANK + 1};
  size_t count = 0;
  bool same = false;
  EXPECT_EQ(LiteRtGetNumLayoutElements(&layout, &count), kLiteRtStatusErrorInvalidArgument);
  EXPECT_EQ(LiteRtIsSameLayout(&layout, &layout, &same), kLiteRtStatusErrorInvalidArgument);
}

TEST(CompiledModelLayout, IsLiteRts) {
  EXPECT_THAT((std::array{sizeof(LiteRtLayout), sizeof(LiteRtRankedTensorType), sizeof(LiteRtAny),
                          sizeof(LiteRtEnvOption), sizeof(LiteRtQuantizationPerChannel)}),
              ElementsAre(68, 72, 16, 24, 32));
}

class CompiledModel : public testing::Test {
 protected:
  CompiledModel() {
    LiteRtCreateEnvironment(0, nullptr, &environment_);
    LiteRtCreateOptions(&options_);
    LiteRtSetOptionsHardwareAccelerators(options_, kLiteRtHwAcceleratorCpu);
  }
  ~CompiledModel() override {
    for (LiteRtTensorBuffer buffer : buffers_) LiteRtDestroyTensorBuffer(buffer);
    LiteRtDestroyCompiledModel(compiled_);
    LiteRtDestroyModel(model_);
    LiteRtDestroyOptions(options_);
    LiteRtDestroyEnvironment(environment_);
  }

  LiteRtStatus compile(const std::string& fields) {
    bytes_ = modelFrom(fields);
    LiteRtCreateModelFromBuffer(environment_, bytes_.data(), bytes_.size(), &model_);
    return LiteRtCreateCompiledModel(environment_, model_, options_, &compiled_);
  }

  /// As rows of two.
  LiteRtTensorBuffer over(std::span<float> values) {
    const LiteRtRankedTensorType type{kLiteRtElementTypeFloat32,
                                      {2, 0, {static_cast<int>(values.size() / 2), 2}}};
    LiteRtCreateTensorBufferFromHostMemory(&type, values.data(), values.size_bytes(), nullptr,
                                           &buffers_.emplace_back());
    return buffers_.back();
  }

  LiteRtStatus run(LiteRtTensorBuffer input, LiteRtTensorBuffer output) {
    return LiteRtRunCompiledModel(compiled_, 0, 1, &input, 1, &output);
  }

  std::string bytes_;
  LiteRtEnvironment environment_ = nullptr;
  LiteRtOptions options_ = nullptr;
  LiteRtModel model_ = nullptr;
  LiteRtCompiledModel compiled_ = nullptr;
  std::vector<LiteRtTensorBuffer> buffers_;
};

TEST_F(CompiledModel, RunsOnManagedBuffersAndOnTheProgramsAtAnySize) {
  ASSERT_LITERT_OK(compile(kAddModel));
  LiteRtTensorBufferRequirements requirements = nullptr;
  LiteRtRankedTensorType type{kLiteRtElementTypeFloat32};
  ASSERT_LITERT_OK(LiteRtGetCompiledModelOutputBufferRequirements(compiled_, 0, 0, &requirements));
  ASSERT_LITERT_OK(LiteRtGetCompiledModelOutputTensorLayouts(compiled_, 0, 1, &type.layout, true));
  LiteRtTensorBuffer output = nullptr;
  ASSERT_LITERT_OK(
      LiteRtCreateManagedTensorBufferFromRequirements(environment_, &type, requirements, &output));
  buffers_.push_back(output);
  std::vector<float> x = {10, 20};
  LiteRtTensorBuffer input = over(x);
  bool async = true;
  ASSERT_LITERT_OK(LiteRtRunCompiledModelAsync(compiled_, 0, 1, &input, 1, &output, &async));
  void* memory = nullptr;
  ASSERT_LITERT_OK(LiteRtLockTensorBuffer(output, &memory, kLiteRtTensorBufferLockModeRead));
  EXPECT_FALSE(async);
  EXPECT_THAT(std::span(static_cast<float*>(memory), 2), ElementsAre(11, 22));

  std::vector<float> longer = {1, 2, 3, 4};
  EXPECT_EQ(run(over(longer), output), kLiteRtStatusErrorRuntimeFailure);
  ASSERT_LITERT_OK(run(over(longer), over(longer)));
  EXPECT_THAT(longer, ElementsAre(2, 4, 4, 6));
  EXPECT_EQ(LiteRtRunCompiledModel(compiled_, 1, 1, &input, 1, &output),
            kLiteRtStatusErrorIndexOOB);
}

TEST_F(CompiledModel, KeepsErrorsIfAskedAndCanBeCancelled) {
  LiteRtOpaqueOptions runtime = nullptr;
  LiteRtCreateOpaqueOptions("runtime_options_string", strdup("error_reporter_mode = 2\n"),
                            std::free, &runtime);
  LiteRtAddOpaqueOptions(options_, runtime);
  ASSERT_LITERT_OK(compile(kAddModel));
  LiteRtSetCompiledModelCancellationFunction(compiled_, nullptr, [](void*) { return true; });
  std::vector<float> x = {1, 2};
  EXPECT_EQ(run(over(x), over(x)), kLiteRtStatusCancelled);
  char* messages = nullptr;
  ASSERT_LITERT_OK(LiteRtCompiledModelGetErrorMessages(compiled_, &messages));
  EXPECT_THAT(messages, HasSubstr("cancelled"));
  std::free(messages);
}

TEST_F(CompiledModel, RunsACustomKernelOnABoundInput) {
  const LiteRtCustomOpKernel swap{
      .GetOutputLayouts =
          [](void*, size_t, const LiteRtLayout* inputs, size_t, LiteRtLayout* outputs) {
            outputs[0] = inputs[0];
            return kLiteRtStatusOk;
          },
      .Run =
          [](void*, size_t, const LiteRtTensorBuffer* inputs, size_t, LiteRtTensorBuffer* outputs) {
            void* from = nullptr;
            void* to = nullptr;
            LiteRtGetTensorBufferHostMemory(inputs[0], &from);
            LiteRtGetTensorBufferHostMemory(outputs[0], &to);
            std::ranges::reverse_copy(std::span(static_cast<float*>(from), 2),
                                      static_cast<float*>(to));
            return kLiteRtStatusOk;
          }};
  std::vector<float> x = {1, 2};
  std::vector<float> y(2);
  LiteRtAddCustomOpKernelOption(options_, "Swap", 1, &swap, nullptr);
  LiteRtAddExternalTensorBinding(options_, "", "x", x.data(), 8);
  ASSERT_LITERT_OK(compile(R"(operator_codes: [{builtin_code: CUSTOM, custom_code: "Swap"}],
    buffers: [{}], subgraphs: [{inputs: [0], outputs: [1], operators: [{inputs: [0], outputs: [1]}],
      tensors: [{name: "x", shape: [1, 2]}, {shape: [1, 1]}]}])"));
  ASSERT_LITERT_OK(run(nullptr, over(y)));
  EXPECT_THAT(y, ElementsAre(2, 1));
}

TEST_F(CompiledModel, HasNoNpu) {
  LiteRtSetOptionsHardwareAccelerators(options_, kLiteRtHwAcceleratorNpu);
  EXPECT_EQ(compile(kAddModel), kLiteRtStatusErrorUnsupported);
}

}  // namespace
}  // namespace heddle
