#include "tools/heddle-exec/kernel_runner.h"

#include <algorithm>
#include <array>
#include <utility>

namespace heddle::exec {

Result<std::unique_ptr<KernelRunner>> KernelRunner::create(
    const jit::Kernel& kernel, std::shared_ptr<runtime::Context> context,
    runtime::AsyncRuntime& async) {
  std::unique_ptr<KernelRunner> runner(new KernelRunner(async));
  HEDDLE_ASSIGN(runner->module_, runtime::Module::load(context->device(), kernel.module));
  runner->context_ = std::move(context);
  runner->operandShapes_ = kernel.operandShapes;
  return runner;
}

void KernelRunner::call(KernelRunner* self, const char* site, std::byte* input, std::byte* filter,
                        std::byte* output, ...) {
  va_list sizes;
  va_start(sizes, output);
  Status status = self->run(std::array{input, filter, output}, sizes);
  va_end(sizes);
  if (status.ok()) return;
  // Abandoning does not unwind, so nothing may be left to destroy.
  self->async_.scheduler().reportFailure(std::exchange(status, {}).within("error").within(site));
  self->async_.scheduler().abandon();
}

Result<KernelRunner::Slot> KernelRunner::takeSlot() {
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    Slot slot = std::move(idle_.back());
    idle_.pop_back();
    return slot;
  }
  Slot slot;
  HEDDLE_ASSIGN(slot.instance, runtime::Instance::create(context_, module_));
  return slot;
}

Status KernelRunner::run(std::span<std::byte* const> operands, va_list sizes) {
  std::vector<Shape> shapes = operandShapes_;
  bool isEmpty = false;
  for (Shape& shape : shapes) {
    for (int64_t& size : shape) {
      if (size == kDynamicDim) size = va_arg(sizes, int64_t);
      isEmpty |= size == 0;
    }
  }
  if (isEmpty) return {};

  HEDDLE_ASSIGN(Slot slot, takeSlot());
  runtime::Instance& instance = *slot.instance;
  if (slot.shapes != shapes) {
    const Status status = instance.resize(0, shapes);
    if (!status.ok()) {
      return status.within(fmt::format("{} with {} into {}", formatShape(shapes[0]),
                                       formatShape(shapes[1]), formatShape(shapes[2])));
    }
    slot.shapes = std::move(shapes);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    instance.bindInput(0, i, {operands[i], instance.input(0, i).bytes});
  }
  HEDDLE_TRY(instance.invoke(0));
  const runtime::TensorView result = instance.output(0, 0);
  std::copy_n(result.data, result.bytes, operands.back());

  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(slot));
  return {};
}

}  // namespace heddle::exec
