// Operations that move elements between threads: conversions, reductions and scans.

#include "compiler/gpu/layout/exchange.h"
#include "compiler/gpu/lower/shared_memory.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

/// `mode` is "idx", to read the given lane, or "bfly", to read the one that differs by those bits.
Value shuffle(Emitter& e, StringRef mode, Value value, Value lane) {
  const auto move = [&](Scalar word) {
    return e
        .wrap(
            e.intrinsic(("shfl.sync." + mode + ".i32").str(), e.getI32Type(),
                        {e.i32(-1), word.toUnsigned(e.getI32Type()), lane, e.i32(kWarpLanes - 1)}))
        .toUnsigned(word.element());
  };
  const Scalar word = e.wrap(pack(e, value).front());
  const Scalar moved =
      word.element().isInteger(64) ? move(word) | move(word >> 32) << 32 : move(word);
  return unpack(e, moved.value(), value.getType(), 1).front();
}

/// Uses the scratch of an operation, perhaps several times.
class Exchanger {
 public:
  Exchanger(Emitter& e, Operation* op) : e_(e), op_(op) {}

  Values operator()(const RegisterLayout& from, const RegisterLayout& to,
                    ArrayRef<Value> elements) {
    const Type element = elements.front().getType();
    const std::optional<SharedExchange> plan = planExchange(from, to, tile::elementBytes(element));
    if (!plan) return moveWithinWarp(e_, from, to, elements);
    Values moved(to.registerCount());
    SharedTile scratch{e_.addressOf(op_), plan->addresses, {}, plan->roundMask};
    const LinearMap rounds = LinearMap::onto(plan->roundMask);
    for (uint32_t round = 0; round < 1U << rounds.bits(); ++round) {
      if (std::exchange(isInUse_, true)) e_.barrier();
      scratch.window = rounds(round);
      storeShared(e_, scratch, from, [&](uint32_t reg) { return elements[reg]; });
      e_.barrier();
      loadShared(e_, scratch, to, element, moved);
    }
    return moved;
  }

 private:
  Emitter& e_;
  Operation* op_;
  bool isInUse_ = false;
};

/// One scalar from each input of a reduction or a scan.
using Item = SmallVector<Value, 2>;

class Combiner {
 public:
  Combiner(Emitter& e, Operation* op) : e_(e), op_(op), exchange_(e, op) {}

  /// One item for each register.
  SmallVector<Item> inputs() {
    SmallVector<Item> items(e_.layoutOf(op_->getOperand(0)).registerCount());
    for (const Value input : op_->getOperands()) {
      for (const auto [reg, item] : llvm::enumerate(items)) item.push_back(e_.element(input, reg));
    }
    return items;
  }

  void defineResults(ArrayRef<Item> items) {
    for (const OpResult result : op_->getResults())
      e_.define(result, column(items, result.getResultNumber()));
  }

  Item operator()(const Item& left, const Item& right) {
    Block& body = op_->getRegion(0).front();
    DenseMap<Value, Value> values;
    for (const auto [argument, value] :
         llvm::zip(body.getArguments(), llvm::concat<const Value>(left, right)))
      values[argument] = value;
    const auto operandsOf = [&](Operation& op) {
      return llvm::map_to_vector<2>(op.getOperands(), [&](Value operand) -> Value {
        return values.contains(operand) ? values[operand] : e_.scalar(operand);
      });
    };
    for (Operation& op : body.without_terminator()) {
      for (const auto [result, value] :
           llvm::zip(op.getResults(), emitScalarOp(e_, &op, operandsOf(op))))
        values[result] = value;
    }
    return operandsOf(body.back());
  }

  Item shuffled(const Item& item, StringRef mode, uint32_t lane) {
    return llvm::map_to_vector<2>(item,
                                  [&](Value x) { return shuffle(e_, mode, x, e_.i32(lane)); });
  }

  Item choose(Value condition, const Item& ifTrue, const Item& ifFalse) {
    Item chosen;
    for (const auto [a, b] : llvm::zip(ifTrue, ifFalse))
      chosen.push_back(select(e_.wrap(condition), e_.wrap(a), e_.wrap(b)));
    return chosen;
  }

  SmallVector<Item> gather(const WarpGather& plan, ArrayRef<Item> items) {
    SmallVector<Item> gathered(plan.to.registerCount());
    for (size_t input = 0; input < op_->getNumOperands(); ++input) {
      for (const auto [item, value] :
           llvm::zip(gathered, exchange_(plan.from, plan.to, column(items, input))))
        item.push_back(value);
    }
    return gathered;
  }

  /// Combines, as a tree, the registers that differ in these bits of their number.
  void fold(SmallVector<Item>& items, uint32_t registerBits) {
    while (registerBits != 0) {
      const uint32_t bit = std::bit_floor(registerBits);
      registerBits ^= bit;
      SmallVector<Item> fewer;
      for (uint32_t reg = 0; reg < items.size(); ++reg) {
        if ((reg & bit) == 0) fewer.push_back((*this)(items[reg], items[reg | bit]));
      }
      items = std::move(fewer);
    }
  }

 private:
  static Values column(ArrayRef<Item> items, size_t input) {
    return llvm::map_to_vector(items, [&](const Item& item) { return item[input]; });
  }

  Emitter& e_;
  Operation* op_;
  Exchanger exchange_;
};

void lowerConvertLayout(Emitter& e, tile::ConvertLayoutOp op) {
  e.define(op,
           Exchanger(e, op)(e.layoutOf(op.getInput()), e.layoutOf(op), e.elements(op.getInput())));
}

/// In each thread, then across lanes, then across warps.
void lowerReduce(Emitter& e, tile::ReduceOp op) {
  const Value first = op.getInputs().front();
  const RegisterLayout layout = e.layoutOf(first);
  const uint32_t axis = maskOf(tile::shapeOf(first.getType()), op.getAxis());
  Combiner combine(e, op);
  SmallVector<Item> items = combine.inputs();
  combine.fold(items, layout.registerOf(axis));
  for (int bit = 0; bit < kLaneBits; ++bit) {
    if ((layout.threads[bit] & axis) == 0) continue;
    for (Item& item : items) item = combine(item, combine.shuffled(item, "bfly", 1U << bit));
  }
  const uint32_t acrossWarps = axis & layout.warps().mask();
  if (acrossWarps != 0) {
    const WarpGather plan = gatherAcrossWarps(layout, axis & ~acrossWarps, acrossWarps);
    items = combine.gather(plan, items);
    combine.fold(items, plan.to.registerOf(plan.compress(acrossWarps)));
  } else if (!isa<RankedTensorType>(op.getType(0))) {
    // A body need not commute for NaN, and lanes that disagreed on a scalar could part ways.
    items.front() = combine.shuffled(items.front(), "idx", 0);
  }
  combine.defineResults(items);
}

/// Joins blocks of 1, 2, 4... elements in pairs. Each element keeps its prefix within its block,
/// and the total of that block; the later block of a pair takes in the total of the earlier one.
void lowerScan(Emitter& e, tile::ScanOp op) {
  const Value first = op.getInputs().front();
  const RegisterLayout layout = e.layoutOf(first);
  const uint32_t axis = maskOf(tile::shapeOf(first.getType()), op.getAxis());
  Combiner combine(e, op);
  SmallVector<Item> prefixes = combine.inputs();
  // Only for the first register of each block.
  SmallVector<Item> totals = prefixes;
  const LinearMap steps = LinearMap::onto(axis);
  for (const uint32_t bit : steps.bases()) {
    const uint32_t joined = axis & (bit - 1);
    const uint32_t inBlock = layout.registerOf(joined);
    const LinearMap blocks = LinearMap::onto((layout.registerCount() - 1) & ~inBlock);
    if (const uint32_t pair = layout.registerOf(bit)) {
      const uint32_t later = op.getReverse() ? 0 : pair;
      for (uint32_t reg = 0; reg < prefixes.size(); ++reg) {
        if ((reg & pair) == later)
          prefixes[reg] = combine(totals[(reg ^ pair) & ~inBlock], prefixes[reg]);
      }
      for (uint32_t reg = 0; reg < totals.size(); ++reg) {
        if ((reg & (pair | inBlock)) == 0)
          totals[reg] = combine(totals[reg | (later ^ pair)], totals[reg | later]);
      }
      continue;
    }

    const uint32_t threadBit = layout.threads.inverse(layout.bits)(bit);
    const Value isLater = (e.threadId() & threadBit) == (op.getReverse() ? 0 : threadBit);
    const WarpGather plan = gatherAcrossWarps(layout, joined, bit);
    SmallVector<Item> own;
    for (uint32_t block = 0; block < 1U << blocks.bits(); ++block)
      own.push_back(totals[blocks(block)]);
    const SmallVector<Item> gathered =
        threadBit < kWarpLanes ? SmallVector<Item>() : combine.gather(plan, own);
    SmallVector<Item> earlier(totals.size());
    for (const auto [block, total] : llvm::enumerate(own)) {
      Item& before = earlier[blocks(block)];
      Item after;
      if (threadBit < kWarpLanes) {
        const Item other = combine.shuffled(total, "bfly", threadBit);
        before = combine.choose(isLater, other, total);
        after = combine.choose(isLater, total, other);
      } else {
        const uint32_t index = plan.from.registers()(block);
        before = gathered[plan.to.registerOf(index)];
        after = gathered[plan.to.registerOf(index | plan.compress(bit))];
        if (op.getReverse()) std::swap(before, after);
      }
      totals[blocks(block)] = combine(before, after);
    }
    for (const auto [reg, prefix] : llvm::enumerate(prefixes))
      prefix = combine.choose(isLater, combine(earlier[reg & ~inBlock], prefix), prefix);
  }
  combine.defineResults(prefixes);
}

}  // namespace

Values moveWithinWarp(Emitter& e, const RegisterLayout& from, const RegisterLayout& to,
                      ArrayRef<Value> elements) {
  const bool shuffles = !from.lanes().agreesWith(to.lanes());
  const LinearMap laneOf = from.lanes().inverse(from.bits);
  const Scalar firstLane = e.ofThread(to.threads.then(laneOf));
  const auto fetch = [&](uint32_t index) {
    const Value value = elements[from.registerOf(index)];
    return shuffles ? shuffle(e, "idx", value, firstLane ^ laneOf(index)) : value;
  };
  // Where the source register depends on the thread, every candidate is fetched and one selected.
  const LinearMap choices = LinearMap::onto(to.threads.mask() & from.registerMask());
  const LinearMap threadBitOf = to.threads.inverse(to.bits);
  Values isSet;
  for (const uint32_t bit : choices.bases())
    isSet.push_back((e.threadId() & threadBitOf(bit)) != 0);
  const LinearMap registers = to.registers();
  Values moved;
  for (uint32_t reg = 0; reg < to.registerCount(); ++reg) {
    Values candidates;
    for (uint32_t choice = 0; choice < 1U << choices.bits(); ++choice)
      candidates.push_back(fetch(registers(reg) | choices(choice)));
    for (const Value condition : llvm::reverse(isSet)) {
      const size_t half = candidates.size() / 2;
      for (size_t i = 0; i < half; ++i)
        candidates[i] =
            select(e.wrap(condition), e.wrap(candidates[half + i]), e.wrap(candidates[i]));
      candidates.truncate(half);
    }
    moved.push_back(candidates.front());
  }
  return moved;
}

void addExchangeRules(Rules& rules) {
  rules.add(lowerConvertLayout);
  rules.add(lowerReduce);
  rules.add(lowerScan);
}

}  // namespace heddle::gpu
