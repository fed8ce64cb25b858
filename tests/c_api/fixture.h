// What the tests of libtensorflowlite_c.so share. They see only its public headers.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "heddle/tflite.h"
#include "tensorflow/lite/c/c_api_experimental.h"
#include "tensorflow/lite/c/c_api_opaque.h"

namespace heddle {

/// A .tflite file from the model's fields in FlatBuffers' JSON. The first buffer is the empty one.
std::string modelFrom(const std::string& fields);

/// y = x + [1, 2], where x has the shape [1, 2] and the signature [-1, 2].
extern const char* const kAddModel;

std::vector<int> dimsOf(const TfLiteTensor* tensor);
std::vector<float> floatsOf(const TfLiteTensor* tensor);
void fill(TfLiteTensor* tensor, const std::vector<float>& values);

class CApi : public testing::Test {
 protected:
  CApi();
  ~CApi() override;

  /// Replaces the interpreter by one for this model, made from `options_`.
  void create(const std::string& fields);
  /// Also allocates its tensors.
  void load(const std::string& fields);

  TfLiteTensor* input(int i = 0) { return TfLiteInterpreterGetInputTensor(interpreter_, i); }
  const TfLiteTensor* output(int i = 0) {
    return TfLiteInterpreterGetOutputTensor(interpreter_, i);
  }
  /// Resizes the first input, and allocates.
  TfLiteStatus resize(const std::vector<int>& dims);
  /// Runs on the first input, and gives the first output.
  std::vector<float> run(const std::vector<float>& values);

  std::string bytes_;
  std::string errors_;
  TfLiteInterpreterOptions* options_;
  TfLiteInterpreter* interpreter_ = nullptr;
};

/// An error reporter whose user data is a std::string.
void collectErrors(void* text, const char* format, va_list arguments);

}  // namespace heddle

#define ASSERT_TFLITE_OK(call) ASSERT_EQ(call, kTfLiteOk) << errors_
