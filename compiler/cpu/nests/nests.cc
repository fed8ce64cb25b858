#include "compiler/cpu/nests/nests.h"

#include "compiler/dialects/cpu/dialect.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

Nest inUnits(const Expr& units, SmallVector<Nest> nests) {
  llvm::erase_if(nests, [](const Nest& nest) { return nest.units == 0; });
  return {units, [=](const Expr& begin, const Expr& end) {
            for (const Nest& nest : nests) {
              const auto share = [&](const Expr& at) {
                return nest.units == units ? at : min(floorDiv(at * nest.units, units), nest.units);
              };
              nest.emit(share(begin), share(end));
            }
          }};
}

Nest planConcat(StageEmitter& stage, ConcatOp concat, Box box) {
  SmallVector<Nest> pieces;
  Coordinates offset(rankOf(concat));
  for (const Value input : concat.getInputs()) {
    box.extents[concat.getAxis()] = shapeOf(input)[concat.getAxis()];
    pieces.push_back(planElementwise(stage, input, box, offset));
    offset[concat.getAxis()] += box.extents[concat.getAxis()];
  }
  return sideBySide(std::move(pieces));
}

}  // namespace

bool canSplit(const Stage& stage) {
  if (auto concat = dyn_cast_or_null<ConcatOp>(stage.anchor())) return concat.getAxis() > kRowAxis;
  return stage.anchor() == nullptr || isa<Reduction>(stage.anchor());
}

Nest planStage(StageEmitter& stage, const Box& box) {
  if (product(box.extents) == 0) return sideBySide({});
  Operation* anchor = stage.stage().anchor();
  if (anchor == nullptr)
    return planElementwise(stage, stage.stage().source(), box, Coordinates(box.origin.size()));
  if (auto concat = dyn_cast<ConcatOp>(anchor)) return planConcat(stage, concat, box);
  if (isa<GemmOp>(anchor)) return planGemm(stage, box);
  if (isa<AttentionOp>(anchor)) return planAttention(stage);
  if (isa<TileTransformOp>(anchor)) return planTileTransform(stage);
  if (isa<ScanOp>(anchor)) return planScan(stage);
  if (isa<ScatterOp>(anchor)) return planScatter(stage);
  return planReduction(stage, box);
}

Nest sideBySide(SmallVector<Nest> nests) {
  Expr units;
  for (const Nest& nest : nests) units = max(units, nest.units);
  return inUnits(units, std::move(nests));
}

Nest inUnitsOf(const Nest& main, SmallVector<Nest> others) {
  Expr units = main.units;
  for (const Nest& nest : others) units = max(units, min(nest.units, 1));
  others.push_back(main);
  return inUnits(units, std::move(others));
}

}  // namespace heddle::cpu
