// Finds matmuls and convolutions by their indexing maps and bodies, not by their names, so every
// layout and linalg.generic qualify. A matmul is treated as a convolution with no window.
#include "compiler/dialects/graph/builder.h"
#include "compiler/jit/lowering.h"
#include "llvm/Support/ScopedPrinter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

namespace heddle::jit {
namespace {

using namespace mlir;
using Loops = SmallVector<int64_t>;

/// Below this, loops are done before a kernel has been called.
constexpr double kFewestMultiplyAdds = 4096;

enum Operand : uint8_t { kInput, kFilter, kOutput };

/// The roles of the loops in output += input * filter.
struct Product {
  Loops shared;   ///< In all three: a matmul's batch, a convolution's groups.
  Loops rows;     ///< In the input and the output.
  Loops columns;  ///< In the filter and the output.
  Loops depth;    ///< In the input and the filter.
  /// The input is read at positions[i] * strides[i] + taps[i] * dilations[i].
  Loops positions, taps, strides, dilations;
  /// For each operand, the loop of each dimension; for a windowed one, that of its position.
  std::array<Loops, 3> axes;
};

/// Whether the body is `output + input * filter`, with narrow operands extended by sign.
bool multipliesAndAdds(Block& body) {
  const auto isOperand = [&](Value value, Operand operand) {
    if (auto extension = value.getDefiningOp<arith::ExtSIOp>()) value = extension.getIn();
    if (auto extension = value.getDefiningOp<arith::ExtFOp>()) value = extension.getIn();
    return value == body.getArgument(operand);
  };
  Operation* add = body.getTerminator()->getOperand(0).getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(add)) return false;
  const int sum = add->getOperand(0) == body.getArgument(kOutput) ? 0 : 1;
  Operation* multiply = add->getOperand(1 - sum).getDefiningOp();
  if (add->getOperand(sum) != body.getArgument(kOutput) ||
      !isa_and_present<arith::MulFOp, arith::MulIOp>(multiply)) {
    return false;
  }
  const int input = isOperand(multiply->getOperand(0), kInput) ? 0 : 1;
  return isOperand(multiply->getOperand(input), kInput) &&
         isOperand(multiply->getOperand(1 - input), kFilter) &&
         llvm::all_of(body, [](Operation& op) { return isMemoryEffectFree(&op); });
}

/// Narrow floats stay loops: those round after every step, and kernels do not.
bool hasKernelTypes(linalg::LinalgOp op) {
  const Type sum = getElementTypeOrSelf(op->getOperand(kOutput));
  if (!sum.isF32() && !sum.isF64() && !sum.isSignlessInteger(32)) return false;
  return llvm::all_of(op->getOperandTypes(), [&](Type type) {
    auto memref = dyn_cast<MemRefType>(type);
    if (!memref || memref.getMemorySpace() || !memref.isStrided()) return false;
    const Type element = memref.getElementType();
    return element == sum || element.isF16() || element.isBF16() || element.isSignlessInteger(8) ||
           element.isSignlessInteger(16);
  });
}

/// Reads `loop` or `loop * factor`.
std::optional<std::pair<int64_t, int64_t>> asScaledLoop(AffineExpr expr) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr)) return {{loop.getPosition(), 1}};
  if (expr.getKind() != AffineExprKind::Mul) return std::nullopt;
  auto loop = dyn_cast<AffineDimExpr>(cast<AffineBinaryOpExpr>(expr).getLHS());
  auto factor = dyn_cast<AffineConstantExpr>(cast<AffineBinaryOpExpr>(expr).getRHS());
  if (!loop || !factor || factor.getValue() < 1) return std::nullopt;
  return {{loop.getPosition(), factor.getValue()}};
}

std::optional<Product> recognize(linalg::LinalgOp op) {
  if (op.getNumDpsInputs() != 2 || op.getNumDpsInits() != 1 || !hasKernelTypes(op) ||
      !multipliesAndAdds(*op.getBlock())) {
    return std::nullopt;
  }
  Product product;
  const SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (Operand operand : {kFilter, kOutput}) {
    if (!maps[operand].isProjectedPermutation()) return std::nullopt;
    for (size_t axis = 0; axis < maps[operand].getNumResults(); ++axis) {
      product.axes[operand].push_back(maps[operand].getDimPosition(axis));
    }
  }
  const auto spans = [&](Operand operand, int64_t loop) {
    return llvm::is_contained(product.axes[operand], loop);
  };
  for (AffineExpr index : maps[kInput].getResults()) {
    if (auto plain = dyn_cast<AffineDimExpr>(index)) {
      const int64_t loop = plain.getPosition();
      if (!spans(kFilter, loop) && !spans(kOutput, loop)) return std::nullopt;
      (!spans(kOutput, loop)  ? product.depth
       : spans(kFilter, loop) ? product.shared
                              : product.rows)
          .push_back(loop);
      product.axes[kInput].push_back(loop);
      continue;
    }
    if (index.getKind() != AffineExprKind::Add) return std::nullopt;
    auto position = asScaledLoop(cast<AffineBinaryOpExpr>(index).getLHS());
    auto tap = asScaledLoop(cast<AffineBinaryOpExpr>(index).getRHS());
    if (!position || !tap) return std::nullopt;
    if (spans(kOutput, tap->first)) std::swap(position, tap);
    if (!spans(kOutput, position->first) || spans(kFilter, position->first) ||
        !spans(kFilter, tap->first) || spans(kOutput, tap->first)) {
      return std::nullopt;
    }
    product.positions.push_back(position->first);
    product.strides.push_back(position->second);
    product.taps.push_back(tap->first);
    product.dilations.push_back(tap->second);
    product.axes[kInput].push_back(position->first);
  }
  for (int64_t loop : product.axes[kFilter]) {
    if (spans(kOutput, loop) && !spans(kInput, loop)) product.columns.push_back(loop);
  }

  // Every loop must have exactly one role, and something must be summed.
  Loops all =
      llvm::to_vector(llvm::concat<int64_t>(product.shared, product.rows, product.columns,
                                            product.depth, product.positions, product.taps));
  llvm::sort(all);
  if (!llvm::equal(all, llvm::seq<int64_t>(op.getNumLoops()))) return std::nullopt;
  if (product.depth.empty() && product.taps.empty()) return std::nullopt;
  return product;
}

bool isWorthAKernel(linalg::LinalgOp op) {
  double work = 1;
  for (int64_t trips : op.getStaticLoopRanges()) {
    work *= ShapedType::isDynamic(trips) ? kFewestMultiplyAdds : trips;
  }
  return work >= kFewestMultiplyAdds;
}

/// The fill with a constant that the accumulator has just had, if there is one.
linalg::FillOp precedingFill(linalg::LinalgOp op) {
  const Value sum = op->getOperand(kOutput);
  if (llvm::count(op->getOperands(), sum) != 1) return {};
  Operation* before = op->getPrevNode();
  while (before && (isMemoryEffectFree(before) || isa<memref::AllocOp, memref::AllocaOp>(before)))
    before = before->getPrevNode();
  auto fill = dyn_cast_if_present<linalg::FillOp>(before);
  const bool fits = fill && fill.output() == sum && matchPattern(fill.value(), m_Constant()) &&
                    fill.value().getType() == getElementTypeOrSelf(sum);
  return fits ? fill : linalg::FillOp();
}

/// Writes a product as a graph function of its three operands.
class GraphWriter {
 public:
  GraphWriter(linalg::LinalgOp op, const Product& product, ModuleOp module)
      : product_(product), builder_(op.getLoc(), module.getBodyRegion()) {
    SmallVector<Type> types;
    int symbols = 0;
    for (Value operand : op->getOperands()) {
      Extents shape;
      for (int64_t size : cast<MemRefType>(operand.getType()).getShape()) {
        shape.push_back(ShapedType::isDynamic(size) ? Expr::symbol(symbols++) : Expr(size));
      }
      types.push_back(graph::tensorType(shape, getElementTypeOrSelf(operand)));
    }
    function_ =
        func::FuncOp::create(builder_, "main", builder_.getFunctionType(types, types.back()));
    builder_.setInsertionPointToStart(function_.addEntryBlock());

    // A loop's trip count is the first static extent that it spans, or else the first.
    for (Operand operand : {kOutput, kFilter, kInput}) {
      for (auto [loop, extent] : llvm::zip(product.axes[operand], shapeOf(operand))) {
        if (operand == kInput && llvm::is_contained(product.positions, loop)) continue;
        const auto [known, added] = trips_.try_emplace(loop, extent);
        if (!added && !known->second.isConstant() && extent.isConstant()) known->second = extent;
      }
    }
  }

  /// If `start` is given, the sums begin with it, and the accumulator is not read.
  void write(TypedAttr start) {
    const Product& p = product_;
    Value input = operand(kInput), filter = operand(kFilter), output = operand(kOutput);
    const Type sum = graph::elementOf(output);
    SmallVector<Loops> layout;
    Value result;
    if (p.taps.empty()) {
      result = builder_.contract(arrange(input, kInput, {p.shared, p.rows, p.depth}),
                                 arrange(filter, kFilter, {p.shared, p.depth, p.columns}), sum);
      layout = {p.shared, p.rows, p.columns};
    } else {
      SmallVector<Loops> inputLayout = {p.rows}, filterLayout;
      for (int64_t loop : p.positions) inputLayout.push_back({loop});
      for (int64_t loop : p.taps) filterLayout.push_back({loop});
      layout = inputLayout;
      inputLayout.push_back(join({p.shared, p.depth}));
      filterLayout.append({p.depth, join({p.shared, p.columns})});
      layout.push_back(join({p.shared, p.columns}));
      result =
          builder_.conv(arrange(input, kInput, inputLayout), arrange(filter, kFilter, filterLayout),
                        p.strides, p.dilations, product(tripsOf(p.shared)).constant(), sum);
    }
    const Loops order = join(layout);
    result = builder_.transpose(builder_.reshape(result, tripsOf(order)),
                                placesOf(p.axes[kOutput], order));
    if (start) output = builder_.splat(graph::shapeOf(output), start);
    Value total =
        builder_.map(output, result, [](graph::Scalar a, graph::Scalar b) { return a + b; });
    func::ReturnOp::create(builder_, builder_.reshape(total, shapeOf(kOutput)));
  }

  /// The graph's convolution needs its number of groups to be known.
  bool canWrite() const {
    return product_.taps.empty() || product(tripsOf(product_.shared)).isConstant();
  }

 private:
  static Loops join(ArrayRef<Loops> parts) {
    Loops all;
    for (const Loops& part : parts) all.append(part);
    return all;
  }

  static Loops placesOf(const Loops& loops, const Loops& among) {
    return llvm::map_to_vector(
        loops, [&](int64_t loop) -> int64_t { return llvm::find(among, loop) - among.begin(); });
  }

  Extents shapeOf(Operand which) { return graph::shapeOf(function_.getArgument(which)); }

  Extents tripsOf(const Loops& loops) const {
    Extents trips;
    for (int64_t loop : loops) trips.push_back(trips_.at(loop));
    return trips;
  }

  /// The part of an argument that the loops touch, after a check that it is there.
  Value operand(Operand which) {
    const Extents given = shapeOf(which);
    Extents needed = tripsOf(product_.axes[which]);
    Extents slack;
    for (auto [axis, loop] : llvm::enumerate(product_.axes[which])) {
      const size_t window = llvm::find(product_.positions, loop) - product_.positions.begin();
      if (which == kInput && window < product_.positions.size()) {
        needed[axis] = (needed[axis] - 1) * product_.strides[window] +
                       (trips_.at(product_.taps[window]) - 1) * product_.dilations[window] + 1;
      } else {
        slack.push_back(needed[axis] - given[axis]);
      }
      slack.push_back(given[axis] - needed[axis]);
    }
    llvm::erase_if(slack, [](const Expr& spare) { return provablyAtMost(0, spare); });
    if (!slack.empty()) {
      graph::RequireOp::create(builder_, builder_.dims(slack),
                               builder_.getStringAttr("the operands' shapes do not agree"));
    }
    Value value = builder_.slice(function_.getArgument(which), Extents(given.size(), 0), needed);
    const Type sum = graph::elementOf(function_.getArgument(kOutput));
    return isa<FloatType>(sum) ? builder_.convert(value, sum) : value;
  }

  /// Gives the value one dimension for each list of loops.
  Value arrange(Value value, Operand which, ArrayRef<Loops> layout) {
    const Extents before = graph::shapeOf(value);
    Extents after;
    for (const Loops& loops : layout) {
      after.push_back(1);
      for (int64_t axis : placesOf(loops, product_.axes[which])) after.back() *= before[axis];
    }
    return builder_.reshape(builder_.transpose(value, placesOf(join(layout), product_.axes[which])),
                            after);
  }

  const Product& product_;
  graph::Builder builder_;
  func::FuncOp function_;
  std::map<int64_t, Expr> trips_;
};

/// Calls the kernel on dense copies of those operands that are not dense themselves.
void replaceByCall(linalg::LinalgOp op, LLVM::LLVMFuncOp kernel) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  SmallVector<Value> dense, arguments, sizes;
  for (Value operand : op->getOperands()) {
    auto type = cast<MemRefType>(operand.getType());
    dense.push_back(type.getLayout().isIdentity() ? operand : allocateLike(builder, operand));
    if (dense.back() != operand) memref::CopyOp::create(builder, operand, dense.back());
    arguments.push_back(addressOf(builder, dense.back()));
    for (int64_t axis = 0; axis < type.getRank(); ++axis) {
      if (!type.isDynamicDim(axis)) continue;
      sizes.push_back(arith::IndexCastOp::create(builder, builder.getI64Type(),
                                                 memref::DimOp::create(builder, operand, axis)));
    }
  }
  arguments.append(sizes);
  LLVM::CallOp::create(builder, kernel, arguments);
  if (Value output = op->getOperand(kOutput); dense[kOutput] != output) {
    memref::CopyOp::create(builder, dense[kOutput], output);
  }
  for (auto [copy, operand] : llvm::zip(dense, op->getOperands())) {
    if (copy != operand) memref::DeallocOp::create(builder, copy);
  }
  op.erase();
}

}  // namespace

FailureOr<std::vector<Kernel>> extractKernels(ModuleOp module) {
  SmallVector<std::pair<linalg::LinalgOp, Product>, 0> products;
  module.walk([&](linalg::LinalgOp op) {
    std::optional<Product> product = recognize(op);
    if (product && isWorthAKernel(op)) products.emplace_back(op, std::move(*product));
  });
  std::vector<Kernel> kernels;
  if (products.empty()) return kernels;

  MLIRContext* context = module.getContext();
  context->loadDialect<graph::GraphDialect, func::FuncDialect>();
  const Type pointer = LLVM::LLVMPointerType::get(context);
  const auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(context),
                                                {pointer, pointer, pointer}, /*isVarArg=*/true);

  llvm::StringMap<LLVM::LLVMFuncOp> byText;
  for (auto& [op, product] : products) {
    OwningOpRef<ModuleOp> graph = ModuleOp::create(op.getLoc());
    GraphWriter writer(op, product, *graph);
    if (!writer.canWrite()) continue;
    linalg::FillOp fill = precedingFill(op);
    TypedAttr start;
    if (fill) matchPattern(fill.value(), m_Constant(&start));
    writer.write(start);
    // No kernel runs if an operand is empty.
    if (fill && !op.hasDynamicShape()) fill.erase();
    const std::string text = llvm::to_string(*graph->getOperation());
    LLVM::LLVMFuncOp& declaration = byText[text];
    if (!declaration) {
      Kernel& kernel = kernels.emplace_back();
      kernel.symbol = fmt::format("heddle.kernel.{}", kernels.size() - 1);
      kernel.text = text;
      kernel.readsAccumulator = !start;
      for (Type operand : op->getOperandTypes()) {
        Shape& shape = kernel.operandShapes.emplace_back();
        for (int64_t size : cast<MemRefType>(operand).getShape()) {
          shape.push_back(ShapedType::isDynamic(size) ? kDynamicDim : size);
        }
      }
      OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
      declaration = LLVM::LLVMFuncOp::create(builder, op.getLoc(), kernel.symbol, type);
    }
    replaceByCall(op, declaration);
  }
  return kernels;
}

}  // namespace heddle::jit
