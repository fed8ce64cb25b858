// Models, tensors, shapes, signatures and state.
#include <fmt/format.h>

#include "tensorflow/lite/delegates/xnnpack/xnnpack_delegate.h"
#include "tensorflow/lite/profiling/telemetry/c/profiler.h"
#include "tests/c_api/fixture.h"
#include "tests/scoped.h"

namespace heddle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Programs that were built against LiteRT's headers have these numbers in their code.
TEST(Layout, IsLiteRts) {
  using T = TfLiteTensor;
  EXPECT_THAT(
      (std::array{offsetof(T, type), offsetof(T, data), offsetof(T, dims), offsetof(T, params),
                  offsetof(T, allocation_type), offsetof(T, bytes), offsetof(T, allocation),
                  offsetof(T, name), offsetof(T, delegate), offsetof(T, buffer_handle),
                  offsetof(T, data_is_stale), offsetof(T, is_variable), offsetof(T, quantization),
                  offsetof(T, sparsity), offsetof(T, dims_signature), sizeof(T)}),
      ElementsAre(0, 8, 16, 24, 32, 40, 48, 56, 64, 72, 76, 77, 80, 96, 104, 112));
  using C = TfLiteContext;
  EXPECT_THAT((std::array{offsetof(C, tensors), offsetof(C, ResizeTensor), offsetof(C, ReportError),
                          offsetof(C, AddTensors), offsetof(C, recommended_num_threads),
                          offsetof(C, GetModelMetadata), sizeof(C)}),
              ElementsAre(16, 32, 40, 48, 72, 176, 200));
  EXPECT_THAT((std::array{offsetof(TfLiteNode, user_data),
                          offsetof(TfLiteNode, custom_initial_data_size), sizeof(TfLiteNode),
                          offsetof(TfLiteRegistration, version), sizeof(TfLiteRegistration),
                          sizeof(TfLiteDelegate), offsetof(TfLiteIntArray, data)}),
              ElementsAre(32, 56, 80, 56, 88, 56, 4));
  EXPECT_THAT((std::array{kTfLiteBuiltinConv2d, kTfLiteBuiltinCustom, kTfLiteBuiltinReluN1To1,
                          kTfLiteBuiltinStablehloComposite}),
              ElementsAre(3, 32, 20, 206));
}

TEST(Helpers, OwnArraysAndDynamicData) {
  TfLiteIntArray* dims = TfLiteIntArrayCreate(1);
  dims->data[0] = 2;
  TfLiteTensor from{};
  TfLiteTensor to{};
  TfLiteTensorReset(kTfLiteFloat32, "from", dims, {}, nullptr, 0, kTfLiteDynamic, nullptr, false,
                    &from);
  to.allocation_type = kTfLiteDynamic;
  ASSERT_EQ(TfLiteTensorRealloc(4, &from), kTfLiteOk);
  fill(&from, {5});
  ASSERT_EQ(TfLiteTensorRealloc(8, &from), kTfLiteOk);
  from.data.f[1] = 6;
  EXPECT_EQ(TfLiteTensorCopy(&from, &to), kTfLiteError);
  ASSERT_EQ(TfLiteTensorRealloc(8, &to), kTfLiteOk);
  ASSERT_EQ(TfLiteTensorCopy(&from, &to), kTfLiteOk);
  EXPECT_THAT(floatsOf(&to), ElementsAre(5, 6));
  EXPECT_TRUE(to.dims != dims && TfLiteIntArrayEqual(to.dims, dims));
  EXPECT_FALSE(TfLiteIntArrayEqual(dims, nullptr));
  EXPECT_STREQ(TfLiteTypeGetName(to.type), "FLOAT32");
  TfLiteTensorFree(&from);
  TfLiteTensorFree(&to);
  EXPECT_EQ(to.dims, nullptr);
}

TEST_F(CApi, RefusesWhatIsNoModel) {
  const std::string model = modelFrom(kAddModel);
  for (const std::string& bytes : {std::string(64, 'x'), model.substr(0, model.size() / 2)}) {
    errors_.clear();
    EXPECT_EQ(
        TfLiteModelCreateWithErrorReporter(bytes.data(), bytes.size(), collectErrors, &errors_),
        nullptr);
    EXPECT_NE(errors_, "");
  }
  EXPECT_EQ(TfLiteModelCreateFromFileWithErrorReporter("no %s file", collectErrors, &errors_),
            nullptr);
  EXPECT_THAT(errors_, HasSubstr("no %s file"));
  EXPECT_EQ(TfLiteInterpreterCreate(nullptr, options_), nullptr);
  TfLiteModelDelete(nullptr);
  TfLiteInterpreterOptionsDelete(nullptr);
  TfLiteSignatureRunnerDelete(nullptr);
  TfLiteOperatorDelete(nullptr);
  TfLiteXNNPackDelegateDelete(nullptr);
}

TEST_F(CApi, DescribesTensorsWithNoCompiler) {
  ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "compiler", "/no/compiler"));
  create(R"(buffers: [{}], subgraphs: [{inputs: [0], outputs: [0], tensors: [
    {name: "q", type: INT8, shape: [2, 3], quantization: {scale: [0.5], zero_point: [-3]}},
    {type: INT8, shape: [1, 2], quantization: {scale: [1, 2], zero_point: [0, 0], quantized_dimension: 1}}]}])");
  EXPECT_STREQ(TfLiteTensorName(input()), "q");
  EXPECT_EQ(TfLiteTensorType(input()), kTfLiteInt8);
  EXPECT_EQ(TfLiteTensorByteSize(input()), 6);
  EXPECT_EQ(TfLiteTensorQuantizationParams(input()).scale, 0.5);
  EXPECT_EQ(TfLiteTensorQuantizationParams(input()).zero_point, -3);
  const auto* affine = static_cast<TfLiteAffineQuantization*>(
      TfLiteInterpreterGetTensor(interpreter_, 1)->quantization.params);
  EXPECT_EQ(affine->scale->data[1], 2);
  EXPECT_EQ(affine->quantized_dimension, 1);
  EXPECT_EQ(input(1), nullptr);
  EXPECT_EQ(TfLiteInterpreterGetTensor(interpreter_, 2), nullptr);
  EXPECT_EQ(TfLiteInterpreterAllocateTensors(interpreter_), kTfLiteError);
  EXPECT_THAT(errors_, HasSubstr("/no/compiler"));
}

TEST_F(CApi, RefusesOptionsThatItCannotHonour) {
  EXPECT_EQ(HeddleInterpreterOptionsSet(options_, "mesh", "x=0"), kTfLiteError);
  const ScopedVariable device("HEDDLE_DEVICE", "tape");
  create(kAddModel);
  EXPECT_EQ(interpreter_, nullptr);
  EXPECT_THAT(errors_, HasSubstr("tape"));
}

TEST_F(CApi, KeepsAddressesAndInputs) {
  load(kAddModel);
  const std::array addresses = {input()->data.data, output()->data.data};
  EXPECT_THAT(run({10, 20}), ElementsAre(11, 22));
  ASSERT_TFLITE_OK(resize({1, 2}));
  EXPECT_EQ(addresses, (std::array{input()->data.data, output()->data.data}));
  EXPECT_THAT(floatsOf(input()), ElementsAre(10, 20));
  EXPECT_THAT(floatsOf(TfLiteInterpreterGetTensor(interpreter_, 1)), ElementsAre(1, 2));
  EXPECT_EQ(TfLiteTensorCopyFromBuffer(input(), bytes_.data(), 4), kTfLiteError);
}

TEST_F(CApi, MustAllocateAfterAResize) {
  load(kAddModel);
  const std::array dims = {500, 2};
  ASSERT_TFLITE_OK(TfLiteInterpreterResizeInputTensor(interpreter_, 0, dims.data(), 2));
  const std::vector<float> values(1000);
  EXPECT_EQ(TfLiteTensorCopyFromBuffer(input(), values.data(), 4000), kTfLiteError);
  EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteError);
  EXPECT_THAT(errors_, HasSubstr("not allocated"));
  EXPECT_EQ(resize({-1, 2}), kTfLiteError);
  EXPECT_EQ(resize({1 << 30, 1 << 30, 1 << 30}), kTfLiteError);
}

TEST_F(CApi, RecompilesOnlyForDimensionsThatAreNotMarked) {
  const TemporaryFolder cache;
  const auto modules = [&] {
    return std::distance(std::filesystem::directory_iterator(cache.path()), {});
  };
  ASSERT_TFLITE_OK(HeddleInterpreterOptionsSet(options_, "cache-dir", cache.path().c_str()));
  load(kAddModel);
  ASSERT_TFLITE_OK(resize({2, 2}));
  EXPECT_THAT(dimsOf(output()), ElementsAre(2, 2));
  EXPECT_THAT(run({1, 2, 3, 4}), ElementsAre(2, 4, 4, 6));
  ASSERT_TFLITE_OK(resize({0, 2}));
  EXPECT_THAT(run({}), ElementsAre());
  EXPECT_EQ(modules(), 1);
  ASSERT_TFLITE_OK(resize({2, 1, 1}));
  EXPECT_THAT(dimsOf(output()), ElementsAre(2, 1, 2));
  EXPECT_THAT(run({10, 20}), ElementsAre(11, 12, 21, 22));
  EXPECT_EQ(modules(), 2);
}

TEST_F(CApi, NamesWhatPinsAShapeAndWorksWhenResizedBack) {
  load(R"(operator_codes: [{builtin_code: RESHAPE}], buffers: [{}, {data: [2, 0, 0, 0]}],
    subgraphs: [{inputs: [0], outputs: [2], operators: [{inputs: [0, 1], outputs: [2]}],
      tensors: [{shape: [1, 2], shape_signature: [-1, 2]},
                {name: "flat_shape", type: INT32, shape: [1], buffer: 1}, {shape: [2]}]}])");
  for (const std::vector<int>& dims : {std::vector{3, 2}, {1, 3}}) {
    errors_.clear();
    EXPECT_EQ(resize(dims), kTfLiteError);
    EXPECT_THAT(errors_, testing::AllOf(HasSubstr("RESHAPE"), HasSubstr("flat_shape")));
    EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteError);
    ASSERT_TFLITE_OK(resize({1, 2}));
    EXPECT_THAT(run({7, 8}), ElementsAre(7, 8));
  }
}

TEST_F(CApi, SizesADataDependentOutputAtInvoke) {
  load(R"(operator_codes: [{builtin_code: WHERE}], buffers: [{}],
    subgraphs: [{inputs: [0], outputs: [1, 0, 1], operators: [{inputs: [0], outputs: [1]}],
                 tensors: [{shape: [3]}, {type: INT64, shape: [1, 1]}]}])");
  EXPECT_EQ(output()->allocation_type, kTfLiteDynamic);
  run({0, 5, 6});
  EXPECT_THAT(dimsOf(output(2)), ElementsAre(2, 1));
  EXPECT_EQ(output()->data.i64[1], 2);
  EXPECT_THAT(floatsOf(output(1)), ElementsAre(0, 5, 6));
  run({0, 0, 0});
  EXPECT_THAT(dimsOf(output()), ElementsAre(0, 1));
  alignas(64) std::array<int64_t, 8> memory{};
  const TfLiteCustomAllocation allocation{memory.data(), sizeof(memory)};
  EXPECT_EQ(TfLiteInterpreterSetCustomAllocationForTensor(interpreter_, 1, &allocation, 0),
            kTfLiteError);
}

TEST_F(CApi, TakesStringsThatTheProgramAllocated) {
  load(R"(operator_codes: [{builtin_code: GATHER}], buffers: [{}, {data: [0, 0, 0, 0]}],
    subgraphs: [{inputs: [0], outputs: [2], operators: [{inputs: [0, 1], outputs: [2]}],
      tensors: [{type: STRING, shape: [1], shape_signature: [-1]},
                {type: INT32, shape: [1], buffer: 1}, {type: STRING, shape: [1]}]}])");
  const auto result = [&] {
    EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteOk) << errors_;
    const char* text = nullptr;
    int length = 0;
    TfLiteOpaqueTensorGetString(reinterpret_cast<const TfLiteOpaqueTensor*>(output()), 0, &text,
                                &length);
    return std::string(std::string_view(text, length));
  };
  EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteError);
  EXPECT_THAT(errors_, HasSubstr("holds 0 strings"));

  // Go's binding frees the tensor's parts, and gives it new ones.
  const std::string_view packed("\1\0\0\0\14\0\0\0\16\0\0\0go", 14);
  auto* data = static_cast<char*>(std::malloc(packed.size()));
  std::ranges::copy(packed, data);
  TfLiteIntArray* dims = TfLiteIntArrayCopy(input()->dims);
  std::free(std::exchange(input()->dims, dims));
  std::free(std::exchange(input()->data.raw, data));
  input()->bytes = packed.size();
  EXPECT_EQ(result(), "go");

  const std::array texts = {"first", "second"};
  const std::array lengths = {5, 6};
  ASSERT_TFLITE_OK(TfLiteOpaqueTensorWriteStrings(reinterpret_cast<TfLiteOpaqueTensor*>(input()),
                                                  texts.data(), 2, lengths.data()));
  EXPECT_EQ(result(), "first");
}

TEST_F(CApi, RunsInTheProgramsOwnMemory) {
  load(kAddModel);
  alignas(64) std::array<float, 32> memory = {3, 4};
  const auto place = [&](int tensor, size_t offset, int64_t flags = 0) {
    const TfLiteCustomAllocation allocation{&memory[offset], 8};
    return TfLiteInterpreterSetCustomAllocationForTensor(interpreter_, tensor, &allocation, flags);
  };
  EXPECT_EQ(place(1, 0), kTfLiteError);
  EXPECT_EQ(place(2, 5), kTfLiteError);
  ASSERT_TFLITE_OK(place(0, 0));
  ASSERT_TFLITE_OK(place(2, 5, kTfLiteCustomAllocationFlagsSkipAlignCheck));
  ASSERT_TFLITE_OK(TfLiteInterpreterAllocateTensors(interpreter_));
  ASSERT_TFLITE_OK(TfLiteInterpreterInvoke(interpreter_));
  EXPECT_THAT(std::span(memory).subspan(4, 4), ElementsAre(0, 4, 6, 0));
  EXPECT_EQ(resize({2, 2}), kTfLiteError);
  EXPECT_THAT(errors_, HasSubstr("has 8 bytes, but 16 are needed"));
}

/// "add" adds its input's sum to a resource variable and returns that. "read" returns it times x.
constexpr const char* kCounterModel = R"(
  operator_codes: [{builtin_code: VAR_HANDLE}, {builtin_code: READ_VARIABLE}, {builtin_code: ADD},
                   {builtin_code: ASSIGN_VARIABLE}, {builtin_code: MUL}, {builtin_code: CALL_ONCE}],
  buffers: [{}, {data: [0, 0, 128, 63]}],
  subgraphs: [
    {tensors: [{shape: [1]}, {type: RESOURCE}, {shape: [1]}, {shape: [1]}], inputs: [0], outputs: [3],
     operators: [
       {opcode_index: 5, builtin_options_type: CallOnceOptions, builtin_options: {init_subgraph_index: 2}},
       {outputs: [1], builtin_options_type: VarHandleOptions, builtin_options: {shared_name: "v"}},
       {opcode_index: 1, inputs: [1], outputs: [2]}, {opcode_index: 2, inputs: [2, 0], outputs: [3]},
       {opcode_index: 3, inputs: [1, 3]}]},
    {tensors: [{shape: [1], shape_signature: [-1]}, {type: RESOURCE}, {shape: [1]}, {shape: [1]}],
     inputs: [0], outputs: [3, 2],
     operators: [
       {outputs: [1], builtin_options_type: VarHandleOptions, builtin_options: {shared_name: "v"}},
       {opcode_index: 1, inputs: [1], outputs: [2]}, {opcode_index: 4, inputs: [2, 0], outputs: [3]}]},
    {tensors: [{type: RESOURCE}, {shape: [1], buffer: 1}],
     operators: [
       {outputs: [0], builtin_options_type: VarHandleOptions, builtin_options: {shared_name: "v"}},
       {opcode_index: 3, inputs: [0, 1]}]}],
  signature_defs: [
    {signature_key: "add", inputs: [{name: "x"}], outputs: [{name: "sum", tensor_index: 3}]},
    {signature_key: "read", subgraph_index: 1, inputs: [{name: "x"}],
     outputs: [{name: "product", tensor_index: 3}, {name: "count", tensor_index: 2}]}])";

TEST_F(CApi, SignaturesShareStateThatOutlastsARecompilation) {
  load(kCounterModel);
  EXPECT_EQ(TfLiteInterpreterGetSignatureCount(interpreter_), 2);
  EXPECT_STREQ(TfLiteInterpreterGetSignatureKey(interpreter_, 1), "read");
  EXPECT_EQ(TfLiteInterpreterGetSignatureRunner(interpreter_, "write"), nullptr);
  const std::unique_ptr<TfLiteSignatureRunner, void (*)(TfLiteSignatureRunner*)> owner(
      TfLiteInterpreterGetSignatureRunner(interpreter_, "read"), TfLiteSignatureRunnerDelete);
  TfLiteSignatureRunner* read = owner.get();
  EXPECT_STREQ(TfLiteSignatureRunnerGetOutputName(read, 0), "count");
  EXPECT_EQ(TfLiteSignatureRunnerGetInputTensor(read, "y"), nullptr);
  const std::array dims = {2, 1};
  EXPECT_EQ(TfLiteSignatureRunnerResizeInputTensor(read, "x", dims.data(), 2), kTfLiteError);
  ASSERT_TFLITE_OK(TfLiteSignatureRunnerResizeInputTensor(read, "x", dims.data(), 1));
  ASSERT_TFLITE_OK(TfLiteSignatureRunnerAllocateTensors(read));
  fill(TfLiteSignatureRunnerGetInputTensor(read, "x"), {1, 10});
  const TfLiteTensor* product = TfLiteSignatureRunnerGetOutputTensor(read, "product");
  const void* address = product->data.data;

  EXPECT_THAT(run({2}), ElementsAre(3));
  ASSERT_TFLITE_OK(resize({}));
  EXPECT_THAT(run({4}), ElementsAre(7));
  ASSERT_TFLITE_OK(TfLiteSignatureRunnerInvoke(read));
  EXPECT_THAT(floatsOf(product), ElementsAre(7, 70));
  EXPECT_EQ(product->data.data, address);
}

TEST_F(CApi, OnlyHeddlesResetTouchesResourceVariables) {
  load(kCounterModel);
  EXPECT_THAT(run({2}), ElementsAre(3));
  ASSERT_TFLITE_OK(TfLiteInterpreterResetVariableTensors(interpreter_));
  EXPECT_THAT(run({2}), ElementsAre(5));
  ASSERT_TFLITE_OK(HeddleInterpreterReset(interpreter_));
  EXPECT_THAT(run({2}), ElementsAre(3));
}

TEST_F(CApi, VariableTensorsCanBeReadWrittenAndReset) {
  // One recurrent cell whose weights and bias are 1: state = x + state + 1.
  load(R"(operator_codes: [{builtin_code: RNN}], buffers: [{}, {data: [0, 0, 128, 63]}],
    subgraphs: [{inputs: [0], outputs: [4],
      tensors: [{shape: [1, 1]}, {shape: [1, 1], buffer: 1}, {shape: [1], buffer: 1},
                {shape: [1, 1], is_variable: true}, {shape: [1, 1]}],
      operators: [{inputs: [0, 1, 1, 2, 3], outputs: [4],
                   builtin_options_type: RNNOptions, builtin_options: {}}]}])");
  ASSERT_EQ(TfLiteInterpreterGetVariableTensorCount(interpreter_), 1);
  TfLiteTensor* state = TfLiteInterpreterGetVariableTensor(interpreter_, 0);
  run({2});
  EXPECT_THAT(floatsOf(state), ElementsAre(3));
  fill(state, {10});
  EXPECT_THAT(run({2}), ElementsAre(13));
  ASSERT_TFLITE_OK(TfLiteInterpreterResetVariableTensors(interpreter_));
  EXPECT_THAT(run({2}), ElementsAre(3));
}

TEST_F(CApi, AppliesXnnpackAndRefusesAnEmptyDelegate) {
  TfLiteXNNPackDelegateOptions defaults = TfLiteXNNPackDelegateOptionsDefault();
  EXPECT_EQ(defaults.num_threads, 0);
  // The oldest callers' structure is this one field.
  const auto threads = std::make_unique<int32_t>(2);
  TfLiteDelegate* threaded =
      TfLiteXNNPackDelegateCreate(reinterpret_cast<TfLiteXNNPackDelegateOptions*>(threads.get()));
  TfLiteDelegate* plain = TfLiteXNNPackDelegateCreate(nullptr);
  TfLiteInterpreterOptionsAddDelegate(options_, plain);
  TfLiteInterpreterOptionsSetUseNNAPI(options_, true);
  load(kAddModel);
  TfLiteDelegate foreign = TfLiteDelegateCreate();
  EXPECT_EQ(TfLiteInterpreterModifyGraphWithDelegate(interpreter_, &foreign), kTfLiteDelegateError);
  ASSERT_TFLITE_OK(TfLiteInterpreterModifyGraphWithDelegate(interpreter_, threaded));
  EXPECT_THAT(run({1, 1}), ElementsAre(2, 3));
  TfLiteInterpreterOptionsAddDelegate(options_, &foreign);
  create(kAddModel);
  EXPECT_EQ(interpreter_, nullptr);
  TfLiteXNNPackDelegateDelete(threaded);
  TfLiteXNNPackDelegateDelete(plain);
}

TEST_F(CApi, ReportsTelemetry) {
  using Profiler = TfLiteTelemetryProfilerStruct;
  static std::vector<std::string> events;
  events.clear();
  Profiler profiler{};
  profiler.ReportSettings = [](Profiler*, const char*, const TfLiteTelemetrySettings* settings) {
    const auto* subgraph = TfLiteTelemetryInterpreterSettingsGetSubgraphInfo(
        static_cast<const TfLiteTelemetryInterpreterSettings*>(settings->data));
    events.push_back(
        fmt::format("{} tensors", TfLiteTelemetrySubgraphInfoGetNumQuantizations(
                                      const_cast<TfLiteTelemetrySubgraphInfo*>(subgraph))));
  };
  profiler.ReportOpInvokeEvent = [](Profiler*, const char*, uint64_t, int64_t, int64_t) {
    events.emplace_back("kernel");
  };
  profiler.ReportTelemetryEvent = [](Profiler*, const char* name, uint64_t status) {
    events.push_back(fmt::format("{} {:x}", name, status));
  };
  TfLiteInterpreterOptionsSetTelemetryProfiler(options_, &profiler);
  load(kAddModel);
  run({0, 0});
  EXPECT_THAT(events, ElementsAre("3 tensors", "kernel", "Invoke 100000000"));
}

}  // namespace
}  // namespace heddle
