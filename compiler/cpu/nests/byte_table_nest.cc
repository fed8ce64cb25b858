// Computes a function of a byte for all 256 values, and then looks the elements up with shuffles.

#include "compiler/cpu/nests/elementwise_nests.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

/// Fewer elements or operations do not repay the table.
constexpr int64_t kMinElements = 512;
constexpr int64_t kMinWork = 10;
/// A shuffle picks among 16 bytes, and gives 0 for a negative index.
constexpr int64_t kRowBytes = 16;
constexpr int64_t kRowsInHalf = 8;

Scalar shuffleBytes(CodeBuilder& code, Scalar row, Scalar indices) {
  const int64_t lanes = laneCount(row);
  return code.intrinsic(lanes == 64   ? "llvm.x86.avx512.pshuf.b.512"
                        : lanes == 32 ? "llvm.x86.avx2.pshuf.b"
                                      : "llvm.x86.ssse3.pshuf.b.128",
                        row.value().getType(), {row, indices});
}

/// Within each half of the table, a row is stored as its difference from the row before. So all the
/// rows up to a byte's own, for which its index is not yet negative, together give its entry.
Buffer makeTable(CodeBuilder& code, function_ref<Scalar(Scalar)> function) {
  const int64_t lanes = code.target().vectorBytes();
  const Buffer table = allocate(code, {2 * kRowsInHalf, lanes}, code.getI8Type());
  const auto counting = llvm::to_vector(llvm::seq<int8_t>(kRowBytes));
  const Scalar columns = code.wrap(arith::ConstantOp::create(
      code,
      DenseElementsAttr::get(VectorType::get({kRowBytes}, table.element), ArrayRef(counting))));
  CodeBuilder::Values before = {columns.like(0)};
  code.loop(0, 2 * kRowsInHalf, before, [&](const Expr& row) {
    const Scalar first = code.spread(code.index(row * kRowBytes).to(table.element), kRowBytes);
    const Scalar entries = function(first + columns);
    const Scalar difference =
        select(code.index(row) == kRowsInHalf, entries, entries ^ code.wrap(before[0]));
    for (int64_t copy = 0; copy < lanes; copy += kRowBytes)
      store(code, table, row * lanes + copy + laneOf(kRowBytes), kRowBytes, difference);
    before[0] = entries;
  });
  return table;
}

Scalar lookUp(CodeBuilder& code, const Buffer& table, Scalar bytes) {
  const int64_t lanes = laneCount(bytes);
  Scalar result = bytes.like(0);
  for (int64_t half = 0; half < 2; ++half) {
    Scalar index = half == 0 ? bytes : bytes ^ INT8_MIN;
    for (int64_t row = half * kRowsInHalf; row < (half + 1) * kRowsInHalf; ++row) {
      const Scalar entries = inOrder(load(code, table, row * lanes + laneOf(lanes), lanes));
      result = result ^ shuffleBytes(code, entries, index);
      index =
          code.intrinsic("llvm.ssub.sat", bytes.value().getType(), {index, index.like(kRowBytes)});
    }
  }
  return result;
}

}  // namespace

std::optional<Nest> planByteTable(StageEmitter& stage, Value tensor, const Box& box,
                                  const Coordinates& offset) {
  CodeBuilder& code = stage.code();
  const int64_t size = product(box.extents).asConstant().value_or(0);
  const auto isFunctionOfElements = [](Operation& op) {
    return isa<MapOp, ReshapeOp, YieldOp>(op);
  };
  if (!code.target().isX86() || !elementOf(tensor).isInteger(8) || size < kMinElements ||
      stage.stage().mapWork() < kMinWork ||
      !llvm::all_of(stage.stage().fusion().getOps(), isFunctionOfElements))
    return std::nullopt;
  const int64_t lanes = code.target().vectorBytes();
  const auto localAt = [=](const Expr& index) { return delinearize(index, box.extents); };
  const SmallVector<Access> accesses = accessesAt(
      stage, tensor, box, offset, localAt(code.freshVariable({0, size - lanes}) + laneOf(lanes)));
  if (accesses.size() != 2 || !llvm::all_of(accesses, [&](const Access& access) {
        return elementOf(access.tensor).isInteger(8) &&
               stage.offsetOf(access).slope(kLane) == Expr(1);
      }))
    return std::nullopt;

  const auto emit = [=, &stage, &code](const Expr& begin, const Expr& end) {
    const auto sourceAt = [&](const Expr& index) {
      return accessesAt(stage, tensor, box, offset, localAt(index)).front();
    };
    const Buffer table = makeTable(code, [&](Scalar bytes) {
      const Expr anywhere = code.freshVariable({0, size - kRowBytes}) + laneOf(kRowBytes);
      const Access source = sourceAt(anywhere);
      supply(code, source.tensor, source.position, bytes);
      return stage.read(tensor, translate(localAt(anywhere), box.origin), kRowBytes);
    });
    code.loop(begin, end, [&](const Expr& vector) {
      // The last vector overlaps its neighbour.
      const Expr start =
          code.bind(code.index(min(vector * lanes, size - lanes)), {0, size - lanes});
      const Access source = sourceAt(start + laneOf(lanes));
      stage.finish(translate(translate(localAt(start + laneOf(lanes)), box.origin), offset), lanes,
                   lookUp(code, table, stage.read(source.tensor, source.position, lanes)));
    });
  };
  return Nest{ceilDiv(size, lanes), emit};
}

}  // namespace heddle::cpu
