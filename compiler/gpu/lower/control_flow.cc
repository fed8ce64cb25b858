// Loops and branches carry each register of a tile as a variable of its own.

#include "compiler/gpu/lower/emitter.h"
#include "compiler/gpu/lower/source_lines.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

Values flatten(Emitter& e, ValueRange values) {
  Values flat;
  for (const Value value : values) llvm::append_range(flat, e.elements(value));
  return flat;
}

SmallVector<Type> flattenTypes(Emitter& e, ValueRange values) {
  SmallVector<Type> types;
  for (const Value value : values) {
    const bool isPointer = isa<tile::PointerType>(value.getType());
    types.append(e.layoutOf(value).registerCount(),
                 isPointer ? e.getI64Type() : tile::elementOf(value.getType()));
  }
  return types;
}

void defineAll(Emitter& e, ValueRange values, ValueRange flat) {
  for (const Value value : values) {
    const uint32_t count = e.layoutOf(value).registerCount();
    e.define(value, flat.take_front(count));
    flat = flat.drop_front(count);
  }
}

/// Terminators too are the same operation on more operands.
void lowerStructure(Emitter& e, Operation* op) {
  OperationState state(e.getLoc(), op->getName(), flatten(e, op->getOperands()),
                       flattenTypes(e, op->getResults()));
  state.propertiesAttr = op->getPropertiesAsAttribute();
  for (size_t i = 0; i < op->getNumRegions(); ++i) state.addRegion();
  Operation* flat = static_cast<OpBuilder&>(e).create(state);
  for (auto [from, to] : llvm::zip(op->getRegions(), flat->getRegions())) {
    if (from.empty()) continue;
    const OpBuilder::InsertionGuard guard(e);
    const SmallVector<Type> types = flattenTypes(e, from.getArguments());
    Block* block = e.createBlock(&to, {}, types, SmallVector<Location>(types.size(), e.getLoc()));
    defineAll(e, from.getArguments(), block->getArguments());
    e.emitBlock(from.front());
    lowerStructure(e, from.front().getTerminator());
  }
  defineAll(e, op->getResults(), flat->getResults());
}

void lowerAssert(Emitter& e, tile::AssertOp op) {
  // The emulator quotes the line.
  e.ptx(fmt::format("trap; /* {} */", plainText(op.getMessage())), {}, {},
        e.scalar(op.getCondition()) ^ e.i1(true));
}

template <typename Op>
void addStructure(Rules& rules) {
  rules.add(+[](Emitter& e, Op op) { lowerStructure(e, op); });
}

}  // namespace

void addControlFlowRules(Rules& rules) {
  addStructure<scf::ForOp>(rules);
  addStructure<scf::IfOp>(rules);
  addStructure<scf::WhileOp>(rules);
  rules.add(+[](Emitter& e, tile::BarrierOp) { e.barrier(); });
  rules.add(lowerAssert);
  // The hardware's grid has one axis. A launch with more has been rewritten onto it.
  rules.add(+[](Emitter& e, tile::BlockIdOp op) {
    e.define(op, op.getAxis() == 0 ? e.intrinsic("read.ptx.sreg.ctaid.x", e.getI32Type())
                                   : e.i32(0).value());
  });
  rules.add(+[](Emitter& e, tile::BlockCountOp op) {
    e.define(op, op.getAxis() == 0 ? e.intrinsic("read.ptx.sreg.nctaid.x", e.getI32Type())
                                   : e.i32(1).value());
  });
}

}  // namespace heddle::gpu
