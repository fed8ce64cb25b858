// Runs one of a program's matmuls or convolutions.
#pragma once

#include <cstdarg>
#include <memory>
#include <mutex>
#include <vector>

#include "api/session/session.h"
#include "compiler/jit/program.h"
#include "core/base/bound_function.h"
#include "runtime/async/async_runtime.h"

namespace heddle::exec {

class KernelRunner {
 public:
  /// Takes the module from the cache or from `compiler`. A failure at run time ends the calling
  /// task of `async`.
  static Result<std::unique_ptr<KernelRunner>> create(
      const jit::Kernel& kernel, const Environment& environment,
      std::shared_ptr<loader::CompilerProcess> compiler, runtime::AsyncRuntime& async);

  /// What the kernel's symbol stands for. Any number of threads may call it at once.
  BoundFunction function() { return {reinterpret_cast<void*>(call), this}; }

 private:
  explicit KernelRunner(runtime::AsyncRuntime& async) : async_(async) {}

  static void call(KernelRunner* self, const char* site, std::byte* input, std::byte* filter,
                   std::byte* output, ...);
  Status run(std::span<std::byte* const, 3> operands, va_list sizes);
  std::unique_ptr<Session> takeSession();

  runtime::AsyncRuntime& async_;
  Environment environment_;
  std::shared_ptr<loader::Model> model_;
  std::vector<Shape> operandShapes_;
  bool readsAccumulator_ = true;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Session>> idle_;  ///< Each call that runs at once needs one.
};

}  // namespace heddle::exec
