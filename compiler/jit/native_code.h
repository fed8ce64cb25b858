// Machine code for a module in the LLVM dialect, linked into this process.
#pragma once

#include <memory>
#include <string>

#include "compiler/jit/program.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm::orc {
class LLJIT;
}  // namespace llvm::orc

namespace heddle::jit {

class NativeCode {
 public:
  NativeCode();
  ~NativeCode();

  /// Returns the address of the function `entry`. Failures are diagnostics on the module, whose
  /// calls of bound functions it rewrites.
  mlir::FailureOr<void*> load(mlir::ModuleOp module, const char* entry, int level,
                              const ProgramOptions& options, SymbolResolver resolver);

  Bytes object() const { return bytesOf(object_); }
  Status runConstructors();
  Status runDestructors();

 private:
  std::string object_;
  std::string errors_;  ///< What LLVM has reported on the side.
  std::unique_ptr<llvm::orc::LLJIT> jit_;
};

}  // namespace heddle::jit
