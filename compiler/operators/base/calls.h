// Builds calls out of the module: to users' operators, and to those of core/module/builtin_calls.h.
#pragma once

#include <type_traits>

#include "compiler/operators/base/context.h"
#include "core/base/file.h"
#include "core/module/builtin_calls.h"

namespace heddle::ops {

/// A value, with the element type that the callee sees.
struct CallInput {
  CallInput(Value value, ElementType type) : value(value), type(type) {}
  CallInput(const Tensor& tensor) : CallInput(tensor.value, tensor.type()) {}

  Value value;
  ElementType type;
};

/// The callee chooses each size that is a `Context::newSymbol`.
struct CallOutput {
  ElementType type;
  Extents shape;
};

graph::CallOp createCall(Builder& b, std::string_view callee, ArrayRef<CallInput> inputs,
                         ArrayRef<CallOutput> outputs, std::string_view options = {});

/// The bytes of a built-in call's options, which must outlive them.
template <typename Options>
  requires std::is_trivially_copyable_v<Options>
std::string_view stored(const Options& options) {
  return textOf(std::as_bytes(std::span(&options, 1)));
}

}  // namespace heddle::ops
