#include "compiler/cpu/vector/code_builder.h"

#include "core/abi/kernel.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace heddle::cpu {

using namespace mlir;

CodeBuilder::CodeBuilder(Block* entry, Value sizes, Value scratch, const Target& target)
    : IndexBuilder(sizes.getContext(), entry, 64),
      target_(target),
      sizes_(sizes),
      scratch_(scratch) {}

Value CodeBuilder::reserveScratch(int64_t bytes) {
  const InsertionGuard guard(*this);
  setInsertionPointToStart(entry());
  const Value offset = arith::ConstantOp::create(*this, getI64IntegerAttr(scratchBytes_));
  scratchBytes_ += llvm::alignTo(bytes, HEDDLE_KERNEL_ALIGNMENT);
  return LLVM::GEPOp::create(*this, scratch_.getType(), getI8Type(), scratch_, ValueRange(offset));
}

Value CodeBuilder::fetchSymbol(int32_t position) {
  const Value address = LLVM::GEPOp::create(*this, sizes_.getType(), getI64Type(), sizes_,
                                            ArrayRef<LLVM::GEPArg>{position});
  return LLVM::LoadOp::create(*this, getI64Type(), address);
}

Scalar CodeBuilder::constant(TypedAttr element, int64_t lanes) {
  if (lanes > 1)
    element =
        DenseElementsAttr::get(VectorType::get({lanes}, element.getType()), Attribute(element));
  return wrap(arith::ConstantOp::create(*this, element));
}

Scalar CodeBuilder::spread(Value value, int64_t lanes) {
  if (laneCount(value) == lanes) return wrap(value);
  if (auto known = value.getDefiningOp<arith::ConstantOp>())
    return constant(known.getValue(), lanes);
  return wrap(cached(value.getAsOpaquePointer(), lanes, [&]() -> Value {
    return vector::BroadcastOp::create(*this, VectorType::get({lanes}, value.getType()), value);
  }));
}

Scalar CodeBuilder::extract(Value value, int64_t lane) {
  return wrap(laneCount(value) == 1 ? value : vector::ExtractOp::create(*this, value, lane));
}

Scalar CodeBuilder::shuffle(Value a, Value b, ArrayRef<int64_t> lanes) {
  return wrap(vector::ShuffleOp::create(*this, a, b, lanes));
}

Scalar CodeBuilder::takeLanes(Value value, int64_t first, int64_t count) {
  if (count == laneCount(value)) return wrap(value);
  if (count == 1) return extract(value, first);
  return shuffle(value, value, llvm::to_vector(llvm::seq(first, first + count)));
}

void CodeBuilder::transpose(Values& square) {
  const int64_t lanes = std::ssize(square);
  // Each round swaps the off-diagonal quarters of squares of twice its step.
  for (int64_t step = lanes / 2; step > 0; step /= 2) {
    const auto half = [&](int64_t shift) {
      return llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
        return ((i & step) == 0 ? i : lanes + i - step) + shift;
      });
    };
    for (int64_t row = 0; row < lanes; ++row) {
      if ((row & step) != 0) continue;
      const Value upper = square[row];
      square[row] = shuffle(upper, square[row + step], half(0));
      square[row + step] = shuffle(upper, square[row + step], half(step));
    }
  }
}

Scalar CodeBuilder::intrinsic(StringRef name, Type result, ValueRange operands) {
  return wrap(
      LLVM::CallIntrinsicOp::create(*this, result, getStringAttr(name), operands).getResult(0));
}

void CodeBuilder::interleave(function_ref<void()> build) {
  Block* block = getInsertionBlock();
  const Operation* before = block->empty() ? nullptr : &block->back();
  build();
  // Each goes as late as its longest path to a store allows, which keeps few values live.
  DenseMap<Operation*, int64_t> heights;
  SmallVector<Operation*> ops;
  for (Operation& op : llvm::reverse(*block)) {
    if (&op == before) break;
    if (op.getNumRegions() != 0) return;
    const int64_t height = heights[&op];
    for (const Value operand : op.getOperands()) {
      int64_t& earlier = heights[operand.getDefiningOp()];
      earlier = std::max(earlier, height + 1);
    }
    ops.push_back(&op);
  }
  llvm::sort(ops, [&](Operation* a, Operation* b) {
    return heights[a] != heights[b] ? heights[a] > heights[b] : a->isBeforeInBlock(b);
  });
  for (Operation* op : ops) op->moveBefore(block, block->end());
}

int64_t laneCount(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Scalar multiplyAdd(Scalar a, Scalar b, Scalar c) {
  return a.isFloat() ? a.apply<LLVM::FMulAddOp>(b, c) : a * b + c;
}

}  // namespace heddle::cpu
