// Runs one of a program's matmuls or convolutions on the VM.
#pragma once

#include <cstdarg>
#include <memory>
#include <mutex>
#include <vector>

#include "compiler/jit/program.h"
#include "core/base/bound_function.h"
#include "runtime/async/async_runtime.h"
#include "runtime/vm/instance.h"

namespace heddle::exec {

class KernelRunner {
 public:
  /// A failure at run time ends the calling task of `async`.
  static Result<std::unique_ptr<KernelRunner>> create(const jit::Kernel& kernel,
                                                      std::shared_ptr<runtime::Context> context,
                                                      runtime::AsyncRuntime& async);

  /// What the kernel's symbol stands for. Any number of threads may call it at once.
  BoundFunction function() { return {reinterpret_cast<void*>(call), this}; }

 private:
  /// An instance, and the shapes that it was last sized for.
  struct Slot {
    std::unique_ptr<runtime::Instance> instance;
    std::vector<Shape> shapes;
  };

  explicit KernelRunner(runtime::AsyncRuntime& async) : async_(async) {}

  static void call(KernelRunner* self, const char* site, std::byte* input, std::byte* filter,
                   std::byte* output, ...);
  Status run(std::span<std::byte* const> operands, va_list sizes);
  Result<Slot> takeSlot();

  runtime::AsyncRuntime& async_;
  std::shared_ptr<runtime::Context> context_;
  std::shared_ptr<const runtime::Module> module_;
  std::vector<Shape> operandShapes_;
  std::mutex mutex_;
  std::vector<Slot> idle_;
};

}  // namespace heddle::exec
