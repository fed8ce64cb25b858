#include "compiler/operators/base/calls.h"

namespace heddle::ops {

graph::CallOp createCall(Builder& b, std::string_view callee, ArrayRef<CallInput> inputs,
                         ArrayRef<CallOutput> outputs, std::string_view options) {
  Values operands;
  llvm::SmallVector<int32_t> inputTypes;
  for (const auto& [value, type] : inputs) {
    operands.push_back(value);
    inputTypes.push_back(static_cast<int32_t>(type));
  }
  llvm::SmallVector<mlir::Type> results;
  llvm::SmallVector<int32_t> outputTypes;
  for (const auto& [type, shape] : outputs) {
    results.push_back(tensorType(b.getContext(), type, shape));
    outputTypes.push_back(static_cast<int32_t>(type));
  }
  auto call = graph::CallOp::create(b, results, llvm::StringRef(callee), operands,
                                    llvm::StringRef(options));
  call->setAttr("heddle.input_types", b.getDenseI32ArrayAttr(inputTypes));
  call->setAttr("heddle.output_types", b.getDenseI32ArrayAttr(outputTypes));
  return call;
}

}  // namespace heddle::ops
