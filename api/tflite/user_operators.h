// Runs a program's registered operators when a module calls out to them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api/tflite/operator_context.h"
#include "api/tflite/operator_registry.h"
#include "runtime/calls/external_call.h"

namespace heddle::tflite {

/// The nodes of one interpreter whose operators the program has registered. Each keeps its state
/// while modules come and go.
class UserOperators {
 public:
  static Result<std::unique_ptr<UserOperators>> create(const loader::Model& model,
                                                       const OperatorRegistry& registry,
                                                       int threads);
  ~UserOperators();

  bool empty() const { return nodes_.empty(); }
  /// For CompileOptions::userOperators.
  std::vector<std::string> names() const;

  /// Gives null for other call sites. It must not outlive this object.
  runtime::CallResolver resolver();

  /// Results whose rank an operator has set to other than the model declares. The call that finds
  /// one fails, and succeeds in a module that was compiled with these.
  const std::vector<ShapeOverride>& rankOverrides() const { return rankOverrides_; }

 private:
  class Node;
  class Call;

  UserOperators();

  std::vector<ShapeOverride> rankOverrides_;
  std::map<int, OperatorContext> contexts_;
  /// By subgraph and operator index.
  std::map<std::pair<int, int>, std::unique_ptr<Node>> nodes_;
};

}  // namespace heddle::tflite
