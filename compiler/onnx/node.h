// What the function that imports an operator works with.
#pragma once

#include <map>
#include <memory>

#include "compiler/operators/base/shapes.h"

namespace heddle::onnx {

using namespace ops;

namespace proto {
class Attribute;
class Node;
}  // namespace proto

inline constexpr TypeSet kSimple = {kBool, kNumbers};
/// The floats that are computed in f32.
inline constexpr TypeSet kShortFloats = {kFloat16, kBFloat16, kFloat32};
inline constexpr TypeSet kBytes = {kInt8, kUInt8};

class Scope;
class Sequence;

/// A tensor with no quantization of its own, since ONNX gives that in operands.
Tensor tensorOf(Value value, ElementType type);

/// Integers, and the numbers that they stand for: (codes - zeroPoint) * scale.
struct Quantized {
  Tensor codes;
  Value scale;      ///< `f32`. Both broadcast against the codes, and have their rank.
  Value zeroPoint;  ///< Of the codes' type. Null for 0.
};

/// What a name in a graph stands for: a tensor, a sequence, or nothing, as an empty optional does.
struct Item {
  Tensor tensor;
  std::shared_ptr<const Sequence> sequence;
  /// What a tensor was dequantized from. Products read that instead.
  std::optional<Quantized> source;
  /// What a 16-bit float was rounded from. Arithmetic goes on with that, as ONNX Runtime's does.
  Value unrounded;
  /// Whether it follows from constants and shapes alone.
  bool isKnown = false;

  /// To compute with: a 16-bit float becomes `f32`.
  Value wide(Builder& b) const {
    return unrounded ? b.reshape(unrounded, tensor.shape()) : widened(b, tensor);
  }
  bool isPresent() const { return tensor.value || sequence; }
};
using Items = std::vector<Item>;

/// By name, with those of a calling function put in.
using Attributes = std::map<std::string_view, const proto::Attribute*>;

/// One node of the file, while it is imported.
///
/// By then its row in the operator table has been checked: the count of inputs, that required ones
/// are there, and the type of the first. All else is untrusted.
class Node final : public Context {
 public:
  Node(Scope& scope, const proto::Node& node, std::string name, int64_t opset,
       Attributes attributes, Items inputs);

  Scope& scope() const { return scope_; }
  /// The version of the node's domain that the model imports.
  int64_t opset() const { return opset_; }
  std::string_view domain() const;
  std::string_view operatorName() const;

  // Inputs and outputs.

  size_t inputCount() const { return inputs_.size(); }
  bool has(size_t i) const { return i < inputs_.size() && inputs_[i].isPresent(); }
  const Item& item(size_t i) const;
  /// Inputs past the last count as omitted.
  Tensor input(size_t i) const;
  ElementType type() const { return input(0).type(); }
  Value wide(size_t i) const { return item(i).wide(b); }
  ElementType wideType() const { return kShortFloats.contains(type()) ? kFloat32 : type(); }
  /// Fails unless these inputs have the first one's type, or are omitted.
  Status expectSameType(std::initializer_list<size_t> inputs) const;

  size_t outputCount() const { return outputs_.size(); }
  bool wants(size_t i) const;
  const Items& outputs() const { return outputs_; }
  /// These ignore an output past the last.
  Status set(Item item, size_t i = 0);
  Status set(Result<Value> result, ElementType type, size_t i = 0);
  /// Of the first input's type, to which a float is converted.
  Status set(Result<Value> result, size_t i = 0);

  // Attributes. One that nothing reads, or that has another type, makes the import fail.

  bool hasAttribute(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, int64_t absent = 0);
  bool flag(std::string_view name, bool absent = false) { return integer(name, absent) != 0; }
  float real(std::string_view name, float absent);
  std::string text(std::string_view name, std::string_view absent);
  Integers integers(std::string_view name, Integers absent = {});
  std::vector<float> reals(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  /// Dense or sparse.
  Result<Tensor> tensor(std::string_view name);
  /// The position of the attribute's text among `choices`, whose first is the default.
  Result<int> choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Result<int64_t> axis(int64_t absent, int64_t rank) {
    return checkedAxis(integer("axis", absent), rank);
  }
  Result<ElementType> elementType(std::string_view name, ElementType absent);
  /// For those that do not bear on the results.
  void ignore(std::initializer_list<std::string_view> names);
  Status checkAllRead() const;

  /// Builds a graph attribute in place, on these arguments.
  Result<Items> inlineGraph(std::string_view name, const Items& arguments);

  // Sizes.

  /// An input's integers, with a bound beyond any size made ±2^31. Data becomes symbols, which fail
  /// at run time below `least`, or without it are clamped to ±2^30.
  Result<Extents> list(size_t i, std::optional<int64_t> least = std::nullopt);
  /// The same, from the attribute that older versions have in its place. Empty if both are omitted.
  Result<Extents> list(std::string_view name, size_t i,
                       std::optional<int64_t> least = std::nullopt);
  /// The same for a shape, which is short.
  Result<Extents> shape(size_t i, int64_t least = 0);
  /// The same for any `i32` or `i64` tensor of a fixed size.
  Result<Extents> entriesOf(Value value, std::optional<int64_t> least);
  /// An input of one element.
  Result<Expr> size(size_t i, std::optional<int64_t> least = std::nullopt);
  /// A list of axes, made nonnegative.
  Result<Extents> axes(std::string_view name, size_t i, int64_t rank);
  /// Requires it if the inputs' shapes alone decide, so that others get a module of their own.
  bool guard(const Expr& nonnegative);
  /// Whether `a <= b` can be relied on: always, or behind a guard if no input is empty.
  bool holds(const Expr& a, const Expr& b);

  /// NumPy's rule, for which a size that depends on data may also turn out to be 1.
  Result<Extents> broadcastShapes(ArrayRef<Extents> shapes);
  /// To a shape that the above has given.
  Value broadcastTo(Value value, ArrayRef<Expr> shape);
  /// The same, but sizes that are known to be 1 stay so.
  Value stretched(Value value, ArrayRef<Expr> shape);
  /// Applies `function` to the stored elements of operands, broadcast against each other.
  Result<Value> map(mlir::ValueRange operands, function_ref<Scalar(ArrayRef<Scalar>)> function);

  /// Such as "Add '/layer.0/Add'", with the inputs' types and shapes.
  std::string describe() const override;

 private:
  const proto::Attribute* read(std::string_view name, int32_t type);
  bool isData(const Expr& extent) const;
  /// Whether it is too late to compile again when one of two sizes turns out to be 1.
  bool mayStretch(const Expr& a, const Expr& b) const;

  Scope& scope_;
  const proto::Node& node_;
  std::string name_;
  int64_t opset_;
  Attributes attributes_;
  std::set<std::string_view> unread_;
  Items inputs_;
  Items outputs_;
};

/// Checked `i32` indices, of which negative ones count from the end.
Result<Value> placesIn(Node& node, Value indices, const Expr& extent);

/// The elements of a constant of at most a few thousand, or nothing.
std::optional<std::vector<double>> constantNumbers(const Tensor& tensor);

}  // namespace heddle::onnx
