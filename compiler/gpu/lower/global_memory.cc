// Loads, stores, atomics and copies through a pointer and a tile of offsets.

#include "compiler/gpu/layout/exchange.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/lower/shared_memory.h"

namespace heddle::gpu {

using namespace mlir;
using tile::elementBytes;

namespace {

/// What fits the constant part of a machine instruction's address.
constexpr int64_t kMaxDisplacement = 1 << 23;

/// One thread's part of an access, as vectors.
class GlobalAccess {
 public:
  struct Vector {
    uint32_t index;  ///< Of its first element, less the thread's part.
    SmallVector<uint32_t> registers;
    Value address;
    int64_t displacement;
    Value mask;  ///< Null if there is none.
  };

  /// Skips the registers that differ from another only in the index bits of `repeated`.
  GlobalAccess(Emitter& e, Value base, Value offsets, Value mask, ArrayRef<uint32_t> vectorBits,
               uint32_t repeated = 0) {
    const RegisterLayout layout = e.layoutOf(offsets);
    const int64_t bytes = elementBytes(base.getType());
    const LinearMap inside(
        vectorBits.take_while([&](uint32_t bit) { return (bit & layout.registerMask()) != 0; }));
    const LinearMap outside = LinearMap::onto(layout.registerMask() & ~inside.mask() & ~repeated);
    const IndexFacts facts = e.facts()[offsets];
    DenseMap<uint32_t, Value> addresses;
    for (uint32_t step = 0; step < 1U << outside.bits(); ++step) {
      Vector& vector = vectors.emplace_back(Vector{outside(step)});
      for (uint32_t i = 0; i < 1U << inside.bits(); ++i)
        vector.registers.push_back(layout.registerOf(vector.index | inside(i)));
      // Vectors at a known distance share a register, and their offsets are never computed.
      uint32_t anchor = vector.index;
      for (const auto [bit, distance] : llvm::enumerate(facts.steps)) {
        if ((anchor >> bit & 1) == 0 || !distance ||
            std::abs(vector.displacement + *distance * bytes) >= kMaxDisplacement)
          continue;
        vector.displacement += *distance * bytes;
        anchor ^= 1U << bit;
      }
      Value& address = addresses[anchor];
      if (!address) {
        address = e.scalar(base) +
                  e.element(offsets, layout.registerOf(anchor)).to(e.getI64Type()) * bytes;
      }
      vector.address = address;
      if (mask)
        vector.mask =
            e.element(mask, layout.registerOf(vector.index & ~e.facts()[mask].constantBits()));
    }
  }

  SmallVector<Vector, 0> vectors;
};

bool isOnlyRead(Value pointer) {
  return llvm::all_of(pointer.getUsers(), [](Operation* user) {
    return isa<tile::AdvanceOp, tile::PointerCastOp>(user) ? isOnlyRead(user->getResult(0))
                                                           : isa<tile::LoadOp, tile::CopyOp>(user);
  });
}

/// What the kernel never writes can be loaded early, even before a store or a barrier. That
/// would also pass the wait for an overlapping kernel, which may still be writing it.
const char* loadName(Emitter& e, Value pointer) {
  const Value binding = bindingOf(pointer);
  return !e.launch().overlaps && binding && isOnlyRead(binding) ? "ld.global.nc" : "ld.global";
}

Values loadVector(Emitter& e, const GlobalAccess::Vector& vector, Value base, Value other) {
  const Type element = tile::elementOf(base.getType());
  const size_t count = vector.registers.size();
  const SmallVector<Type> types = wordTypes(element, count);
  const std::string text =
      fmt::format("{}{} {{{}}}, [${}+{}];", loadName(e, base), accessSuffix(element, count),
                  placeholders(0, types.size()), types.size(), vector.displacement);
  if (!vector.mask) return unpack(e, e.ptx(text, types, vector.address), element, count);
  Values defaults;
  for (const uint32_t reg : vector.registers)
    defaults.push_back(other ? e.element(other, reg) : e.constant(e.getZeroAttr(element)));
  return unpack(e, e.ptxUpdating(text, pack(e, defaults), vector.address, vector.mask), element,
                count);
}

void lowerLoad(Emitter& e, tile::LoadOp op) {
  const RegisterLayout layout = e.layoutOf(op);
  const uint32_t repeated = e.facts()[op].constantBits();
  const GlobalAccess access(e, op.getBase(), op.getOffsets(), op.getMask(),
                            e.facts().vectorBits(op.getBase(), op.getOffsets(), op.getMask()),
                            repeated);
  Values registers(layout.registerCount());
  for (const GlobalAccess::Vector& vector : access.vectors) {
    const Values loaded = loadVector(e, vector, op.getBase(), op.getOther());
    for (const auto [reg, value] : llvm::zip(vector.registers, loaded)) registers[reg] = value;
  }
  const uint32_t copies = layout.registerOf(repeated);
  for (const auto [reg, value] : llvm::enumerate(registers)) value = registers[reg & ~copies];
  e.define(op, registers);
}

void lowerStore(Emitter& e, tile::StoreOp op) {
  const GlobalAccess access(e, op.getBase(), op.getOffsets(), op.getMask(),
                            e.facts().vectorBits(op.getBase(), op.getOffsets(), op.getMask()));
  const Value owns = e.ownsElements(e.layoutOf(op.getValue()));
  for (const GlobalAccess::Vector& vector : access.vectors) {
    Values elements;
    for (const uint32_t reg : vector.registers) elements.push_back(e.element(op.getValue(), reg));
    Values operands = pack(e, elements);
    const size_t words = operands.size();
    operands.push_back(vector.address);
    e.ptx(fmt::format("st.global{} [${}+{}], {{{}}};",
                      accessSuffix(elements.front().getType(), elements.size()), words,
                      vector.displacement, placeholders(0, words)),
          {}, operands, e.both(owns, vector.mask));
  }
}

/// Such as "max.s32".
std::string atomicSuffix(tile::AtomicOp op) {
  const Type element = tile::elementOf(op.getType());
  const unsigned bits = element.getIntOrFloatBitWidth();
  StringRef kind = op.getKind();
  if (kind == "exchange") return fmt::format("{}.b{}", op.getExpected() ? "cas" : "exch", bits);
  if (element.isFloat())
    return fmt::format("add.{}{}f{}", bits == 16 ? "noftz." : "", element.isBF16() ? "b" : "",
                       bits);
  const char type = kind.consume_front("u") || kind == "add" ? 'u'
                    : kind == "min" || kind == "max"         ? 's'
                                                             : 'b';
  return fmt::format("{}.{}{}", kind.str(), type, bits);
}

/// Gives every thread the words that the owners of its elements hold.
void shareWithCopies(Emitter& e, tile::AtomicOp op, Value owns, Values& words) {
  const RegisterLayout layout = e.layoutOf(op);
  const int64_t bytes = elementBytes(op.getType());
  const Value first = e.addressOf(op) + e.ofThread(layout.threads) * bytes;
  const auto offsetOf = [&](uint32_t reg) { return layout.registers()(reg) * bytes; };
  for (const auto [reg, word] : llvm::enumerate(words))
    e.ptx(fmt::format("st.shared.b{} [$0+{}], $1;", 8 * bytes, offsetOf(reg)), {}, {first, word},
          owns);
  e.barrier();
  for (const auto [reg, word] : llvm::enumerate(words))
    word = e.ptx(fmt::format("ld.shared.b{} $0, [$1+{}];", 8 * bytes, offsetOf(reg)),
                 word.getType(), first)[0];
}

void lowerAtomic(Emitter& e, tile::AtomicOp op) {
  const Type element = tile::elementOf(op.getType());
  if (element.isBF16() && op.getKind() == "add" && !e.target().hasTma()) {
    e.fail() << "cannot add bf16 on " << e.target().name();
    return;
  }
  const GlobalAccess access(e, op.getBase(), op.getOffsets(), op.getMask(), {});
  const Value owns = e.ownsElements(e.layoutOf(op));
  const Value zero = e.constant(e.getZeroAttr(wordTypes(element, 1).front()));
  Values words(access.vectors.size());
  for (const GlobalAccess::Vector& vector : access.vectors) {
    const uint32_t reg = vector.registers.front();
    Values operands = {vector.address};
    for (const Value given : {Value(op.getExpected()), Value(op.getValue())}) {
      if (given) operands.append(pack(e, e.element(given, reg).value()));
    }
    const std::string text = fmt::format("atom.{}.{}.global.{} $0, [$1+{}], {};",
                                         op.getOrder().str(), op.getScope().str(), atomicSuffix(op),
                                         vector.displacement, placeholders(2, operands.size() - 1));
    words[reg] = e.ptxUpdating(text, zero, operands, e.both(owns, vector.mask)).front();
  }
  if (scratchBytesOf(op) != 0) shareWithCopies(e, op, owns, words);
  e.define(op, unpack(e, words, element, words.size()));
}

void lowerCopy(Emitter& e, tile::CopyOp op) {
  const tile::BufferType buffer = op.getBuffer().getType();
  const RegisterLayout layout = e.layoutOf(op.getOffsets());
  const GlobalAccess access(
      e, op.getBase(), op.getOffsets(), op.getMask(),
      e.facts().copyBits(op.getBase(), op.getOffsets(), op.getMask(), buffer));
  const SharedTile tile = SharedTile::of(e, op.getBuffer());
  const int64_t bytes = elementBytes(buffer) * access.vectors.front().registers.size();
  if (bytes < 4) {
    // cp.async moves nothing so small, and a copy may always finish early.
    explainAccess(op, "cp.async", kNoRunsToCopy);
    Values registers(layout.registerCount());
    for (const GlobalAccess::Vector& vector : access.vectors) {
      const Values loaded = loadVector(e, vector, op.getBase(), {});
      for (const auto [reg, value] : llvm::zip(vector.registers, loaded)) registers[reg] = value;
    }
    return storeShared(e, tile, layout, [&](uint32_t reg) { return registers[reg]; });
  }
  SharedAddresses addresses(e, tile, layout.threads);
  const Value owns = e.ownsElements(layout);
  for (const GlobalAccess::Vector& vector : access.vectors) {
    const auto [address, offset] = addresses(vector.index);
    Values operands = {address, vector.address};
    if (vector.mask) operands.push_back(select(e.wrap(vector.mask), e.i32(bytes), e.i32(0)));
    e.ptx(fmt::format("cp.async.{}.shared.global [$0+{}], [$1+{}], {}{};",
                      bytes == kVectorBytes ? "cg" : "ca", offset, vector.displacement, bytes,
                      vector.mask ? ", $2" : ""),
          {}, operands, owns);
  }
}

void lowerCopyWait(Emitter& e, tile::CopyWaitOp op) {
  e.ptx(fmt::format("cp.async.wait_group {};", op.getPending()), {}, {});
  const WalkResult search = e.kernel().walk([](tile::CopyOp copy) {
    return isReadAsynchronously(tile::allocationOf(copy.getBuffer())) ? WalkResult::interrupt()
                                                                      : WalkResult::advance();
  });
  if (search.wasInterrupted()) e.ptx("fence.proxy.async.shared::cta;", {}, {});
}

void lowerAdvance(Emitter& e, tile::AdvanceOp op) {
  const Scalar bytes = e.scalar(op.getOffset()).to(e.getI64Type()) * elementBytes(op.getType());
  e.define(op, (e.scalar(op.getBase()) + bytes).value());
}

}  // namespace

void addGlobalMemoryRules(Rules& rules) {
  rules.add(lowerAdvance);
  rules.add(
      +[](Emitter& e, tile::AddressOp op) { e.define(op, e.scalar(op.getPointer()).value()); });
  rules.add(lowerLoad);
  rules.add(lowerStore);
  rules.add(lowerAtomic);
  rules.add(
      +[](Emitter& e, tile::PointerCastOp op) { e.define(op, e.scalar(op.getInput()).value()); });
  rules.add(lowerCopy);
  rules.add(+[](Emitter& e, tile::CopyCommitOp) { e.ptx("cp.async.commit_group;", {}, {}); });
  rules.add(lowerCopyWait);
}

}  // namespace heddle::gpu
