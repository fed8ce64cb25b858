// Loads square tiles along an operand's rows, turns them in registers, and goes on along the
// result's rows.

#include "compiler/cpu/nests/elementwise_nests.h"
#include "compiler/cpu/vector/loop_nest.h"
#include "compiler/cpu/vector/vector_run.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

/// Up to this stride, `load` picks its lanes from whole vectors.
constexpr int64_t kMaxShuffledStride = 4;
constexpr int64_t kMinSide = 4;
constexpr int64_t kLineBytes = 64;

/// By interleaving, which is one instruction for any type within 128 bits.
void transposeByZips(CodeBuilder& code, CodeBuilder::Values& square) {
  const int64_t side = std::ssize(square);
  for (int64_t round = 1; round < side; round *= 2) {
    square = llvm::map_to_vector(llvm::seq(side), [&](int64_t row) -> Value {
      const auto lanes = llvm::map_to_vector(
          llvm::seq(side), [&](int64_t i) { return i % 2 * side + row % 2 * side / 2 + i / 2; });
      return code.shuffle(square[row / 2], square[row / 2 + side / 2], lanes);
    });
  }
}

class TransposeNest {
 public:
  TransposeNest(StageEmitter& stage, Value tensor, const Box& box, const Coordinates& offset)
      : stage_(&stage), tensor_(tensor), box_(box), offset_(offset) {
    for (const Expr& extent : box.extents)
      variables_.push_back(
          code().freshVariable({0, std::max<int64_t>(extent.range().high, 2) - 1}));
    accesses_ = accessesAt(stage, tensor, box, offset, variables_);
  }

  /// Says whether there is anything to transpose.
  bool plan() {
    size_t end = box_.extents.size();
    while (end > 0 && box_.extents[end - 1] == 1) --end;
    if (end < 2 || llvm::any_of(accesses_, [](const Access& at) { return at.dependsOnData(); }))
      return false;
    across_ = widened(end);
    for (const Access& access : accesses_) {
      for (size_t axis = 0; axis < across_.first && turned_.empty(); ++axis) {
        if (box_.extents[axis] == 1 || !isTurned(access, axis)) continue;
        down_ = widened(axis + 1);
        turned_ =
            llvm::filter_to_vector(accesses_, [&](const Access& at) { return isTurned(at, axis); });
      }
    }
    if (turned_.empty()) return false;
    bytes_ = bytesOf(elementOf(turned_.front().tensor));
    side_ = bytes_ < 4 ? 16 / bytes_
                       : std::clamp<int64_t>(code().target().vectorBytes() / bytes_, 4, 8);
    for (const Run run : {down_, across_})
      side_ = std::min<int64_t>(side_, std::bit_floor<uint64_t>(extentOf(run)));
    if (side_ < kMinSide) return false;

    for (auto [axis, extent] : llvm::enumerate(box_.extents))
      loops_.addEach(down_.contains(axis) || across_.contains(axis) ? 1 : extent);
    // Tiles go in blocks that use up whole cache lines on both sides.
    for (const Run run : {down_, across_}) loops_.addEach(ceilDiv(tilesOf(run), tilesInBlock()));
    return true;
  }

  Expr units() const { return loops_.units(); }

  void emit(const Expr& begin, const Expr& end) {
    loops_.emit(code(), begin, end, [&](ArrayRef<Span> blocks) {
      const auto corner = llvm::map_to_vector<4>(blocks.drop_back(2),
                                                 [](const Span& block) { return block.start; });
      eachTile(down_, blocks.end()[-2].start, [&](const Expr& row) {
        eachTile(across_, blocks.back().start, [&](const Expr& column) {
          code().scoped([&] { emitTile(corner, row, column); });
        });
      });
    });
  }

 private:
  CodeBuilder& code() const { return stage_->code(); }
  /// 0 if it is symbolic.
  int64_t extentOf(Run run) const { return run.extentIn(box_.extents).asConstant().value_or(0); }
  int64_t tilesOf(Run run) const { return llvm::divideCeil(extentOf(run), side_); }
  int64_t tilesInBlock() const { return std::max<int64_t>(kLineBytes / bytes_ / side_, 1); }

  std::optional<Expr> strideOf(const Access& access, size_t axis) const {
    return stage_->offsetOf(access).slope(variables_[axis].asAtom()->id);
  }

  bool isTurned(const Access& access, size_t axis) const {
    const std::optional<Expr> stride = strideOf(access, across_.end - 1);
    return !access.isStore && strideOf(access, axis) == Expr(1) && stride &&
           stride->asConstant().value_or(INT64_MAX) > kMaxShuffledStride;
  }

  /// The static axes up to `end` that every access steps through as one.
  Run widened(size_t end) const {
    Run run = {end - 1, end};
    for (; run.first > 0 && box_.extents[run.first - 1].isConstant(); --run.first) {
      const bool continues = llvm::all_of(accesses_, [&](const Access& access) {
        const std::optional<Expr> stride = strideOf(access, end - 1);
        return stride && strideOf(access, run.first - 1) == *stride * run.extentIn(box_.extents);
      });
      if (!continues && box_.extents[run.first - 1] != 1) break;
    }
    return run;
  }

  /// The last tile overlaps its neighbour.
  void eachTile(Run run, const Expr& block, function_ref<void(const Expr& start)> body) {
    const Expr first = block * tilesInBlock();
    code().loop(first, min(first + tilesInBlock(), tilesOf(run)), [&](const Expr& tile) {
      const Expr start = min(tile * side_, extentOf(run) - side_);
      body(code().bind(code().index(start), {0, extentOf(run) - side_}));
    });
  }

  void emitTile(const Coordinates& corner, const Expr& row, const Expr& column) {
    const auto localAt = [&](const Expr& down, const Expr& across) {
      Coordinates local = corner;
      down_.advance(local, box_.extents, row + down);
      across_.advance(local, box_.extents, column + across);
      return local;
    };
    const Expr lane = laneOf(side_);
    for (const Access& access : turned_) {
      const auto positionAt = [&](const Coordinates& local) {
        return llvm::map_to_vector<4>(access.position, [&](const Expr& at) {
          return at.substitute([&](const Atom& leaf) -> std::optional<Expr> {
            const int first = variables_.front().asAtom()->id;
            if (leaf.kind != Atom::Kind::kVariable || leaf.id < first) return std::nullopt;
            return local[leaf.id - first];
          });
        });
      };
      Buffer source = stage_->buffer(access.tensor);
      const Type element = source.element;
      if (element.isInteger(1)) source.element = code().getI8Type();
      CodeBuilder::Values square;
      for (int64_t i = 0; i < side_; ++i)
        square.push_back(
            load(code(), source, source.offsetOf(positionAt(localAt(lane, i))), side_));
      side_* bytesOf(element) <= 16 ? transposeByZips(code(), square) : code().transpose(square);
      for (int64_t i = 0; i < side_; ++i)
        supply(code(), access.tensor, positionAt(localAt(i, lane)),
               code().wrap(square[i]).to(element));
    }
    for (int64_t i = 0; i < side_; ++i) {
      const Coordinates position = translate(localAt(i, lane), box_.origin);
      stage_->finish(translate(position, offset_), side_, stage_->read(tensor_, position, side_));
    }
  }

  StageEmitter* stage_;
  Value tensor_;
  Box box_;
  Coordinates offset_;
  /// One for each axis, numbered in order. The accesses are in terms of these.
  Coordinates variables_;
  SmallVector<Access> accesses_, turned_;
  /// The result's rows lie across, and those of the turned operands down.
  Run down_, across_;
  int64_t bytes_ = 0, side_ = 0;
  LoopNest loops_;
};

}  // namespace

std::optional<Nest> planTranspose(StageEmitter& stage, Value tensor, const Box& box,
                                  const Coordinates& offset) {
  // Each row of a tile has a copy of the maps' code, and beside many the loads cost little.
  constexpr int64_t kMostWork = 16;
  if (stage.stage().fusion().getOps<TransposeOp>().empty() || stage.stage().mapWork() > kMostWork)
    return std::nullopt;
  TransposeNest nest(stage, tensor, box, offset);
  if (!nest.plan()) return std::nullopt;
  return Nest{nest.units(),
              [nest](const Expr& begin, const Expr& end) mutable { nest.emit(begin, end); }};
}

}  // namespace heddle::cpu
