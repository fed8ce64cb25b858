// mma and wgmma, whose accumulators are registers.
#include <string>

#include "tests/emulator/decoder.h"
#include "tests/emulator/tensor_core.h"

namespace heddle::emulator {
namespace {

/// What the modifiers say. Either way a warp computes 16 rows.
struct Product {
  Product(Decoder& d, uint32_t rows) {
    std::string shape(d.takePrefixed(rows == 16 ? "m16n" : "m64n"));
    size_t split = shape.find('k');
    if (split == 0 || split == std::string::npos) d.reject("its shape is not emulated");
    columns = std::stoul(shape);
    depth = std::stoul("0" + shape.substr(split + 1));
    how.saturates = d.take("satfinite");
    how.type = d.takeType();
    left = d.takeType();
    right = d.takeType();
    bool bytes = left.bits == 8 && right.bits == 8 && !left.isFloat() && !right.isFloat();
    bool codes = (left == kE4M3 || left == kE5M2) && (right == kE4M3 || right == kE5M2);
    bool floats = codes || (left == right && (left == kF16 || left == kBF16 || left == kTF32));
    if (codes) d.require({89});
    // An H100 keeps 13 bits of mantissa in these sums.
    if (codes && rows == 64) how.keptBits <<= 10;
    if (!(bytes && how.type == kS32) &&
        !(floats && (how.type == kF32 || (left == kF16 && how.type == kF16)))) {
      d.reject("its types are not emulated");
    }
  }

  uint32_t depthBytes() const { return depth * left.bits / 8; }
  size_t accumulators() const { return columns * how.type.bits / 64; }

  /// Each register holds 16 bytes of 8 rows: four lanes to a row, and a word to a lane.
  Factor fromRegisters(const Step& s, size_t first, Type type, uint32_t extent) const {
    Factor factor(type, extent, depth);
    for (uint32_t k = 0; k < depth; k += 128 / type.bits) {
      for (uint32_t index = 0; index < extent; index += 8) {
        factor.setWords<4>(index, k, s.in(first++), kLanes);
      }
    }
    return factor;
  }

  /// Calls visit(pair, lane, position) for each pair of neighbouring sums, in the order of
  /// registers.
  template <typename Visit>
  void forEachPair(Visit visit) const {
    for (uint32_t pair = 0; pair < columns / 4; ++pair) {
      for (int lane = 0; lane < kLanes; ++lane) {
        visit(pair, lane, (pair % 2 * 8 + lane / 4) * columns + pair / 2 * 8 + lane % 4 * 2);
      }
    }
  }

  /// Reads the accumulators from the inputs from `first` on, and writes them to the outputs.
  void run(const Step& s, const Factor& a, const Factor& b, size_t first, bool adds) const {
    uint32_t sums[16 * 256];
    bool packed = how.type == kF16;
    forEachPair([&](uint32_t pair, int lane, uint32_t at) {
      sums[at] = s.in(first + (packed ? pair : 2 * pair))[lane];
      sums[at + 1] = packed ? sums[at] >> 16 : s.in(first + 2 * pair + 1)[lane];
    });
    accumulate(a, b, {how.type, adds, how.saturates, how.keptBits}, sums, columns);
    forEachPair([&](uint32_t pair, int lane, uint32_t at) {
      if (packed) {
        s.out(pair)[lane] = sums[at] | sums[at + 1] << 16;
      } else {
        s.out(2 * pair)[lane] = sums[at];
        s.out(2 * pair + 1)[lane] = sums[at + 1];
      }
    });
  }

  uint32_t columns = 0;
  uint32_t depth = 0;
  Type left;
  Type right;
  Accumulation how;
};

void append(Decoder& d, std::vector<Slot>& slots, size_t operand, Type type, size_t count) {
  std::vector<Slot> more = d.readAll(operand, type);
  if (more.size() != count) d.reject("operand {} needs {} registers", operand, count);
  slots.insert(slots.end(), more.begin(), more.end());
}

void multiplyInWarp(Decoder& d) {
  for (auto required : {"sync", "aligned", "row", "col"}) d.takeOne({required});
  Product product(d, 16);
  size_t halves = product.depthBytes() / 16;
  if (product.columns != 8 || halves == 0 || product.depthBytes() > kDepthBytes ||
      d.takeType() != product.how.type || d.elements(0).size() != product.accumulators()) {
    d.reject("its shape is not emulated");
  }
  std::vector<Slot> inputs;
  append(d, inputs, 1, kB32, 2 * halves);
  append(d, inputs, 2, kB32, halves);
  append(d, inputs, 3, product.how.type == kF32 ? kF32 : kB32, product.accumulators());
  auto run = [=](Step& s) {
    product.run(s, product.fromRegisters(s, 0, product.left, 16),
                product.fromRegisters(s, 2 * halves, product.right, 8), 3 * halves, true);
    return Flow::kNext;
  };
  d.act({d.outputAll(0, kB32), inputs, run, Company::kFullWarp});
}

/// The first warp of the warpgroup, which must be whole.
Warp* warpgroupOf(const Step& s) {
  if (size_t(s.warp.index | 3) >= s.block().warps.size()) misuse("it needs a whole warpgroup");
  return &s.block().warps[s.warp.index & ~3];
}

std::pair<uint32_t, uint32_t>& stateOf(Warp& warp, Slot accumulator) {
  warp.accumulators.resize(warp.words.size() / kLanes);
  return warp.accumulators[accumulator / kLanes];
}

/// Numbers a wgmma. A warpgroup's four parts of it are one operation to whoever waits.
Access issue(const Step& s) {
  Warp* group = warpgroupOf(s);
  if (!s.warp.hasFencedWgmma) misuse("a wgmma.fence must come before the first wgmma");
  auto [agent, isNew] = s.block().wgmmaAgents.try_emplace(group->index);
  if (isNew) {
    agent->second = s.cluster().addAgent([group] {
      return fmt::format("a wgmma of warps {} to {} of {}", group->index, group->index + 3,
                         group->block->name());
    });
  }
  Queue& queue = s.warp.wgmmas;
  queue.agent = agent->second;
  ++queue.issued;
  ++s.cluster().events;
  for (Slot slot : s.action.outputs) stateOf(s.warp, slot) = {queue.issued, s.action.line};
  return s.access(queue, Access::kAsyncProxy);
}

Factor readShared(const Step& s, size_t input, bool transposed, Type type, uint32_t first,
                  uint32_t extent, const Access& access) {
  uint64_t descriptor = s.uniform(s.in64(input), "a matrix descriptor");
  static constexpr uint32_t kSpans[] = {16, 128, 64, 32};
  SharedMatrix matrix(descriptor, kSpans[descriptor >> 62], transposed);
  matrix.touch(s, type, first, extent, access);
  return matrix.read(s.block(), type, first, extent);
}

// The sums are computed at once. Nothing can tell, because it is a fault to use them or to change
// the operands before the wait.
void multiplyInWarpgroup(Decoder& d) {
  Product product(d, 64);
  bool integers = !product.left.isFloat(), fromRegisters = d.operand(1).kind == Operand::kList;
  if (product.depthBytes() != kDepthBytes || product.columns == 0 || product.columns > 256 ||
      product.columns % (integers && product.columns > 32 ? 16 : 8) != 0) {
    d.reject("there is no such shape");
  }
  size_t flags = integers ? 0 : product.left.bits != 16 ? 2 : fromRegisters ? 3 : 4;
  if (d.operandCount() != 4 + flags) d.reject("it needs {} operands", 4 + flags);
  bool negates = flags > 0 && d.integer(4) * d.integer(5) < 0;
  bool transposesA = flags == 4 && d.integer(6), transposesB = flags > 2 && d.integer(3 + flags);
  std::vector<Slot> inputs = {d.read(2, kB64), d.read(3, kPred)};
  append(d, inputs, 1, fromRegisters ? kB32 : kB64, fromRegisters ? 4 : 1);
  size_t sums = inputs.size();
  append(d, inputs, 0, kB32, product.accumulators());
  auto run = [=](Step& s) {
    if (*s.in(1) != 0 && *s.in(1) != kAllLanes) misuse("the lanes of a warp differ in scale-d");
    Access access = issue(s);
    Factor a = fromRegisters
                   ? product.fromRegisters(s, 2, product.left, 16)
                   : readShared(s, 2, transposesA, product.left, s.warp.index % 4 * 16, 16, access);
    if (negates) a.negate();
    product.run(s, a, readShared(s, 0, transposesB, product.right, 0, product.columns, access),
                sums, *s.in(1));
    return Flow::kNext;
  };
  std::vector<Slot> outputs = d.outputAll(0, kB32);
  d.act({outputs, inputs, run, Company::kFullWarp});
  // LLVM unpacks and repacks pairs of halves while they are in flight, and ptxas undoes that.
  if (product.how.type != kF16) d.markAccumulators(outputs);
}

Flow waitForWarpgroup(Step& s, size_t pending) {
  Queue& queue = s.warp.wgmmas;
  uint32_t last = queue.awaited(pending);
  const Warp* group = warpgroupOf(s);
  for (const Warp* other = group; other != group + 4; ++other) {
    if (other->wgmmas.issued < last) {
      return s.blocked(
          [&] { return fmt::format("warp {} to issue the same wgmma", other->index); });
    }
  }
  if (last > 0) s.warp.clock.learn(queue.agent, last);
  return Flow::kSynchronized;
}

void warpgroup(Decoder& d) {
  d.require({90, true});
  for (auto required : {"sync", "aligned"}) d.takeOne({required});
  std::string_view form = d.takeOne({"mma_async", "fence", "commit_group", "wait_group"});
  if (form == "mma_async") return multiplyInWarpgroup(d);
  size_t pending = form == "wait_group" ? d.integer(0) : 0;
  auto run = [pending, letter = form[0]](Step& s) {
    if (letter == 'w') return waitForWarpgroup(s, pending);
    if (letter == 'c') s.warp.wgmmas.commit();
    s.warp.hasFencedWgmma |= letter == 'f';
    return Flow::kNext;
  };
  d.act({{}, {}, run, Company::kFullWarp});
}

}  // namespace

Flow copyAccumulatorState(Step& s) {
  stateOf(s.warp, s.action.outputs[0]) = stateOf(s.warp, s.action.inputs[0]);
  return Flow::kNext;
}

Flow checkAccumulatorUse(Step& s) {
  for (Slot slot : s.action.inputs) {
    auto [number, line] = stateOf(s.warp, slot);
    if (number <= s.warp.wgmmas.retired) continue;
    fail(Code::kLaunchFailed, "race on registers: no wait has covered the wgmma on line {}", line);
  }
  for (Slot slot : s.action.outputs) stateOf(s.warp, slot) = {};
  return Flow::kNext;
}

void addMatrixOpcodes(Opcodes& table) {
  table["mma"] = multiplyInWarp;
  table["wgmma"] = warpgroup;
}

}  // namespace heddle::emulator
