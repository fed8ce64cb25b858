// Shared and tensor memory.

#include "compiler/gpu/layout/products.h"
#include "compiler/gpu/lower/shared_memory.h"

namespace heddle::gpu {

using namespace mlir;
using tile::BufferType;
using tile::elementBytes;

namespace {

/// The address bits that a swizzle can change.
constexpr uint32_t kSwizzledBits = 0x70;
constexpr uint32_t kMaxTensorMemoryWords = 64;

/// What one instruction moves, and how its lanes give their addresses.
struct Transfer {
  LinearMap inside;  ///< The register bits, as index bits.
  LinearMap threads;
  bool isMatrix = false;
  bool transposes = false;

  std::string matrixSuffix(size_t words) const {
    return fmt::format(".sync.aligned.m8n8.x{}{}.shared.b16", words, transposes ? ".trans" : "");
  }
};

/// Whether these index bits, and no others, step through aligned runs of memory.
bool isRun(const LinearMap& addresses, ArrayRef<uint32_t> bits, uint32_t bytes) {
  for (const auto [position, bit] : llvm::enumerate(bits)) {
    if (addresses(bit) != bytes << position) return false;
  }
  const auto touchesRun = [&](uint32_t address) { return address % (bytes << bits.size()) != 0; };
  return llvm::count_if(addresses.bases(), touchesRun) == std::ssize(bits);
}

/// Each matrix has eight rows of 16 bytes, whose addresses eight lanes give. A lane holds a word of
/// one row or, transposed, an element from each of two.
std::optional<Transfer> planMatrices(const SharedTile& tile, const RegisterLayout& layout,
                                     const LinearMap& vector, uint32_t registers, uint32_t bytes) {
  const LinearMap& addresses = tile.addresses;
  const ArrayRef<uint32_t> lanes = layout.threads.bases().take_front(kLaneBits);
  if (llvm::is_contained(lanes, 0U)) return std::nullopt;
  SmallVector<uint32_t> row(vector.bases());
  llvm::append_range(row, lanes.take_front(2));
  Transfer transfer{vector, LinearMap(lanes.drop_front(2)), true};
  if (bytes << vector.bits() != 4 || !isRun(addresses, row, bytes)) {
    if (bytes != 2 || registers == 0 || !isRun(addresses, lanes.drop_front(2), bytes))
      return std::nullopt;
    const uint32_t pair = (lanes[0] / 2 & registers) != 0 ? lanes[0] / 2 : registers & -registers;
    transfer = {LinearMap(pair), LinearMap({pair, lanes[0], lanes[1]}), true, true};
  }
  for (const uint32_t wanted : tile.matrixOrder) {
    registers &= ~transfer.inside.mask();
    const uint32_t bit = (wanted & registers) != 0 ? wanted : registers & -registers;
    transfer.threads.push_back(bit);
    if (bit != 0) transfer.inside.push_back(bit);
  }
  if (!transfer.transposes && transfer.inside == vector) return std::nullopt;
  for (const uint32_t bit : layout.threads.bases().drop_front(kLaneBits))
    transfer.threads.push_back(bit);
  return transfer;
}

Transfer planTransfer(const SharedTile& tile, const RegisterLayout& layout, uint32_t bytes,
                      bool hasMatrices) {
  const uint32_t registers = layout.registerMask() & ~tile.windowMask;
  SmallVector<uint32_t> vector;
  while (bytes << vector.size() < kVectorBytes) {
    const ArrayRef<uint32_t> bases = tile.addresses.bases();
    vector.push_back(1U << (llvm::find(bases, bytes << vector.size()) - bases.begin()));
    if ((vector.back() & registers) != 0 && isRun(tile.addresses, vector, bytes)) continue;
    vector.pop_back();
    break;
  }
  if (hasMatrices && (tile.windowMask & layout.lanes().mask()) == 0) {
    if (auto matrices = planMatrices(tile, layout, LinearMap(vector), registers, bytes))
      return *matrices;
  }
  return {LinearMap(vector), layout.threads};
}

/// Calls `move` for each instruction, with its address and its registers.
void forEachTransfer(Emitter& e, const SharedTile& tile, const RegisterLayout& layout,
                     const Transfer& transfer,
                     function_ref<void(Value, uint32_t, ArrayRef<uint32_t>)> move) {
  SharedAddresses addresses(e, tile, transfer.threads);
  const LinearMap outside =
      LinearMap::onto(layout.registerMask() & ~transfer.inside.mask() & ~tile.windowMask);
  for (uint32_t step = 0; step < 1U << outside.bits(); ++step) {
    const uint32_t first = outside(step) | (tile.window & layout.registerMask());
    SmallVector<uint32_t> registers;
    for (uint32_t i = 0; i < 1U << transfer.inside.bits(); ++i)
      registers.push_back(layout.registerOf(first | transfer.inside(i)));
    const auto [address, offset] = addresses(first);
    move(address, offset, registers);
  }
}

/// The runs of words in which a thread moves its part of a tile in tensor memory.
class TensorRuns {
 public:
  TensorRuns(Emitter& e, Value buffer, const RegisterLayout& layout) {
    auto type = cast<BufferType>(buffer.getType());
    LinearMap addresses;
    for (const int64_t step : type.getSteps()) addresses.push_back(step / 4);
    const uint32_t perWord = 4 / elementBytes(type);
    const uint32_t columns =
        1U << std::popcount(layout.registerMask() & maskOf(type.getShape(), 1));
    words = std::min(columns / perWord, kMaxTensorMemoryWords);
    elements = words * perWord;
    const Scalar first = e.scalar(buffer) + applyMap(layout.warps().then(addresses), e.warpId());
    const LinearMap offsets = layout.registers().then(addresses);
    for (uint32_t reg = 0; reg < layout.registerCount(); reg += elements)
      starts.push_back(first + offsets(reg));
  }

  uint32_t words = 0;
  uint32_t elements = 0;
  Values starts;
};

void readTensorMemory(Emitter& e, tile::ReadOp op) {
  const TensorRuns runs(e, op.getBuffer(), e.layoutOf(op));
  const Type element = op.getType().getElementType();
  Values all;
  e.ptx("tcgen05.fence::after_thread_sync;", {}, {});
  for (const Value start : runs.starts) {
    const Values words =
        e.ptx(fmt::format("tcgen05.ld.sync.aligned.32x32b.x{}.b32 {{{}}}, [${}];\n\t"
                          "tcgen05.wait::ld.sync.aligned;",
                          runs.words, placeholders(0, runs.words), runs.words),
              wordTypes(element, runs.elements), start);
    llvm::append_range(all, unpack(e, words, element, runs.elements));
  }
  e.ptx("tcgen05.fence::before_thread_sync;", {}, {});
  e.define(op, all);
}

void writeTensorMemory(Emitter& e, tile::WriteOp op) {
  const RegisterLayout layout = e.layoutOf(op.getValue());
  const TensorRuns runs(e, op.getBuffer(), layout);
  const Values all = e.elements(op.getValue());
  const Value guard = e.ownsElements(layout);
  e.ptx("tcgen05.fence::after_thread_sync;", {}, {});
  for (const auto [run, start] : llvm::enumerate(runs.starts)) {
    Values operands = pack(e, ArrayRef(all).slice(run * runs.elements, runs.elements));
    operands.push_back(start);
    e.ptx(fmt::format("tcgen05.st.sync.aligned.32x32b.x{0}.b32 [${0}], {{{1}}};", runs.words,
                      placeholders(0, runs.words)),
          {}, operands, guard);
  }
  e.ptx("tcgen05.wait::st.sync.aligned;", {}, {});
  e.ptx("tcgen05.fence::before_thread_sync;", {}, {});
}

void lowerRead(Emitter& e, tile::ReadOp op) {
  if (op.getBuffer().getType().getInTensorMemory()) return readTensorMemory(e, op);
  if (isPartOfDot(op)) return;
  const RegisterLayout layout = e.layoutOf(op);
  Values registers(layout.registerCount());
  loadShared(e, SharedTile::of(e, op.getBuffer()), layout, op.getType().getElementType(),
             registers);
  e.define(op, registers);
}

void lowerWrite(Emitter& e, tile::WriteOp op) {
  const BufferType buffer = op.getBuffer().getType();
  if (buffer.getInTensorMemory()) return writeTensorMemory(e, op);
  const RegisterLayout layout = e.layoutOf(op.getValue());
  SharedTile tile = SharedTile::of(e, op.getBuffer());
  tile.windowMask = op.getValue().getType().getShape().back() - buffer.getShape().back();
  tile.window = op.getColumn();
  tile.addresses = LinearMap::onto(((1U << layout.bits) - 1) & ~tile.windowMask)
                       .inverse(layout.bits)
                       .then(tile.addresses);
  storeShared(e, tile, layout, [&](uint32_t reg) { return e.element(op.getValue(), reg); });
  if (isReadAsynchronously(tile::allocationOf(op.getBuffer())))
    e.ptx("fence.proxy.async.shared::cta;", {}, {});
}

void lowerSlot(Emitter& e, tile::SlotOp op) {
  const BufferType type = op.getType();
  const int64_t stride = type.slotBytes() / (type.getInTensorMemory() ? 4 : 1);
  e.define(op, (e.scalar(op.getRing()) + e.scalar(op.getIndex()) * stride).value());
}

}  // namespace

SharedTile SharedTile::of(Emitter& e, Value buffer) {
  auto type = cast<BufferType>(buffer.getType());
  const Scalar start = e.scalar(buffer);
  SharedTile tile{start, addressMap(type)};
  const int64_t allocated =
      cast<BufferType>(tile::allocationOf(buffer).getType()).getSteps().size();
  if (type.getSwizzle() != 0 && std::ssize(type.getSteps()) != allocated) {
    // A slice may start inside the swizzle's pattern.
    const int64_t pieces = type.getSwizzle() - 16;
    tile.base = start & ~pieces;
    tile.twist = (start ^ (start >> 3)) & pieces;
  }
  return tile;
}

SharedAddresses::SharedAddresses(Emitter& e, const SharedTile& tile, const LinearMap& threads)
    : tile_(tile),
      first_(e.ofThread(threads.then(tile.addresses))),
      varyingBits_(threads.then(tile.addresses).mask()) {
  if (!tile.twist) return;
  first_ = first_ ^ e.wrap(tile.twist);
  varyingBits_ |= kSwizzledBits;
}

std::pair<Value, uint32_t> SharedAddresses::operator()(uint32_t index) {
  // Exclusive or is addition for the bits that no thread's first address has.
  const uint32_t offset = tile_.addresses(index);
  Value& address = registers_[offset & varyingBits_];
  if (!address) address = Scalar(first_.builder(), tile_.base) + (first_ ^ (offset & varyingBits_));
  return {address, offset & ~varyingBits_};
}

void storeShared(Emitter& e, const SharedTile& tile, const RegisterLayout& layout,
                 function_ref<Value(uint32_t)> element) {
  const Type type = element(layout.registerOf(tile.window)).getType();
  const Transfer transfer = planTransfer(tile, layout, elementBytes(type), e.target().hasTma());
  Value guard = e.ownsElements(layout);
  if (const LinearMap window = layout.threads.masked(tile.windowMask); window.mask() != 0)
    guard = e.both(guard, e.ofThread(window) == (tile.window & window.mask()));
  forEachTransfer(e, tile, layout, transfer, [&](Value address, uint32_t offset, auto registers) {
    Values operands = pack(e, llvm::map_to_vector(registers, element));
    const size_t words = operands.size();
    operands.push_back(address);
    const std::string name = transfer.isMatrix ? "stmatrix" + transfer.matrixSuffix(words)
                                               : "st.shared" + accessSuffix(type, registers.size());
    e.ptx(fmt::format("{} [${}+{}], {{{}}};", name, words, offset, placeholders(0, words)), {},
          operands, guard);
  });
}

void loadShared(Emitter& e, const SharedTile& tile, const RegisterLayout& layout, Type element,
                MutableArrayRef<Value> all) {
  const Transfer transfer = planTransfer(tile, layout, elementBytes(element), true);
  forEachTransfer(e, tile, layout, transfer, [&](Value address, uint32_t offset, auto registers) {
    const SmallVector<Type> types = wordTypes(element, registers.size());
    const std::string name = transfer.isMatrix
                                 ? "ldmatrix" + transfer.matrixSuffix(types.size())
                                 : "ld.shared" + accessSuffix(element, registers.size());
    const Values words = e.ptx(fmt::format("{} {{{}}}, [${}+{}];", name,
                                           placeholders(0, types.size()), types.size(), offset),
                               types, address);
    for (const auto [reg, value] :
         llvm::zip(registers, unpack(e, words, element, registers.size())))
      all[reg] = value;
  });
}

bool isReadAsynchronously(Value buffer) {
  return llvm::any_of(buffer.getUsers(), [&](Operation* user) {
    if (isMemoryEffectFree(user)) return llvm::any_of(user->getResults(), isReadAsynchronously);
    return isa<tile::WgmmaOp>(user) ||
           (!isa<tile::ReadOp>(user) && hasEffect<MemoryEffects::Read>(user, buffer));
  });
}

bool isPartOfDot(tile::ReadOp read) {
  if (!read || !read->hasOneUse() || read.getBuffer().getType().getInTensorMemory()) return false;
  Operation* next = read->getNextNode();
  while (isa<tile::ReadOp, tile::ReshapeOp, tile::TransposeOp, tile::SliceOp, tile::SlotOp>(next))
    next = next->getNextNode();
  const OpOperand& use = *read->use_begin();
  return use.getOwner() == next && isa<tile::DotOp>(next) &&
         read->use_begin()->getOperandNumber() < 2;
}

void addBufferRules(Rules& rules) {
  rules.add(+[](Emitter& e, tile::AllocOp op) { e.define(op, e.addressOf(op).value()); });
  rules.add(lowerSlot);
  rules.add(lowerRead);
  rules.add(lowerWrite);
}

}  // namespace heddle::gpu
