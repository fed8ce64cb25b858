// The general vectorized lowering, and the borders of padded results.

#include "compiler/cpu/nests/elementwise_nests.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/vector_run.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

/// The size of the widest number that is computed for each element of `tensor`.
int64_t widestBytes(const Stage& stage, Value tensor) {
  int64_t widest = bytesOf(elementOf(tensor));
  for (MapOp map : stage.fusion().getOps<MapOp>()) {
    // Such as the indices of whole rows.
    if (likelySize(sizeOf(map)) < likelySize(sizeOf(tensor))) continue;
    for (Operation& op : map.getBody().front()) {
      for (const Type type : op.getOperandTypes()) widest = std::max(widest, bytesOf(type));
    }
  }
  return widest;
}

VectorRun chooseRun(StageEmitter& stage, Value tensor, const Box& box, const Coordinates& offset) {
  CodeBuilder& code = stage.code();
  const int64_t native = code.target().lanes();
  const int64_t work = stage.stage().mapWork();
  VectorRun run =
      chooseVectorRun(code, box.extents, {0, box.extents.size()}, 2 * native, true,
                      [&](ArrayRef<Expr> local, int64_t lanes) {
                        return stage.costOf(accessesAt(stage, tensor, box, offset, local), lanes) +
                               work * llvm::divideCeil(lanes, native);
                      });

  // Narrow elements fill two registers too, where every access is plain.
  const Expr extent = run.extentIn(box.extents);
  const int64_t lanes = (extent.isConstant() ? 2 : 1) * code.target().vectorBytes() /
                        widestBytes(stage.stage(), tensor);
  if (run.lanes != 2 * native || lanes <= run.lanes || likelySize(extent) < lanes) return run;
  Coordinates local;
  for (auto [axis, size] : llvm::enumerate(box.extents))
    local.push_back(run.contains(axis) ? 0 : code.freshVariable({0, size.range().high - 1}));
  run.advance(local, box.extents,
              code.freshVariable({0, extent.range().high / lanes - 1}) * lanes + laneOf(lanes));
  if (llvm::all_of(accessesAt(stage, tensor, box, offset, local), [&](const Access& access) {
        const std::optional<Expr> stride = stage.offsetOf(access).slope(kLane);
        return stride == Expr(0) || stride == Expr(1);
      }))
    run.lanes = lanes;
  return run;
}

}  // namespace

SmallVector<Access> accessesAt(const StageEmitter& stage, Value tensor, const Box& box,
                               const Coordinates& offset, ArrayRef<Expr> local) {
  const Coordinates position = translate(local, box.origin);
  SmallVector<Access> accesses;
  Stage::traceReads(tensor, position, accesses);
  stage.stage().traceEpilogue(translate(position, offset), accesses);
  return accesses;
}

void supply(CodeBuilder& code, Value argument, ArrayRef<Expr> position, Value elements) {
  code.cached(argument.getAsOpaquePointer(), linearize(position, shapeOf(argument)),
              [&] { return elements; });
}

Nest planElementwise(StageEmitter& stage, Value tensor, const Box& box, const Coordinates& offset) {
  if (product(box.extents) == 0) return sideBySide({});
  for (const auto plan : {planTranspose, planByteTable}) {
    if (std::optional<Nest> nest = plan(stage, tensor, box, offset)) return *std::move(nest);
  }
  CodeBuilder& code = stage.code();
  const VectorRun run = chooseRun(stage, tensor, box, offset);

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
