// Products of a few rows, which wait for their weights alone. A block takes a few columns, and
// each thread 16 bytes of each at a time. Codes become numbers in registers.

#include "compiler/dialects/cuda/dialect.h"
#include "compiler/gpu/kernels/gemm_tile.h"
#include "compiler/gpu/kernels/parts.h"
#include "compiler/nests/summation.h"

namespace heddle::gpu {

using namespace mlir;
using namespace graph;

namespace {

constexpr int64_t kColumnsInBlock = 4;
constexpr int64_t kMostRowsInBlock = 8;
constexpr int64_t kMostThreads = 256;
// With 64 bytes in flight for each, this many threads keep the memory busy.
constexpr int64_t kThreadsThatFill = 64 << 10;

// Converting an integer takes as long as eight other instructions. A code that is put into the
// mantissa of a power of two needs only that power subtracted.
constexpr int kMantissaBits = 23;
constexpr int kExponentOfUnits = 127 + kMantissaBits;

class GemvEmitter {
 public:
  explicit GemvEmitter(StageEmitter& stage)
      : stage_(&stage),
        op_(cast<GemvOp>(stage.stage().anchor())),
        accumulator_(accumulatorFor(elementOf(op_))),
        rows_(shapeOf(op_.getType())),
        columns_(rows_.pop_back_val()),
        batches_(ArrayRef(rows_).take_front(op_.getBatchRank())),
        depth_(shapeOf(op_.getInput()).back()),
        isPacked_(elementOf(op_.getWeights()).isInteger(32)),
        vector_(kCopyBytes / bytesOf(elementOf(op_.getWeights()))),
        vectors_(ceilDiv(depth_, vector_)) {
    rows_.erase(rows_.begin(), rows_.begin() + op_.getBatchRank());
    height_ = std::min(product(rows_).range().high, kMostRowsInBlock);
    tile_[kRows] = isPacked_ ? GemvOp::kCodesInWord : coveringSize(columns_, kColumnsInBlock);
    grid_ = {product(batches_), ceilDiv(columns_, tile_[kRows]), ceilDiv(product(rows_), height_)};
    const int64_t wanted = std::clamp<int64_t>(kThreadsThatFill / likelySize(product(grid_)),
                                               GpuTarget::kWarpThreads, kMostThreads);
    threads_ = coveringSize(vectors_, std::bit_floor<uint64_t>(wanted));
    // One vector of packed codes serves all the columns, so a thread takes several.
    const int64_t each = isPacked_ ? std::max<int64_t>(kColumnsInBlock / height_, 1) : 1;
    tile_[kColumns] = coveringSize(vectors_, threads_ * each);
  }

  Part plan() {
    return {product(grid_), [*this](const Expr& unit) mutable { emit(unit); },
            static_cast<int>(llvm::divideCeil(threads_, GpuTarget::kWarpThreads))};
  }

 private:
  TileBuilder& code() const { return stage_->code(); }

  Coordinates inBatch(const Expr& batch, ArrayRef<Expr> rest) const {
    Coordinates position = delinearize(batch, batches_);
    llvm::append_range(position, rest);
    return position;
  }

  /// A block's rows that lie beyond the last repeat it.
  Coordinates inRow(const Coordinates& at, int64_t row, const Expr& last) const {
    Coordinates position =
        inBatch(at[0], delinearize(min(at[2] * height_ + row, product(rows_) - 1), rows_));
    position.push_back(last);
    return position;
  }

  Scalar unpack(Scalar words) {
    const Expr lanes = code().span(kRows, 0, GemvOp::kCodesInWord, GemvOp::kCodesInWord);
    const auto [word, lane] = code().align(words, code().index(lanes).to(words.element()));
    if (!accumulator_.isFloat()) return ((word >> (lane * 4)) & 15) + op_.getOffset();
    // Four codes lie within reach of a mantissa, each with a power of two of its own.
    const Scalar shift = (lane & 3) * 4;
    const Scalar power = (kExponentOfUnits - shift) << kMantissaBits;
    const Scalar bits = ((word >> ((lane & 4) * 4)) & (15 << shift)) | power;
    return bits.bitcast(accumulator_) - (power.bitcast(accumulator_) - op_.getOffset());
  }

  Scalar widen(Scalar stored) {
    if (stored.isFloat()) return stored.to(accumulator_);
    if (!accumulator_.isFloat() || !stored.element().isInteger(8))
      return (stored.to(code().getI32Type()) + op_.getOffset()).to(accumulator_);
    const Scalar bits =
        stored.toUnsigned(code().getI32Type()) ^ (kExponentOfUnits << kMantissaBits | -INT8_MIN);
    return bits.bitcast(accumulator_) - ((1 << kMantissaBits) - INT8_MIN - op_.getOffset());
  }

  Scalar scalesOf(const Coordinates& at, const Expr& column, const Expr& step) {
    const Expr block = floorDiv(depth_, shapeOf(op_.getScales()).end()[-2]);
    const Expr vector = code().span(kColumns, step * tile_[kColumns], tile_[kColumns], vectors_);
    const Coordinates position =
        inBatch(at[0], {floorDiv(column, GemvOp::kCodesInWord), floorDiv(vector * vector_, block),
                        mod(column, GemvOp::kCodesInWord)});
    return stage_->read(op_.getScales(), position).to(accumulator_);
  }

  void emit(const Expr& unit) {
    const Coordinates at = delinearize(unit, grid_);
    const auto columnsUpTo = [&](const Expr& limit) {
      return code().span(kRows, at[1] * tile_[kRows], tile_[kRows], limit);
    };
    const Expr column = columnsUpTo(columns_);
    const TileShape terms = {tile_[kRows], tile_[kColumns] * vector_};
    const Scalar zero = code().constant(code().getZeroAttr(accumulator_));
    TileBuilder::Values sums(height_, code().spread(zero, tile_));
    const Expr steps = ceilDiv(vectors_, tile_[kColumns]);
    reductionLoops(
        code(), Combiner::Add, kReductionBlocks, steps, 1, sums, [&](ArrayRef<Expr> step) {
          const auto upTo = [&](const Expr& limit) {
            return code().span(kColumns, step[0] * terms[kColumns], terms[kColumns], limit);
          };
          const Scalar stored =
              stage_->read(op_.getWeights(),
                           inBatch(at[0], {isPacked_ ? at[1] : column, upTo(vectors_ * vector_)}));
          const Scalar weights = code().spread(isPacked_ ? unpack(stored) : widen(stored), terms);
          const Expr depth = upTo(depth_);
          for (auto [row, sum] : llvm::enumerate(sums)) {
            const Scalar input =
                stage_->read(op_.getInput(), inRow(at, row, depth)).to(accumulator_);
            const Scalar inside =
                code().spread(code().where(code().maskOf(depth), input, zero), terms);
            const Scalar part = code().sumRuns(weights * inside, vector_);
            sum = op_.getScales()
                      ? code().multiplyAdd(
                            part, scalesOf(at, columnsUpTo(grid_[1] * tile_[kRows]), step[0]),
                            code().wrap(sum))
                      : code().wrap(sum) + part;
          }
        });
    for (auto [row, sum] : llvm::enumerate(sums)) {
      stage_->finish(inRow(at, row, column), code().maskOf(column),
                     code().reduce(code().wrap(sum), kColumns, Combiner::Add));
    }
  }

  StageEmitter* stage_;
  GemvOp op_;
  Type accumulator_;
  Extents rows_;
  Expr columns_;
  Extents batches_;
  Expr depth_;
  bool isPacked_;
  int64_t vector_;  ///< The terms that a thread loads at once.
  Expr vectors_;
  int64_t height_ = 0;   ///< The rows of one block.
  TileShape tile_ = {};  ///< Columns of the result by vectors.
  int64_t threads_ = 0;
  Extents grid_;  ///< Batches, groups of columns and groups of rows.
};

}  // namespace

Part planGemv(StageEmitter& stage) { return GemvEmitter(stage).plan(); }

}  // namespace heddle::gpu
