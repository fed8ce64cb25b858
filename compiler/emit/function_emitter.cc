#include "compiler/emit/function_emitter.h"

#include <fmt/ranges.h>

#include "compiler/dialects/graph/hints.h"
#include "compiler/emit/update_order.h"
#include "llvm/ADT/TypeSwitch.h"

namespace heddle::emit {
namespace {

/// Types below a byte are packed at entry points, so their shapes are the declared ones.
Result<Extents> portShape(mlir::Type tensor, const TensorInfo& port) {
  if (port.type == ElementType::kString || bitsOf(port.type) >= 8) {
    return visibleShape(tensor, port.type);
  }
  HEDDLE_ASSIGN(const int64_t bytes, byteSize(port.type, port.shape));
  if (bytesIn(tensor) == bytes) return toExtents(port.shape);
  return unsupported("the {} tensor '{}' must keep its declared shape, {}", nameOf(port.type),
                     port.name, formatShape(port.shape));
}

}  // namespace

FunctionEmitter::FunctionEmitter(uint32_t entry, const EntryPoint& ports, ModuleTables& tables)
    : entry_(entry),
      ports_(ports),
      tables_(tables),
      slots_{static_cast<uint32_t>(tables.program.variables.size()),
             static_cast<uint32_t>(ports.inputs.size()),
             static_cast<uint32_t>(ports.outputs.size())},
      plan_(slots_) {}

mlir::Value FunctionEmitter::beforeRebinding(Value value) {
  while (auto rebind = value.getDefiningOp<graph::RebindOp>()) value = rebind.getInput();
  return value;
}

Result<Variant> FunctionEmitter::run(mlir::func::FuncOp function) {
  if (function.getNumArguments() != slots_.inputs || function.getNumResults() != slots_.outputs ||
      !function.getBody().hasOneBlock()) {
    return invalidArgument("it does not fit its entry point");
  }
  HEDDLE_TRY(bindArguments(function));
  HEDDLE_TRY(declareOutputs(function));
  HEDDLE_TRY(placeOnMesh(function));
  mlir::Block& body = function.getBody().front();
  HEDDLE_TRY(emitBlock(body));
  HEDDLE_TRY(emitReturn(body.getTerminator()->getOperands()));
  if (const std::optional<int> symbol = main_.unboundSymbol()) {
    return invalidArgument("symbol s{} is used, but nothing binds it", *symbol);
  }

  HEDDLE_TRY(plan_.solve());
  locateStepOperands();
  predicted_.code.place(endOfPrediction_);
  predicted_.code.add(Opcode::kReturn, {});
  fixed_.code.assemble(plan_, registers_, variant_.shapeCode);
  predicted_.code.assemble(plan_, registers_, variant_.shapeCode);
  main_.code.assemble(plan_, registers_, variant_.mainCode);
  variant_.registers = registers_.values();
  variant_.arenaBytes = plan_.arenaBytes();
  variant_.bufferCount = plan_.growableCount();
  variant_.aliases = plan_.aliases();
  return std::move(variant_);
}

Status FunctionEmitter::bindArguments(mlir::func::FuncOp function) {
  struct Dimension {
    Expr size;
    Register holder;
    std::string name;
  };
  std::vector<Dimension> dependent;
  for (const auto [i, argument] : llvm::enumerate(function.getArguments())) {
    const mlir::Type whole =
        wholeType(argument.getType(), function.getArgAttr(i, spmd::kWholeAttr));
    HEDDLE_ASSIGN(const Extents shape, portShape(whole, ports_.inputs[i]));
    variant_.inputShapes.push_back(patternOf(shape));
    buffers_[argument] = plan_.addPlaced(bytesIn(argument.getType()), {slots_.input(i)});
    for (const auto [axis, size] : llvm::enumerate(shape)) {
      const Register holder = registers_.add();
      if (size.asSymbol() && !fixed_.canEvaluate(size)) {
        fixed_.bind(*size.asSymbol(), holder);
      } else if (!size.isConstant()) {
        dependent.push_back(
            {size, holder, fmt::format("dimension {} of '{}'", axis, ports_.inputs[i].name)});
      }
    }
  }
  for (const auto& [size, holder, name] : dependent) {
    const Register fits = fixed_.compute(Opcode::kEqual, main_.evaluate(size), holder);
    fixed_.code.add(Opcode::kCheck,
                    {fits, tables_.message(name + " does not fit the other dimensions")});
  }
  return {};
}

Status FunctionEmitter::declareOutputs(mlir::func::FuncOp function) {
  uint32_t position = 0;
  for (const auto [i, type, port] : llvm::enumerate(function.getResultTypes(), ports_.outputs)) {
    const mlir::Type whole = wholeType(type, function.getResultAttr(i, spmd::kWholeAttr));
    HEDDLE_ASSIGN(const Extents shape, portShape(whole, port));
    variant_.outputShapes.push_back(patternOf(shape));
    for (const Expr& size : shape) {
      if (!size.isConstant()) symbolicOutputDims_.emplace_back(position, size);
      ++position;
    }
  }
  return {};
}

Status FunctionEmitter::emitReturn(ValueRange results) {
  for (const auto [i, result] : llvm::enumerate(results)) {
    if (mesh_ && variant_.outputLayouts[i].mesh != *mesh_) continue;
    HEDDLE_ASSIGN(const Buffer from, bufferOf(result));
    const Expr bytes = bytesIn(result.getType());
    const bool grows = llvm::is_contained(variant_.outputShapes[i], kDynamicDim);
    plan_.advance();
    emitCopy(CopyKind::kToOutput, plan_.addPlaced(bytes, {slots_.output(i), 0, grows}), from,
             bytes);
  }
  for (const auto& [position, size] : symbolicOutputDims_) {
    Evaluator& when = fixed_.canEvaluate(size) ? fixed_ : main_;
    when.code.add(Opcode::kSetDim, {position, when.evaluate(size)});
  }
  main_.code.add(Opcode::kReturn, {});
  return {};
}

mlir::Value FunctionEmitter::storedAs(Value value) const {
  while (!buffers_.contains(value) &&
         llvm::isa_and_present<graph::ReshapeOp, graph::RebindOp, graph::PinOp>(
             value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

Result<FunctionEmitter::Buffer> FunctionEmitter::bufferOf(Value value) {
  value = storedAs(value);
  if (const auto found = buffers_.find(value); found != buffers_.end()) return found->second;
  if (!llvm::isa<mlir::RankedTensorType>(value.getType())) {
    return unsupported("control flow can carry only tensors");
  }
  HEDDLE_ASSIGN(const Place place, storeConstant(value));
  return buffers_[value] = plan_.addPlaced(bytesIn(value.getType()), place);
}

FunctionEmitter::Buffer FunctionEmitter::variableBuffer(llvm::StringRef name) {
  const uint32_t index = tables_.variableIndex(name);
  const auto [found, isNew] = variables_.try_emplace(index);
  if (isNew) {
    found->second = plan_.addPlaced(static_cast<int64_t>(tables_.program.variables[index].bytes),
                                    {SlotLayout::variable(index)});
  }
  return found->second;
}

void FunctionEmitter::reserve(Buffer buffer, const Expr& bytes) {
  main_.code.add(Opcode::kReserve, {Operand::slot(buffer), main_.evaluate(bytes)});
}

FunctionEmitter::Buffer FunctionEmitter::define(Value result) {
  const Expr bytes = bytesIn(result.getType());
  const Buffer buffer = buffers_[result] = plan_.addTemporary(bytes);
  reserve(buffer, bytes);
  plan_.write(buffer);
  return buffer;
}

void FunctionEmitter::emitCopy(CopyKind kind, Buffer to, Buffer from, const Expr& bytes) {
  plan_.copy(kind, to, from, bytes);
  reserve(to, bytes);
  main_.code.add(Opcode::kCopy,
                 {Operand::address(to), Operand::address(from), main_.evaluate(bytes)});
}

void FunctionEmitter::snapshot(Value value, Buffer cell) {
  plan_.advance();
  const Expr bytes = bytesIn(value.getType());
  const Buffer copy = buffers_[value] = plan_.addTemporary(bytes);
  emitCopy(CopyKind::kFromCell, copy, cell, bytes);
}

Status FunctionEmitter::assign(Buffer cell, Value value) {
  HEDDLE_ASSIGN(const Buffer from, bufferOf(value));
  plan_.advance();
  emitCopy(CopyKind::kToCell, cell, from, bytesIn(beforeRebinding(value).getType()));
  return {};
}

Result<Register> FunctionEmitter::load(Value tensor) {
  // The host keeps a loop's counter itself.
  if (const auto found = conditions_.find(tensor); found != conditions_.end()) return found->second;
  HEDDLE_ASSIGN(const Buffer buffer, bufferOf(tensor));
  plan_.read(buffer);
  const Register result = registers_.add();
  main_.code.add(Opcode::kLoad, {result, Operand::address(buffer), widthOf(tensor)});
  return result;
}

Status FunctionEmitter::emitBlock(mlir::Block& block) {
  orderUpdates(block);
  for (mlir::Operation& op : block.without_terminator()) {
    awaitFor(op);
    plan_.advance();
    const Status status =
        llvm::TypeSwitch<mlir::Operation*, Status>(&op)
            .Case<graph::DispatchOp, graph::SizesOp, graph::ReadOp, graph::WriteOp, graph::CallOp,
                  graph::DefineDimOp, graph::ConditionOp, graph::RequireOp, graph::CheckOp,
                  mlir::arith::ConstantIntOp, mlir::scf::IfOp, mlir::scf::WhileOp,
                  spmd::CollectiveOp>([&](auto known) { return emit(known); })
            .Case<graph::ReshapeOp, graph::RebindOp, graph::PinOp>([](auto) { return Status(); })
            .Default([&](mlir::Operation* other) { return expectConstant(other); });
    HEDDLE_TRY(status);
  }
  awaitFor(*block.getTerminator());
  return {};
}

Status FunctionEmitter::expectConstant(mlir::Operation* op) {
  const auto isKnown = [&](Value result) { return tables_.constants.isKnown(result); };
  if (op->getNumResults() != 0 && llvm::all_of(op->getResults(), isKnown)) return {};
  return unsupported("'{}' ({}) was not lowered", op->getName().getStringRef().str(),
                     fmt::join(sourceOperators(op->getLoc()), ", "));
}

uint32_t FunctionEmitter::addStep(mlir::Operation* op, llvm::StringRef name, const Expr& flops) {
  Expr bytes;
  for (mlir::Type type : op->getOperandTypes()) bytes += bytesIn(type);
  for (mlir::Type type : op->getResultTypes()) bytes += bytesIn(type);
  if (const auto unread = op->getAttrOfType<mlir::IntegerAttr>(graph::kUnreadBytes))
    bytes -= unread.getInt();
  if (auto dispatch = llvm::dyn_cast<graph::DispatchOp>(op); dispatch && dispatch.getTied())
    bytes = 2 * (bytes - 2 * bytesIn(op->getResult(0).getType()));
  tables_.steps.push_back({name.str(), sourceOperators(op->getLoc()), entry_,
                           static_cast<uint32_t>(tables_.program.functions[entry_].variants.size()),
                           flops.asConstant().value_or(0), bytes.asConstant().value_or(0)});
  return steps_.emplace_back(tables_.steps.size() - 1, op).first;
}

void FunctionEmitter::locateStepOperands() {
  const auto locate = [&](ValueRange values) {
    std::vector<StepOperand> operands;
    for (const Value value : values) {
      const auto found = buffers_.find(storedAs(value));
      if (found == buffers_.end()) continue;
      const Place place = plan_.placeOf(found->second);
      operands.push_back(
          {place.slot, place.offset, bytesIn(value.getType()).asConstant().value_or(0)});
    }
    return operands;
  };
  for (const auto& [step, op] : steps_) {
    tables_.steps[step].inputs = locate(op->getOperands());
    tables_.steps[step].outputs = locate(op->getResults());
  }
}

Status FunctionEmitter::emit(graph::DispatchOp op) {
  // The inputs from `tied` on are the bases of the first results.
  const size_t firstTied = op.getTied().value_or(op->getNumOperands());
  std::vector<Buffer> updated;
  for (const auto [input, result] :
       llvm::zip(op.getInputs().drop_front(firstTied), op.getResults())) {
    HEDDLE_ASSIGN(const Buffer base, bufferOf(input));
    const Expr bytes = bytesIn(result.getType());
    updated.push_back(buffers_[result] = plan_.addTemporary(bytes));
    emitCopy(CopyKind::kTie, updated.back(), base, bytes);
    plan_.advance();
  }
  // An input that a result may overwrite is read a moment before the results are written, and so
  // does not interfere with them. Only arguments are marked, so the arena never relies on that.
  const llvm::ArrayRef<int64_t> overwritten = overwrittenInputs(op);
  for (const int64_t input : overwritten) {
    if (input < 0) continue;
    HEDDLE_ASSIGN(const Buffer buffer, bufferOf(op.getOperand(input)));
    plan_.read(buffer);
    plan_.advance();
  }
  for (const Buffer buffer : updated) plan_.write(buffer);
  Operands operands = {
      addStep(op, op.getName(), op.getFlops().getValue()), static_cast<uint32_t>(op.getKernel()),
      main_.evaluate(op.getUnits().getValue()), main_.evaluate(op.getCost().getValue()),
      op->getNumOperands() + op->getNumResults()};
  for (const auto [i, input] : llvm::enumerate(op.getInputs())) {
    const bool isTied = i >= firstTied && i < firstTied + updated.size();
    HEDDLE_ASSIGN(const Buffer buffer, isTied ? updated[i - firstTied] : bufferOf(input));
    if (!llvm::is_contained(overwritten, static_cast<int64_t>(i))) plan_.read(buffer);
    operands.push_back(Operand::address(buffer));
  }
  for (const auto [i, result] : llvm::enumerate(op.getResults()))
    operands.push_back(Operand::address(i < updated.size() ? updated[i] : define(result)));
  for (const auto [result, input] : llvm::zip(op.getResults(), overwritten)) {
    if (input >= 0) plan_.mayOverwrite(buffers_[result], *bufferOf(op.getOperand(input)));
  }
  for (const Expr& size : op.getSizes().getValues()) operands.push_back(main_.evaluate(size));
  main_.code.add(Opcode::kDispatch, std::move(operands));
  return {};
}

Status FunctionEmitter::emit(graph::SizesOp op) {
  if (tables_.constants.isKnown(op) || op->use_empty()) return {};
  const Buffer buffer = define(op);
  for (const auto [i, value] : llvm::enumerate(op.getValues().getValues())) {
    main_.code.add(Opcode::kStore, {main_.evaluate(value), Operand::address(buffer), widthOf(op),
                                    static_cast<uint32_t>(i)});
  }
  return {};
}

Status FunctionEmitter::emit(graph::ReadOp op) {
  snapshot(op, variableBuffer(op.getVariable()));
  return {};
}

Status FunctionEmitter::emit(graph::WriteOp op) {
  return assign(variableBuffer(op.getVariable()), op.getValue());
}

Status FunctionEmitter::emit(graph::DefineDimOp op) {
  const Expr symbol = Expr::symbol(op.getSymbol());
  if (main_.canEvaluate(symbol)) return invalidArgument("symbol {} is bound twice", symbol);
  HEDDLE_ASSIGN(const Register size, load(op.getValue()));
  main_.bind(op.getSymbol(), size);
  plan_.mayFail();
  // On registers, since expressions take a symbol's range for granted.
  const Register atLeastZero = main_.compute(Opcode::kMax, size, registers_.constant(0));
  const Register clamped =
      main_.compute(Opcode::kMin, atLeastZero, registers_.constant(kMaxDimension));
  const auto given = op->getAttrOfType<mlir::StringAttr>(graph::kMessage);
  const std::string message = given ? given.str()
                                    : fmt::format("{}: a size that depends on data is out of range",
                                                  fmt::join(sourceOperators(op.getLoc()), ", "));
  main_.code.add(Opcode::kCheck,
                 {main_.compute(Opcode::kEqual, size, clamped), tables_.message(message)});
  return {};
}

Status FunctionEmitter::emit(graph::ConditionOp op) {
  HEDDLE_ASSIGN(conditions_[op], load(op.getValue()));
  return {};
}

Status FunctionEmitter::emit(mlir::arith::ConstantIntOp op) {
  conditions_[op] = registers_.constant(op.value());
  return {};
}

Status FunctionEmitter::emit(graph::RequireOp op) {
  const uint32_t message = tables_.message(op.getMessage());
  for (const Expr& nonnegative : op.getNonnegative().getValues()) {
    if (alwaysRuns(op) && fixed_.canEvaluate(nonnegative)) {
      fixed_.require(nonnegative, message);
      continue;
    }
    if (alwaysRuns(op) && predicted_.canEvaluate(nonnegative)) {
      predicted_.require(nonnegative, message);
    }
    main_.require(nonnegative, message);
    plan_.mayFail();
  }
  return {};
}

Status FunctionEmitter::emit(graph::CheckOp op) {
  HEDDLE_ASSIGN(const Register holds, load(op.getValue()));
  main_.code.add(Opcode::kCheck, {holds, tables_.message(op.getMessage())});
  plan_.mayFail();
  return {};
}

}  // namespace heddle::emit
