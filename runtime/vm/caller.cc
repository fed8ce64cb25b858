#include "runtime/vm/caller.h"

#include <algorithm>

#include "runtime/devices/cpu_device.h"

namespace heddle::runtime {

Caller::Caller(const CallSite& site, std::unique_ptr<ExternalCall> callee, const Module& module,
               Queue& queue, StringPool& strings)
    : site_(site),
      callee_(std::move(callee)),
      module_(module),
      queue_(queue),
      host_(module.device().sharesHostMemory() ? nullptr : openCpuDevice()),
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
    const bool isConstant = input.address[0] == bytecode::SlotLayout::kConstants;
    if (!hasData_ && !isConstant) continue;
    HEDDLE_ASSIGN(const std::span<std::byte> memory, frame.locate(input.address, view.bytes));
    if (isConstant) {
      const Bytes constants = module_.file().constants;
      view.data = const_cast<std::byte*>(constants.data()) + (memory.data() - module_.constants());
      continue;
    }
    HEDDLE_ASSIGN(const std::span<std::byte> readable, hostSideOf(input, memory));
    view.data = readable.data();
    if (host_) HEDDLE_TRY(queue_.copy(view.data, memory.data(), view.bytes));
  }
  if (hasData_) HEDDLE_TRY(queue_.finish());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    TensorView& view = views_[i];
    if (view.type != ElementType::kString || view.data == nullptr) continue;
    HEDDLE_TRY(strings_.pack(view.as<StringPool::Id>(), inputs_[i].packed));
    view.data = inputs_[i].packed.data();
    view.bytes = inputs_[i].packed.size();
  }
  return {};
}

Result<std::span<std::byte>> Caller::hostSideOf(Operand& operand, std::span<std::byte> memory) {
  if (!host_) return memory;
  HEDDLE_TRY(operand.mirror.resize(*host_, memory.size()));
  return std::span(operand.mirror.data(), memory.size());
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
    HEDDLE_TRY(frame_->reserve(module_.device(), output.address[0], bytes));
  }
  HEDDLE_ASSIGN(std::span<std::byte> memory, frame_->locate(output.address, bytes));
  output.memory = memory;
  HEDDLE_ASSIGN(memory, hostSideOf(output, memory));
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
    if (!hasData_) continue;
    const TensorView written = {.data = host_ ? output.mirror.data() : output.memory->data(),
                                .bytes = output.memory->size()};
    if (site_.outputTypes[i] == ElementType::kString) {
      HEDDLE_TRY(strings_.intern(output.packed, written.as<StringPool::Id>()));
    }
    if (host_) HEDDLE_TRY(queue_.copy(output.memory->data(), written.data, written.bytes));
  }
  return {};
}

}  // namespace heddle::runtime
