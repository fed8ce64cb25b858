#include "compiler/dialects/spmd/dialect.h"

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

// clang-format off
#include "compiler/dialects/spmd/dialect.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/dialects/spmd/attributes.cc.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/spmd/ops.cc.inc"
// clang-format on

namespace heddle::spmd {

using namespace mlir;
using namespace graph;

namespace {

LogicalResult verifyLayout(Operation* op, Attribute attribute, Type type) {
  auto layout = dyn_cast<LayoutAttr>(attribute);
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (layout && tensor && std::cmp_equal(layout.getValue().rank(), tensor.getRank()))
    return success();
  return op->emitOpError("needs a layout with an entry for each dimension of ") << type;
}

}  // namespace

void SpmdDialect::initialize() {
  addAttributes<LayoutAttr>();
  addOperations<ReshardOp, CollectiveOp>();
}

LogicalResult SpmdDialect::verifyRegionArgAttribute(Operation* op, unsigned, unsigned index,
                                                    NamedAttribute attribute) {
  if (attribute.getName() != kLayoutAttr) return success();
  return verifyLayout(op, attribute.getValue(),
                      cast<FunctionOpInterface>(op).getArgumentTypes()[index]);
}

LogicalResult SpmdDialect::verifyRegionResultAttribute(Operation* op, unsigned, unsigned index,
                                                       NamedAttribute attribute) {
  if (attribute.getName() != kLayoutAttr) return success();
  return verifyLayout(op, attribute.getValue(),
                      cast<FunctionOpInterface>(op).getResultTypes()[index]);
}

LogicalResult SpmdDialect::verifyOperationAttribute(Operation* op, NamedAttribute attribute) {
  if (attribute.getName() != kLayoutAttr) return success();
  auto variable = dyn_cast<VariableOp>(op);
  if (!variable) return op->emitOpError("takes no layout: put a spmd.reshard after it");
  return verifyLayout(op, attribute.getValue(), variable.getType());
}

Attribute LayoutAttr::parse(AsmParser& parser, Type) {
  const SMLoc where = parser.getCurrentLocation();
  std::string text;
  if (parser.parseLess() || parser.parseString(&text) || parser.parseGreater()) return {};
  const Result<Layout> layout = Layout::parse(text);
  if (layout.ok()) return get(parser.getContext(), *layout);
  parser.emitError(where, layout.status().message());
  return {};
}

void LayoutAttr::print(AsmPrinter& printer) const {
  printer << '<';
  printer.printString(getValue().str());
  printer << '>';
}

LogicalResult ReshardOp::verify() { return verifyLayout(*this, getLayout(), getType()); }

LogicalResult CollectiveOp::verify() {
  const Layout& from = getFrom().getValue();
  const Layout& to = getTo().getValue();
  for (const DimsAttr list : {getSizes(), getBlocks(), getSteps(), getOffsets(), getLengths()}) {
    if (list.getValues().size() != from.rank() || to.rank() != from.rank())
      return emitOpError("needs layouts and lists of one rank");
  }
  const Type element = getFill().getType();
  if ((getInput() && getInput().getType() != tensorType(getBlocks().getValues(), element)) ||
      (getResult() && getResult().getType() != tensorType(getLengths().getValues(), element))) {
    return emitOpError("needs an input of shape `blocks`, and a result of shape `lengths`");
  }
  const bool crosses = from.mesh != to.mesh;
  if (crosses != getStep().has_value() || getNumOperands() + getNumResults() != (crosses ? 1 : 2))
    return emitOpError("needs an input and a result, or between meshes a step and one of them");
  return success();
}

Layout::Axes CollectiveOp::getReducedAxes() {
  Layout::Axes axes = getFrom().getValue().sumAxes;
  std::erase_if(axes,
                [&](int axis) { return llvm::is_contained(getTo().getValue().sumAxes, axis); });
  return axes;
}

Expr CollectiveOp::getMovedElements() {
  const Layout& from = getFrom().getValue();
  const Layout& to = getTo().getValue();
  const Layout::Axes reduced = getReducedAxes();
  const int64_t addends = from.mesh.groupSize(reduced);
  Expr wanted = 1;
  Expr owned = 1;
  int64_t sharers = addends;
  for (size_t dim = 0; dim < from.rank(); ++dim) {
    const Expr& size = getSizes().getValues()[dim];
    const Expr& block = getBlocks().getValues()[dim];
    Expr length = min(getLengths().getValues()[dim], size);
    Expr kept = min(length, block);
    if (!to.dims[dim].empty() && from.dims[dim] == to.dims[dim]) {
      // A halo is widest at one end, or else for a device with a neighbour on each side.
      Expr most = -1;
      for (const int32_t index : {0, 1, to.blockCount(dim) - 1}) {
        const Expr first = getSteps().getValues()[dim] * index + getOffsets().getValues()[dim];
        const Expr end = min(first + getLengths().getValues()[dim], size);
        const Expr inside = max(end - max(first, 0), 0);
        const Expr own = max(min(end, block * (index + 1)) - max(first, block * index), 0);
        if (provablyAtMost(inside - own, most)) continue;
        most = inside - own;
        length = inside;
        kept = own;
      }
    }
    const auto [held, asked] = std::ranges::mismatch(from.dims[dim], to.dims[dim]);
    const bool overlaps = held == from.dims[dim].end() || asked == to.dims[dim].end();
    wanted *= length;
    owned *= overlaps ? kept : 0;
    for (const int axis : to.dims[dim]) {
      if (!getStep() && llvm::is_contained(reduced, axis)) sharers /= from.mesh.axes()[axis].size;
    }
  }
  if (getStep()) return wanted * addends;
  // Devices that want the same sum each add up a share of it, and pass that on.
  return floorDiv(wanted * (addends + sharers - 1) - owned, sharers);
}

}  // namespace heddle::spmd
