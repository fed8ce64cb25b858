// Step 4: one copy of the control flow for each partition, with its warps and registers.

#include "compiler/gpu/specialize/slice.h"
#include "compiler/gpu/specialize/steps.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;
using graph::Scalar;

namespace {

constexpr int kGroup = WarpSpecializeOp::kGroupWarps;
constexpr int kRegisterStep = 8;
constexpr int kMostRegisters = 248;
/// For a partition that computes only scalars, also a list of rows, and whole tiles.
constexpr int kScalarRegisters = 40;
constexpr int kListRegisters = 56;
constexpr int kTileRegisters = 104;

int roundDownRegisters(int count) { return count / kRegisterStep * kRegisterStep; }

/// Gives the users all the registers that the other partitions can spare.
void budgetRegisters(WarpSpecializeOp op, size_t users) {
  const ArrayRef<int32_t> warps = op.getWarps();
  const int even =
      roundDownRegisters(GpuTarget::kBlockRegisters / GpuTarget::kWarpThreads / op.getTotalWarps());
  int pool = std::min(even, kMostRegisters - kRegisterStep) * op.getTotalWarps();
  SmallVector<int32_t> registers(warps.size());
  for (size_t i = users; i < warps.size(); ++i) {
    // Two single warps make one group, and so have one budget.
    if (i > users && warps[i - 1] < kGroup) {
      registers[i] = registers[i - 1];
      continue;
    }
    const bool hasTiles = op->getRegion(i)
                              .walk([](Operation* part) {
                                return llvm::any_of(part->getResultTypes(), isTile)
                                           ? WalkResult::interrupt()
                                           : WalkResult::advance();
                              })
                              .wasInterrupted();
    registers[i] = !hasTiles           ? kScalarRegisters
                   : warps[i] < kGroup ? kListRegisters
                                       : kTileRegisters;
    registers[i] = std::min(registers[i], even);
    pool -= registers[i] * kGroup;
  }
  const int userWarps = llvm::sum_of(warps.take_front(users));
  const int each = std::min(kMostRegisters, roundDownRegisters(pool / userWarps));
  std::fill_n(registers.begin(), users, each);
  if (warps[users] == kGroup)
    registers[users] += roundDownRegisters((pool - each * userWarps) / kGroup);
  op.setRegisters(registers);
}

/// Its regions have empty blocks.
WarpSpecializeOp createPartitions(OpBuilder& builder, Location location, ArrayRef<StringRef> names,
                                  ArrayRef<int32_t> warps) {
  auto op = WarpSpecializeOp::create(builder, location, builder.getStrArrayAttr(names),
                                     DenseI32ArrayAttr(), names.size());
  op->setAttr(kWarps, builder.getDenseI32ArrayAttr(warps));
  for (Region& region : op.getPartitions())
    WarpSpecializeOp::ensureTerminator(region, builder, location);
  return op;
}

bool isSharedByPartitions(Operation& op) {
  auto buffer = dyn_cast<AllocOp>(op);
  return isa<MbarriersOp>(op) || (buffer && buffer.getSynchronized() && !partitionOf(buffer));
}

bool waits(Operation& op) {
  return op.walk([](WaitOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

/// What a consumer computes for an iteration that it leaves to the other: the rings' cursors.
Slice skeletonOf(scf::ForOp loop) {
  Slice skeleton(*loop.getBody());
  for (const Value next : loop.getYieldedValues()) skeleton.add(next);
  return skeleton;
}

Status checkAlternation(scf::ForOp loop, Region& user) {
  if (tile::warpsOf(&user) != kGroup) return unsupported("its kernel does not have 4 warps");
  if (loop->getParentRegion() != &user) return unsupported("it is not the outermost loop");
  for (Operation& op : user.front().without_terminator()) {
    if (&op != loop && !wouldOpBeTriviallyDead(&op))
      return unsupported("the user partition also has work outside it");
  }
  const Slice skeleton = skeletonOf(loop);
  const auto isRepeatable = [](Operation* op) {
    return isa<scf::ForOp, scf::IfOp>(op) || llvm::none_of(op->getResultTypes(), isTile);
  };
  if (!llvm::all_of(skeleton.ops(), isRepeatable) ||
      loop.walk([](BarrierOp) { return WalkResult::interrupt(); }).wasInterrupted())
    return unsupported("its iterations depend on each other");
  return {};
}

/// Has `loop` run only every other iteration. `order` keeps the consumers' waits in the order of
/// the rings, and passes the tensor cores from one to the other.
void takeAlternateIterations(scf::ForOp loop, int consumer, Value order) {
  PartitionBuilder builder(loop);
  SmallVector<Value> initial(loop.getInitArgs());
  initial.push_back(builder.i32(0));
  auto shared = scf::ForOp::create(builder, loop.getLowerBound(), loop.getUpperBound(),
                                   loop.getStep(), initial, nullptr, loop.getUnsignedCmp());
  const auto isOwn = [&](Value count) { return (builder.wrap(count) & 1) == consumer; };
  const auto awaitTurn = [&](Value count) {
    const Value parity = ((builder.wrap(count) >> 1) & 1) ^ (1 - consumer);
    WaitOp::create(builder, order, builder.i32(consumer), parity);
  };
  // The last turn that is passed is taken too, so that no signal is left over.
  builder.setInsertionPointToStart(
      scf::IfOp::create(builder, isOwn(shared.getResults().back())).thenBlock());
  awaitTurn(shared.getResults().back());

  builder.setInsertionPointToStart(shared.getBody());
  const Value count = shared.getRegionIterArgs().back();
  auto branch = scf::IfOp::create(builder, loop.getResultTypes(), isOwn(count), true);
  SmallVector<Value> next(branch.getResults());
  next.push_back(builder.wrap(count) + 1);
  scf::YieldOp::create(builder, next);

  Block& body = *loop.getBody();
  const Operation* lastWaiting = &*llvm::find_if(llvm::reverse(body), waits);
  for (Region& side : branch->getRegions()) {
    IRMapping mapping;
    mapping.map(body.getArguments(), shared.getBody()->getArguments().drop_back());
    builder.setInsertionPointToStart(&side.front());
    if (&side == &branch.getElseRegion()) {
      skeletonOf(loop).clone(builder, mapping);
    } else {
      awaitTurn(count);
      for (Operation& op : body.without_terminator()) {
        builder.clone(op, mapping);
        if (&op == lastWaiting)
          ArriveOp::create(builder, order, builder.i32(1 - consumer), Value(), false);
      }
    }
    builder.clone(body.back(), mapping);
  }
  loop.replaceAllUsesWith(shared.getResults().drop_back());
  loop.erase();
}

scf::ForOp pingPongLoopOf(Region& region) {
  scf::ForOp found;
  region.walk([&](scf::ForOp loop) {
    if (loop->hasAttr(kPingPong) && loop.getNumResults() > 0 && waits(*loop)) found = loop;
  });
  return found;
}

}  // namespace

Status splitPartitions(func::FuncOp kernel, const GpuTarget& target) {
  Block& body = kernel.front();
  Block program;
  for (Operation& op : llvm::make_early_inc_range(body)) {
    if (!isSharedByPartitions(op)) op.moveBefore(&program, program.end());
  }

  const auto runner = [&](Operation* op) {
    return runnerOf(partitionOf(op).value_or(Partition::kUser), target);
  };
  SmallVector<Slice, 0> slices;
  SmallVector<StringRef> names;
  SmallVector<int32_t> warps;
  for (const Partition partition : {Partition::kUser, Partition::kLoad, Partition::kMma}) {
    Slice slice(program);
    slice.addEffects([&](Operation* op) { return runner(op) == partition; });
    if (partition == Partition::kMma && slice.ops().empty()) continue;
    Operation* foreign = nullptr;
    forEachOp(program, [&](Operation* op) {
      if (slice.contains(op) && partitionOf(op) && runner(op) != partition) foreign = op;
    });
    if (foreign != nullptr) {
      const Status refusal = unsupported(
          "the {} partition needs the result of a {} in the {} partition", nameOf(partition).str(),
          foreign->getName().getStringRef().str(), nameOf(runner(foreign)).str());
      body.getOperations().splice(body.end(), program.getOperations());
      return refusal;
    }
    slices.push_back(std::move(slice));
    names.push_back(nameOf(partition));
    warps.push_back(warpsOf(kernel, partition));
  }

  OpBuilder builder = OpBuilder::atBlockEnd(&body);
  WarpSpecializeOp op = createPartitions(builder, kernel.getLoc(), names, warps);
  builder.clone(program.back());
  for (auto [slice, region] : llvm::zip_equal(slices, op.getPartitions())) {
    IRMapping mapping;
    builder.setInsertionPointToStart(&region.front());
    slice.clone(builder, mapping);
  }
  kernel.walk([](Operation* part) {
    for (const StringRef mark : {kPartition, kSpecialize, kLoadWarps}) part->removeAttr(mark);
  });
  budgetRegisters(op, 1);
  return {};
}

Status alternateConsumers(func::FuncOp kernel, const GpuTarget& target) {
  auto ops = kernel.getOps<WarpSpecializeOp>();
  // On sm_100a two accumulators do the same job.
  if (ops.empty() || !target.hasWgmma()) return {};
  WarpSpecializeOp single = *ops.begin();
  Region& user = single->getRegion(0);
  scf::ForOp loop = pingPongLoopOf(user);
  if (!loop || single.getNumRegions() != 2) return {};
  HEDDLE_TRY(checkAlternation(loop, user));

  PartitionBuilder builder(single);
  const Value order = builder.mbarriers(2, kGroup);
  WarpSpecializeOp both = createPartitions(builder, single.getLoc(), {"even", "odd", "load"},
                                           {kGroup, kGroup, single.getWarps().back()});
  for (const int consumer : {0, 1}) {
    Region copy;
    IRMapping mapping;
    user.cloneInto(&copy, mapping);
    both->getRegion(consumer).takeBody(copy);
    takeAlternateIterations(pingPongLoopOf(both->getRegion(consumer)), consumer, order);
  }
  both->getRegion(2).takeBody(single->getRegion(1));
  single.erase();
  budgetRegisters(both, 2);
  return {};
}

}  // namespace heddle::gpu
