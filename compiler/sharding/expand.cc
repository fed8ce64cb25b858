// Writes, for each mesh, the one function that all of its devices run.

#include "compiler/constants/constants.h"
#include "compiler/sharding/blocks.h"
#include "compiler/sharding/passes.h"
#include "core/symbolic/device.h"
#include "llvm/Support/SaveAndRestore.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;
using namespace spmd;

namespace {

RankedTensorType blockType(Type whole, const Layout& layout) {
  return tensorType(Window::blocksOf(layout, shapeOf(whole)).lengths(),
                    cast<ShapedType>(whole).getElementType());
}

/// What the functions of all meshes share.
struct Expansion {
  ArrayRef<Mesh> meshes;
  /// The id of each move between meshes, by the use that it serves and the mesh that it goes to.
  DenseMap<std::pair<OpOperand*, size_t>, int64_t> steps = decltype(steps)();

  int64_t stepOf(OpOperand& use, const Mesh& target) {
    const size_t mesh = llvm::find(meshes, target) - meshes.begin();
    return steps.try_emplace({&use, mesh}, steps.size()).first->second;
  }
};

/// Most operations are expanded where they stand. Constants, pads, slices and reshards with one
/// reader wait until a reader says which window it wants. A device so reads just its part of the
/// weights, and one collective brings a tensor's layout, padding and halo, and nothing else.
class Expander {
 public:
  Expander(func::FuncOp whole, const Mesh& mesh, Expansion& expansion)
      : whole_(whole),
        mesh_(mesh),
        expansion_(expansion),
        b_(whole.getLoc(), whole.getOperation()),
        // The bound changes no value, and gives every index a tight range.
        blocks_(b_, mesh, min(deviceSymbol(), mesh.size() - 1)) {}

  func::FuncOp run(const std::string& name) {
    auto function = cast<func::FuncOp>(b_.cloneWithoutRegions(*whole_));
    function.setName(name);
    function->setAttr(kMeshAttr, LayoutAttr::get(b_.getContext(), Layout::replicated(mesh_, 0)));
    Block* body = b_.createBlock(&function.getBody());
    for (const BlockArgument argument : whole_.getArguments()) {
      const Value block =
          body->addArgument(portType(argument, layoutOf(argument)), argument.getLoc());
      if (isHere(layoutOf(argument))) define(argument, block);
      function.setArgAttr(argument.getArgNumber(), kWholeAttr, TypeAttr::get(argument.getType()));
    }
    Block& original = whole_.getBody().front();
    for (Operation& op : original.without_terminator()) expand(&op);

    SmallVector<Value> results;
    for (OpOperand& use : original.getTerminator()->getOpOperands()) {
      const std::optional<Layout> layout = layoutFor(use);
      b_.setLoc(use.get().getLoc());
      results.push_back(isHere(layout) ? operandFor(use)
                                       : b_.splat(shapeOf(portType(use.get(), layout)),
                                                  b_.getZeroAttr(elementOf(use.get()))));
      function.setResultAttr(use.getOperandNumber(), kWholeAttr,
                             TypeAttr::get(use.get().getType()));
      function.removeResultAttr(use.getOperandNumber(), b_.getStringAttr(kInferredAttr));
    }
    func::ReturnOp::create(b_, results);
    function.setFunctionType(
        b_.getFunctionType(body->getArgumentTypes(), ValueRange(results).getTypes()));
    return function;
  }

  /// Null if the layouts that were given ask for every collective.
  CollectiveOp firstUnaskedFor() const {
    for (const CollectiveOp op : blocks_.collectives()) {
      if (!askedFor_.contains(op) && !op->hasAttr("step")) return op;
    }
    return {};
  }

 private:
  bool isHere(const std::optional<Layout>& layout) const {
    return !layout || layout->mesh == mesh_;
  }

  Layout orWhole(const std::optional<Layout>& layout, Value tensor) const {
    return layout.value_or(Layout::replicated(mesh_, rankOf(tensor)));
  }

  Type localType(Value value) const {
    if (!isTensor(value)) return value.getType();
    return blockType(value.getType(), orWhole(layoutOf(value), value));
  }

  /// A port that lies on another mesh is empty. A scalar cannot be, and is merely unused.
  Type portType(Value tensor, const std::optional<Layout>& layout) const {
    if (isHere(layout)) return blockType(tensor.getType(), *layout);
    return tensorType(Extents(rankOf(tensor)), elementOf(tensor));
  }

  void define(Value value, Value block) {
    if (!isTensor(value)) return scalars_.map(value, block);
    pieces_.try_emplace(value,
                        Piece{block, effective(orWhole(layoutOf(value), value)), shapeOf(value)});
  }

  /// Whether a window of the result is a window of the operand.
  static bool isShift(Operation* op) {
    auto slice = dyn_cast<SliceOp>(op);
    if (!slice) return isa<PadOp>(op);
    return llvm::all_of(slice.getStrides(), [](int64_t stride) { return stride == 1; }) &&
           toSizes(slice.getStarts().getValues()) && slice.getInput().getType().hasStaticShape() &&
           slice.getType().hasStaticShape() && layoutOf(slice)->sumAxes.empty();
  }

  static bool waitsForReaders(Operation* op) {
    if (isa<ConstantOp, SizesOp, Primitive>(op) && !op->hasAttr(kSplitAttr)) return true;
    auto reshard = dyn_cast<ReshardOp>(op);
    return (isShift(op) || (reshard && reshard.getInserted() && op->hasOneUse())) &&
           llvm::all_of(op->getUsers(),
                        [&](auto* user) { return user->getBlock() == op->getBlock(); });
  }

  void expand(Operation* op) {
    if (waitsForReaders(op)) return;
    b_.setLoc(op->getLoc());
    if (auto reshard = dyn_cast<ReshardOp>(op)) return expandReshard(reshard);
    if (auto split = op->getAttrOfType<LayoutAttr>(kSplitAttr)) {
      if (isHere(split.getValue())) expandPrimitive(op, effective(split.getValue()));
      return;
    }
    if (isa<ReadOp>(op) && !isHere(layoutOf(op->getResult(0)))) return;
    if (isa<WriteOp, CheckOp>(op) && !isHere(layoutOf(op->getOperand(0)))) return;
    if (isa<WriteOp>(op) && !isHere(layoutFor(op->getOpOperand(0)))) return;
    expandStructure(op);
  }

  void expandReshard(ReshardOp op) {
    const std::optional<Layout> from = layoutOf(op.getInput());
    const Layout& to = op.getLayout().getValue();
    const size_t before = blocks_.collectives().size();
    // The cause of a sum is the operation that left it pending.
    if (from && !from->sumAxes.empty() && op.getInput().getDefiningOp<Primitive>())
      b_.setLoc(op.getInput().getLoc());
    Value block;
    if (from && from->mesh != to.mesh) {
      block = transfer(op->getOpOperand(0), *from, to);
    } else if (isHere(to)) {
      block = get(op.getInput(), Window::blocksOf(to, shapeOf(op)));
    }
    if (block) define(op, block);
    if (!op.getInserted()) askedFor_.insert_range(blocks_.collectives().drop_front(before));
  }

  /// This mesh's side of a move between two. Gives the block, if it arrives here.
  Value transfer(OpOperand& use, const Layout& from, const Layout& to) {
    const Extents shape = shapeOf(use.get());
    const int64_t step = expansion_.stepOf(use, to.mesh);
    if (isHere(to)) return blocks_.receive(use.get().getType(), from, to, step);
    if (isHere(from))
      blocks_.send(get(use.get(), Window::blocksOf(from, shape)), from, to, shape, step);
    return {};
  }

  /// For an operation that is no primitive.
  Value operandFor(OpOperand& use) {
    const Value value = use.get();
    if (!isTensor(value)) return scalars_.lookup(value);
    const std::optional<Layout> from = layoutOf(value);
    const std::optional<Layout> to = layoutFor(use);
    if (from && !to && !isa<CheckOp>(use.getOwner())) {
      if (!isHere(from)) return transfer(use, *from, orWhole(to, value));
      for (const Mesh& other : expansion_.meshes) {
        if (other != mesh_) transfer(use, *from, Layout::replicated(other, rankOf(value)));
      }
    }
    return get(value, Window::blocksOf(orWhole(to, value), shapeOf(value)));
  }

  /// Copies an operation, less the tensors that it carries for other meshes.
  void expandStructure(Operation* op) {
    OperationState state(op->getLoc(), op->getName());
    state.addAttributes(op->getAttrDictionary().getValue());
    state.attributes.erase(kCarriedAttr);
    for (OpOperand& use : op->getOpOperands()) {
      if (isHere(layoutFor(use))) state.addOperands(operandFor(use));
    }
    const auto isKept = [&](Value value) { return !isTensor(value) || isHere(layoutOf(value)); };
    const auto results = llvm::filter_to_vector(op->getResults(), isKept);
    for (const Value result : results) state.addTypes(localType(result));
    for (unsigned i = 0; i < op->getNumRegions(); ++i) state.addRegion();
    Operation* copy = b_.OpBuilder::create(state);

    for (auto [from, to] : llvm::zip_equal(op->getRegions(), copy->getRegions())) {
      if (from.empty()) continue;
      const OpBuilder::InsertionGuard guard(b_);
      const size_t outer = history_.size();
      Block* block = b_.createBlock(&to);
      for (const Value argument : llvm::make_filter_range(from.getArguments(), isKept))
        define(argument, block->addArgument(localType(argument), argument.getLoc()));
      for (Operation& inner : from.front()) expand(&inner);
      while (history_.size() > outer) windows_[history_.pop_back_val()].pop_back();
    }
    for (auto [result, block] : llvm::zip_equal(results, copy->getResults())) define(result, block);
  }

  void expandPrimitive(Operation* op, const Layout& split) {
    const Value result = op->getResult(0);
    const Splitting splitting = Splitting::of(op);
    Extents counts(splitting.factors.size());
    for (const SplitRule& rule : splitting.rules) counts[rule.factor] = granulesOf(op, rule, split);
    Piece piece{buildBlock(op, splitting, split, counts), resultLayout(op, split), shapeOf(result)};
    if (combinerOf(op) != Combiner::Add && !isCheckedLocally(op)) {
      Piece partial = piece;
      partial.combiner = combinerOf(op);
      for (const Layout::Axes& axes : llvm::drop_begin(split.dims, piece.layout.rank()))
        llvm::append_range(partial.layout.sumAxes, axes);
      llvm::sort(partial.layout.sumAxes);
      piece.block = blocks_.convert(partial, Window::blocksOf(piece.layout, piece.whole));
    }
    pieces_.try_emplace(result, std::move(piece));
  }

  /// How many granules a block has: as few as will do, unless an operand already has more.
  Expr granulesOf(Operation* op, const SplitRule& rule, const Layout& split) const {
    for (auto [index, footprint] : llvm::enumerate(rule.operands)) {
      const auto found = pieces_.find(op->getOperand(index));
      if (footprint.dim == Footprint::kWhole || found == pieces_.end() || !rule.tiles(index) ||
          found->second.layout.dims[footprint.dim] != split.dims[rule.factor]) {
        continue;
      }
      const Expr held = shapeOf(found->second.block)[footprint.dim];
      if (mod(held, footprint.slope) == 0) return floorDiv(held, footprint.slope);
    }
    return ceilDiv(rule.granules, split.blockCount(rule.factor));
  }

  /// `counts` gives the granules in a block of each factor that is split.
  Value buildBlock(Operation* op, const Splitting& splitting, const Layout& split,
                   ArrayRef<Expr> counts) {
    auto splittable = dyn_cast<Splittable>(op);
    BlockTask task{.shape = shapeOf(op->getResult(0))};
    task.parts.resize(splitting.factors.size());
    std::vector<Window> windows;
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      windows.push_back(
          Window::blocksOf(operandLayout(op, splitting, split, index), shapeOf(operand)));
    for (const SplitRule& rule : splitting.rules) {
      const Layout::Axes& axes = split.dims[rule.factor];
      if (axes.empty()) continue;
      const Expr extent = counts[rule.factor] * rule.granule;
      task.parts[rule.factor] = blocks_.partOf(axes, extent);
      if (!rule.reduces) task.shape[rule.factor] = extent;
      for (auto [index, window] : llvm::enumerate(windows)) {
        const int dim = rule.operands[index].dim;
        if (dim == Footprint::kWhole) continue;
        window.ranges[dim] = rule.blockRangeOf(index, counts[rule.factor]);
        if (const TypedAttr fill = splittable.fillFor(index, rule.factor)) {
          window.fill = fill;
          window.filled[dim] = true;
        }
      }
    }
    for (auto [operand, window] : llvm::zip_equal(op->getOperands(), windows))
      task.operands.push_back(get(operand, window));
    return splittable ? splittable.buildBlock(b_, task) : cloneOnBlocks(b_, op, task);
  }

  /// A window of a tensor that lies on this mesh.
  Value get(Value value, const Window& window) {
    for (const auto& [known, block] : windows_[value]) {
      if (known == window) return block;
    }
    const Value block = make(value, window);
    windows_[value].emplace_back(window, block);
    history_.push_back(value);
    return block;
  }

  Value make(Value value, const Window& window) {
    if (const auto found = pieces_.find(value); found != pieces_.end())
      return blocks_.convert(found->second, window);
    Operation* op = value.getDefiningOp();
    if (!isa<ReshardOp>(op) && !window.layout.sumAxes.empty()) {
      Window total = window;
      total.layout.sumAxes.clear();
      return blocks_.toAddend(get(value, total), window.layout.sumAxes);
    }
    const Location reader = b_.getLoc();
    // A pad's halo is there for the sake of its reader.
    if (!isa<PadOp>(op)) b_.setLoc(op->getLoc());
    Value block;
    if (isa<ReshardOp>(op)) {
      block = get(op->getOperand(0), window);
    } else if (!op->hasAttr(kSplitAttr)) {
      block = makeConstant(op, window);
    } else if (auto pad = dyn_cast<PadOp>(op)) {
      block = makePadded(pad, window);
    } else {
      block = makeSliced(cast<SliceOp>(op), window);
    }
    b_.setLoc(reader);
    return block;
  }

  Value makeSliced(SliceOp slice, const Window& window) {
    Window inner = window;
    for (auto [dim, start] : llvm::enumerate(slice.getStarts().getValues())) {
      inner.ranges[dim].offset += start;
      inner.filled[dim] = false;
    }
    return blocks_.mask(get(slice.getInput(), inner), window, shapeOf(slice.getType()));
  }

  Value makePadded(PadOp pad, const Window& window) {
    Window inner = window;
    inner.fill = pad.getFill();
    const Extents padded = shapeOf(pad.getType());
    const Extents shape = shapeOf(pad.getInput());
    const bool sameFill = window.fill == inner.fill;
    for (auto [dim, low] : llvm::enumerate(pad.getLow().getValues())) {
      inner.ranges[dim].offset -= low;
      inner.filled[dim] = padded[dim] != shape[dim] || (sameFill && window.filled[dim]);
    }
    const Value block = get(pad.getInput(), inner);
    return sameFill ? block : blocks_.mask(block, window, padded);
  }

  /// Computes only the blocks that the window has, as far as the operation can be split that way.
  Value makeConstant(Operation* op, const Window& window) {
    const Extents shape = shapeOf(op->getResult(0));
    Piece piece{{}, Layout::replicated(mesh_, shape.size()), shape};
    if (!isa<Primitive>(op)) {
      piece.block = b_.clone(*op)->getResult(0);
      return blocks_.convert(piece, window);
    }
    const Splitting splitting = Splitting::of(op);
    Layout split = Layout::replicated(mesh_, splitting.factors.size());
    Extents counts(splitting.factors.size());
    for (auto [dim, range] : llvm::enumerate(window.ranges)) {
      const SplitRule* rule = splitting.find(dim);
      if (rule == nullptr || window.layout.dims[dim].empty() || range.offset != 0 ||
          range.step != range.length || mod(range.length, rule->granule) != 0) {
        continue;
      }
      piece.layout.dims[dim] = split.dims[dim] = window.layout.dims[dim];
      counts[dim] = floorDiv(range.length, rule->granule);
    }
    piece.block = buildBlock(op, splitting, split, counts);
    return blocks_.convert(piece, window);
  }

  func::FuncOp whole_;
  const Mesh& mesh_;
  Expansion& expansion_;
  graph::Builder b_;
  BlockBuilder blocks_;
  DenseMap<Value, Piece> pieces_;
  IRMapping scalars_;
  /// The windows that the present place can use, and the order in which they were made.
  DenseMap<Value, SmallVector<std::pair<Window, Value>, 1>> windows_;
  SmallVector<Value> history_;
  DenseSet<Operation*> askedFor_;
};

Status refuse(CollectiveOp op) {
  std::string cause;
  op.getLoc()->walk([&](Location part) {
    if (auto named = dyn_cast<NameLoc>(part)) cause = named.getName().str();
    return cause.empty() ? WalkResult::advance() : WalkResult::interrupt();
  });
  if (cause.empty()) llvm::raw_string_ostream(cause) << "the operation at " << op.getLoc();
  return invalidArgument(
      "strict sharding refuses the {} that {} needs, of a {} tensor from {} to {}: ask for that "
      "layout, or give others",
      op.getKind().str(), cause, toString(op.getSizes().getValues()),
      op.getFrom().getValue().spec(), op.getTo().getValue().spec());
}

void countMultiplyAdds(func::FuncOp function) {
  ConstantAnalysis constants;
  Expr total;
  forEachOperation(function, [&](Operation* op) {
    if (!isa<ContractOp, ConvOp>(op) || constants.isFolded(op->getResult(0))) return;
    Expr points = 1;
    for (const Factor& factor : cast<Primitive>(op).getIndexing().factors) points *= factor.size;
    total += points;
  });
  if (total.isConstant())
    function->setAttr(kMacsAttr, mlir::Builder(function).getI64IntegerAttr(total.constant()));
}

/// Leaves a variable one block, and what the emitter needs to fill it.
void expandVariable(VariableOp variable, const Mesh& home) {
  const Type whole = variable.getType();
  if (!variable->hasAttr(kLayoutAttr)) {
    variable->setAttr(
        kLayoutAttr,
        LayoutAttr::get(variable.getContext(), Layout::replicated(home, shapeOf(whole).size())));
  }
  variable->setAttr(kWholeAttr, TypeAttr::get(whole));
  variable.setType(blockType(whole, variable->getAttrOfType<LayoutAttr>(kLayoutAttr).getValue()));
  if (const Attribute initial = variable.removeInitialAttr())
    variable->setAttr(kInitialAttr, initial);
}

}  // namespace

Status expand(ModuleOp program, ArrayRef<Mesh> meshes, bool strict) {
  Expansion expansion{meshes};
  const auto functions = llvm::to_vector(program.getOps<func::FuncOp>());
  for (func::FuncOp whole : functions) {
    for (auto [index, mesh] : llvm::enumerate(meshes)) {
      Expander expander(whole, mesh, expansion);
      const std::string name = whole.getName().str();
      countMultiplyAdds(
          expander.run(meshes.size() == 1 ? name : fmt::format("{}.{}", name, index)));
      if (const CollectiveOp op = strict ? expander.firstUnaskedFor() : CollectiveOp())
        return refuse(op);
    }
  }
  for (func::FuncOp whole : functions) whole.erase();
  for (const VariableOp variable : program.getOps<VariableOp>())
    expandVariable(variable, meshes[0]);
  return {};
}

}  // namespace heddle::sharding
