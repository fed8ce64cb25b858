// mma.sync, wgmma and tcgen05.mma. Each instruction takes 32 bytes along K.

#include "compiler/dialects/tile/formats.h"
#include "compiler/gpu/layout/products.h"
#include "compiler/gpu/lower/shared_memory.h"

namespace heddle::gpu {

using namespace mlir;
using tile::BufferType;
using tile::elementBytes;
using tile::elementOf;
using tile::shapeOf;

namespace {

constexpr uint32_t kDepthBytes = 32;
constexpr uint32_t kMaxWidth = 256;
/// Of a tcgen05 instruction.
constexpr uint32_t kRows = 128;
/// In the upper half of a matrix descriptor for tcgen05.
constexpr uint32_t kDescriptorVersion = 1 << 14;

uint32_t depthOf(Value operand) { return kDepthBytes / elementBytes(operand.getType()); }

const char* typeName(Value operand, bool isUnsigned) {
  const Type element = elementOf(operand.getType());
  if (element.isInteger()) return isUnsigned ? "u8" : "s8";
  return element.isF32() ? "tf32" : element.isF16() ? "f16" : "bf16";
}

/// Such as "f32.f16.f16".
template <typename Op>
std::string typeNames(Op op) {
  if (const std::optional<tile::Formats> formats = tile::Formats::of(op))
    return fmt::format("f32.{}.{}", nameOf(formats->a).str(), nameOf(formats->b).str());
  return fmt::format("{}.{}.{}", elementOf(op.getType()).isF32() ? "f32" : "s32",
                     typeName(op.getA(), op.getUnsignedA()),
                     typeName(op.getB(), op.getUnsignedB()));
}

/// The positions along one dimension at which a thread's registers start a piece of `size`.
SmallVector<uint32_t> piecesOf(const RegisterLayout& layout, ArrayRef<int64_t> shape, int dimension,
                               uint32_t size) {
  const uint32_t positions =
      (layout.registerMask() & maskOf(shape, dimension)) / (dimension == 0 ? shape[1] : 1);
  const LinearMap starts = LinearMap::onto(positions & -size);
  return llvm::map_to_vector(llvm::seq(1U << starts.bits()), starts);
}

/// The registers of a piece of the accumulator with 16 rows, in the instructions' order.
SmallVector<uint32_t> sumRegisters(const RegisterLayout& layout, uint32_t columns, uint32_t row,
                                   uint32_t column, uint32_t width) {
  SmallVector<uint32_t> registers;
  for (uint32_t first = column; first < column + width; first += 8) {
    for (const uint32_t offset : {0U, 1U, 8 * columns, 8 * columns + 1})
      registers.push_back(layout.registerOf(row * columns + first + offset));
  }
  return registers;
}

/// An operand in registers.
class Fragments {
 public:
  Fragments(Emitter& e, Value operand, Side side)
      : e_(e), operand_(operand), side_(side), layout_(e.layoutOf(operand)) {
    auto read = operand.getDefiningOp<tile::ReadOp>();
    if (isPartOfDot(read)) shared_ = SharedTile::of(e, read.getBuffer());
    registers_ = shared_ ? Values(layout_.registerCount()) : e.elements(operand);
  }

  /// Makes sure of the elements from `k` to `k + depth`.
  void fetch(uint32_t k, uint32_t depth) {
    if (!shared_) return;
    const ArrayRef<int64_t> shape = shapeOf(operand_.getType());
    shared_->windowMask = indexOf(0, shape[side_ == Side::kA ? 1 : 0] - depth);
    shared_->window = indexOf(0, k);
    const uint32_t half = indexOf(0, depthOf(operand_) / 2);
    shared_->matrixOrder = {side_ == Side::kA ? indexOf(8, 0) : half, half};
    loadShared(e_, *shared_, layout_, elementOf(operand_.getType()), registers_);
  }

  /// The words for one instruction, at a row of A or a column of B.
  Values words(uint32_t position, uint32_t k) {
    const uint32_t depth = depthOf(operand_);
    Values elements;
    for (const uint32_t half : {k, k + depth / 2}) {
      for (uint32_t row = 0; row < (side_ == Side::kA ? 16 : 8); row += 8) {
        for (uint32_t i = 0; i < depth / 8; ++i)
          elements.push_back(registers_[layout_.registerOf(indexOf(position + row, half + i))]);
      }
    }
    return pack(e_, elements);
  }

 private:
  uint32_t indexOf(uint32_t position, uint32_t k) const {
    const uint32_t columns = shapeOf(operand_.getType())[1];
    return side_ == Side::kA ? position * columns + k : k * columns + position;
  }

  Emitter& e_;
  Value operand_;
  Side side_;
  RegisterLayout layout_;
  std::optional<SharedTile> shared_;
  Values registers_;
};

/// For tf32, `large` is rounded, and `small` is what the rounding lost.
struct Fragment {
  Values large;
  Values small;
};

Fragment fragmentOf(Emitter& e, Values words, bool isF32) {
  if (!isF32) return {std::move(words)};
  // Adding 0.35 to 0.7 of the last place, and truncating, is nearly as good as cvt.rna, which takes
  // twice the instructions.
  constexpr double kRounder = 1 + 0x1.6ap-12;
  constexpr int32_t kTf32Bits = -0x2000;
  Fragment fragment;
  for (const Value word : words) {
    const Scalar whole = e.wrap(word).bitcast(e.getF32Type());
    // The largest numbers would round up to infinity.
    const Scalar rounder =
        select(whole.apply<math::AbsFOp>() < 0x1.ffp127, whole.like(kRounder), whole.like(1));
    const Scalar raised = (whole * rounder).bitcast(e.getI32Type());
    const Scalar large = raised & kTf32Bits;
    fragment.large.push_back(large);
    // The tensor core does the truncating for this part.
    const Scalar small = (whole - large.bitcast(e.getF32Type())) * rounder;
    fragment.small.push_back(small.bitcast(e.getI32Type()));
  }
  return fragment;
}

void lowerDot(Emitter& e, tile::DotOp op) {
  const RegisterLayout layout = e.layoutOf(op);
  const ArrayRef<int64_t> shape = op.getType().getShape();
  const bool isF32 = elementOf(op.getA().getType()).isF32();
  const uint32_t depth = depthOf(op.getA());
  const uint32_t length = op.getA().getType().getDimSize(1);
  const std::string text =
      fmt::format("mma.sync.aligned.m16n8k{}.row.col.{}.{} {{{}}}, {{{}}}, {{{}}}, {{{}}};", depth,
                  typeNames(op), elementOf(op.getType()).isF32() ? "f32" : "s32",
                  placeholders(0, 4), placeholders(4, 4), placeholders(8, 2), placeholders(10, 4));
  const auto multiplyAdd = [&](const Values& a, const Values& b, const Values& sum) {
    return e.ptx(text, ValueRange(sum).getTypes(),
                 llvm::to_vector(llvm::concat<const Value>(a, b, sum)));
  };
  // Four tf32 products make one of f32. Tensor cores round their sums toward zero, so they sum
  // only a few terms, smallest first, and an ordinary addition does the rest.
  const auto addAccurately = [&](ArrayRef<Fragment> a, ArrayRef<Fragment> b, Values& sum) {
    Values part(4, e.constant(e.getF32FloatAttr(0)));
    for (const auto [x, y] : llvm::zip(a, b)) {
      // The usual three leave the first out, which shows where a sum cancels, as in a Fourier
      // transform.
      part = multiplyAdd(x.small, y.small, part);
      part = multiplyAdd(x.large, y.small, multiplyAdd(x.small, y.large, part));
    }
    // An infinite operand makes NaN of these terms. The large ones then decide alone.
    const Scalar lowest = e.constant(e.getF32FloatAttr(std::numeric_limits<float>::lowest()));
    for (Value& value : part) value = e.wrap(value).apply<arith::MaxNumFOp>(lowest);
    for (const auto [x, y] : llvm::zip(a, b)) part = multiplyAdd(x.large, y.large, part);
    for (const auto [total, value] : llvm::zip(sum, part)) total = e.wrap(total) + e.wrap(value);
  };

  Fragments left(e, op.getA(), Side::kA);
  Fragments right(e, op.getB(), Side::kB);
  Values sums = e.elements(op.getAccumulator());
  const SmallVector<uint32_t> columns = piecesOf(layout, shape, 1, 8);
  const bool isAccurate = isF32 && !op.getTf32();
  const uint32_t chunk = isAccurate ? std::min(2 * depth, length) : depth;
  for (uint32_t start = 0; start < length; start += chunk) {
    const auto fragmentsAt = [&](Fragments& operand, uint32_t position) {
      SmallVector<Fragment, 2> fragments;
      for (uint32_t k = start; k < start + chunk; k += depth)
        fragments.push_back(fragmentOf(e, operand.words(position, k), isF32));
      return fragments;
    };
    left.fetch(start, chunk);
    right.fetch(start, chunk);
    const auto bs =
        llvm::map_to_vector<0>(columns, [&](uint32_t n) { return fragmentsAt(right, n); });
    for (const uint32_t row : piecesOf(layout, shape, 0, 16)) {
      const auto a = fragmentsAt(left, row);
      for (const auto [column, b] : llvm::zip(columns, bs)) {
        const SmallVector<uint32_t> registers = sumRegisters(layout, shape[1], row, column, 8);
        Values sum = llvm::map_to_vector(registers, [&](uint32_t reg) { return sums[reg]; });
        if (isAccurate) {
          addAccurately(a, b, sum);
        } else {
          sum = multiplyAdd(a.front().large, b.front().large, sum);
        }
        for (const auto [reg, value] : llvm::zip(registers, sum)) sums[reg] = value;
      }
    }
  }
  e.define(op, sums);
}

/// An operand of wgmma or tcgen05.mma in shared or tensor memory.
class StoredMatrix {
 public:
  /// `warps` takes a warp's number to the first row of A, or column of B, that it reads.
  StoredMatrix(Emitter& e, Value buffer, Side side, const LinearMap& warps = {})
      : e_(e), first_(e.scalar(buffer)) {
    auto type = cast<BufferType>(buffer.getType());
    for (const int64_t step : type.stepsOf(side == Side::kA ? 0 : 1)) positions_.push_back(step);
    for (const int64_t step : type.stepsOf(side == Side::kA ? 1 : 0)) depths_.push_back(step);
    if (type.getInTensorMemory()) return;
    const MatrixLayout layout = *matrixLayoutOf(type, side);
    isTransposed_ = !layout.isKMajor;
    if (warps.mask() != 0) first_ = first_ + applyMap(warps.then(positions_), e.warpId());
    // The fields: address, leading and stride distances (all in 16 bytes), version, swizzle.
    const uint64_t narrowing = llvm::Log2_64(kLineBytes / type.getSwizzle());
    highWord_ = layout.strideBytes >> 4 | (e.target().hasTensorMemory() ? kDescriptorVersion : 0) |
                (narrowing + 1) << 30;
    first_ = ((first_ >> 4) & 0x3fff) + (layout.leadingBytes >> 4 << 16);
  }

  bool isTransposed() const { return isTransposed_; }

  /// A descriptor, or an address in tensor memory.
  Value at(uint32_t position, uint32_t k) const {
    const uint32_t offset = positions_(position) + depths_(k);
    if (!highWord_) return first_ + offset / 4;
    return e_.purePtx("mov.b64 $0, {$1, $2};", e_.getI64Type(),
                      {first_ + offset / 16, e_.i32(*highWord_)});
  }

 private:
  Emitter& e_;
  Scalar first_;
  LinearMap positions_;
  LinearMap depths_;
  std::optional<uint32_t> highWord_;
  bool isTransposed_ = false;
};

void lowerWgmma(Emitter& e, tile::WgmmaOp op) {
  const RegisterLayout layout = e.layoutOf(op);
  const ArrayRef<int64_t> shape = op.getType().getShape();
  const uint32_t depth = depthOf(op.getA());
  const uint32_t length = shapeOf(op.getA().getType())[1];
  // The first two bits of a warp's number place it inside its group of four.
  LinearMap groupRows({0, 0});
  LinearMap groupColumns({0, 0});
  for (const uint32_t distance : layout.threads.bases().drop_front(kLaneBits + 2)) {
    groupRows.push_back(distance / shape[1]);
    groupColumns.push_back(distance % shape[1]);
  }
  const uint32_t width =
      std::min<uint32_t>(shape[1] >> std::popcount(groupColumns.mask()), kMaxWidth);
  const SmallVector<uint32_t> rows = piecesOf(layout, shape, 0, 64);

  // Every register must be ready before the fence.
  std::optional<StoredMatrix> storedLeft;
  DenseMap<std::pair<uint32_t, uint32_t>, Values> fragments;
  if (isa<BufferType>(op.getA().getType())) {
    storedLeft.emplace(e, op.getA(), Side::kA, groupRows);
  } else {
    Fragments left(e, op.getA(), Side::kA);
    for (const uint32_t row : rows) {
      for (uint32_t k = 0; k < length; k += depth) {
        fragments[{row, k}] = e.ptxUpdating("", left.words(row, k), {});
      }
    }
  }
  const StoredMatrix right(e, op.getB(), Side::kB, groupColumns);
  const bool startsAtZero = isZero(op.getAccumulator());
  Values sums = e.elements(op.getAccumulator());
  if (!startsAtZero && !op.getAccumulator().getDefiningOp<tile::WgmmaOp>() &&
      !isa<BlockArgument>(op.getAccumulator()))
    sums = e.ptxUpdating("", sums, {});
  const Value accumulates = op.getAccumulate() ? e.scalar(op.getAccumulate()) : e.i1(true);

  const size_t count = width / 2;
  const size_t leftCount = storedLeft ? 1 : 4;
  const std::string leftText = placeholders(count, leftCount);
  std::string text =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{} {{{}}}, {}, {}", width, depth,
                  typeNames(op), placeholders(0, count),
                  storedLeft ? leftText : "{" + leftText + "}", placeholders(count + leftCount, 2));
  if (elementOf(op.getType()).isF32()) text += ", 1, 1";
  if (elementBytes(op.getA().getType()) == 2) {
    if (storedLeft) text += fmt::format(", {:d}", storedLeft->isTransposed());
    text += fmt::format(", {:d}", right.isTransposed());
  }
  text += ";";

  e.ptx("wgmma.fence.sync.aligned;", {}, {});
  for (uint32_t k = 0; k < length; k += depth) {
    for (const uint32_t row : rows) {
      for (const uint32_t column : piecesOf(layout, shape, 1, width)) {
        const bool overwrites = k == 0 && startsAtZero;
        Values operands = storedLeft ? Values{storedLeft->at(row, k)} : fragments[{row, k}];
        operands.push_back(right.at(column, k));
        operands.push_back(k != 0 || overwrites ? e.i1(!overwrites) : accumulates);
        const SmallVector<uint32_t> registers = sumRegisters(layout, shape[1], row, column, width);
        Values sum = llvm::map_to_vector(registers, [&](uint32_t reg) { return sums[reg]; });
        sum = overwrites ? e.ptx(text, ValueRange(sum).getTypes(), operands)
                         : e.ptxUpdating(text, sum, operands);
        for (const auto [reg, value] : llvm::zip(registers, sum)) sums[reg] = value;
      }
    }
  }
  e.ptx("wgmma.commit_group.sync.aligned;", {}, {});
  e.define(op, sums);
}

void lowerWgmmaWait(Emitter& e, tile::WgmmaWaitOp op) {
  Values all;
  for (const Value input : op.getInputs()) llvm::append_range(all, e.elements(input));
  // As operands of the wait, the registers cannot be read before it.
  all = e.ptxUpdating(fmt::format("wgmma.wait_group.sync.aligned {};", op.getPending()), all, {});
  ArrayRef<Value> rest = all;
  for (const Value result : op.getResults()) {
    const uint32_t count = e.layoutOf(result).registerCount();
    e.define(result, rest.take_front(count));
    rest = rest.drop_front(count);
  }
}

/// The modifier of a tcgen05.mma, and the fields of its descriptor that name types.
std::pair<StringRef, uint32_t> kindOf(tile::Tcgen05MmaOp op) {
  constexpr uint32_t kFloatSums = 1 << 4;
  constexpr uint32_t kIntegerSums = 2 << 4;
  constexpr uint32_t kPowerScales = 1 << 23;
  const auto sides = [](uint32_t a, uint32_t b) { return a << 7 | b << 10; };
  if (const std::optional<tile::Formats> formats = tile::Formats::of(op)) {
    const uint32_t bytes =
        sides(formats->a == tile::Format::kE5m2, formats->b == tile::Format::kE5m2);
    if (formats->block == 0) return {"f8f6f4", kFloatSums | bytes};
    if (formats->block == 16) return {"mxf4nvf4.block_scale.scale_vec::4X", sides(1, 1)};
    if (formats->a == tile::Format::kE2m1)
      return {"mxf4.block_scale.scale_vec::2X", kPowerScales | sides(1, 1)};
    return {"mxf8f6f4.block_scale.scale_vec::1X", kPowerScales | bytes};
  }
  const Type element = elementOf(op.getA().getType());
  if (element.isInteger())
    return {"i8", kIntegerSums | sides(!op.getUnsignedA(), !op.getUnsignedB())};
  if (element.isF32()) return {"tf32", kFloatSums | sides(2, 2)};
  return {"f16", kFloatSums | sides(element.isBF16(), element.isBF16())};
}

/// The column at which tensor memory holds the block of scales with this row and this scale of it.
uint32_t scaleColumn(BufferType scales, uint32_t row, uint32_t scale) {
  return (scale / 4 * scales.getShape()[0] + row) / kWarpLanes;
}

void lowerTcgen05Mma(Emitter& e, tile::Tcgen05MmaOp op) {
  const BufferType a = op.getA().getType();
  const ArrayRef<int64_t> shape = op.getAccumulator().getType().getShape();
  const uint32_t width = std::min<uint32_t>(shape[1], kMaxWidth);
  const StoredMatrix left(e, op.getA(), Side::kA);
  const StoredMatrix right(e, op.getB(), Side::kB);
  const StoredMatrix sums(e, op.getAccumulator(), Side::kA);
  const auto [kind, types] = kindOf(op);
  const uint32_t instruction = types | left.isTransposed() << 15 | right.isTransposed() << 16 |
                               width / 8 << 17 | kRows / 16 << 24;
  const OperandRange scales = op.getScales();
  const uint32_t bytesPerScale =
      scales.empty() ? 0 : a.getShape()[1] * tile::kScaleCopies / shapeOf(scales[0].getType())[1];
  const std::string text =
      fmt::format("tcgen05.mma.cta_group::1.kind::{} [$0], {}, $2, $3, {}$4;", kind.str(),
                  a.getInTensorMemory() ? "[$1]" : "$1", scales.empty() ? "" : "[$5], [$6], ");
  const Value accumulates = op.getAccumulate() ? e.scalar(op.getAccumulate()) : e.i1(true);
  e.when(e.electedThread(), [&] {
    e.ptx("tcgen05.fence::after_thread_sync;", {}, {});
    for (uint32_t row = 0; row < shape[0]; row += kRows) {
      for (uint32_t column = 0; column < shape[1]; column += width) {
        for (uint32_t k = 0; k < a.getShape()[1]; k += depthOf(op.getA())) {
          // The descriptor picks the first of the four scales in a word, for each side.
          const uint32_t scale = scales.empty() ? 0 : k / bytesPerScale;
          Values operands = {sums.at(row, column), left.at(row, k), right.at(column, k),
                             e.i32(instruction | scale % 4 << 29 | scale % 4 << 4),
                             k == 0 ? accumulates : e.i1(true)};
          for (const auto [buffer, first] : llvm::zip(scales, std::array{row, column})) {
            operands.push_back(e.scalar(buffer) +
                               scaleColumn(cast<BufferType>(buffer.getType()), first, scale));
          }
          e.ptx(text, {}, operands);
        }
      }
    }
  });
}

void copyMatrix(Emitter& e, tile::Tcgen05CopyOp op) {
  const ArrayRef<int64_t> shape = op.getFrom().getType().getShape();
  const StoredMatrix from(e, op.getFrom(), Side::kA);
  const StoredMatrix to(e, op.getTo(), Side::kA);
  for (uint32_t row = 0; row < shape[0]; row += kRows) {
    for (uint32_t k = 0; k < shape[1]; k += depthOf(op.getFrom()))
      e.ptx("tcgen05.cp.cta_group::1.128x256b [$0], $1;", {}, {to.at(row, k), from.at(row, k)});
  }
}

/// A block of scales is an unswizzled matrix of 32 rows of 16 bytes.
void copyScales(Emitter& e, tile::Tcgen05CopyOp op) {
  constexpr uint32_t kEightRows = 8 * 16;
  const BufferType from = op.getFrom().getType();
  const ArrayRef<int64_t> shape = from.getShape();
  const LinearMap offsets = addressMap(from);
  const Scalar first = (e.scalar(op.getFrom()) >> 4) & 0x3fff;
  for (uint32_t row = 0; row < shape[0]; row += kRows) {
    for (uint32_t scale = 0; scale < shape[1]; scale += 4) {
      const Value block = e.purePtx("mov.b64 $0, {$1, $2};", e.getI64Type(),
                                    {first + offsets(row * shape[1] + scale) / 16,
                                     e.i32(kEightRows >> 4 | kDescriptorVersion)});
      e.ptx("tcgen05.cp.cta_group::1.32x128b.warpx4 [$0], $1;", {},
            {e.scalar(op.getTo()) + scaleColumn(from, row, scale), block});
    }
  }
}

void lowerTcgen05Copy(Emitter& e, tile::Tcgen05CopyOp op) {
  e.when(e.electedThread(), [&] {
    e.ptx("tcgen05.fence::after_thread_sync;", {}, {});
    op.getScales() ? copyScales(e, op) : copyMatrix(e, op);
  });
}

/// The thread that started the products waits for them, on an mbarrier that lives only as long.
void lowerTcgen05Wait(Emitter& e, tile::Tcgen05WaitOp op) {
  const Value barrier = e.addressOf(op);
  e.when(e.electedThread(), [&] {
    e.ptx("mbarrier.init.shared::cta.b64 [$0], 1;", {}, barrier);
    e.ptx("fence.proxy.async.shared::cta;", {}, {});
    e.ptx("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$0];", {},
          barrier);
    e.ptx(
        "{\n\t.reg .pred done;\n\tagain:\n\t"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], 0;\n\t@!done bra again;\n\t}",
        {}, barrier);
    e.ptx("mbarrier.inval.shared::cta.b64 [$0];", {}, barrier);
    e.ptx("tcgen05.fence::before_thread_sync;", {}, {});
  });
  e.barrier();
}

}  // namespace

void addProductRules(Rules& rules) {
  rules.add(lowerDot);
  rules.add(lowerWgmma);
  rules.add(lowerWgmmaWait);
  rules.add(lowerTcgen05Mma);
  rules.add(lowerTcgen05Copy);
  rules.add(lowerTcgen05Wait);
}

}  // namespace heddle::gpu
