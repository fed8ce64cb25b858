#include "runtime/vm/caller.h"

#include <algorithm>

namespace heddle::runtime {

Caller::Caller(const CallSite& site, std::unique_ptr<ExternalCall> callee, Device& device,
               StringPool& strings)
    : site_(site),
      callee_(std::move(callee)),
      device_(device),
      strings_(strings),
      inputs_(site.inputTypes.size()),
      outputs_(site.outputTypes.size()),
      views_(site.inputTypes.size()) {}

Status Caller::prepare(Frame& frame, const uint32_t* operands) {
  hasData_ = false;
  HEDDLE_TRY(gather(frame, operands));
  HEDDLE_TRY(callee_->prepare(*this).within(site_.name));
  const auto isShaped = [](const Operand& output) { return output.memory.has_value(); };
  return std::ranges::all_of(outputs_, isShaped) ? scatter() : Status();
}

Status Caller::invoke(Frame& frame, const uint32_t* operands) {
  hasData_ = true;
  HEDDLE_TRY(gather(frame, operands));
  HEDDLE_TRY(callee_->invoke(*this).within(site_.name));
  return scatter().within(site_.name);
}

Status Caller::gather(Frame& frame, const uint32_t* operands) {
  frame_ = &frame;
  for (std::vector<Operand>* side : {&inputs_, &outputs_}) {
    for (Operand& operand : *side) {
      operand.address = operands;
      operand.dimRegisters = {operands + 3, operands[2]};
      operand.shape.clear();
      for (uint32_t dim : operand.dimRegisters) operand.shape.push_back(frame.registers[dim]);
      operand.memory.reset();
      operands += 3 + operand.dimRegisters.size();
    }
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Operand& input = inputs_[i];
    TensorView& view = views_[i];
    view = {.type = site_.inputTypes[i], .shape = input.shape};
    HEDDLE_ASSIGN(view.bytes, byteSize(storedType(view.type), input.shape));
    if (!hasData_ && input.address[0] != bytecode::SlotLayout::kConstants) continue;
    HEDDLE_ASSIGN(const std::span<std::byte> memory, frame.locate(input.address, view.bytes));
    view.data = memory.data();
    if (view.type == ElementType::kString) {
      HEDDLE_TRY(strings_.pack(view.as<StringPool::Id>(), input.packed));
      view.data = input.packed.data();
      view.bytes = input.packed.size();
    }
  }
  return {};
}

Result<TensorView> Caller::allocateOutput(size_t index, ShapeView shape, size_t stringBytes) {
  if (index >= outputs_.size()) return invalidArgument("there is no output {}", index);
  Operand& output = outputs_[index];
  if (!fitsPattern(shape, output.shape)) {
    return invalidArgument("output {} has shape {}, but the module was compiled for {}", index,
                           formatShape(shape), formatShape(output.shape));
  }
  const ElementType type = site_.outputTypes[index];
  HEDDLE_ASSIGN(const int64_t bytes, byteSize(storedType(type), shape));
  if (std::ranges::any_of(shape, [](int64_t dim) { return dim > INT32_MAX; })) {
    return invalidArgument("output {} has too large a shape, {}", index, formatShape(shape));
  }
  if (shape.data() != output.chosenShape.data()) {
    output.chosenShape.assign(shape.begin(), shape.end());
  }
  if (!hasData_) {
    output.memory.emplace();
    return TensorView{type, output.chosenShape};
  }
  if (frame_->layout.isGrowable(output.address[0])) {
    HEDDLE_TRY(frame_->reserve(device_, output.address[0], bytes));
  }
  HEDDLE_ASSIGN(std::span<std::byte> memory, frame_->locate(output.address, bytes));
  output.memory = memory;
  if (type == ElementType::kString) {
    output.packed.resize(stringBytes);
    memory = output.packed;
  }
  return TensorView{type, output.chosenShape, memory.data(), memory.size()};
}

Status Caller::scatter() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Operand& output = outputs_[i];
    if (!output.memory) return invalidArgument("it did not produce output {}", i);
    for (size_t axis = 0; axis < output.chosenShape.size(); ++axis) {
      // Outputs that share a dimension share its register.
      int64_t& dim = frame_->registers[output.dimRegisters[axis]];
      if (dim != kDynamicDim && dim != output.chosenShape[axis]) {
        return invalidArgument("output {} has shape {}, which does not fit the other outputs", i,
                               formatShape(output.chosenShape));
      }
      dim = output.chosenShape[axis];
    }
    if (hasData_ && site_.outputTypes[i] == ElementType::kString) {
      const TensorView ids = {.data = output.memory->data(), .bytes = output.memory->size()};
      HEDDLE_TRY(strings_.intern(output.packed, ids.as<StringPool::Id>()));
    }
  }
  return {};
}

}  // namespace heddle::runtime
