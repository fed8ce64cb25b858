// Loads, stores, atomics, and the conversions between state spaces.
#include <algorithm>
#include <cmath>

#include "tests/emulator/decoder.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/reduction.h"

namespace heddle::emulator {
namespace {

/// Returns whether the access synchronizes.
bool takeOrdering(Decoder& d) {
  d.ignore({"weak", "cta", "cluster", "gpu", "sys"});
  return !d.takeAny({"volatile", "relaxed", "acquire", "release", "acq_rel"}).empty();
}

void takeCacheHints(Decoder& d) {
  d.ignore({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  while (!d.takePrefixed("L1::").empty() || !d.takePrefixed("L2::").empty()) continue;
}

size_t takeVectorLength(Decoder& d) {
  std::string_view vector = d.takeAny({"v2", "v4", "v8"});
  return vector.empty() ? 1 : vector[1] - '0';
}

/// What moves between memory and the registers of one lane.
struct Elements {
  Elements(Decoder& d, size_t operand) : type(d.takeType()), count(takeVectorLength(d)) {
    if (d.elements(operand).size() != count) d.reject("its vector has the wrong length");
    if (bytes() > 16) d.require({100});
    if (bytes() > 32 || type == kPred) d.reject("there is no access of that size");
  }

  uint32_t elementBytes() const { return type.totalBits() / 8; }
  uint32_t bytes() const { return elementBytes() * count; }

  void toRegisters(const Step& s, int lane, const std::byte* from) const {
    for (size_t i = 0; i < count; ++i, from += elementBytes()) {
      if (elementBytes() == 4) {
        std::memcpy(&s.out(i)[lane], from, 4);
      } else if (elementBytes() == 8) {
        std::memcpy(&s.out64(i)[lane], from, 8);
      } else if (elementBytes() == 2) {
        uint16_t value = 0;
        std::memcpy(&value, from, 2);
        s.out(i)[lane] = type.isSigned() ? uint32_t(int16_t(value)) : value;
      } else {
        s.out(i)[lane] = type.isSigned() ? uint32_t(int32_t{int8_t(*from)}) : uint8_t(*from);
      }
    }
  }

  void fromRegisters(const Step& s, size_t first, int lane, std::byte* to) const {
    for (size_t i = first; i < first + count; ++i, to += elementBytes()) {
      if (elementBytes() == 8) {
        std::memcpy(to, &s.in64(i)[lane], 8);
      } else {
        std::memcpy(to, &s.in(i)[lane], 4);  // The next element overwrites the excess.
      }
    }
  }

  Type type;
  size_t count;
};

/// Room for the largest access, and the excess of a narrow last element.
using Buffer = std::array<std::byte, 36>;

void load(Decoder& d) {
  Space space = d.takeSpace();
  bool synchronizes = takeOrdering(d);
  takeCacheHints(d);
  Elements elements(d, 0);
  d.act({d.outputAll(0, elements.type), {d.address(1)}, [=](Step& s) {
           uint64_t addresses[kLanes];
           std::memcpy(addresses, s.in64(0), sizeof addresses);
           for (int lane : Lanes{s.lanes}) {
             Place place =
                 s.resolve(space, addresses[lane], elements.bytes(), elements.bytes(), lane);
             if (synchronizes && place.block) s.warp.clock.join(place.block->flags);
             s.touch(place, elements.bytes(), s.access(synchronizes ? Access::kAtomic : 0, lane));
             elements.toRegisters(s, lane, place.data);
           }
           return synchronizes ? Flow::kPolled : Flow::kNext;
         }});
}

std::vector<Slot> addressAndValues(Decoder& d, size_t address, Type type) {
  std::vector<Slot> inputs = d.readAll(address + 1, type);
  inputs.insert(inputs.begin(), d.address(address));
  return inputs;
}

void store(Decoder& d) {
  Space space = d.takeSpace();
  if (space == Space::kParameter) d.reject("parameters are read-only");
  bool synchronizes = takeOrdering(d);
  takeCacheHints(d);
  Elements elements(d, 1);
  d.act({{}, addressAndValues(d, 0, elements.type), [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             Buffer value;
             elements.fromRegisters(s, 1, lane, value.data());
             Place place =
                 s.resolve(space, s.in64(0)[lane], elements.bytes(), elements.bytes(), lane);
             if (!synchronizes) {
               s.store(place, value.data(), elements.bytes(), lane);
               continue;
             }
             s.touch(place, elements.bytes(), s.access(Access::kWrite | Access::kAtomic, lane));
             if (place.block) s.warp.release(place.block->flags);
             std::memcpy(place.data, value.data(), elements.bytes());
           }
           ++s.cluster().events;
           return Flow::kNext;
         }});
}

void atomic(Decoder& d) {
  bool returns = d.name() == "atom";
  Space space = d.takeSpace();
  takeOrdering(d);
  takeCacheHints(d);
  d.ignore({"noftz"});
  bool compares = d.take("cas");
  Reduction reduction = compares ? Reduction::kExchange : takeReduction(d);
  Elements elements(d, returns + 1);
  std::vector<Slot> inputs = addressAndValues(d, returns, elements.type);
  if (compares) inputs.push_back(d.read(3, elements.type));
  d.act({returns ? d.outputAll(0, elements.type) : std::vector<Slot>(), inputs, [=](Step& s) {
           uint32_t size = elements.bytes();
           bool changed = false;
           for (int lane : Lanes{s.lanes}) {
             Place place = s.resolve(space, s.in64(0)[lane], size, size, lane);
             if (place.block) s.warp.clock.join(place.block->flags);
             s.touch(place, size, s.access(Access::kWrite | Access::kAtomic, lane));
             if (place.block) s.warp.release(place.block->flags);
             Buffer old, value;
             std::memcpy(old.data(), place.data, size);
             elements.fromRegisters(s, 1, lane, value.data());
             if (!compares || std::memcmp(old.data(), value.data(), size) == 0) {
               if (compares) elements.fromRegisters(s, 2, lane, value.data());
               reduce(reduction, elements.type.element(), place.data, value.data(), size,
                      !place.block);
             }
             changed |= std::memcmp(old.data(), place.data, size) != 0;
             if (returns) elements.toRegisters(s, lane, old.data());
           }
           s.cluster().events += changed;
           return returns && !changed ? Flow::kPolled : Flow::kSynchronized;
         }});
}

void convertAddress(Decoder& d) {
  bool fromGeneric = d.take("to");
  auto window = static_cast<int64_t>(windowOf(d.takeSpace()));
  Type type = d.takeType();
  Slot moved = d.map(
      {d.address(1)}, [](uint64_t a, Immediate b) { return a + b.value; },
      fromGeneric ? -window : window);
  d.write(0, type, d.resize(moved, widthOf(type), false));
}

void isInSpace(Decoder& d) {
  Space wanted = d.takeSpace();
  d.act({{d.output(d.operand(0), kPred)}, {d.address(1)}, [=](Step& s) {
           Mask result = 0;
           for (int lane : Lanes{s.lanes}) {
             uint64_t address = s.in64(0)[lane];
             Space space = spaceOf(address);
             bool own = space == Space::kClusterShared &&
                        uint32_t(address) >> kRankShift == s.block().rank;
             result |= Mask{space == wanted || (own && wanted == Space::kShared)} << lane;
           }
           s.setPredicate(0, result);
           return Flow::kNext;
         }});
}

void mapToBlock(Decoder& d) {
  d.require({90});
  d.takeSpace();
  Type type = d.takeType();
  if (d.name() == "getctarank") {
    return d.write(0, kB32,
                   d.map({d.address(1)}, [](uint64_t a) { return uint32_t(a) >> kRankShift; }));
  }
  Slot rank = d.read(2, kB32);
  d.act({{}, {rank}, [](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             if (s.in(0)[lane] < s.cluster().blocks.size()) continue;
             fail(Code::kIllegalAddress, "out of bounds: rank {} in a cluster of {}", s.in(0)[lane],
                  s.cluster().blocks.size());
           }
           return Flow::kNext;
         }});
  Slot mapped = d.map({d.address(1), rank}, [](uint64_t a, uint32_t to) {
    return (a & ~(uint64_t{0xff} << kRankShift)) | to << kRankShift;
  });
  d.write(0, type, d.resize(mapped, widthOf(type), false));
}

/// Where 8x8 matrices of 16-bit elements lie in registers: lane 4r + c/2 holds row r, column c.
using Matrix = std::array<uint16_t, 64>;

Matrix transposed(const Matrix& matrix) {
  Matrix result;
  for (int i = 0; i < 64; ++i) result[i] = matrix[i % 8 * 8 + i / 8];
  return result;
}

void moveMatrices(Decoder& d) {
  bool loads = d.name() == "ldmatrix";
  d.require({loads ? 75 : 90});
  for (auto required : {"sync", "aligned", "m8n8", "b16"}) d.takeOne({required});
  size_t count = d.takeOne({"x1", "x2", "x4"})[1] - '0';
  bool transposes = d.take("trans");
  Space space = d.takeSpace();
  if (d.elements(loads ? 0 : 1).size() != count) d.reject("its vector has the wrong length");
  auto run = [=](Step& s) {
    for (size_t i = 0; i < count; ++i) {
      Matrix matrix;
      if (!loads) {
        std::memcpy(matrix.data(), s.in(1 + i), sizeof matrix);
        if (transposes) matrix = transposed(matrix);
      }
      for (int row = 0; row < 8; ++row) {
        int lane = static_cast<int>(i) * 8 + row;
        Place place = s.resolve(space, s.in64(0)[lane], 16, 16, lane);
        if (place.block != &s.block()) misuse("the address is not in this block's shared memory");
        if (loads) {
          s.touch(place, 16, s.access(Access::kRead));
          std::memcpy(&matrix[row * 8], place.data, 16);
        } else {
          s.store(place, &matrix[row * 8], 16, lane);
        }
      }
      if (!loads) continue;
      if (transposes) matrix = transposed(matrix);
      std::memcpy(s.out(i), matrix.data(), sizeof matrix);
    }
    return Flow::kNext;
  };
  if (loads) return d.act({d.outputAll(0, kB32), {d.address(1)}, run, Company::kFullWarp});
  d.act({{}, addressAndValues(d, 0, kB32), run, Company::kFullWarp});
}

void transposeMatrix(Decoder& d) {
  for (auto required : {"sync", "aligned", "m8n8", "trans", "b16"}) d.takeOne({required});
  auto run = [](Step& s) {
    Matrix matrix;
    std::memcpy(matrix.data(), s.in(0), sizeof matrix);
    std::memcpy(s.out(0), transposed(matrix).data(), sizeof matrix);
    return Flow::kNext;
  };
  d.act({d.outputAll(0, kB32), {d.read(1, kB32)}, run, Company::kFullWarp});
}

}  // namespace

void addMemoryOpcodes(Opcodes& table) {
  table["ld"] = table["ldu"] = load;
  table["st"] = store;
  table["atom"] = table["red"] = atomic;
  table["cvta"] = convertAddress;
  table["isspacep"] = isInSpace;
  table["mapa"] = table["getctarank"] = mapToBlock;
  table["ldmatrix"] = table["stmatrix"] = moveMatrices;
  table["movmatrix"] = transposeMatrix;
  table["prefetch"] = [](Decoder& d) {
    d.takeSpace();
    d.ignore({"tensormap", "L1", "L2"});
    takeCacheHints(d);
  };
  table["createpolicy"] = [](Decoder& d) {
    d.takeOne({"fractional", "range"});
    takeCacheHints(d);
    d.write(0, d.takeType(), d.constant(0, Width::kDoubleWord));
  };
}

}  // namespace heddle::emulator
