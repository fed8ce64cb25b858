#include "compiler/gpu/kernels/rows.h"

#include "compiler/gpu/kernels/passes.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/outline.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kMaxRowLength = 4096;
constexpr int64_t kElementsInTile = 512;
constexpr int64_t kElementsForFourWarps = 1024;
constexpr size_t kMaxStages = 8;
constexpr int kMaxLookAhead = 128;
constexpr int64_t kMaxSlices = 8;

/// The terms of each result, if the stage adds up a few whole tensors, as after split-K.
std::optional<int64_t> slicesAddedBy(const Stage& stage) {
  auto reduce = dyn_cast_or_null<ReduceOp>(stage.anchor());
  if (!reduce || reduce.getAxes() != ArrayRef<int64_t>{0} || Rows::reducedBy(stage))
    return std::nullopt;
  const Expr slices = shapeOf(reduce.getInput()).front();
  return slices.range().low > 0 && slices.range().high <= kMaxSlices ? slices.asConstant()
                                                                     : std::nullopt;
}

/// Grows a group from one reduction. It becomes one kernel in the place of its last member.
class RowGroup {
 public:
  explicit RowGroup(Rows rows)
      : rows_(std::move(rows)),
        row_(indexVariable(kLane + 1, rows_.count)),
        column_(indexVariable(kLane + 2, rows_.length)) {}

  void grow(FusionOp first) {
    Operation* op = first;
    for (int seen = 0; op != nullptr && seen < kMaxLookAhead && members_.size() < kMaxStages;
         ++seen, op = op->getNextNode()) {
      auto fusion = dyn_cast<FusionOp>(op);
      if (!(fusion && tryAdd(fusion)) && (members_.empty() || usesResults(op))) return;
    }
  }

  ArrayRef<Operation*> members() const { return members_; }

  void join() {
    if (members_.size() < 2) return;
    const auto isOutside = [&](OpOperand& use) {
      return !llvm::is_contained(members_, use.getOwner());
    };
    SmallVector<Value> results;
    for (Operation* member : members_) {
      llvm::copy_if(member->getResults(), std::back_inserter(results),
                    [&](Value result) { return llvm::any_of(result.getUses(), isOutside); });
    }
    FusionOp joined = outline(members_, results, members_.back());
    for (auto [before, after] : llvm::zip_equal(results, joined.getResults()))
      before.replaceUsesWithIf(after, isOutside);
    for (Operation* member : llvm::reverse(members_)) member->erase();
  }

 private:
  bool usesResults(Operation* op) const {
    return llvm::any_of(members_, [&](Operation* member) {
      return llvm::any_of(member->getUsers(),
                          [&](Operation* user) { return op->isAncestor(user); });
    });
  }

  bool tryAdd(FusionOp fusion) {
    if (!fusion.getOps<FusionOp>().empty() || !fusion.getOps<PadOp>().empty()) return false;
    const bool isRelated = llvm::any_of(fusion.getInputs(), [&](Value input) {
      return offsets_.contains(input) || inputs_.contains(input);
    });
    if (!members_.empty() && !isRelated) return false;
    const Stage stage(fusion);
    const std::optional<Coordinates> factors = rows_.factorsOf(stage, row_, column_);
    if (!factors || (!members_.empty() && slicesAddedBy(stage))) return false;

    SmallVector<Access> accesses;
    stage.traceAnchor(*factors, accesses);
    stage.traceEpilogue(ArrayRef(*factors).take_front(rankOf(stage.source())), accesses);
    SmallVector<Expr> stored;
    for (const Access& access : accesses) {
      const Expr offset = linearize(access.position, shapeOf(access.tensor));
      if (access.isStore) {
        stored.push_back(offset);
        continue;
      }
      // A thread has only the elements that it made.
      const auto made =
          offsets_.find(fusion.getOperand(cast<BlockArgument>(access.tensor).getArgNumber()));
      if (made != offsets_.end() && made->second != offset) return false;
    }
    for (auto [result, offset] : llvm::zip_equal(fusion.getResults(), stored))
      offsets_[result] = offset;
    inputs_.insert_range(fusion.getInputs());
    members_.push_back(fusion);
    return true;
  }

  Rows rows_;
  Expr row_, column_;
  SmallVector<Operation*> members_;
  DenseMap<Value, Expr> offsets_;  ///< Of each result's element at the row and column.
  DenseSet<Value> inputs_;
};

struct JoinRowsPass : NamedPass<JoinRowsPass> {
  static constexpr StringRef kName = "gpu-join-rows";
  static constexpr StringRef kSummary = "Join fusions that pass whole rows along";

  void runOnOperation() override {
    for (Block* block : programBlocks(getOperation())) {
      DenseSet<Operation*> joined;
      for (FusionOp fusion : llvm::to_vector(block->getOps<FusionOp>())) {
        if (joined.contains(fusion)) continue;
        const std::optional<Rows> rows = Rows::reducedBy(Stage(fusion));
        if (!rows) continue;
        RowGroup group(*rows);
        for (const Value input : fusion.getInputs()) {
          auto sum = input.getDefiningOp<FusionOp>();
          if (!sum || sum->getBlock() != block || !sum.getOps<FusionOp>().empty() ||
              !slicesAddedBy(Stage(sum)))
            continue;
          RowGroup longer(*rows);
          longer.grow(sum);
          if (llvm::is_contained(longer.members(), fusion)) group = longer;
        }
        if (group.members().empty()) group.grow(fusion);
        joined.insert_range(group.members());
        group.join();
      }
    }
  }
};

void emitRowStage(StageEmitter& stage, const Rows& rows, const Expr& row, const Expr& column,
                  TileShape tile) {
  TileBuilder& code = stage.code();
  const Value source = stage.stage().source();
  Coordinates factors = *rows.factorsOf(stage.stage(), row, column);
  auto reduce = dyn_cast_or_null<ReduceOp>(stage.stage().anchor());
  if (!reduce) {
    const Value mask = code.maskOf(sizeOf(source) == rows.count ? row : row + column);
    return stage.finish(factors, mask, stage.read(source, factors));
  }
  const Type accumulator = accumulatorFor(elementOf(source));
  const auto read = [&] {
    return stage.read(reduce.getInput(), reduce.getIndexing().positionIn(0, factors))
        .to(accumulator);
  };
  Scalar terms = read();
  if (const std::optional<int64_t> slices = slicesAddedBy(stage.stage())) {
    for (int64_t slice = 1; slice < *slices; ++slice) {
      factors.back() = slice;
      terms = code.combine(reduce.getCombiner(), terms, read());
    }
    return stage.finish(ArrayRef(factors).drop_back(), code.maskOf(row + column), terms);
  }
  const Scalar identity = code.constant(identityOf(reduce.getCombiner(), accumulator));
  const Scalar inside = code.spread(code.where(code.maskOf(column), terms, identity), tile);
  stage.finish(ArrayRef(factors).take_front(rankOf(source)), code.maskOf(row),
               code.reduce(inside, kColumns, reduce.getCombiner()));
}

}  // namespace

std::optional<Rows> Rows::reducedBy(const Stage& stage) {
  auto reduce = dyn_cast_or_null<ReduceOp>(stage.anchor());
  if (!reduce || reduce.getAxes().empty()) return std::nullopt;
  const Extents shape = shapeOf(reduce.getInput());
  const Expr length = product(ArrayRef(shape).drop_front(reduce.getAxes().front()));
  const Expr count = product(ArrayRef(shape).take_front(reduce.getAxes().front()));
  if (count != sizeOf(reduce) || count == 0 || !length.isConstant() || length.constant() < 2 ||
      length.constant() > kMaxRowLength)
    return std::nullopt;
  return Rows{count, length.constant()};
}

std::optional<Coordinates> Rows::factorsOf(const Stage& stage, const Expr& row,
                                           const Expr& column) const {
  const Extents shape = shapeOf(stage.source());
  if (stage.anchor() == nullptr) {
    if (product(shape) == count) return delinearize(row, shape);
    if (product(shape) == count * length) return delinearize(row * length + column, shape);
    return std::nullopt;
  }
  if (slicesAddedBy(stage) && product(shape) == count * length) {
    Coordinates factors = delinearize(row * length + column, shape);
    factors.push_back(0);
    return factors;
  }
  const std::optional<Rows> reduced = reducedBy(stage);
  if (!reduced || reduced->count != count || reduced->length != length) return std::nullopt;
  auto reduce = cast<ReduceOp>(stage.anchor());
  const Extents input = shapeOf(reduce.getInput());
  Coordinates factors = delinearize(row, shape);
  factors.append(delinearize(
      column, llvm::map_to_vector(reduce.getAxes(), [&](int64_t axis) { return input[axis]; })));
  return factors;
}

Part planRows(MutableArrayRef<StageEmitter> stages) {
  const auto reduces = [](const StageEmitter& stage) { return Rows::reducedBy(stage.stage()); };
  const Rows rows = *reduces(*llvm::find_if(stages, reduces));
  const int64_t width = coveringSize(rows.length, kMaxRowLength);
  const TileShape tile = {coveringSize(rows.count, std::max<int64_t>(kElementsInTile / width, 1)),
                          width};
  const auto emit = [=](const Expr& unit) {
    TileBuilder& code = stages.front().code();
    // Plain variables, so that offsets come out just as they did when the stages were joined.
    const auto variable = [&](const Expr& indices, const Expr& limit) {
      return code.bindWhere(code.index(indices), {0, limit.range().high - 1}, code.maskOf(indices));
    };
    const Expr row =
        variable(code.span(kRows, unit * tile[kRows], tile[kRows], rows.count), rows.count);
    const Expr column = variable(code.span(kColumns, 0, width, rows.length), rows.length);
    for (StageEmitter& stage : stages) emitRowStage(stage, rows, row, column, tile);
  };
  return {ceilDiv(rows.count, tile[kRows]), emit, width > kElementsForFourWarps ? 8 : 4};
}

std::unique_ptr<Pass> createJoinRowsPass() { return std::make_unique<JoinRowsPass>(); }

}  // namespace heddle::gpu
