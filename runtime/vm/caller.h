// Carries out the instructions that call out of a module.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/calls/external_call.h"
#include "runtime/module/module.h"
#include "runtime/vm/frame.h"
#include "runtime/vm/string_pool.h"

namespace heddle::runtime {

/// One call site of one instance.
class Caller final : private CallFrame {
 public:
  Caller(const CallSite& site, std::unique_ptr<ExternalCall> callee, const Module& module,
         Queue& queue, StringPool& strings);

  /// `operands` are the instruction's, from the first input on. An invocation waits for the queue.
  Status prepare(Frame& frame, const uint32_t* operands);
  Status invoke(Frame& frame, const uint32_t* operands);

  void reset() { callee_->reset(); }

 private:
  struct Operand {
    const uint32_t* address = nullptr;
    std::span<const uint32_t> dimRegisters;
    Shape shape;                    ///< As the registers held it before the call.
    Shape chosenShape;              ///< Of an output, once it is allocated.
    std::vector<std::byte> packed;  ///< What the callee sees of strings.
    /// An output's memory, once it is allocated.
    std::optional<std::span<std::byte>> memory;
    /// Stands in for memory that the host cannot reach.
    Slot mirror;
  };

  std::span<const TensorView> inputs() const override { return views_; }
  ShapeView expectedShape(size_t output) const override { return outputs_[output].shape; }
  Result<TensorView> allocateOutput(size_t output, ShapeView shape, size_t stringBytes) override;

  Status gather(Frame& frame, const uint32_t* operands);
  Status scatter();
  /// Where the host reads or writes `memory`.
  Result<std::span<std::byte>> hostSideOf(Operand& operand, std::span<std::byte> memory);

  const CallSite& site_;
  std::unique_ptr<ExternalCall> callee_;
  const Module& module_;
  Queue& queue_;
  std::shared_ptr<Device> host_;  ///< Null if the device shares the host's memory.
  StringPool& strings_;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  std::vector<TensorView> views_;
  Frame* frame_ = nullptr;
  bool hasData_ = false;
};

}  // namespace heddle::runtime
