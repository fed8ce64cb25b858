#include "compiler/flat/models.h"

#include "compiler/dialects/graph/marks.h"
#include "core/flat/model_call.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AttrTypeSubElements.h"

namespace heddle::flat {

using namespace mlir;

namespace {

using Values = SmallVector<Value>;

/// Makes the symbols of `function` ones that the session's function does not use.
void renameSymbols(func::FuncOp function, autodiff::Session& session) {
  const int first = session.nextSymbol;
  const auto renamed = [&](int id) {
    session.nextSymbol = std::max(session.nextSymbol, first + id + 1);
    return first + id;
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](graph::DimsAttr dims) {
    return graph::DimsAttr::get(
        dims.getContext(), llvm::map_to_vector(dims.getValues(), [&](const Expr& size) {
          return size.substitute([&](const Atom& leaf) { return Expr::symbol(renamed(leaf.id)); });
        }));
  });
  replacer.recursivelyReplaceElementsIn(function, true, false, true);
  function.walk([&](graph::DefineDimOp op) { op.setSymbol(renamed(op.getSymbol())); });
}

/// The floats that the model rounds to integers. It computes on with those, so a gradient that took
/// the steps for flat would be one of another function.
Values quantizedBy(Block& body) {
  SetVector<Value> floats;
  body.walk([&](Operation* op) {
    if (!isa<graph::QuantizeOp, arith::FPToSIOp, arith::FPToUIOp>(op)) return;
    for (const Value read : autodiff::valuesReadBy(body.findAncestorOpInBlock(*op))) {
      if (isa<ShapedType>(read.getType()) && graph::elementOf(read).isFloat()) floats.insert(read);
    }
  });
  return Values(floats.getArrayRef());
}

}  // namespace

Result<Values> inlineModel(autodiff::Session& session, ModelImporter importModel, const Node& node,
                           ValueRange operands, TypeRange types) {
  HEDDLE_ASSIGN(const ModelCall call, ModelCall::of(node));
  HEDDLE_ASSIGN(const Bytes file, node.file());
  std::vector<ShapeOverride> shapes;
  for (auto [tensor, input] : llvm::zip(call.inputs, operands)) {
    const Extents shape = graph::shapeOf(input);
    shapes.push_back({call.subgraph, tensor, constantsOf({shape.begin(), shape.end()})});
  }
  HEDDLE_ASSIGN(import::ImportedModel model, importModel(file, std::move(shapes)));
  const ValueRange weights = operands.take_back(call.weights.size());
  const FunctionType wanted =
      session.builder.getFunctionType(operands.drop_back(weights.size()).getTypes(), types);
  auto functions = model.module->getOps<func::FuncOp>();
  const auto found = llvm::find_if(functions, [&](func::FuncOp function) {
    return function->getAttrOfType<IntegerAttr>("heddle.entry").getInt() == call.entry &&
           function.getFunctionType() == wanted;
  });
  if (found == functions.end())
    return unsupported("the shapes of its outputs are not known before it runs");
  func::FuncOp function = *found;
  renameSymbols(function, session);

  Block& body = function.front();
  DenseMap<int64_t, Value> weightAt;
  for (auto [offset, weight] : llvm::zip_equal(call.weights, weights))
    weightAt[offset] = body.addArgument(weight.getType(), weight.getLoc());
  body.walk([&](graph::ConstantOp constant) {
    const Value weight = weightAt.lookup(graph::storedOffsetOf(constant.getLoc()).value_or(-1));
    // Tensors of other types may share its bytes.
    if (!weight || graph::elementOf(weight) != graph::elementOf(constant) ||
        graph::sizeOf(weight) != graph::sizeOf(constant))
      return;
    graph::Builder b(constant.getLoc(), constant.getOperation());
    constant.replaceAllUsesWith(b.reshape(weight, graph::shapeOf(constant.getType())));
    constant.erase();
  });

  const Values quantized = quantizedBy(body);
  graph::Builder b(session.builder.getLoc(), body.getTerminator());
  for (OpOperand& result : body.getTerminator()->getOpOperands()) {
    if (quantized.empty()) break;
    Values inputs = {result.get()};
    inputs.append(quantized);
    result.set(b.composite(autodiff::kQuantized, inputs, [](ValueRange in) { return in[0]; }));
  }
  return autodiff::cloneBody(session.builder, body, operands);
}

}  // namespace heddle::flat
