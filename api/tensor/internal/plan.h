// A finished trace, cut into one module for each stretch on one mesh.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/tensor/internal/trace.h"

namespace heddle::tensor::internal {

/// Steps that each read and write some registers, which hold tensors.
class Plan final : public Callable {
 public:
  /// With `sharesStages` each module is looked up in the cache, as befits a plan for one use.
  static Result<std::shared_ptr<Plan>> of(Trace& trace, const std::string& name,
                                          const Tensors& results, bool sharesStages = false);

  Result<Tensors> call(const Tensors& operands) override;
  /// Whether a variable that had no value when this was traced has one now.
  bool isStale() const override;
  bool reusesModules() const override;

  /// One line of what users are shown: a tensor, a step, or a collective of the step before.
  struct Row {
    std::string what;
    std::string subject;  ///< A type, or a mesh.
    std::string layout;   ///< "FROM -> TO" if it moves.
    int64_t bytes = -1;   ///< Of a copy, or the most that one device receives in a collective.
    std::string source;
  };
  /// Compiles the stages again, with source lines in their labels.
  Result<std::vector<Row>> describe() const;

 private:
  friend class Planner;

  struct Step {
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
    CallablePointer callable;  ///< Or else it is a relayout to:
    std::optional<Layout> destination;
    Mesh mesh;
    /// In `lines_`: one for a graph break, and for a stage on several devices one for each node.
    std::vector<int32_t> lines;
  };
  struct Load {
    size_t into;
    Trace::Source source;
  };

  void findReplaced();

  Specs specs_;  ///< Of each register.
  std::vector<std::string> lines_;
  std::vector<Load> loads_;
  std::vector<Step> steps_;
  std::vector<size_t> results_;  ///< Then the new values of the variables.
  std::vector<std::shared_ptr<VariableState>> assigned_;
  std::vector<std::shared_ptr<VariableState>> initialized_;
  /// Those that the last step gives a value, and whose old one nothing reads after it.
  std::vector<std::shared_ptr<VariableState>> replaced_;
};

/// A function's entries in the cache, which go when it does.
class FunctionState {
 public:
  FunctionState(std::shared_ptr<Engine> engine, std::string name);
  FunctionState(const FunctionState&) = delete;
  ~FunctionState() { engine_->forget(prefix_); }

  /// What a trace may depend on: the arguments' specs, and the Defaults.
  static Result<std::string> signatureOf(const Tensors& arguments);

  /// Null if `variant` has not been traced, or has to be again.
  CallablePointer find(std::string_view variant) const;
  /// `body` may add arguments through Trace::staging().
  Result<CallablePointer> trace(std::string_view variant, const Tensors& arguments,
                                Body body) const;

 private:
  std::shared_ptr<Engine> engine_;
  std::string name_;
  std::string prefix_;
};

/// `x` in the default type of its kind, if it is a number.
Tensor stronglyTyped(const Tensor& x);

/// A prefix of cache keys that nothing else has.
std::string uniqueKeyPrefix();

/// Gives each variable its new value, or leaves it the old one if the work behind that fails.
Status commit(const std::vector<std::shared_ptr<VariableState>>& variables,
              std::span<const Tensor> values);

/// The model, compiled for these inputs.
Result<std::shared_ptr<Executable>> specialize(ModelState& model, const Mesh& mesh,
                                               const Specs& inputs);

}  // namespace heddle::tensor::internal
