// From kernels in the vector dialect to LLVM IR and machine code.
#pragma once

#include <memory>
#include <string>

#include "compiler/cpu/vector/target.h"
#include "core/base/status.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/IR/BuiltinOps.h"

namespace heddle::cpu {

/// Use one on each thread.
class LlvmCodegen {
 public:
  /// Call this before each executable, on one thread: linking resets LLVM's options.
  static void prepare();
  static Result<LlvmCodegen> create(const Target& target);

  /// Lowers `kernels` in place, then translates and optimizes them.
  Result<std::unique_ptr<llvm::Module>> translate(mlir::ModuleOp kernels);
  std::unique_ptr<llvm::Module> emptyModule();
  std::string compile(llvm::Module& module, llvm::CodeGenFileType type);

 private:
  void optimize(llvm::Module& module);

  std::unique_ptr<llvm::LLVMContext> context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace heddle::cpu
