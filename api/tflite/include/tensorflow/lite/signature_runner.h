// One signature of an interpreter, which owns this.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "heddle/tflite.h"

namespace tflite {

class SignatureRunner {
 public:
  SignatureRunner(TfLiteSignatureRunner* handle, std::string key)
      : handle_(handle), key_(std::move(key)) {
    for (size_t i = 0; i < TfLiteSignatureRunnerGetInputCount(handle); ++i) {
      inputs_.push_back(TfLiteSignatureRunnerGetInputName(handle, static_cast<int32_t>(i)));
    }
    for (size_t i = 0; i < TfLiteSignatureRunnerGetOutputCount(handle); ++i) {
      outputs_.push_back(TfLiteSignatureRunnerGetOutputName(handle, static_cast<int32_t>(i)));
    }
  }
  SignatureRunner(const SignatureRunner&) = delete;
  ~SignatureRunner() { TfLiteSignatureRunnerDelete(handle_); }

  const std::string& signature_key() const { return key_; }
  size_t input_size() const { return inputs_.size(); }
  size_t output_size() const { return outputs_.size(); }
  const std::vector<const char*>& input_names() const { return inputs_; }
  const std::vector<const char*>& output_names() const { return outputs_; }

  TfLiteTensor* input_tensor(const char* name) {
    return TfLiteSignatureRunnerGetInputTensor(handle_, name);
  }
  const TfLiteTensor* output_tensor(const char* name) const {
    return TfLiteSignatureRunnerGetOutputTensor(handle_, name);
  }
  /// The index in the signature's subgraph, or -1.
  int tensor_index(const TfLiteTensor* tensor) const {
    return HeddleSignatureRunnerGetTensorIndex(handle_, tensor);
  }

  TfLiteStatus ResizeInputTensor(const char* name, const std::vector<int>& dims) {
    return HeddleSignatureRunnerResizeTensor(handle_, tensor_index(input_tensor(name)), dims.data(),
                                             static_cast<int>(dims.size()));
  }
  TfLiteStatus ResizeInputTensorStrict(const char* name, const std::vector<int>& dims) {
    return TfLiteSignatureRunnerResizeInputTensor(handle_, name, dims.data(),
                                                  static_cast<int>(dims.size()));
  }

  TfLiteStatus SetCustomAllocationForInputTensor(const char* name,
                                                 const TfLiteCustomAllocation& memory,
                                                 int64_t flags = 0) {
    return HeddleSignatureRunnerSetCustomAllocation(handle_, tensor_index(input_tensor(name)),
                                                    &memory, flags);
  }
  TfLiteStatus SetCustomAllocationForOutputTensor(const char* name,
                                                  const TfLiteCustomAllocation& memory,
                                                  int64_t flags = 0) {
    return HeddleSignatureRunnerSetCustomAllocation(handle_, tensor_index(output_tensor(name)),
                                                    &memory, flags);
  }

  TfLiteStatus AllocateTensors() { return TfLiteSignatureRunnerAllocateTensors(handle_); }
  TfLiteStatus Invoke() { return TfLiteSignatureRunnerInvoke(handle_); }
  TfLiteStatus Cancel() { return TfLiteSignatureRunnerCancel(handle_); }

 private:
  TfLiteSignatureRunner* handle_;
  std::string key_;
  std::vector<const char*> inputs_;
  std::vector<const char*> outputs_;
};

}  // namespace tflite
