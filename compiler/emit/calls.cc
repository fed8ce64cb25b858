// The part of FunctionEmitter that deals with external calls.
#include "compiler/emit/function_emitter.h"

namespace heddle::emit {

Status FunctionEmitter::emit(graph::CallOp op) {
  const auto numberIn = [&](llvm::StringRef name) {
    const auto numbers = integersIn(op->getAttr(name));
    return numbers.empty() ? -1 : static_cast<int32_t>(numbers[0]);
  };
  CallSite site = {.name = op.getCallee().str(),
                   .options = op.getConfig().str(),
                   .subgraph = numberIn("heddle.subgraph"),
                   .operatorIndex = numberIn("heddle.operator")};
  HEDDLE_ASSIGN(site.inputTypes, typesOf(op.getInputs(), op->getAttr("heddle.input_types")));
  HEDDLE_ASSIGN(site.outputTypes, typesOf(op.getResults(), op->getAttr("heddle.output_types")));

  std::vector<CallOperand> inputs;
  std::vector<CallOperand> outputs;
  for (const auto [input, type] : llvm::zip_equal(op.getInputs(), site.inputTypes)) {
    HEDDLE_ASSIGN(const Buffer buffer, bufferOf(input));
    HEDDLE_ASSIGN(Extents shape, visibleShape(input.getType(), type));
    plan_.read(buffer);
    inputs.push_back({buffer, std::move(shape)});
  }
  for (const auto [result, type] : llvm::zip_equal(op.getResults(), site.outputTypes)) {
    // The VM reserves it, once the callee has chosen a shape.
    const Buffer buffer = buffers_[result] = plan_.addTemporary(bytesIn(result.getType()));
    HEDDLE_ASSIGN(Extents shape, visibleShape(result.getType(), type));
    plan_.write(buffer);
    outputs.push_back({buffer, std::move(shape)});
  }

  plan_.mayFail();
  const Operands head = {addStep(op, op.getCallee(), 0), addCallSite(std::move(site))};
  if (alwaysRuns(op) && isPredictable(inputs, outputs)) {
    predictFrom(emitCall(predicted_, Opcode::kPrepare, head, inputs, outputs));
  }
  emitCall(main_, Opcode::kCall, head, inputs, outputs);
  return {};
}

uint32_t FunctionEmitter::addCallSite(CallSite site) {
  const auto identity = [](const CallSite& call) {
    return std::tie(call.subgraph, call.operatorIndex, call.name, call.options, call.inputTypes,
                    call.outputTypes);
  };
  std::vector<CallSite>& sites = tables_.program.calls;
  for (uint32_t index = 0; site.operatorIndex >= 0 && index < sites.size(); ++index) {
    if (identity(sites[index]) == identity(site) && callSites_.insert(index).second) return index;
  }
  callSites_.insert(sites.size());
  sites.push_back(std::move(site));
  return sites.size() - 1;
}

Result<std::vector<ElementType>> FunctionEmitter::typesOf(ValueRange tensors,
                                                          mlir::Attribute stated) {
  std::vector<ElementType> types;
  for (int64_t code : integersIn(stated)) {
    if (code >= 0 && code < kElementTypeCount) types.push_back(static_cast<ElementType>(code));
  }
  if (!stated) {
    for (mlir::Type type : tensors.getTypes()) types.push_back(elementTypeOf(type));
  }
  if (types.size() != tensors.size()) return invalidArgument("a call states wrong types");
  return types;
}

bool FunctionEmitter::isPredictable(llvm::ArrayRef<CallOperand> inputs,
                                    llvm::ArrayRef<CallOperand> outputs) {
  const auto isKnown = [&](const Expr& size) { return predicted_.canEvaluate(size); };
  const auto isKnownOrChosen = [&](const Expr& size) {
    return isKnown(size) || (size.asSymbol() && !main_.canEvaluate(size));
  };
  return llvm::all_of(inputs, [&](auto& input) { return llvm::all_of(input.shape, isKnown); }) &&
         llvm::all_of(outputs,
                      [&](auto& output) { return llvm::all_of(output.shape, isKnownOrChosen); });
}

std::optional<Register> FunctionEmitter::emitCall(Evaluator& when, Opcode opcode, Operands operands,
                                                  llvm::ArrayRef<CallOperand> inputs,
                                                  llvm::ArrayRef<CallOperand> outputs) {
  std::optional<Register> chosen;
  for (const CallOperand& output : outputs) {
    for (const Expr& size : output.shape) {
      if (!size.asSymbol() || when.canEvaluate(size)) continue;
      chosen = registers_.add();
      when.bind(*size.asSymbol(), *chosen);
      when.code.add(Opcode::kMove, {*chosen, registers_.constant(kDynamicDim)});
    }
  }
  for (const CallOperand& operand : llvm::concat<const CallOperand>(inputs, outputs)) {
    operands.push_back(Operand::address(operand.buffer));
    operands.push_back(operand.shape.size());
    for (const Expr& size : operand.shape) operands.push_back(when.evaluate(size));
  }
  when.code.add(opcode, std::move(operands));
  return chosen;
}

void FunctionEmitter::predictFrom(std::optional<Register> chosen) {
  if (!chosen) return;
  const Register isSet = predicted_.compute(Opcode::kLessEqual, registers_.constant(0), *chosen);
  predicted_.code.add(Opcode::kJumpIfZero, {isSet, endOfPrediction_});
  for (const auto& [position, size] : symbolicOutputDims_) {
    if (fixed_.canEvaluate(size) || !predicted_.canEvaluate(size)) continue;
    if (!predictedDims_.insert(position).second) continue;
    predicted_.code.add(Opcode::kSetDim, {position, predicted_.evaluate(size)});
  }
}

}  // namespace heddle::emit
