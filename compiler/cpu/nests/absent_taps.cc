#include "compiler/cpu/nests/absent_taps.h"

#include "compiler/nests/summation.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

void redoChunk(StageEmitter& stage, const Coordinates& position, int64_t lanes) {
  CodeBuilder& code = stage.code();
  auto op = cast<Reduction>(stage.stage().anchor());
  const Indexing indexing = op.getIndexing();
  Extents depth;
  for (const Factor& factor : llvm::drop_begin(indexing.factors, position.size()))
    depth.push_back(factor.size);
  CodeBuilder::Values sum = {stage.start(position, lanes)};
  reductionLoops(code, Combiner::Add, kGemmBlocks, depth, 1, sum, [&](ArrayRef<Expr> step) {
    Coordinates factors = position;
    llvm::append_range(factors, step);
    const Scalar total = code.wrap(sum[0]);
    const auto operand = [&](size_t index) {
      const Scalar stored =
          stage.read(op->getOperand(index), indexing.positionIn(index, factors), lanes);
      return code.spread(stored.to(total.element()), lanes);
    };
    const Scalar input = operand(0);
    const Scalar weight = operand(1);
    const unsigned bits = weight.element().getIntOrFloatBitWidth();
    const Scalar isAbsent = weight.bitcast(code.getIntegerType(bits)) == llvm::minIntN(bits);
    sum[0] = multiplyAdd(select(isAbsent, input.like(0), input), weight, total);
  });
  stage.finish(position, lanes, sum[0]);
}

}  // namespace

void redoWithoutAbsentTaps(StageEmitter& stage, ArrayRef<Value> totals, ArrayRef<Chunk> chunks,
                           function_ref<Coordinates(const Expr&)> rowAt) {
  CodeBuilder& code = stage.code();
  // Such an input spoils every column of its row, whatever the weight, so one column tells.
  SmallVector<Scalar> sums;
  for (size_t i = 0; i < totals.size(); i += chunks.size()) sums.push_back(code.wrap(totals[i]));
  const int64_t rows = std::ssize(sums);
  for (size_t i = 0; i + 1 < sums.size(); i += 2) sums.push_back(sums[i] + sums[i + 1]);
  const Scalar zero = code.extract(sums.back(), 0) * 0;
  // LLVM takes this comparison to be false, and so keeps the branch out of the way.
  code.when(arith::CmpFOp::create(code, arith::CmpFPredicate::UNO, zero, zero), [&] {
    code.loop(0, rows, [&](const Expr& row) {
      for (const Chunk chunk : chunks) {
        Coordinates position = rowAt(row);
        position.back() += chunk.offset + laneOf(chunk.lanes);
        redoChunk(stage, position, chunk.lanes);
      }
    });
  });
}

}  // namespace heddle::cpu
