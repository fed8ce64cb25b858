// The TfLiteContext that the registered operators of one subgraph are given.
#pragma once

#include <array>
#include <cstdarg>
#include <string>
#include <vector>

#include "api/tflite/tensors.h"
#include "tensorflow/lite/c/common.h"

namespace heddle::tflite {

class DelegateHost;

/// It has tensors of its own, so that nothing an operator does disturbs those that the program
/// holds. Only the operands of the operator that is running have data.
class OperatorContext {
 public:
  OperatorContext(const loader::Model& model, int subgraph, int threads);

  static OperatorContext& of(const TfLiteContext* context) {
    return *static_cast<OperatorContext*>(context->impl_);
  }

  /// Call this anew for each call of an operator.
  TfLiteContext* enter();
  TfLiteContext* get() { return &context_; }
  /// A failure of the step that was just called, with whatever the operator reported during it.
  Status failureIn(std::string_view step);

  int index() const { return subgraph_; }
  TensorTable& tensors() { return tensors_; }
  const SubgraphInfo& subgraph() const { return model_.subgraphs()[subgraph_]; }
  /// Empty in a subgraph that only control flow calls.
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  const std::vector<int>& variables() const { return variables_; }

  void report(const char* format, va_list arguments);
  /// Reports the failure, if `status` is one.
  TfLiteStatus report(const Status& status);

  /// Makes the functions that only a delegate may call fail.
  void closeToDelegates();
  DelegateHost* host = nullptr;  ///< Set while they work.

 private:
  Status resize(TfLiteTensor& tensor, TfLiteIntArray* dims);

  const loader::Model& model_;
  int subgraph_;
  TensorTable tensors_;
  TfLiteContext context_{};
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::vector<int> variables_;
  std::array<TfLiteExternalContext*, kTfLiteMaxExternalContexts> externalContexts_{};
  std::string reports_;
};

/// Reports that only a delegate may call the function that calls this.
TfLiteStatus refuseDelegateCall(const TfLiteContext* context);

/// What vprintf would print.
std::string formatted(const char* format, va_list arguments);

}  // namespace heddle::tflite
