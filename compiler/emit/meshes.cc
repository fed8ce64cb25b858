// The part of FunctionEmitter that deals with meshes: layouts, collectives and blocks of constants.
#include "compiler/constants/per_device.h"
#include "compiler/emit/function_emitter.h"
#include "core/symbolic/device.h"

namespace heddle::emit {
namespace {

CollectiveReduction reductionOf(graph::Combiner combiner) {
  switch (combiner) {
    case graph::Combiner::Add:
      return CollectiveReduction::kSum;
    case graph::Combiner::Mul:
      return CollectiveReduction::kProduct;
    case graph::Combiner::Max:
      return CollectiveReduction::kMax;
    case graph::Combiner::Min:
      return CollectiveReduction::kMin;
  }
  llvm_unreachable("no such combiner");
}

uint64_t bitsIn(mlir::TypedAttr element) {
  if (const auto real = llvm::dyn_cast<mlir::FloatAttr>(element))
    return real.getValue().bitcastToAPInt().getZExtValue();
  return llvm::cast<mlir::IntegerAttr>(element).getValue().getZExtValue();
}

}  // namespace

Status FunctionEmitter::placeOnMesh(mlir::func::FuncOp function) {
  const auto mark = function->getAttrOfType<spmd::LayoutAttr>(spmd::kMeshAttr);
  if (!mark) return {};
  HEDDLE_ASSIGN(variant_.mesh, tables_.meshIndex(mark.getValue().mesh));
  mesh_ = tables_.program.meshes[variant_.mesh];
  const auto add = [&](std::vector<Layout>& layouts, mlir::Attribute layout, const Shape& shape) {
    if (!llvm::isa_and_present<spmd::LayoutAttr>(layout)) return false;
    // A complex number is one element to its user.
    layouts.emplace_back(llvm::cast<spmd::LayoutAttr>(layout).getValue()).dims.resize(shape.size());
    return true;
  };
  bool complete = true;
  for (const auto [i, shape] : llvm::enumerate(variant_.inputShapes))
    complete &= add(variant_.inputLayouts, function.getArgAttr(i, spmd::kLayoutAttr), shape);
  for (const auto [i, shape] : llvm::enumerate(variant_.outputShapes))
    complete &= add(variant_.outputLayouts, function.getResultAttr(i, spmd::kLayoutAttr), shape);
  if (!complete) return invalidArgument("it runs on a mesh, but has a port with no layout");

  const Register device = registers_.add();
  fixed_.code.add(Opcode::kDeviceId, {device});
  fixed_.bind(kDeviceSymbol, device);
  return {};
}

Result<Place> FunctionEmitter::storeConstant(Value value) {
  const int64_t bytes = bytesIn(value.getType()).constant();
  constantBytes_ += bytes;
  // A process keeps nothing of a mesh that it has no device of.
  if (!mesh_ || (!mesh_->isRemote() && !graph::differsByDevice(value))) {
    HEDDLE_ASSIGN(const uint64_t offset, tables_.storeConstant(value));
    return Place{SlotLayout::kConstants, offset};
  }
  DeviceConstant constant{registers_.add(), static_cast<uint64_t>(bytes),
                          std::vector<int64_t>(mesh_->localPositions().size())};
  Status status;
  graph::evaluatePerDevice(
      value, [&](const graph::HostTensor& block, llvm::ArrayRef<size_t> users) {
        const Result<uint64_t> offset = status.ok() ? tables_.storeConstant(block) : status;
        status = offset.status();
        for (const size_t user : users) constant.offsets[user] = status.ok() ? *offset : 0;
      });
  HEDDLE_TRY(status);
  variant_.deviceConstants.push_back(std::move(constant));
  return Place{.slot = SlotLayout::kConstants,
               .offsetRegister = variant_.deviceConstants.back().offsetRegister};
}

Result<uint32_t> FunctionEmitter::addCollectiveSite(spmd::CollectiveOp op) {
  std::vector<CollectiveSite>& sites = tables_.program.collectives;
  if (const std::optional<uint64_t> step = op.getStep()) {
    const auto [found, isNew] = tables_.sitesByStep.try_emplace(*step, sites.size());
    if (!isNew) return found->second;
  }
  const Layout& from = op.getFrom().getValue();
  const Layout& to = op.getTo().getValue();
  const mlir::Type element = op.getFill().getType();
  CollectiveSite site = {
      .fromAxes = from.dims,
      .toAxes = to.dims,
      .reducedAxes = op.getReducedAxes(),
      .reduction = reductionOf(op.getCombiner()),
      .type = elementTypeOf(graph::tensorType({}, element)),
      .fill = bitsIn(op.getFill()),
      .bytes = op.getMovedElements().asConstant().value_or(0) * graph::bytesOf(element),
      .cause = llvm::join(sourceOperators(op.getLoc()), ", "),
      .from = op.getStep() ? from.str() : from.spec(),
      .to = op.getStep() ? to.str() : to.spec()};
  for (int kind = 0; kind < kCollectiveKindCount; ++kind) {
    if (op.getKind().str() == nameOf(static_cast<CollectiveKind>(kind)))
      site.kind = static_cast<CollectiveKind>(kind);
  }
  HEDDLE_ASSIGN(site.fromMesh, tables_.meshIndex(from.mesh));
  HEDDLE_ASSIGN(site.toMesh, tables_.meshIndex(to.mesh));
  sites.push_back(std::move(site));
  return static_cast<uint32_t>(sites.size() - 1);
}

Status FunctionEmitter::emit(spmd::CollectiveOp op) {
  HEDDLE_ASSIGN(const uint32_t site, addCollectiveSite(op));
  const auto none = [&] { return plan_.addPlaced(0, {SlotLayout::kConstants}); };
  HEDDLE_ASSIGN(const Buffer from, op.getInput() ? bufferOf(op.getInput()) : none());
  plan_.read(from);
  const Buffer to = op.getResult() ? define(op.getResult()) : none();
  Operands operands = {addStep(op, op.getKind(), 0), site, Operand::address(to),
                       Operand::address(from)};
  for (size_t dim = 0; dim < op.getSizes().getValues().size(); ++dim) {
    for (const graph::DimsAttr list :
         {op.getSizes(), op.getBlocks(), op.getSteps(), op.getOffsets(), op.getLengths()})
      operands.push_back(main_.evaluate(list.getValues()[dim]));
  }
  main_.code.add(Opcode::kStart, std::move(operands));
  inFlight_.push_back({site, from, to, op.getResult()});
  return {};
}

void FunctionEmitter::awaitFor(mlir::Operation& op) {
  if (inFlight_.empty() || llvm::isa<graph::ReshapeOp, graph::RebindOp>(op)) return;
  const bool leavesBlock = op.getNumRegions() != 0 && !llvm::isa<graph::Primitive>(op);
  const bool needsAll = leavesBlock || op.hasTrait<mlir::OpTrait::IsTerminator>();
  llvm::SmallVector<Value> read;
  for (Value value : op.getOperands()) {
    while (llvm::isa_and_present<graph::ReshapeOp, graph::RebindOp>(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    read.push_back(value);
  }
  llvm::erase_if(inFlight_, [&](const Collective& started) {
    if (!needsAll && !llvm::is_contained(read, started.result)) return false;
    plan_.advance();
    plan_.read(started.from);
    plan_.read(started.to);
    plan_.write(started.to);
    plan_.mayFail();
    main_.code.add(Opcode::kAwait, {started.site});
    return true;
  });
}

}  // namespace heddle::emit
