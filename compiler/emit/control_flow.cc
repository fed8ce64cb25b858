// The part of FunctionEmitter that deals with branches and loops.
#include "compiler/dialects/graph/hints.h"
#include "compiler/emit/function_emitter.h"

namespace heddle::emit {

std::set<int> FunctionEmitter::bindCarriedSymbols(mlir::TypeRange types) {
  std::set<int> carried;
  for (mlir::Type type : types) {
    if (!llvm::isa<mlir::RankedTensorType>(type)) continue;
    for (const Expr& size : graph::shapeOf(type)) {
      if (!size.asSymbol() || main_.canEvaluate(size)) continue;
      main_.bind(*size.asSymbol(), registers_.add());
      carried.insert(*size.asSymbol());
    }
  }
  return carried;
}

void FunctionEmitter::passSizes(ValueRange values, const std::set<int>& carried) {
  std::map<int, Register> next;
  for (Value value : values) {
    const Extents actual = graph::shapeOf(beforeRebinding(value));
    const Extents declared = graph::shapeOf(value);
    for (const auto [size, name] : llvm::zip_equal(actual, declared)) {
      if (size == name || !carried.contains(name.asSymbol().value_or(-1))) continue;
      const Register copy = next[*name.asSymbol()] = registers_.add();
      main_.code.add(Opcode::kMove, {copy, main_.evaluate(size)});
    }
  }
  for (const auto& [symbol, size] : next) {
    main_.code.add(Opcode::kMove, {*main_.ownRegister(symbol), size});
  }
}

Result<FunctionEmitter::Buffers> FunctionEmitter::addCells(mlir::TypeRange types) {
  Buffers cells;
  for (mlir::Type type : types) {
    if (!llvm::isa<mlir::RankedTensorType>(type)) {
      return unsupported("control flow can carry only tensors");
    }
    cells.push_back(plan_.addTemporary(bytesIn(type)));
  }
  return cells;
}

Status FunctionEmitter::inRegion(llvm::function_ref<Status()> emit) {
  const size_t mark = main_.mark();
  HEDDLE_TRY(emit());
  main_.forgetSince(mark);
  return {};
}

Status FunctionEmitter::jumpUnless(Value condition, Operand label) {
  const auto found = conditions_.find(condition);
  if (found == conditions_.end()) return unsupported("a condition must be a graph.condition");
  main_.code.add(Opcode::kJumpIfZero, {found->second, label});
  return {};
}

Status FunctionEmitter::emit(mlir::scf::IfOp op) {
  HEDDLE_ASSIGN(const Buffers cells, addCells(op.getResultTypes()));
  const std::set<int> carried = bindCarriedSymbols(op.getResultTypes());
  const MemoryPlan::Block test = plan_.block();
  const auto emitBranch = [&](mlir::Block& block) {
    return inRegion([&]() -> Status {
      HEDDLE_TRY(emitBlock(block));
      const ValueRange yielded = block.getTerminator()->getOperands();
      for (const auto [cell, value] : llvm::zip_equal(cells, yielded)) {
        HEDDLE_TRY(assign(cell, value));
      }
      passSizes(yielded, carried);
      return {};
    });
  };
  const Operand otherwise = main_.code.newLabel();
  const Operand end = main_.code.newLabel();
  HEDDLE_TRY(jumpUnless(op.getCondition(), otherwise));
  plan_.beginBlock({test});
  HEDDLE_TRY(emitBranch(*op.thenBlock()));
  const MemoryPlan::Block taken = plan_.block();
  plan_.beginBlock({test});
  main_.code.add(Opcode::kJump, {end});
  main_.code.place(otherwise);
  if (op.elseBlock() != nullptr) HEDDLE_TRY(emitBranch(*op.elseBlock()));
  main_.code.place(end);
  plan_.beginBlock({taken, plan_.block()});
  for (const auto [result, cell] : llvm::zip_equal(op.getResults(), cells)) {
    buffers_[result] = cell;
  }
  return {};
}

Status FunctionEmitter::emit(mlir::scf::WhileOp op) {
  HEDDLE_ASSIGN(const Buffers cells, addCells(op.getInits().getTypes()));
  const std::set<int> carried = bindCarriedSymbols(op.getInits().getTypes());
  const std::set<int> forwarded = bindCarriedSymbols(op.getResultTypes());
  for (const auto [cell, init] : llvm::zip_equal(cells, op.getInits())) {
    HEDDLE_TRY(assign(cell, init));
  }
  passSizes(op.getInits(), carried);
  llvm::SmallVector<std::pair<Register, Register>> counters;  // With their steps.
  const auto count = [&](const Expr& first, const Expr& step) {
    counters.emplace_back(registers_.add(), main_.evaluate(step));
    main_.code.add(Opcode::kMove, {counters.back().first, main_.evaluate(first)});
    return counters.back().first;
  };
  std::optional<Register> tripsLeft;
  if (const auto trips = op->getAttrOfType<graph::DimAttr>(graph::kTrips))
    tripsLeft = count(trips.getValue(), -1);
  for (mlir::Region& region : op->getRegions()) {
    for (graph::DefineDimOp size : region.getOps<graph::DefineDimOp>()) {
      if (const auto known = size->getAttrOfType<graph::DimsAttr>(graph::kCounter))
        conditions_[size.getValue()] = count(known.getValues()[0], known.getValues()[1]);
    }
  }

  const Operand top = main_.code.newLabel();
  const Operand end = main_.code.newLabel();
  std::map<Buffer, Buffer> cellOfSnapshot;
  Buffers passed;
  const MemoryPlan::Block header = plan_.beginBlock({plan_.block()});
  MemoryPlan::Block test = header;
  main_.code.place(top);
  HEDDLE_TRY(inRegion([&]() -> Status {
    for (const auto [argument, cell] : llvm::zip_equal(op.getBeforeArguments(), cells)) {
      snapshot(argument, cell);
      cellOfSnapshot[buffers_[argument]] = cell;
    }
    HEDDLE_TRY(emitBlock(*op.getBeforeBody()));
    mlir::scf::ConditionOp condition = op.getConditionOp();
    for (const auto [argument, value] :
         llvm::zip_equal(op.getAfterArguments(), condition.getArgs())) {
      HEDDLE_ASSIGN(const Buffer buffer, bufferOf(value));
      passed.push_back(buffers_[argument] = buffer);
    }
    passSizes(condition.getArgs(), forwarded);
    HEDDLE_TRY(jumpUnless(condition.getCondition(), end));
    if (tripsLeft) main_.code.add(Opcode::kJumpIfZero, {*tripsLeft, end});

    test = plan_.block();
    plan_.beginBlock({test});
    HEDDLE_TRY(emitBlock(*op.getAfterBody()));
    const ValueRange yielded = op.getYieldOp().getOperands();
    for (const auto [cell, value] : llvm::zip_equal(cells, yielded)) {
      HEDDLE_ASSIGN(const Buffer buffer, bufferOf(value));
      const auto unchanged = cellOfSnapshot.find(buffer);
      if (unchanged == cellOfSnapshot.end() || unchanged->second != cell) {
        HEDDLE_TRY(assign(cell, value));
      }
    }
    passSizes(yielded, carried);
    return {};
  }));
  for (const auto& [counter, step] : counters)
    main_.code.add(Opcode::kAdd, {counter, counter, step});
  main_.code.add(Opcode::kJump, {top});
  plan_.jumpBackTo(header);
  plan_.beginBlock({test});
  main_.code.place(end);

  // The loop ends before it writes the cells again, so they still equal their snapshots.
  for (const auto [result, buffer] : llvm::zip_equal(op.getResults(), passed)) {
    const auto cell = cellOfSnapshot.find(buffer);
    buffers_[result] = cell != cellOfSnapshot.end() ? cell->second : buffer;
  }
  return {};
}

}  // namespace heddle::emit
