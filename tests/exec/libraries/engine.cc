// A library that follows the protocol of MLIR's execution engine.
#include <cstdint>
#include <cstdio>

#include "llvm/ADT/StringMap.h"

namespace {

int32_t answer() { return 9; }

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void __mlir_execution_engine_init(llvm::StringMap<void*>& symbols) {
  std::puts("engine init");
  symbols["engine_answer"] = reinterpret_cast<void*>(answer);
}

[[gnu::visibility("default")]] void __mlir_execution_engine_destroy() {
  std::puts("engine destroy");
}

}  // extern "C"
