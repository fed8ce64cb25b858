#include "tests/c_api/fixture.h"

#include <flatbuffers/idl.h>
#include <flatbuffers/util.h>

namespace heddle {

const char* const kAddModel = R"(
  operator_codes: [{builtin_code: ADD}],
  buffers: [{}, {data: [0, 0, 128, 63, 0, 0, 0, 64]}],
  subgraphs: [{
    tensors: [{name: "x", shape: [1, 2], shape_signature: [-1, 2]},
              {name: "bias", shape: [2], buffer: 1},
              {name: "y", shape: [1, 2], shape_signature: [-1, 2]}],
    inputs: [0], outputs: [2], operators: [{inputs: [0, 1], outputs: [2]}]}])";

std::string modelFrom(const std::string& fields) {
  std::string schema;
  flatbuffers::Parser parser;
  EXPECT_TRUE(flatbuffers::LoadFile(SCHEMA_PATH, false, &schema) && parser.Parse(schema.c_str()) &&
              parser.Parse(("{version: 3, " + fields + "}").c_str()))
      << parser.error_;
  return {reinterpret_cast<char*>(parser.builder_.GetBufferPointer()), parser.builder_.GetSize()};
}

std::vector<int> dimsOf(const TfLiteTensor* tensor) {
  return {tensor->dims->data, tensor->dims->data + tensor->dims->size};
}

std::vector<float> floatsOf(const TfLiteTensor* tensor) {
  std::vector<float> values(tensor->bytes / sizeof(float));
  EXPECT_EQ(TfLiteTensorCopyToBuffer(tensor, values.data(), tensor->bytes), kTfLiteOk);
  return values;
}

void fill(TfLiteTensor* tensor, const std::vector<float>& values) {
  EXPECT_EQ(TfLiteTensorCopyFromBuffer(tensor, values.data(), values.size() * sizeof(float)),
            kTfLiteOk);
}

void collectErrors(void* text, const char* format, va_list arguments) {
  std::array<char, 2000> line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  static_cast<std::string*>(text)->append(line.data()).append("\n");
}

CApi::CApi() : options_(TfLiteInterpreterOptionsCreate()) {
  TfLiteInterpreterOptionsSetErrorReporter(options_, collectErrors, &errors_);
}

CApi::~CApi() {
  TfLiteInterpreterDelete(interpreter_);
  TfLiteInterpreterOptionsDelete(options_);
}

void CApi::create(const std::string& fields) {
  TfLiteInterpreterDelete(interpreter_);
  bytes_ = modelFrom(fields);
  TfLiteModel* model = TfLiteModelCreate(bytes_.data(), bytes_.size());
  interpreter_ = TfLiteInterpreterCreate(model, options_);
  TfLiteModelDelete(model);
}

void CApi::load(const std::string& fields) {
  create(fields);
  // An exception ends the test, where an assertion would only leave this function.
  if (!interpreter_ || TfLiteInterpreterAllocateTensors(interpreter_) != kTfLiteOk) {
    throw std::runtime_error(errors_);
  }
}

TfLiteStatus CApi::resize(const std::vector<int>& dims) {
  TF_LITE_ENSURE_STATUS(
      TfLiteInterpreterResizeInputTensor(interpreter_, 0, dims.data(), dims.size()));
  return TfLiteInterpreterAllocateTensors(interpreter_);
}

std::vector<float> CApi::run(const std::vector<float>& values) {
  fill(input(), values);
  EXPECT_EQ(TfLiteInterpreterInvoke(interpreter_), kTfLiteOk) << errors_;
  return floatsOf(output());
}

}  // namespace heddle
