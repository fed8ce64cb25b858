// Runs a program's registered operators when a module calls out to them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api/tflite/operator_context.h"
#include "api/tflite/operator_registry.h"
#include "core/tflite/delegation.h"
#include "runtime/calls/external_call.h"

namespace heddle::tflite {

inline int64_t flagsOf(const TfLiteDelegate& delegate) {
  return delegate.opaque_delegate_builder ? delegate.opaque_delegate_builder->flags
                                          : delegate.flags;
}

/// Any other needs to be told the shapes of all tensors, and keeps to those that it starts with.
inline bool worksOutShapes(const TfLiteDelegate& delegate) {
  const int64_t flags = flagsOf(delegate);
  return (flags & kTfLiteDelegateFlagsAllowDynamicTensors) &&
         !(flags & kTfLiteDelegateFlagsRequirePropagatedShapes);
}

/// The nodes of one interpreter whose operators the program has registered. Each keeps its state
/// while modules come and go.
class UserOperators {
 public:
  static Result<std::unique_ptr<UserOperators>> create(const loader::Model& model,
                                                       const OperatorRegistry& registry,
                                                       int threads);
  ~UserOperators();

  bool empty() const { return nodes_.empty() && kernels_.empty(); }
  /// For CompileOptions::userOperators, which takes both.
  std::vector<std::string> names() const;
  std::vector<std::string> kernelNames() const;

  /// Gives null for other call sites. It must not outlive this object.
  runtime::CallResolver resolver();

  /// Results whose rank an operator has set to other than the model declares. The call that finds
  /// one fails, and succeeds in a module that was compiled with these.
  const std::vector<ShapeOverride>& rankOverrides() const { return rankOverrides_; }

  OperatorContext& context(int subgraph);
  /// Initializes a delegate's kernel, which stands for the `merged` operator.
  Status addKernel(int subgraph, OperatorInfo merged, const TfLiteRegistration& registration,
                   const TfLiteDelegateParams& partition);
  /// With null, those of every delegate.
  void dropKernels(const TfLiteDelegate* delegate);
  /// Whether a kernel in the subgraph does not work out shapes.
  bool needsShapes(int subgraph) const;
  /// Initializes those kernels again.
  Status restartKernels(int subgraph);
  /// Deletes `op`, which may be null, after the kernels.
  void adopt(TfLiteOperator* op);

 private:
  class Node;
  class Call;

  UserOperators(const loader::Model& model, int threads);
  Node* find(const CallSite& site) const;

  const loader::Model& model_;
  int threads_;
  std::vector<ShapeOverride> rankOverrides_;
  std::map<int, OperatorContext> contexts_;
  /// By subgraph and operator index.
  std::map<std::pair<int, int>, std::unique_ptr<Node>> nodes_;
  std::map<TfLiteOperator*, std::unique_ptr<TfLiteOperator>> adopted_;
  std::map<std::string, std::unique_ptr<Node>, std::less<>> kernels_;
};

}  // namespace heddle::tflite
