// The general vectorized lowering, and the borders of padded results.

#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/vector_run.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

Nest planElementwise(StageEmitter& stage, Value tensor, const Box& box, const Coordinates& offset) {
  if (product(box.extents) == 0) return sideBySide({});
  CodeBuilder& code = stage.code();
  const int64_t native = code.target().lanes();
  const int64_t work = stage.stage().mapWork();
  const VectorRun run = chooseVectorRun(
      code, box.extents, {0, box.extents.size()}, 2 * native, true,
      [&](ArrayRef<Expr> local, int64_t lanes) {
        const Coordinates position = translate(local, box.origin);
        SmallVector<Access> accesses;
        Stage::traceReads(tensor, position, accesses);
        stage.stage().traceEpilogue(translate(position, offset), accesses);
        return stage.costOf(accesses, lanes) + work * llvm::divideCeil(lanes, native);
      });

  LoopNest loops;
  for (auto [axis, extent] : llvm::enumerate(box.extents)) {
    loops.add(axis + 1 == run.end && run.contains(axis) ? run.blocksIn(box.extents, run.lanes)
                                                        : Blocks{run.contains(axis) ? 1 : extent});
  }
  const auto body = [=, &stage, &code](ArrayRef<Span> blocks) {
    Coordinates outer = box.origin;
    for (auto [axis, block] : llvm::enumerate(blocks))
      outer[axis] += run.contains(axis) ? 0 : block.start;
    const Span vector = run.lanes > 1 ? blocks[run.end - 1] : Span{0, 0, 1, false};
    for (const Chunk chunk : chunksOf(vector.size, run.lanes, code.target())) {
      Coordinates position = outer;
      run.advance(position, box.extents, vector.start + chunk.offset + laneOf(chunk.lanes));
      stage.finish(translate(position, offset), chunk.lanes,
                   stage.read(tensor, position, chunk.lanes));
    }
  };
  return {loops.units(),
          [=, &code](const Expr& begin, const Expr& end) { loops.emit(code, begin, end, body); }};
}

Nest planBorder(CodeBuilder& code, PadOp pad, const Buffer& buffer) {
  Extents inner = shapeOf(pad.getInput());
  Extents outer = buffer.shape;
  Coordinates low(pad.getLow().getValues());
  for (size_t axis = 0; buffer.ringRows != 0 && axis <= kRowAxis; ++axis) {
    inner[axis] = outer[axis] = axis == kRowAxis ? buffer.ringRows : 1;
    low[axis] = 0;
  }

  // Along each axis in turn, for each inner position of the axes before it: two solid runs.
  SmallVector<Nest> sides;
  for (size_t axis = 0; axis < outer.size(); ++axis) {
    if (inner[axis] == outer[axis]) continue;
    const Extents leading(ArrayRef(inner).take_front(axis));
    const Expr stride = product(ArrayRef(outer).drop_front(axis + 1));
    sides.push_back(
        {product(leading), [=, &code, element = pad.getFill()](const Expr& begin, const Expr& end) {
           code.loop(begin, end, [&](const Expr& index) {
             Coordinates position =
                 translate(delinearize(index, leading), ArrayRef(low).take_front(axis));
             position.resize(outer.size());
             const Expr start = linearize(position, outer);
             const Expr after = low[axis] + inner[axis];
             fill(code, buffer, start, low[axis] * stride, element);
             fill(code, buffer, start + after * stride, (outer[axis] - after) * stride, element);
           });
         }});
  }
  return sideBySide(std::move(sides));
}

}  // namespace heddle::cpu
