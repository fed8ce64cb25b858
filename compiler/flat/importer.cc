#include "compiler/flat/importer.h"

#include <bit>
#include <cstring>

#include "compiler/autodiff/pullback.h"
#include "compiler/dialects/graph/hints.h"
#include "compiler/dialects/spmd/dialect.h"
#include "compiler/flat/complex.h"
#include "compiler/flat/linalg_gradients.h"
#include "compiler/flat/models.h"
#include "compiler/flat/operators.h"
#include "compiler/flat/scalars.h"
#include "compiler/flat/transforms.h"
#include "compiler/operators/base/derivatives.h"
#include "compiler/operators/elementwise/scalars.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::flat {

using namespace mlir;

namespace {

using Element = graph::Scalar;
using Values = SmallVector<Value>;

void pullBack(graph::CallOp op, autodiff::Pullback& p);

class Importer {
 public:
  Importer(MLIRContext& context, const Function& function, ModelImporter importModel = nullptr)
      : function_(function),
        importModel_(importModel),
        b_(UnknownLoc::get(&context), &context),
        session_{b_},
        values_(function.types.size()),
        layouts_(function.types.size(), -1) {
    for (const Node& node : function.nodes) {
      if (node.op == Op::kGradients) watched_.insert_range(llvm::drop_begin(node.operands, 2));
    }
    for (const Port& port : function.arguments) {
      for (const Expr& extent : function.types[port.value].shape)
        session_.nextSymbol = std::max(session_.nextSymbol, extent.asSymbol().value_or(-1) + 1);
    }
    if (watched_.empty()) return;
    autodiff::attachRules(context);
    autodiff::attach<graph::CallOp, pullBack>(context);
  }

  Result<OwningOpRef<ModuleOp>> run() {
    OwningOpRef<ModuleOp> module = ModuleOp::create(b_.getLoc());
    b_.setInsertionPointToEnd(module->getBody());
    const auto typeOfPort = [&](const Port& port) -> mlir::Type {
      return tensorTypeOf(port.value);
    };
    auto main = func::FuncOp::create(
        b_, "main",
        b_.getFunctionType(llvm::map_to_vector(function_.arguments, typeOfPort),
                           llvm::map_to_vector(function_.results, typeOfPort)));
    main.setAllArgAttrs(attributesOf(function_.arguments));
    b_.setInsertionPointToEnd(main.addEntryBlock());
    for (auto [port, argument] : llvm::zip_equal(function_.arguments, main.getArguments())) {
      values_[port.value] = argument;
      layouts_[port.value] = port.layout;
    }

    for (const Node& node : function_.nodes) {
      if (node.op == Op::kArgument) continue;
      b_.setLoc(node.label < 0 ? b_.getUnknownLoc()
                               : NameLoc::get(b_.getStringAttr(function_.labels[node.label])));
      const Values operands =
          llvm::map_to_vector(node.operands, [&](int32_t id) { return values_[id]; });
      int32_t id = node.firstValue;
      for (Value result : build(node, operands)) {
        // The graph's builder may spell a symbolic size in another way.
        if (result.getType() != tensorTypeOf(id))
          result = b_.reshape(result, function_.types[id].shape);
        values_[id] = watched_.contains(id) ? autodiff::identity(b_, result) : result;
        ++id;
      }
      HEDDLE_TRY(session_.status);
    }
    describeResults(main);
    func::ReturnOp::create(b_, llvm::map_to_vector(function_.results, [&](const Port& port) {
                             return values_[port.value];
                           }));
    main.walk([](graph::CompositeOp op) {
      if (op.getName() == autodiff::kPullback) op.erase();
    });
    return module;
  }

  /// Builds a function with no regions and no gradients where `outer` stands.
  Values inlineAt(graph::Builder& outer, ValueRange arguments) {
    b_.restoreInsertionPoint(outer.saveInsertionPoint());
    b_.setLoc(outer.getLoc());
    const auto valueOf = [&](int32_t id) { return values_[id]; };
    for (auto [port, argument] : llvm::zip_equal(function_.arguments, arguments))
      values_[port.value] = argument;
    for (const Node& node : function_.nodes) {
      if (node.op != Op::kArgument)
        values_[node.firstValue] =
            buildPrimitive(node, llvm::map_to_vector(node.operands, valueOf));
    }
    return llvm::map_to_vector(function_.results, [&](Port port) { return valueOf(port.value); });
  }

 private:
  const SymbolicType& typeOf(const Node& node, size_t operand) const {
    return function_.types[node.operands[operand]];
  }
  mlir::Type storageOf(ElementType type) { return ops::storageType(b_.getContext(), type); }
  RankedTensorType tensorTypeOf(int32_t value) {
    const SymbolicType& type = function_.types[value];
    return graph::tensorType(type.shape, storageOf(type.element));
  }

  void describeResults(func::FuncOp main) {
    DenseMap<int32_t, BlockArgument> replaced;
    for (const Node& node : function_.nodes) {
      if (node.op == Op::kOperator && node.text == "replace")
        replaced[node.firstValue] = dyn_cast<BlockArgument>(values_[node.operands[1]]);
    }
    SmallVector<DictionaryAttr> all = attributesOf(function_.results);
    for (auto [port, attributes] : llvm::zip_equal(function_.results, all)) {
      const BlockArgument old = replaced.lookup(port.value);
      if (!old || old.getOwner() != &main.front()) continue;
      NamedAttrList list(attributes);
      list.set(graph::kReplaces, b_.getI64IntegerAttr(old.getArgNumber()));
      attributes = list.getDictionary(b_.getContext());
    }
    main.setAllResultAttrs(all);
  }

  SmallVector<mlir::Type> resultTypesOf(const Node& node) {
    return llvm::map_to_vector(llvm::seq(node.firstValue, node.firstValue + node.valueCount),
                               [&](int32_t value) -> mlir::Type { return tensorTypeOf(value); });
  }

  /// Leaves a failure in the session.
  Values orNothing(const Node& node, Result<Values> values) {
    if (values.ok()) return *std::move(values);
    session_.status = values.status();
    if (node.label >= 0) session_.status = session_.status.within(function_.labels[node.label]);
    return {};
  }

  SmallVector<DictionaryAttr> attributesOf(ArrayRef<Port> ports) {
    return llvm::map_to_vector(ports, [&](const Port& port) {
      if (port.layout < 0) return b_.getDictionaryAttr({});
      return b_.getDictionaryAttr(
          NamedAttribute(spmd::kLayoutAttr,
                         spmd::LayoutAttr::get(b_.getContext(), function_.layouts[port.layout])));
    });
  }

  Values build(const Node& node, const Values& in) {
    if (node.op == Op::kTransform) {
      transforms_.push_back(&node);
      return beginTransform(b_, in, resultTypesOf(node));
    }
    if (node.op == Op::kEnd && isa<graph::CompositeOp>(b_.getInsertionBlock()->getParentOp()))
      return orNothing(node, endTransform(b_, *transforms_.pop_back_val(), in));
    if (node.op == Op::kModel)
      return orNothing(node, inlineModel(session_, importModel_, node, in, resultTypesOf(node)));
    if (node.op >= Op::kIf) return buildRegionBound(node, in);
    if (node.op == Op::kGradients) return buildGradients(node, in);
    if (node.op == Op::kKernel) return buildKernel(node, in);
    if (node.op == Op::kCheck) {
      const Value all =
          b_.reduce(in[0], graph::Combiner::Min, llvm::to_vector(llvm::seq(graph::rankOf(in[0]))));
      graph::CheckOp::create(
          b_, all, node.label < 0 ? node.text : function_.labels[node.label] + ": " + node.text);
      return {};
    }
    return {buildPrimitive(node, in)};
  }

  Value buildPrimitive(const Node& node, const Values& in) {
    const SymbolicType& result = function_.types[node.firstValue];
    const Sizes& shape = result.shape;
    const mlir::Type element = storageOf(result.element);
    const auto& lists = node.lists;
    const auto number = [&](double real) {
      return numberOf(b_.getContext(), result.element, real);
    };
    switch (node.op) {
      case Op::kConstant:
        if (node.text.empty()) return b_.splat(shape, b_.getZeroAttr(element));
        return b_.constant(constantsOf(shape), element,
                           ArrayRef(node.text.data(), node.text.size()));
      case Op::kNumber: {
        double real = 0;
        std::memcpy(&real, node.text.data(), sizeof(real));
        return b_.splat({}, number(real));
      }
      case Op::kIota:
        return b_.iota(shape, lists[0][0]);
      case Op::kMap:
        return b_.map(in, [&](ArrayRef<Element> x) {
          return applyScalar(static_cast<Scalar>(lists[0][0]), typeOf(node, in.size() - 1).element,
                             x);
        });
      case Op::kConvert:
        return b_.map(in[0], [&](Element x) {
          return ops::castTo(x, typeOf(node, 0).element, result.element);
        });
      case Op::kBitcast:
        return b_.map(ops::stopGradient(b_, in[0]), [&](Element x) { return x.bitcast(element); });
      case Op::kReshape:
        return b_.reshape(in[0], shape);
      case Op::kTranspose:
        return b_.transpose(in[0], lists[0]);
      case Op::kBroadcast:
        return b_.broadcast(in[0], shape);
      case Op::kSlice:
        if (llvm::is_contained(shape, Expr(0))) return b_.splat(shape, b_.getZeroAttr(element));
        return b_.slice(in[0], node.sizes[0], shape, lists[0]);
      case Op::kPad:
        return b_.pad(in[0], node.sizes[0], node.sizes[1],
                      number(std::bit_cast<double>(lists[0][0])));
      case Op::kConcat:
        return b_.concat(in, lists[0][0]);
      case Op::kGather:
        return b_.gather(in[0], indicesOf(node, 1), lists[0]);
      case Op::kScatter: {
        const Values indices = indicesOf(node, 2);
        if (lists[1].empty()) return b_.scatter(in[0], in[1], indices, lists[0]);
        return combine(
            b_, result.element, static_cast<Combiner>(lists[1][0]), {in[0], in[1]},
            [&](ValueRange x, auto how) { return b_.scatter(x[0], x[1], indices, lists[0], how); });
      }
      case Op::kReduce:
        return combine(b_, result.element, static_cast<Combiner>(lists[0][0]), in,
                       [&](ValueRange x, auto how) { return b_.reduce(x[0], how, lists[1]); });
      case Op::kScan:
        return combine(b_, result.element, static_cast<Combiner>(lists[0][0]), in,
                       [&](ValueRange x, auto how) { return b_.scan(x[0], how, lists[1][0]); });
      case Op::kContract:
        return b_.contract(in[0], in[1], element);
      case Op::kSort:
        return b_.sort(
            b_.map(in[0], [&](Element x) { return sortKey(x, typeOf(node, 0).element); }),
            lists[0][0] != 0, shape.back());
      case Op::kOperator:
        return buildOperator(b_, function_, node, in);
      case Op::kReshard:
        layouts_[node.firstValue] = node.layout;
        return spmd::reshard(b_, in[0], function_.layouts[node.layout]);
      case Op::kIdentity:
        layouts_[node.firstValue] = layouts_[node.operands[0]];
        return lists[0][0] != 0 ? in[0] : ops::stopGradient(b_, in[0]);
      default:
        llvm_unreachable("build() takes the other nodes");
    }
  }

  /// As `i32`, where those that do not fit stay out of range.
  Values indicesOf(const Node& node, size_t first) {
    Values indices;
    for (const int32_t id : llvm::drop_begin(node.operands, first)) {
      const ElementType type = function_.types[id].element;
      indices.push_back(b_.map(values_[id], [&](Element i) {
        if (bitsOf(type) >= 32 && isUnsigned(type)) i = i.apply<arith::MinUIOp>(i.like(INT32_MAX));
        if (type == ElementType::kInt64) i = maximum(minimum(i, INT32_MAX), -1);
        return ops::convert(i, type, b_.getI32Type());
      }));
    }
    return indices;
  }

  Values buildGradients(const Node& node, const Values& in) {
    session_.isLinear = !node.lists.empty();
    Values gradients = autodiff::differentiate(
        session_, in[0], b_.broadcast(in[1], graph::shapeOf(in[0])), ArrayRef(in).drop_front(2));
    for (auto [i, gradient] : llvm::enumerate(gradients)) {
      const int32_t layout = layouts_[node.firstValue + i] = layouts_[node.operands[i + 2]];
      if (layout >= 0) gradient = spmd::reshard(b_, gradient, function_.layouts[layout]);
    }
    return gradients;
  }

  Values buildKernel(const Node& node, const Values& in) {
    const auto none = graph::DimAttr::get(b_.getContext(), Expr(0));
    auto launch = graph::DispatchOp::create(
        b_, ValueRange(in).take_back(node.valueCount).getTypes(), in, 0,
        node.label < 0 ? "kernel" : function_.labels[node.label],
        graph::DimsAttr::get(b_.getContext(), {}), none, none, none, /*tied=*/nullptr);
    launch->setAttr(kKernelSource, b_.getStringAttr(node.text));
    return launch.getResults();
  }

  Values enter(mlir::Region& region, TypeRange types) {
    const SmallVector<Location> locations(types.size(), b_.getLoc());
    return Values(b_.createBlock(&region, {}, types, locations)->getArguments());
  }

  /// The results of a branch are known only at its end, where it is made again.
  Operation* withResults(Operation* op, TypeRange types) {
    b_.setInsertionPointAfter(op);
    OperationState state(op->getLoc(), op->getName(), op->getOperands(), types,
                         op->getAttrDictionary().getValue());
    for (mlir::Region& region : op->getRegions()) state.addRegion()->takeBody(region);
    op->erase();
    return static_cast<OpBuilder&>(b_).create(state);
  }

  Values buildRegionBound(const Node& node, const Values& in) {
    Block* block = b_.getInsertionBlock();
    Operation* around = block->getParentOp();
    const SmallVector<mlir::Type> types(ValueRange(in).getTypes());
    switch (node.op) {
      case Op::kIf:
        return enter(
            scf::IfOp::create(b_, TypeRange(), b_.condition(in[0]), false, false).getThenRegion(),
            {});
      case Op::kElse:
        scf::YieldOp::create(b_, in);
        return enter(cast<scf::IfOp>(around).getElseRegion(), {});
      case Op::kWhile: {
        auto loop = scf::WhileOp::create(b_, types, in);
        if (const int64_t bound = node.lists[0][0]; bound >= 0)
          loop->setAttr(autodiff::kMostIterations, b_.getI64IntegerAttr(bound));
        return enter(loop.getBefore(), types);
      }
      case Op::kDo:
        scf::ConditionOp::create(b_, b_.condition(in[0]), block->getArguments());
        return enter(cast<scf::WhileOp>(around).getAfter(), around->getResultTypes());
      default:
        scf::YieldOp::create(b_, in);
        return Values(withResults(around, types)->getResults());
    }
  }

  const Function& function_;
  ModelImporter importModel_;
  SmallVector<const Node*> transforms_;  ///< Those that are open.
  graph::Builder b_;
  autodiff::Session session_;
  std::vector<Value> values_;
  std::vector<int32_t> layouts_;  ///< Of each value, where that is known without propagation.
  DenseSet<int32_t> watched_;     ///< The values that gradients are asked for.
};

/// The rules of factorizations are themselves flat functions.
void pullBack(graph::CallOp op, autodiff::Pullback& p) {
  Values known(op.getInputs());
  const auto rule = [&]() -> Result<Function> {
    if (const std::string_view callee = op.getCallee();
        callee != calls::kLinalgUnary && callee != calls::kLinalgBinary)
      return unsupported("{} has no gradient", callee);
    known.append({op.getResult(0), p.cotangentOf(op.getResult(0))});
    std::vector<Type> types;
    for (const Value value : known) {
      const Extents shape = graph::shapeOf(value);
      if (!llvm::all_of(shape, std::mem_fn(&Expr::isConstant)))
        return unsupported("the gradient of a factorization needs static sizes");
      types.push_back(
          {graph::elementOf(value).isF32() ? ElementType::kFloat32 : ElementType::kFloat64,
           constantsOf({shape.begin(), shape.end()})});
    }
    calls::LinalgRoutine routine = {};
    std::memcpy(&routine, op.getConfig().data(), sizeof(routine));
    HEDDLE_ASSIGN(Function function, linalgPullback(routine, types));
    return withoutComplex(std::move(function));
  }();
  if (p.session.status.ok()) p.session.status = rule.status();
  if (!rule.ok()) return;
  const Values terms = Importer(*op.getContext(), *rule).inlineAt(p.b, known);
  for (size_t i = 0; i < terms.size(); ++i) p.add(known[i], [&] { return terms[i]; });
}

}  // namespace

Result<OwningOpRef<ModuleOp>> importFunction(MLIRContext& context, const Function& function,
                                             ModelImporter importModel) {
  HEDDLE_ASSIGN(const Function real, withoutComplex(function));
  return Importer(context, real, importModel).run();
}

void namePorts(const Function& function, Reflection& reflection) {
  DenseMap<int32_t, StringRef> names;
  for (const Node& node : function.nodes) {
    if (node.op == Op::kArgument || node.op == Op::kIdentity) names[node.firstValue] = node.text;
  }
  const auto name = [&](ArrayRef<Port> ports, std::vector<TensorInfo>& tensors,
                        std::vector<SignaturePort>& keys) {
    for (auto [port, tensor, key] : llvm::zip_equal(ports, tensors, keys)) {
      if (names.lookup(port.value).empty()) continue;
      tensor.name = key.name = names[port.value];
      if (const ElementType type = function.types[port.value].element; isUnsigned(type))
        tensor.type = type;
    }
  };
  name(function.arguments, reflection.entries[0].inputs, reflection.signatures[0].inputs);
  name(function.results, reflection.entries[0].outputs, reflection.signatures[0].outputs);
}

}  // namespace heddle::flat
