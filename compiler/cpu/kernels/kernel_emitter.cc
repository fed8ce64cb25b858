#include "compiler/cpu/kernels/kernel_emitter.h"

#include <deque>

#include "compiler/cpu/kernels/chain.h"
#include "compiler/cpu/nests/nests.h"
#include "compiler/cpu/nests/sort_nest.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

enum Parameter : uint8_t { kBindings, kSizes, kBegin, kEnd, kScratch };

class KernelEmitter {
 public:
  KernelEmitter(func::FuncOp function, const Target& target)
      : entry_(function.addEntryBlock()),
        code_(entry_, entry_->getArgument(kSizes), entry_->getArgument(kScratch), target) {}

  CodeBuilder& code() { return code_; }

  Value addressOf(int32_t binding) {
    const Type pointer = entry_->getArgument(kBindings).getType();
    const Value slot = LLVM::GEPOp::create(code_, pointer, pointer, entry_->getArgument(kBindings),
                                           ArrayRef<LLVM::GEPArg>{binding});
    return LLVM::LoadOp::create(code_, pointer, slot);
  }

  void bind(Value tensor, int32_t binding) {
    // A tied base comes last, and has the result's address: what reads the tensor needs the first.
    buffers_.try_emplace(tensor, Buffer{addressOf(binding), shapeOf(tensor), elementOf(tensor)});
  }

  /// These emit the whole body and give the number of units.
  Expr emitSingle(FusionOp fusion) {
    StageEmitter& stage = stages_.emplace_back(code_, fusion, buffers_);
    return emitShare(withBorders(planStage(stage, Box::whole(stage.stage().source())), stage));
  }

  /// They have equally many units, and take turns, so that a thread gets a part of each.
  Expr emitSiblings(ArrayRef<FusionOp> fusions) {
    SmallVector<Nest> nests;
    for (const FusionOp fusion : fusions) {
      StageEmitter& stage = stages_.emplace_back(code_, fusion, buffers_);
      nests.push_back(planStage(stage, Box::whole(stage.stage().source())));
    }
    const int64_t count = std::ssize(nests);
    return emitShare({nests.front().units * count, [&](const Expr& begin, const Expr& end) {
                        for (auto [turn, nest] : llvm::zip(llvm::seq(count), nests))
                          nest.emit(ceilDiv(begin - turn, count), ceilDiv(end - turn, count));
                      }});
  }

  Expr emitSort(FusionOp fusion, int32_t workspace) {
    return emitShare(planSort(stages_.emplace_back(code_, fusion, buffers_), addressOf(workspace)));
  }

  Expr emitChain(const Chain& chain) {
    const auto rings = chain.ringRows();
    for (const RowPattern& stage : chain.stages().drop_back()) {
      for (const Value result : stage.fusion->getResults()) allocateRing(result, rings.at(result));
    }
    for (const RowPattern& stage : chain.stages())
      stages_.emplace_back(code_, stage.fusion, buffers_);
    for (StageEmitter& stage : llvm::drop_end(stages_)) {
      const Nest sides = withBorders(sideBySide({}), stage);
      sides.emit(0, sides.units);
    }
    const int64_t steps = chain.steps();
    const Nest rows = {
        chain.stages().back().outer * steps, [&](const Expr& begin, const Expr& end) {
          code_.loop(floorDiv(begin, steps), ceilDiv(end, steps), [&](const Expr& outer) {
            emitSteps(chain, outer, max(begin - outer * steps, 0), min(end - outer * steps, steps));
          });
        }};
    return emitShare(withBorders(rows, stages_.back()));
  }

 private:
  Expr emitShare(const Nest& nest) {
    const int64_t most = nest.units.range().high;
    const Expr begin = code_.bind(entry_->getArgument(kBegin), {0, most - 1});
    nest.emit(begin, code_.bind(entry_->getArgument(kEnd), {1, most}));
    return nest.units;
  }

  Nest withBorders(const Nest& interior, StageEmitter& stage) {
    SmallVector<Nest> borders;
    for (const Value output : stage.stage().outputs()) {
      if (auto pad = output.getDefiningOp<PadOp>())
        borders.push_back(planBorder(code_, pad, stage.buffer(output)));
    }
    return inUnitsOf(interior, std::move(borders));
  }

  void allocateRing(Value tensor, int64_t rows) {
    Buffer& ring = buffers_[tensor] = {{}, shapeOf(tensor), elementOf(tensor), rows};
    ring.pointer = code_.reserveScratch(rows * rowSize(ring) * bytesOf(ring.element));
  }

  static int64_t rowSize(const Buffer& ring) {
    return product(ArrayRef(ring.shape).drop_front(kRowAxis + 1)).constant();
  }

  void emitSteps(const Chain& chain, const Expr& outer, const Expr& begin, const Expr& end) {
    const auto pin = [&](const Expr& value) {
      return code_.bind(code_.index(value), value.range());
    };
    CodeBuilder::Values reached;
    for (const Expr& block : chain.firstBlocks(begin, pin)) reached.push_back(code_.index(block));
    code_.loop(begin - chain.leadSteps(), end, reached, [&](const Expr& step) {
      Extents first;
      for (const Value block : reached) first.push_back(code_.bind(block, {0, kMaxDimension}));
      const Extents last = chain.endBlocks(step, pin);
      for (auto [index, pattern] : llvm::enumerate(chain.stages())) {
        StageEmitter& stage = stages_[index];
        code_.loop(first[index], last[index], [&](const Expr& block) {
          emitRows(stage, outer, block * pattern.blockRows, pattern.blockRows);
        });
        reached[index] = code_.index(max(first[index], last[index]));
        for (auto [output, result] :
             llvm::zip_equal(stage.stage().outputs(), pattern.fusion->getResults())) {
          auto pad = output.getDefiningOp<PadOp>();
          if (pad && buffers_[result].ringRows != 0)
            fillPaddingRows(pad, buffers_[result], chain.rowsRead(result, first, last));
        }
      }
    });
  }

  static void emitRows(StageEmitter& stage, const Expr& outer, const Expr& first, int64_t count) {
    Box box = Box::whole(stage.stage().source());
    box.origin[0] = outer;
    box.origin[kRowAxis] = first;
    box.extents[0] = 1;
    box.extents[kRowAxis] = count;
    const Nest nest = planStage(stage, box);
    nest.emit(0, nest.units);
  }

  void fillPaddingRows(PadOp pad, const Buffer& ring, const RowRange& needed) {
    const auto fillRow = [&](const Expr& row) {
      fill(code_, ring, mod(row, ring.ringRows) * rowSize(ring), rowSize(ring), pad.getFill());
    };
    const Expr& top = pad.getLow().getValues()[kRowAxis];
    code_.loop(needed.first, min(needed.end, top), fillRow);
    code_.loop(max(needed.first, top + shapeOf(pad.getInput())[kRowAxis]), needed.end, fillRow);
  }

  Block* entry_;
  CodeBuilder code_;
  DenseMap<Value, Buffer> buffers_;
  std::deque<StageEmitter> stages_;
};

}  // namespace

Kernel emitKernel(FusionOp fusion, size_t number, const Target& target) {
  auto fusions = llvm::to_vector(fusion.getOps<FusionOp>());
  const bool isNested = !fusions.empty();
  if (!isNested) fusions.push_back(fusion);

  Kernel kernel = Kernel::of(fusions, number, target.lanes());
  OpBuilder types(fusion.getContext());
  const Type pointer = LLVM::LLVMPointerType::get(fusion.getContext());
  const Type integer = types.getI64Type();
  kernel.function = func::FuncOp::create(
      types.getUnknownLoc(), kernel.name,
      types.getFunctionType({pointer, pointer, integer, integer, pointer}, {}));
  KernelEmitter emitter(*kernel.function, target);
  Block& body = fusion.getBody().front();
  int32_t bindings = 0;
  for (const Value operand :
       isNested ? ValueRange(body.getArguments()) : ValueRange(fusion.getInputs()))
    emitter.bind(operand, bindings++);
  const ValueRange results =
      isNested ? ValueRange(body.getTerminator()->getOperands()) : ValueRange(fusion.getResults());
  for (const Value result : results) emitter.bind(result, bindings++);
  if (isNested && results.front().getDefiningOp() != fusions.back()) {
    kernel.units = emitter.emitSiblings(fusions);
  } else if (isNested) {
    kernel.units = emitter.emitChain(*Chain::of(
        llvm::map_to_vector(fusions, [](FusionOp part) { return *RowPattern::of(part); })));
  } else if (auto sort = dyn_cast_or_null<SortOp>(Stage(fusion).anchor())) {
    kernel.workspace = workspaceOf(sort);
    kernel.units = emitter.emitSort(fusion, bindings++);
  } else {
    kernel.units = emitter.emitSingle(fusion);
  }
  for (ScatterOp scatter : fusion.getOps<ScatterOp>())
    kernel.tied = cast<BlockArgument>(scatter.getBase()).getArgNumber();
  func::ReturnOp::create(emitter.code());
  kernel.sizes = emitter.code().symbols();
  kernel.function.get()->setAttr(
      kKernelFacts, types.getDenseI64ArrayAttr(
                        {emitter.code().scratchBytes(), bindings, std::ssize(kernel.sizes)}));
  return kernel;
}

}  // namespace heddle::cpu
