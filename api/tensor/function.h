// Public. Variables, whole functions, control flow, gradients, and models as functions.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/tensor/context.h"
#include "api/tensor/operations.h"
#include "api/tensor/tensor.h"
#include "core/base/function_ref.h"

namespace heddle::tensor {

namespace internal {
struct VariableState;
class FunctionState;
struct ModelState;
}  // namespace internal

/// A tensor that changes. Its type, shape and layout are those of its first value, to which later
/// ones are converted. Copies refer to the same variable, and tensors read from it never change.
///
/// If the work that computes a new value fails, the variable keeps the old one. Unless a wait has
/// given that failure already, the next wait for anything computed from the variable gives it.
class Variable {
 public:
  /// Has no value until the first assignment.
  Variable();
  /// `initial` may be a number, which Defaults place. Not for use inside a Function.
  static Result<Variable> create(const Tensor& initial,
                                 const std::optional<Layout>& layout = std::nullopt);

  bool hasValue() const;
  Tensor read() const;
  operator Tensor() const { return read(); }
  Status assign(const Tensor& value) const;
  /// NumPy's `x[indices...] = values`. It costs what it writes, unless a tensor that was read from
  /// the variable is still alive.
  Status assignAt(const std::vector<Index>& indices, const Tensor& values) const;
  /// Assigns `next(read())`, with no other thread's assignment in between. A Function's updates
  /// are atomic too.
  Status update(FunctionRef<Tensor(const Tensor&)> next) const;

 private:
  friend struct internal::Access;
  std::shared_ptr<internal::VariableState> state_;
};

using Body = FunctionRef<Result<Tensors>(const Tensors&)>;

/// A body of operations, compiled as a whole.
///
/// The body runs on symbolic tensors, once for each combination of the arguments' types, shapes
/// and layouts and of the Defaults. A number's value is no part of that. Variables that the body
/// touches are read and assigned at each call; other tensors that it reaches are constants.
class Function {
 public:
  Function(Context& context, std::string name, std::function<Result<Tensors>(const Tensors&)> body);

  Result<Tensors> operator()(const Tensors& arguments) const;

 private:
  std::shared_ptr<internal::FunctionState> state_;
  std::function<Result<Tensors>(const Tensors&)> body_;
};

// Inside a Function these three become control flow of the compiled code. All that they touch must
// then be on one mesh, and results keep their types and shapes from branch to branch and from one
// iteration to the next. Outside, they wait for each condition.

Result<Tensors> cond(const Tensor& condition, FunctionRef<Result<Tensors>()> ifTrue,
                     FunctionRef<Result<Tensors>()> ifFalse);
Result<Tensors> whileLoop(FunctionRef<Tensor(const Tensors&)> condition, Body body,
                          const Tensors& initial);
/// For each int64 `index` in [begin, end).
Result<Tensors> forLoop(const Tensor& begin, const Tensor& end,
                        FunctionRef<Result<Tensors>(const Tensor& index, const Tensors&)> body,
                        const Tensors& initial);

struct Differentiated {
  Tensors values;     ///< All that the body gave.
  Tensors gradients;  ///< One for each parameter, laid out like it.
};

/// Calls `body` on float `parameters`, and differentiates its first result, a float scalar.
/// Outside a Function the body runs eagerly, and its operations are taped: the call fails if
/// another thread computes with a taped tensor. Calls may be nested.
Result<Differentiated> valueAndGrad(Body body, const Tensors& parameters);
Result<Tensors> grad(Body body, const Tensors& parameters);
/// The same values, through which no gradient flows.
Tensor stopGradient(const Tensor& x);

/// One signature of a model file, or a compiled module, as a function of tensors. A model is
/// compiled for the mesh and the layouts of its arguments. Unless it has state or external calls,
/// it becomes a part of the Function that calls it, and has gradients. A Function makes every call
/// of a model with state, in order, and refuses one inside a branch or a loop.
class Model {
 public:
  struct Port {
    std::string name;
    ElementType type = ElementType::kFloat32;
    Shape shape;  ///< -1 where the model lets a dimension vary.
  };

  /// An empty `signature` stands for the model's main function. It shares its state with the file's
  /// other signatures. Loading one that is loaded already begins a new state.
  static Result<Model> load(Context& context, const std::string& path,
                            const std::string& signature = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  Result<Tensors> operator()(const Tensors& arguments) const { return callWith(arguments, {}); }

  /// The file's float constants of more than one element, in the order of their first use.
  const std::vector<Port>& weights() const;
  /// A copy of the one at that position. Without a layout, Defaults choose one.
  Tensor readWeight(size_t position, const std::optional<Layout>& layout = std::nullopt) const;
  /// A call with other values for the weights at some positions.
  Result<Tensors> callWith(const Tensors& arguments, const std::map<size_t, Tensor>& weights) const;

 private:
  explicit Model(std::shared_ptr<internal::ModelState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::ModelState> state_;
};

}  // namespace heddle::tensor
