// The tcgen05 instructions, for one block at a time. Tensor memory has 128 rows, which the ISA
// calls lanes, and an address holds the row above the column.
#include <charconv>

#include "tests/emulator/decoder.h"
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

/// An instruction descriptor.
struct TensorProduct {
  TensorProduct(uint32_t bits, std::string_view kind)
      : rows((bits >> 24 & 31) << 4),
        columns((bits >> 17 & 63) << 3),
        negates((bits >> 13 ^ bits >> 14) & 1),
        transposesA(bits >> 15 & 1),
        transposesB(bits >> 16 & 1) {
    auto check = [&](bool holds, const char* what) {
      if (!holds) misuse("the instruction descriptor {:#010x} has {}", bits, what);
    };
    auto inputType = [&](uint32_t code) -> Type {
      check(kind == "tf32" ? code == 2 : code <= 1, "an input type that its kind lacks");
      if (kind == "i8") return {code ? Type::kSigned : Type::kUnsigned, 8};
      return code == 0 ? kF16 : code == 1 ? kBF16 : kTF32;
    };
    left = inputType(bits >> 7 & 7);
    right = inputType(bits >> 10 & 7);
    uint32_t result = bits >> 4 & 3;
    bool integers = kind == "i8";
    check(integers ? result == 2 : result == 1 || (result == 0 && left == kF16),
          "the wrong result type");
    how = {integers ? kS32 : result == 1 ? kF32 : kF16, true, (bits >> 3 & 1) != 0};
    check(integers || left == right, "two input types");
    check((bits & 0xe0800047) == 0, "sparsity, a shift, or a reserved bit");
    check(integers ? (bits >> 13 & 3) == 0 : !how.saturates, "a flag that its kind lacks");
    check(rows == 64 || rows == 128, "an M other than 64 and 128");
    bool coarse = integers && (columns > 32 || transposesB);
    check(columns > 0 && columns <= 256 && columns % (coarse ? 16 : 8) == 0,
          "an N that there is not");
    check(left != kTF32 || !(transposesA || transposesB), "transposed tf32, which is not emulated");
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

  void run(Block& block, Factor a, const Factor& b, Cell base) const {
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

enum ProductInput : uint8_t { kSums, kLeft, kRight, kDescriptor, kAdds, kDisabledLanes };

void issueProduct(const Step& s, int lane, std::string_view kind, bool leftIsShared) {
  for (size_t i = kDisabledLanes; i < s.action.inputs.size(); ++i) {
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
  if (leftIsShared) {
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
  access.flags |= Access::kWrite;
  product.touchColumns(s, sums, product.columns, access);
  queue.effects.emplace_back(queue.issued, [=, &block = s.block()] {
    product.run(block, readLeft(block), right.read(block, product.right, 0, product.columns), sums);
  });
}

void multiplyTiles(Decoder& d) {
  std::string kind(d.takeOne({"kind::f16", "kind::tf32", "kind::i8"}).substr(6));
  d.takePrefixed("collector::a::");
  bool leftIsShared = d.operand(1).kind != Operand::kAddress;
  bool masked = d.operand(4).kind == Operand::kList;
  if (d.operandCount() != 5u + masked) d.reject("a scale for the accumulator is not emulated");
  std::vector<Slot> inputs = {d.address(0), leftIsShared ? d.read(1, kB64) : d.address(1),
                              d.read(2, kB64), d.read(3, kB32), d.read(4 + masked, kPred)};
  for (Slot mask : masked ? d.readAll(4, kB32) : std::vector<Slot>()) inputs.push_back(mask);
  d.act({{}, inputs, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) issueProduct(s, lane, kind, leftIsShared);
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
                 "mma", "commit", "fence::before_thread_sync", "fence::after_thread_sync"});
  d.ignore({"cta_group::1"});
  if (form.starts_with("fence")) return;
  if (form == "mma") return multiplyTiles(d);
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
