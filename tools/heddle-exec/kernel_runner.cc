#include "tools/heddle-exec/kernel_runner.h"

#include <array>
#include <utility>

namespace heddle::exec {

Result<std::unique_ptr<KernelRunner>> KernelRunner::create(
    const jit::Kernel& kernel, const Environment& environment,
    std::shared_ptr<loader::CompilerProcess> compiler, runtime::AsyncRuntime& async) {
  std::unique_ptr<KernelRunner> self(new KernelRunner(async));
  self->environment_ = environment;
  self->model_ =
      loader::Model::ofProgram(SourceKind::kMlir, kernel.text, kernel.symbol, std::move(compiler));
  self->operandShapes_ = kernel.operandShapes;
  self->readsAccumulator_ = kernel.readsAccumulator;
  self->idle_.push_back(self->takeSession());
  HEDDLE_TRY(self->idle_.back()->load());
  return self;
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

std::unique_ptr<Session> KernelRunner::takeSession() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return std::make_unique<Session>(model_, environment_);
  std::unique_ptr<Session> session = std::move(idle_.back());
  idle_.pop_back();
  return session;
}

Status KernelRunner::run(std::span<std::byte* const, 3> operands, va_list sizes) {
  std::vector<Shape> shapes = operandShapes_;
  bool isEmpty = false;
  for (Shape& shape : shapes) {
    for (int64_t& size : shape) {
      if (size == kDynamicDim) size = va_arg(sizes, int64_t);
      isEmpty |= size == 0;
    }
  }
  if (isEmpty) return {};

  std::unique_ptr<Session> session = takeSession();
  if (!session->isSizedFor(0, shapes)) {
    HEDDLE_TRY(session->resize(0, shapes).within(
        fmt::format("{} with {} into {}", formatShape(shapes[0]), formatShape(shapes[1]),
                    formatShape(shapes[2]))));
  }
  // The result goes straight to its place unless that is an input too, which the session then
  // stages: a kernel may compute an element twice.
  const std::array inputs = {operands[0], operands[1], readsAccumulator_ ? operands[2] : nullptr};
  HEDDLE_TRY(session->run(0, inputs, operands.last<1>()));

  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(session));
  return {};
}

}  // namespace heddle::exec
