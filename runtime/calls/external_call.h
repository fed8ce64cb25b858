// How bytecode calls code outside its module: built-in calls, and users' operators.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "core/base/status.h"
#include "core/module/program.h"
#include "core/types/element_type.h"
#include "core/types/shape.h"

namespace heddle::runtime {

/// A dense row-major tensor in host memory. Strings are laid out as core/types/string_tensor.h
/// says.
struct TensorView {
  ElementType type = ElementType::kFloat32;
  ShapeView shape;
  std::byte* data = nullptr;
  size_t bytes = 0;

  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data), bytes / sizeof(T)};
  }
};

/// The operands and results of one call. Its views last until the call returns.
class CallFrame {
 public:
  /// Read-only.
  virtual std::span<const TensorView> inputs() const = 0;

  /// The shape that the module was compiled for, with kDynamicDim where the callee decides.
  virtual ShapeView expectedShape(size_t output) const = 0;

  /// Gives a result its shape, and returns memory for it. Fails if that is not the expected shape.
  /// `stringBytes` is the size of a string tensor, and is ignored for other types.
  virtual Result<TensorView> allocateOutput(size_t output, ShapeView shape,
                                            size_t stringBytes = 0) = 0;

 protected:
  ~CallFrame() = default;
};

/// One call site in one instance, so it may keep state.
class ExternalCall {
 public:
  virtual ~ExternalCall() = default;

  /// Called on a resize if the inputs' shapes are known by then; only constants have data. It may
  /// give all outputs their shapes, through allocateOutput, which then returns no memory.
  virtual Status prepare(CallFrame& frame) { return {}; }

  /// Must allocate and fill every output.
  virtual Status invoke(CallFrame& frame) = 0;

  /// Forgets all state, as if newly made.
  virtual void reset() {}
};

/// Called for each call site when an instance is made. Gives null for a name that it does not know.
using CallResolver = std::function<Result<std::unique_ptr<ExternalCall>>(const CallSite& site)>;

}  // namespace heddle::runtime
