// The tcgen05 instructions, for one block at a time. Tensor memory has 128 rows, which the ISA
// calls lanes, and an address holds the row above the column.
#include <charconv>

#include "tests/emulator/decoder.h"
#include "tests/emulator/narrow_floats.h"
#include "tests/emulator/tensor_core.h"

namespace heddle::emulator {
namespace {

constexpr uint32_t kRows = TensorMemory::kRows;
constexpr uint32_t kColumns = TensorMemory::kColumns;
/// Every instruction covers the rows in such groups.
constexpr uint32_t kGroupRows = 16;

uint32_t* cellAt(Block& block, uint32_t row, uint32_t column) {
  return &block.tensorMemory.cells[column * kRows + row];
}

/// Checks and records an access to one column of a group of rows.
void touch(const Step& s, uint32_t row, uint32_t column, Access access) {
  TensorMemory& memory = s.block().tensorMemory;
  auto after = memory.allocations.upper_bound(column);
  if (after == memory.allocations.begin() ||
      column - std::prev(after)->first >= std::prev(after)->second) {
    fail(Code::kIllegalAddress, "out of bounds: column {} of tensor memory is not allocated",
         column);
  }
  access.parts = 0xffff;
  // Tensor memory has no proxies.
  access.flags &= ~Access::kAsyncProxy;
  if (auto conflict =
          memory.shadow.record((column * kRows + row) / kGroupRows, access, s.warp.clock)) {
    s.cluster().report(*conflict, access, "tensor memory",
                       fmt::format("lane {}, column {} of {}", row, column, s.block().name()));
  }
}

uint32_t columnCount(const Step& s) {
  uint32_t count = s.uniform(s.in(1), "the number of columns");
  if (count < 32 || count > kColumns || !std::has_single_bit(count)) {
    misuse("{} columns are not a power of two from 32 to 512", count);
  }
  return count;
}

Flow allocate(Step& s, Space space) {
  TensorMemory& memory = s.block().tensorMemory;
  uint32_t count = columnCount(s);
  if (memory.relinquished) misuse("the block has given up its right to allocate");
  if (count > memory.lastAllocation) misuse("an allocation is larger than the one before it");
  if (memory.cells.empty()) {
    memory.cells.resize(size_t{kRows} * kColumns);
    memory.shadow.reset(memory.cells.size() / kGroupRows);
  }
  // From the top, as if another block had come first, so that code must use the address it gets.
  uint32_t end = kColumns;
  for (auto taken = memory.allocations.rbegin(); taken != memory.allocations.rend(); ++taken) {
    if (end - (taken->first + taken->second) >= count) break;
    end = taken->first;
  }
  if (end < count)
    return s.blocked([&] { return fmt::format("{} columns of tensor memory", count); });
  uint32_t first = end - count;
  memory.allocations[first] = memory.lastAllocation = count;
  poison(cellAt(s.block(), 0, first), sizeof(uint32_t) * kRows * count);
  Place place = s.resolve(space, s.uniform(s.in64(0), "the address"), 4, 4, 0);
  // Triton lets a bulk copy overwrite the result without a proxy fence.
  s.touch(place, 4, s.access(Access::kWrite | Access::kAsyncProxy));
  std::memcpy(place.data, &first, 4);
  return Flow::kSynchronized;
}

Flow deallocate(Step& s) {
  TensorMemory& memory = s.block().tensorMemory;
  uint32_t first = s.uniform(s.in(0), "the address"), count = columnCount(s);
  auto found = memory.allocations.find(first);
  if (found == memory.allocations.end() || found->second != count) {
    misuse("there is no allocation of {} columns at {:#x}", count, first);
  }
  for (uint32_t column = first; column < first + count; ++column) {
    for (uint32_t row = 0; row < kRows; row += kGroupRows)
      touch(s, row, column, s.access(Access::kWrite));
  }
  memory.allocations.erase(found);
  ++s.cluster().events;
  return Flow::kSynchronized;
}

struct Cell {
  uint32_t row;
  uint32_t column;
};

/// The shape of a tcgen05.ld or tcgen05.st.
struct Shape {
  enum Kind : uint8_t { k32x32, k16x64, k16x128, k16x256, k16x32Twice };

  /// The cell of register `index` in a lane, for the first of the two accesses if there are two.
  Cell cellOf(uint32_t lane, uint32_t index) const {
    switch (kind) {
      case k32x32:
        return {lane, index};
      case k16x64:
        return {lane / 4 + lane % 2 * 8, index * 2 + lane / 2 % 2};
      case k16x128:
        return {lane / 4 + index % 2 * 8, index / 2 * 4 + lane % 4};
      case k16x256:
        return {lane / 4 + index / 2 % 2 * 8, index / 4 * 8 + lane % 4 * 2 + index % 2};
      default:
        return {lane % 16, index};
    }
  }
  uint32_t rows() const { return kind == k32x32 ? 32 : 16; }

  Kind kind;
  uint32_t registers;
  uint32_t secondOffset;
  bool packs;  ///< A register holds the low halves of two neighbouring columns.
};

Flow moveRegisters(Step& s, const Shape& shape, bool loads) {
  uint32_t address = s.uniform(s.in(0), "the address");
  const Cell base{address >> 16, address & 0xffff};
  uint32_t quarter = s.warp.index % 4 * 32;
  if (base.row < quarter || base.row + shape.rows() > quarter + 32) {
    fail(Code::kIllegalAddress,
         "out of bounds: this warp reaches lanes {} to {} of tensor memory, not {}", quarter,
         quarter + 31, base.row);
  }
  if (base.row % kGroupRows)
    fail(Code::kMisalignedAddress, "misaligned: it starts at lane {}", base.row);
  Queue& queue = s.warp.queue(loads ? Queue::kTensorLoads : Queue::kTensorStores, 0);
  ++queue.issued;
  Access access = s.access(queue, loads ? Access::kRead : Access::kWrite);
  bool twice = shape.kind == Shape::k16x32Twice;
  uint32_t pitch = shape.packs ? 2 : 1;
  for (uint32_t column = 0; column < pitch * (shape.cellOf(31, shape.registers - 1).column + 1);
       ++column) {
    touch(s, base.row, base.column + column, access);
    if (shape.rows() == 32) touch(s, base.row + kGroupRows, base.column + column, access);
    if (twice && shape.secondOffset)
      touch(s, base.row, base.column + shape.secondOffset + column, access);
  }
  for (uint32_t index = 0; index < shape.registers; ++index) {
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      Cell cell = shape.cellOf(lane, index);
      uint32_t shift = twice && lane >= 16 ? shape.secondOffset : 0;
      uint32_t* at =
          cellAt(s.block(), base.row + cell.row, base.column + shift + pitch * cell.column);
      if (loads) {
        s.out(index)[lane] = shape.packs ? (at[0] & 0xffff) | at[kRows] << 16 : *at;
      } else if (uint32_t value = s.in(1 + index)[lane]; shape.packs) {
        at[0] = value & 0xffff;
        at[kRows] = value >> 16;
      } else {
        *at = value;
      }
    }
  }
  return Flow::kNext;
}

void loadOrStore(Decoder& d, bool loads) {
  Decoder::Names names = {"32x32b", "16x64b", "16x128b", "16x256b", "16x32bx2"};
  Shape shape{static_cast<Shape::Kind>(std::ranges::find(names, d.takeOne(names)) - names.begin())};
  std::string_view repeats = d.takeOne({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  std::from_chars(repeats.data() + 1, repeats.data() + repeats.size(), shape.registers);
  shape.registers *= shape.kind == Shape::k16x128 ? 2 : shape.kind == Shape::k16x256 ? 4 : 1;
  shape.packs = d.take(loads ? "pack::16b" : "unpack::16b");
  d.takeOne({"b32"});
  bool twice = shape.kind == Shape::k16x32Twice;
  if (twice) shape.secondOffset = d.integer(loads ? 2 : 1);
  size_t values = loads ? 0 : 1 + twice;
  if (d.elements(values).size() != shape.registers)
    d.reject("it needs {} registers", shape.registers);
  std::vector<Slot> inputs = loads ? std::vector<Slot>() : d.readAll(values, kB32);
  inputs.insert(inputs.begin(), d.resize(d.address(loads ? 1 : 0), Width::kWord, false));
  d.act({loads ? d.outputAll(0, kB32) : std::vector<Slot>(), inputs,
         [=](Step& s) { return moveRegisters(s, shape, loads); }, Company::kFullWarp});
}

/// What the modifiers of a tcgen05.mma say.
struct ProductKind {
  bool isScaled() const { return scales != 0; }
  bool hasNibbles() const { return name.starts_with("mxf4"); }

  std::string name;
  uint32_t scales = 0;  ///< For each row of a side.
  bool leftIsShared = true;
};

/// An instruction descriptor.
struct TensorProduct {
  TensorProduct(uint32_t bits, const ProductKind& kind)
      : kind(kind),
        bits(bits),
        rows((bits >> 24 & 31) << 4),
        columns((bits >> 17 & 63) << 3),
        negates((bits >> 13 ^ bits >> 14) & 1),
        transposesA(bits >> 15 & 1),
        transposesB(bits >> 16 & 1),
        left(inputType(bits >> 7 & 7)),
        right(inputType(bits >> 10 & 7)) {
    uint32_t result = kind.isScaled() ? 1 : bits >> 4 & 3;
    bool integers = kind.name == "i8";
    check(integers ? result == 2 : result == 1 || (result == 0 && (left == kF16 || left.bits == 8)),
          "the wrong result type");
    how = {integers ? kS32 : result == 1 ? kF32 : kF16, true, (bits >> 3 & 1) != 0};
    check(left.bits == 8 || left == right, "two input types");
    check((bits & (kind.isScaled() ? 0x87000047 : 0xe0800047)) == 0,
          "sparsity, a shift, or a reserved bit");
    check(integers ? (bits >> 13 & 3) == 0 : !how.saturates, "a flag that its kind lacks");
    check(rows == 128 || (rows == 64 && !kind.isScaled()), "an M that its kind lacks");
    bool coarse = (integers && columns > 32) || (right.bits == 8 && transposesB);
    check(columns > 0 && columns <= 256 && columns % (coarse ? 16 : 8) == 0,
          "an N that there is not");
    check(left != kTF32 || !(transposesA || transposesB), "transposed tf32, which is not emulated");
    check(!kind.hasNibbles() || !(transposesA || transposesB), "transposed e2m1");
    if (!kind.isScaled()) return;
    check(hasPowerScales() || kind.scales == 4, "scales of e4m3 for blocks of 32");
    check(firstScale(0) % kind.scales == 0 && firstScale(1) % kind.scales == 0,
          "scales that do not start at a multiple of their number");
  }

  void check(bool holds, const char* what) const {
    if (!holds) misuse("the instruction descriptor {:#010x} has {}", bits, what);
  }

  /// Pairs of e2m1 count as unsigned bytes.
  Type inputType(uint32_t code) const {
    check(kind.name == "tf32" ? code == 2
          : kind.hasNibbles() ? code == 1
                              : code <= 1,
          "an input type that its kind lacks, or that is not emulated");
    if (kind.hasNibbles()) return {Type::kUnsigned, 8};
    if (kind.name == "i8") return {code ? Type::kSigned : Type::kUnsigned, 8};
    if (kind.name.ends_with("f8f6f4")) return code == 0 ? kE4M3 : kE5M2;
    return code == 0 ? kF16 : code == 1 ? kBF16 : kTF32;
  }

  bool hasPowerScales() const { return bits >> 23 & 1; }
  /// Which byte of a word of scales a side starts at.
  uint32_t firstScale(int side) const { return bits >> (side == 0 ? 29 : 4) & 3; }

  /// A word holds the scales of one row or column, and a column of tensor memory those of 32. Each
  /// quarter of the sums reads them in its own lanes, so all four must agree.
  void scale(Block& block, Factor& factor, int side, uint32_t column) const {
    for (uint32_t index = 0; index < factor.extent; ++index) {
      const uint32_t* word = cellAt(block, index % 32, column + index / 32);
      for (uint32_t k = 0; k < factor.depth; ++k) {
        const uint32_t shift = 8 * (firstScale(side) + k * kind.scales / factor.depth);
        const uint8_t code = *word >> shift;
        for (uint32_t quarter = 32; quarter < kRows; quarter += 32) {
          if (uint8_t(word[quarter] >> shift) != code)
            misuse("the quarters of tensor memory hold different scales in column {}",
                   column + index / 32);
        }
        factor.values[k * factor.extent + index] *=
            hasPowerScales() ? fromE8M0(code) : fromE4M3(code & 0x7f);
      }
    }
  }

  /// With M = 64, each warp's quarter of tensor memory holds 16 of the rows.
  uint32_t rowOf(uint32_t m) const { return rows == 128 ? m : m / 16 * 32 + m % 16; }

  Cell cellOf(uint32_t address) const {
    uint32_t row = address >> 16;
    if (row != 0 && (row != 16 || rows == 128)) {
      fail(Code::kMisalignedAddress, "misaligned: a matrix of {} rows starts at lane {}", rows,
           row);
    }
    return {row, address & 0xffff};
  }

  void touchColumns(const Step& s, Cell base, uint32_t count, const Access& access) const {
    for (uint32_t column = base.column; column < base.column + count; ++column) {
      for (uint32_t m = 0; m < rows; m += kGroupRows) touch(s, base.row + rowOf(m), column, access);
    }
  }

  Factor readLeft(Block& block, Cell base) const {
    Factor factor(left, rows, kDepthBytes * 8 / left.bits);
    for (uint32_t word = 0; word < kDepthBytes / 4; ++word) {
      for (uint32_t m = 0; m < rows; m += kGroupRows) {
        factor.setWords<1>(m, word * 32 / left.bits,
                           cellAt(block, base.row + rowOf(m), base.column + word), kGroupRows);
      }
    }
    return factor;
  }

  void run(Block& block, Factor a, Factor b, Cell base, std::array<uint32_t, 2> scales) const {
    for (int side = 0; side < 2 && kind.isScaled(); ++side) {
      Factor& factor = side == 0 ? a : b;
      if (kind.hasNibbles()) factor = factor.unpacked();
      scale(block, factor, side, scales[side]);
    }
    if (negates) a.negate();
    uint32_t* sums = cellAt(block, base.row, base.column);
    if (rows == 128) return accumulate(b, a, how, sums, kRows);
    std::vector<uint32_t> dense(size_t{rows} * columns);
    auto cellOfDense = [&](size_t i) -> uint32_t& {
      return sums[i / rows * kRows + rowOf(i % rows)];
    };
    for (size_t i = 0; i < dense.size(); ++i) dense[i] = cellOfDense(i);
    accumulate(b, a, how, dense.data(), rows);
    for (size_t i = 0; i < dense.size(); ++i) cellOfDense(i) = dense[i];
  }

  ProductKind kind;
  uint32_t bits;
  uint32_t rows;
  uint32_t columns;
  bool negates;
  bool transposesA;
  bool transposesB;
  Type left;
  Type right;
  Accumulation how;
};

SharedMatrix matrixOf(uint64_t descriptor, bool transposed) {
  uint32_t mode = descriptor >> 61;
  if ((descriptor >> 46 & 7) != 1 || (descriptor >> 52 & 0x1ff) != 0) {
    misuse("the matrix descriptor {:#018x} has the wrong fixed bits", descriptor);
  }
  if (mode % 2) misuse("the matrix descriptor has swizzle mode {}, which is not emulated", mode);
  return {descriptor, mode == 0 ? 16 : 256u >> mode / 2, transposed};
}

enum ProductInput : uint8_t { kSums, kLeft, kRight, kDescriptor, kAdds, kScalesOrDisabledLanes };

void issueProduct(const Step& s, int lane, const ProductKind& kind) {
  for (size_t i = kScalesOrDisabledLanes; i < s.action.inputs.size() && !kind.isScaled(); ++i) {
    if (s.in(i)[lane]) misuse("disabled output lanes are not emulated");
  }
  TensorProduct product(s.in(kDescriptor)[lane], kind);
  product.how.adds = s.holds(kAdds, lane);
  Queue& queue = s.warp.queue(Queue::kTensorCore, lane);
  ++queue.issued;
  Access access = s.access(queue, Access::kAsyncProxy | Access::kInOrder);
  const Cell sums = product.cellOf(s.in64(kSums)[lane]);
  SharedMatrix right = matrixOf(s.in64(kRight)[lane], product.transposesB);
  right.touch(s, product.right, 0, product.columns, access);
  std::function<Factor(Block&)> readLeft;
  if (kind.leftIsShared) {
    SharedMatrix left = matrixOf(s.in64(kLeft)[lane], product.transposesA);
    left.touch(s, product.left, 0, product.rows, access);
    readLeft = [=](Block& block) { return left.read(block, product.left, 0, product.rows); };
  } else {
    Cell left = product.cellOf(s.in64(kLeft)[lane]);
    if (product.transposesA) misuse("a matrix in tensor memory cannot be transposed");
    if (left.row != sums.row) misuse("A starts at lane {}, and D at lane {}", left.row, sums.row);
    product.touchColumns(s, left, kDepthBytes / 4, access);
    readLeft = [=](Block& block) { return product.readLeft(block, left); };
  }
  std::array<uint32_t, 2> scales{};
  for (int side = 0; side < 2 && kind.isScaled(); ++side) {
    const Cell first = product.cellOf(s.in64(kScalesOrDisabledLanes + side)[lane]);
    product.touchColumns(s, first, ((side == 0 ? product.rows : product.columns) + 31) / 32,
                         access);
    scales[side] = first.column;
  }
  access.flags |= Access::kWrite;
  product.touchColumns(s, sums, product.columns, access);
  queue.effects.emplace_back(queue.issued, [=, &block = s.block()] {
    product.run(block, readLeft(block), right.read(block, product.right, 0, product.columns), sums,
                scales);
  });
}

ProductKind takeKind(Decoder& d) {
  ProductKind kind{std::string(d.takeOne({"kind::f16", "kind::tf32", "kind::i8", "kind::f8f6f4",
                                          "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"})
                                   .substr(6))};
  kind.leftIsShared = d.operand(1).kind != Operand::kAddress;
  if (!kind.name.starts_with("mx")) return kind;
  d.takeOne({"block_scale"});
  const uint32_t usual = kind.hasNibbles() ? 2 : 1;
  const std::string_view size =
      d.takeAny({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block32", "block16"});
  kind.scales = size.ends_with('X') ? size[size.size() - 2] - '0' : size == "block16" ? 4 : usual;
  if (kind.scales != usual && (kind.scales != 4 || kind.name != "mxf4nvf4"))
    d.reject("its kind has no such number of scales");
  return kind;
}

void multiplyTiles(Decoder& d) {
  const ProductKind kind = takeKind(d);
  d.takePrefixed("collector::a::");
  const bool masked = d.operand(4).kind == Operand::kList;
  const size_t adds = kind.isScaled() ? 6 : 4 + masked;
  if (d.operandCount() != adds + 1) d.reject("a scale for the accumulator is not emulated");
  std::vector<Slot> inputs = {d.address(0), kind.leftIsShared ? d.read(1, kB64) : d.address(1),
                              d.read(2, kB64), d.read(3, kB32), d.read(adds, kPred)};
  if (kind.isScaled()) inputs.insert(inputs.end(), {d.address(4), d.address(5)});
  for (Slot mask : masked ? d.readAll(4, kB32) : std::vector<Slot>()) inputs.push_back(mask);
  d.act({{}, inputs, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) issueProduct(s, lane, kind);
           return Flow::kNext;
         }});
}

/// Copies `rows` rows of `chunks` times 16 bytes. With 32 rows, each quarter of the lanes gets
/// them.
void issueCopy(const Step& s, int lane, uint32_t rows, uint32_t chunks) {
  const uint32_t first = s.in64(0)[lane];
  if (first >> 16)
    fail(Code::kMisalignedAddress, "misaligned: a copy starts at lane {}", first >> 16);
  const SharedMatrix from = matrixOf(s.in64(1)[lane], false);
  Queue& queue = s.warp.queue(Queue::kTensorCore, lane);
  ++queue.issued;
  Access access = s.access(queue, Access::kAsyncProxy | Access::kInOrder);
  for (uint32_t piece = 0; piece < rows * chunks; ++piece) {
    const uint32_t offset = from.chunkAt(piece / chunks, piece % chunks);
    s.block().sharedAt(offset, 16);
    s.block().touch(offset, 16, access, s.warp.clock);
  }
  access.flags |= Access::kWrite;
  for (uint32_t column = first; column < first + 4 * chunks; ++column) {
    for (uint32_t row = 0; row < kRows; row += kGroupRows) touch(s, row, column, access);
  }
  queue.effects.emplace_back(queue.issued, [=, &block = s.block()] {
    for (uint32_t row = 0; row < kRows; ++row) {
      for (uint32_t word = 0; word < 4 * chunks; ++word) {
        std::memcpy(cellAt(block, row, first + word),
                    &block.shared[from.chunkAt(row % rows, word / 4) + word % 4 * 4], 4);
      }
    }
  });
}

void copyFromShared(Decoder& d) {
  const std::string_view shape = d.takeOne({"128x256b", "128x128b", "32x128b"});
  const uint32_t rows = shape == "32x128b" ? 32 : kRows, chunks = shape == "128x256b" ? 2 : 1;
  if (rows == 32) d.takeOne({"warpx4"});
  d.act({{}, {d.address(0), d.read(1, kB64)}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) issueCopy(s, lane, rows, chunks);
           return Flow::kNext;
         }});
}

void commit(Decoder& d) {
  for (auto required : {"mbarrier::arrive::one", "b64"}) d.takeOne({required});
  Space space = d.takeSpace();
  d.act({{}, {d.address(0), d.readMulticast(1)}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             s.arriveAfter(s.warp.queue(Queue::kTensorCore, lane),
                           s.multicast(s.mbarrier(space, s.in64(0)[lane]), s.in(1)[lane]));
           }
           s.warp.tick();
           return Flow::kSynchronized;
         }});
}

void tcgen05(Decoder& d) {
  d.require({100, true});
  std::string_view form =
      d.takeOne({"alloc", "dealloc", "relinquish_alloc_permit", "ld", "st", "wait::ld", "wait::st",
                 "mma", "cp", "commit", "fence::before_thread_sync", "fence::after_thread_sync"});
  d.ignore({"cta_group::1"});
  if (form.starts_with("fence")) return;
  if (form == "mma") return multiplyTiles(d);
  if (form == "cp") return copyFromShared(d);
  if (form == "commit") return commit(d);
  for (auto required : {"sync", "aligned"}) d.takeOne({required});
  if (form == "ld" || form == "st") return loadOrStore(d, form == "ld");
  d.ignore({"b32"});
  Action action{.company = Company::kFullWarp};
  if (form == "alloc") {
    action.inputs = {d.address(0), d.read(1, kB32)};
    action.run = [space = d.takeSpace()](Step& s) { return allocate(s, space); };
  } else if (form == "dealloc") {
    action.inputs = {d.read(0, kB32), d.read(1, kB32)};
    action.run = deallocate;
  } else if (form.starts_with("wait")) {
    action.run = [kind = form == "wait::ld" ? Queue::kTensorLoads : Queue::kTensorStores](Step& s) {
      const Queue& queue = s.warp.queue(kind, 0);
      s.warp.clock.learn(queue.agent, queue.issued);
      return Flow::kNext;
    };
  } else {
    action.run = [](Step& s) {
      s.block().tensorMemory.relinquished = true;
      return Flow::kNext;
    };
  }
  d.act(std::move(action));
}

}  // namespace

void addTensorMemoryOpcodes(Opcodes& table) { table["tcgen05"] = tcgen05; }

}  // namespace heddle::emulator
