#include "compiler/gpu/layout/exchange.h"

#include "compiler/gpu/layout/passes.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

constexpr int64_t kMaxScratchBytes = 16 << 10;

bool suitsShuffles(const RegisterLayout& from, const RegisterLayout& to, int64_t elementBytes) {
  if (!from.warps().agreesWith(to.warps())) return false;
  if (from.lanes().agreesWith(to.lanes())) return true;
  // Every register that some lane wants is shuffled, and each lane then selects its own.
  const int choices = std::popcount(to.threads.mask() & from.registerMask());
  return (to.registerCount() << choices) <= 16 || (choices <= 1 && elementBytes >= 4);
}

/// The index bits that lie inside one access, finest first.
SmallVector<uint32_t> chooseVector(const RegisterLayout& from, const RegisterLayout& to,
                                   int64_t elementBytes) {
  SmallVector<uint32_t> vector;
  const auto take = [&](ArrayRef<uint32_t> bits, int64_t limit) {
    for (const uint32_t bit : bits) {
      if ((elementBytes << vector.size()) < limit && !llvm::is_contained(vector, bit))
        vector.push_back(bit);
    }
  };
  const LinearMap common = LinearMap::onto(from.registerMask() & to.registerMask());
  take(common.bases(), 4);
  // Where four lanes of one side hold what one thread of the other does, the first side moves whole
  // matrices and the second moves vectors.
  for (const auto [matrix, other] : {std::pair(&from, &to), std::pair(&to, &from)}) {
    const ArrayRef<uint32_t> quad = matrix->threads.bases().take_front(2);
    if (elementBytes << vector.size() == 4 && (quad[0] & other->registerMask()) != 0 &&
        (quad[1] & other->registerMask()) != 0)
      take(quad, kVectorBytes);
  }
  take(common.bases(), kVectorBytes);
  // A bank is a word wide.
  take(from.registers().bases(), 4);
  take(to.registers().bases(), 4);
  return vector;
}

uint32_t chooseRounds(const RegisterLayout& from, const RegisterLayout& to, uint32_t candidates,
                      int64_t& bytes) {
  uint32_t rounds = 0;
  // Every thread reads in every round. It is best if every thread also writes.
  for (const uint32_t writers : {from.registerMask(), from.warps().mask(), from.lanes().mask()}) {
    const LinearMap bits = LinearMap::onto(writers & to.registerMask() & candidates);
    for (const uint32_t bit : llvm::reverse(bits.bases())) {
      if (bytes <= kMaxScratchBytes) return rounds;
      rounds |= bit;
      bytes /= 2;
    }
  }
  return rounds;
}

int64_t exchangeBytes(const RegisterLayout& from, const RegisterLayout& to, TypeRange tiles) {
  int64_t bytes = 0;
  for (const Type type : tiles) {
    if (const auto plan = planExchange(from, to, tile::elementBytes(type)))
      bytes = std::max(bytes, plan->bytes);
  }
  return bytes;
}

}  // namespace

std::optional<SharedExchange> planExchange(const RegisterLayout& from, const RegisterLayout& to,
                                           int64_t elementBytes) {
  if (suitsShuffles(from, to, elementBytes)) return std::nullopt;
  SmallVector<uint32_t> addresses(from.bits);
  uint32_t unplaced = (1U << from.bits) - 1;
  uint32_t next = elementBytes;
  const auto place = [&](uint32_t bit, uint32_t twist = 0) {
    addresses[std::countr_zero(bit)] = next ^ twist;
    unplaced &= ~bit;
    next *= 2;
  };
  for (const uint32_t bit : chooseVector(from, to, elementBytes)) place(bit);

  SharedExchange plan;
  plan.bytes = elementBytes << from.bits;
  plan.roundMask = chooseRounds(from, to, unplaced, plan.bytes);
  unplaced &= ~plan.roundMask;

  // The first lanes on each side run together, so each side's must fall in different banks. The
  // writers' get the banks, and a readers' bit that is left over borrows a bank from a bit that
  // the readers do not vary.
  const size_t bankBits = llvm::Log2_64(kLineBytes / next);
  const auto firstLanes = [&](const RegisterLayout& layout) {
    SmallVector<uint32_t> bits;
    for (const uint32_t bit : layout.threads.bases().take_front(kLaneBits)) {
      if ((bit & unplaced) != 0 && bits.size() < bankBits) bits.push_back(bit);
    }
    return bits;
  };
  const SmallVector<uint32_t> readers = firstLanes(to);
  SmallVector<uint32_t> spareBanks;
  for (const uint32_t bit : firstLanes(from)) {
    if (!llvm::is_contained(readers, bit)) spareBanks.push_back(next);
    place(bit);
  }
  for (const uint32_t bit : readers) {
    if ((bit & unplaced) != 0)
      place(bit, next < kLineBytes || spareBanks.empty() ? 0 : spareBanks.pop_back_val());
  }
  while (unplaced != 0) place(unplaced & -unplaced);
  plan.addresses = LinearMap(addresses);
  return plan;
}

WarpGather gatherAcrossWarps(const RegisterLayout& layout, uint32_t dropped, uint32_t gathered) {
  const LinearMap kept = LinearMap::onto(((1U << layout.bits) - 1) & ~dropped);
  const LinearMap compress = kept.inverse(layout.bits);
  return {layout.through(compress, kept.bits()),
          {kept.bits(), layout.threads.masked(~gathered).then(compress)},
          compress};
}

RegisterLayout reducedLayout(const RegisterLayout& layout, uint32_t axisMask) {
  return gatherAcrossWarps(layout, axisMask, 0).from;
}

int64_t scratchBytesOf(Operation* op) {
  if (auto bytes = op->getAttrOfType<IntegerAttr>(tile::kScratchBytes)) return bytes.getInt();
  if (isa<tile::Tcgen05WaitOp>(op)) return sizeof(uint64_t);
  if (auto atomic = dyn_cast<tile::AtomicOp>(op); atomic && !atomic.use_empty()) {
    // One thread does each element, and tells those that hold copies of it.
    const RegisterLayout layout = RegisterLayout::of(atomic.getType(), tile::warpsOf(op));
    const bool hasCopies = layout.threads.ignoredBits() != 0;
    return hasCopies ? tile::elementBytes(atomic.getType()) << layout.bits : 0;
  }
  if (!isa<tile::ConvertLayoutOp, tile::ReduceOp, tile::ScanOp>(op)) return 0;
  const int warps = tile::warpsOf(op);
  const Type input = op->getOperand(0).getType();
  const RegisterLayout layout = RegisterLayout::of(input, warps);
  if (auto convert = dyn_cast<tile::ConvertLayoutOp>(op))
    return exchangeBytes(layout, RegisterLayout::of(convert.getType(), warps), input);

  const auto gatherBytes = [&](uint32_t dropped, uint32_t gathered) {
    const WarpGather gather = gatherAcrossWarps(layout, dropped, gathered);
    return exchangeBytes(gather.from, gather.to, op->getOperandTypes());
  };
  auto reduce = dyn_cast<tile::ReduceOp>(op);
  const uint32_t axis =
      maskOf(tile::shapeOf(input), reduce ? reduce.getAxis() : cast<tile::ScanOp>(op).getAxis());
  const uint32_t acrossWarps = axis & layout.warps().mask();
  if (reduce) return gatherBytes(axis & ~acrossWarps, acrossWarps);
  int64_t bytes = 0;
  const LinearMap steps = LinearMap::onto(acrossWarps);
  for (const uint32_t bit : steps.bases())
    bytes = std::max(bytes, gatherBytes(axis & (bit - 1), bit));
  return bytes;
}

}  // namespace heddle::gpu
