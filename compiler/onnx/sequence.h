// A list of tensors. It exists only while compiling, unless its length depends on data or a loop
// carries it; then it is a stack of elements that are padded to the largest.
#pragma once

#include "compiler/onnx/node.h"

namespace heddle::onnx {

class Sequence {
 public:
  /// The elements have one rank.
  Sequence(ElementType type, Values elements) : type_(type), elements_(std::move(elements)) {}
  /// `stack` is [count, largest sizes...]. `sizes`, of `i32`, has a row with each element's own,
  /// and is null if all are equal.
  Sequence(ElementType type, Value stack, Value sizes)
      : type_(type), stack_(stack), sizes_(sizes) {}

  ElementType type() const { return type_; }
  Expr count() const { return stack_ ? shapeOf(stack_)[0] : std::ssize(elements_); }
  /// The largest sizes. Unknown for an empty list.
  std::optional<Extents> elementShape() const;

  /// The stack and the sizes, neither null. An empty list takes the fixed sizes of `like`.
  Values stacked(Builder& b, ArrayRef<Expr> like = {}) const;

  // Positions may be negative, and fail at run time if they are out of range.
  Result<Value> at(Context& c, Expr position) const;
  Result<Sequence> inserted(Context& c, Value element, Expr position) const;
  Result<Sequence> erased(Context& c, Expr position) const;
  /// Along an axis of the elements, or along a new one.
  Result<Value> concatenated(Context& c, int64_t axis, bool isNewAxis) const;

 private:
  Result<Expr> placeOf(Context& c, const Expr& position, const Expr& limit) const;

  ElementType type_;
  Values elements_;
  Value stack_;
  Value sizes_;
};

inline Item itemOf(Sequence sequence) {
  return {.sequence = std::make_shared<Sequence>(std::move(sequence))};
}

}  // namespace heddle::onnx
