// A row's elements become integer keys in a buffer, which is sorted: a few by counting the smaller
// ones for each, in vectors, and many by radix. Where only the first few are kept, the buffer is
// short. After each sort it keeps those, and fills up with later keys that beat the last of them.
// Every case takes linear time.

#include "compiler/cpu/nests/sort_nest.h"

#include "compiler/cpu/vector/loop_nest.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

using Values = CodeBuilder::Values;

/// Each unit of work has a workspace of its own.
constexpr int64_t kMostUnits = 64;
/// The most keys that one step reads, and so the most by which it may overrun a buffer's end.
constexpr int64_t kBlock = 32;
/// Up to this many vectors of keys, counting is faster than radix passes.
constexpr int64_t kMostCountedVectors = 24;
/// From this length on, fewer passes repay larger histograms.
constexpr int64_t kWideDigitsFrom = 2048;

/// How many keys are sorted at once.
Expr capacityOf(SortOp op) {
  return min(shapeOf(op.getInput()).back(), 3 * shapeOf(op.getType()).back() + kBlock / 2);
}

/// The candidates may overrun the capacity by part of a block, and are then read in whole blocks.
constexpr int64_t kSlack = 2 * kBlock;

Expr rowsOf(SortOp op) { return product(ArrayRef<Expr>(shapeOf(op.getType())).drop_back()); }

/// The arrays in a unit's workspace, each of 8 bytes for every key.
enum Array : uint8_t { kKeys, kPositions, kEntries, kOtherEntries, kArrays };

Extents workspaceShape(SortOp op) {
  return {min(rowsOf(op), kMostUnits), int64_t{kArrays}, capacityOf(op) + kSlack};
}

class RowSort {
 public:
  RowSort(StageEmitter& stage, Value workspace, const Expr& unit, Coordinates row)
      : stage_(stage),
        code_(stage.code()),
        op_(cast<SortOp>(stage.stage().anchor())),
        row_(std::move(row)),
        length_(shapeOf(op_.getInput()).back()),
        kept_(shapeOf(op_.getType()).back()),
        capacity_(capacityOf(op_)),
        selects_(!provablyAtMost(length_, capacity_)),
        keyBits_(elementOf(op_.getInput()).isFloat() ? std::max<int64_t>(storedBits(), 32)
                                                     : storedBits()) {
    const auto array = [&](Array which, int64_t bits) {
      const Expr offset = linearize(Coordinates{unit, int64_t{which}, 0}, workspaceShape(op_));
      const Value start = LLVM::GEPOp::create(code_, workspace.getType(), code_.getI64Type(),
                                              workspace, ValueRange(code_.index(offset).value()));
      return Buffer{start, {}, code_.getIntegerType(bits)};
    };
    keys_ = array(kKeys, std::max<int64_t>(keyBits_, 32));
    positions_ = array(kPositions, 32);
    entries_ = array(kEntries, 64);
  }

  void emit() {
    inVectors(code_, capacity_, code_.target().lanes(), [&](const Expr& at, int64_t lanes) {
      store(code_, keys_, at, lanes, keyAt(at, lanes));
    });
    if (!selects_) return sort(capacity_);
    code_.loop(0, capacity_, [&](const Expr& i) { put(positions_, i, code_.index(i)); });
    // The next position in the row, and the number of keys in the buffer.
    Values state(2, code_.index(capacity_));
    code_.loopWhile(
        state,
        [&]() -> Value {
          sort(code_.bind(state[1], {0, capacity_.range().high + kBlock}));
          return code_.wrap(state[0]) < code_.index(length_);
        },
        [&] { refill(state); });
  }

 private:
  int64_t storedBits() { return 8 * bytesOf(elementOf(op_.getInput())); }
  Expr variable(Value value) { return code_.bind(value, {0, kMaxDimension}); }
  Scalar get(const Buffer& array, const Expr& index) { return load(code_, array, index, 1); }
  void put(const Buffer& array, const Expr& index, Scalar value) {
    store(code_, array, index, 1, value.to(array.element));
  }
  /// Adds 1 to an element, and gives what it was.
  Scalar increment(const Buffer& array, const Expr& index) {
    const Scalar old = get(array, index);
    put(array, index, old + 1);
    return old;
  }

  Coordinates inRow(const Expr& index) const {
    Coordinates position = row_;
    position.push_back(index);
    return position;
  }

  /// Signed integers of `keyBits_` that ascend in the wanted order.
  Scalar keyAt(const Expr& index, int64_t lanes) {
    Scalar key = code_.spread(stage_.read(op_.getInput(), inRow(index), lanes), lanes);
    if (key.isFloat()) {
      const Scalar real = keyBits_ == 32 ? key.to(code_.getF32Type()) : key;
      const Scalar bits = real.bitcast(keys_.element);
      key = select(real == 0, bits.like(0), select(bits < 0, bits ^ llvm::maxIntN(keyBits_), bits));
    }
    key = key.to(keys_.element);
    return op_.getDescending() ? ~key : key;
  }

  /// Writes the result's element `rank`, which is the key at `slot` of the buffer.
  void place(const Expr& rank, const Expr& slot) {
    const Buffer& result = stage_.buffer(op_);
    put(result, result.offsetOf(inRow(rank)), selects_ ? get(positions_, slot) : code_.index(slot));
  }

  /// Sorts the first `count` keys, of which there are at least `kept_`, into the result.
  void sort(const Expr& count) {
    const int64_t few = kMostCountedVectors * code_.lanesOf(keys_.element);
    if (provablyAtMost(capacity_, few)) return sortByCounting(count);
    if (provablyAtMost(few, count)) return sortByRadix(count);
    const Scalar isFew = code_.index(count) <= few;
    code_.when(isFew, [&] { sortByCounting(count); });
    code_.when(~isFew, [&] { sortByRadix(count); });
  }

  void sortByCounting(const Expr& count) {
    // For each key, how many are smaller. Then, for each such number, the keys placed so far.
    const Buffer counts = {entries_.pointer, {}, keys_.element};
    const Expr placed = capacity_ + kSlack;
    const auto lanes = static_cast<int64_t>(llvm::PowerOf2Ceil(
        std::min({kBlock, count.range().high, 4 * code_.lanesOf(keys_.element)})));
    code_.loop(0, ceilDiv(count, lanes), [&](const Expr& block) {
      const Expr at = block * lanes + laneOf(lanes);
      const Scalar keys = load(code_, keys_, at, lanes);
      Values smaller = {keys.like(0)};
      code_.loop(0, count, smaller, [&](const Expr& other) {
        smaller[0] = code_.wrap(smaller[0]) +
                     (code_.spread(get(keys_, other), lanes) < keys).to(keys_.element);
      });
      store(code_, counts, at, lanes, smaller[0]);
      store(code_, counts, placed + at, lanes, keys.like(0));
    });
    code_.loop(0, count, [&](const Expr& slot) {
      const Scalar smaller = get(counts, slot);
      const Expr rank = variable(smaller + increment(counts, placed + variable(smaller)));
      if (provablyAtMost(count, kept_)) return place(rank, slot);
      code_.when(code_.index(rank) < code_.index(kept_), [&] { place(rank, slot); });
    });
  }

  /// Least significant digit first. An entry has 32 bits of a key above its slot, so 64-bit keys
  /// take two rounds.
  void sortByRadix(const Expr& count) {
    const int64_t wordBits = std::min<int64_t>(keyBits_, 32);
    const bool isLong = capacity_.asConstant().value_or(0) >= kWideDigitsFrom;
    const int64_t digitBits = wordBits == 32 && isLong ? 11 : 8;
    const auto digits = static_cast<int64_t>(llvm::divideCeil(wordBits, digitBits));
    const int64_t buckets = int64_t{1} << digitBits;
    const Type i64 = code_.getI64Type();
    const Buffer histograms = allocate(code_, {digits * buckets}, code_.getI32Type());
    const auto bucketOf = [&](Scalar entry, const Expr& digit) {
      const Scalar bits = entry.apply<arith::ShRUIOp>(code_.index(32 + digit * digitBits));
      return digit * buckets + variable(bits & (buckets - 1));
    };
    const auto slotOf = [&](const Expr& entry) {
      return variable(get(entries_, entry) & UINT32_MAX);
    };

    // Where the entries are: at 0, or at `other`.
    const Expr other = capacity_ + kBlock;
    Values start = {code_.index(0)};
    for (int64_t shift = 0; shift < keyBits_; shift += 32) {
      fill(code_, histograms, 0, digits * buckets, code_.getI32IntegerAttr(0));
      const Expr first = code_.bind(start[0], {0, other.range().high});
      code_.loop(0, count, [&](const Expr& i) {
        const Expr slot = shift == 0 ? i : slotOf(first + i);
        const Scalar unsignedKey = get(keys_, slot).to(i64) - llvm::minIntN(keyBits_);
        const Scalar entry = unsignedKey >> shift << 32 | code_.index(slot);
        put(entries_, first + i, entry);
        for (int64_t digit = 0; digit < digits; ++digit)
          increment(histograms, bucketOf(entry, digit));
      });
      code_.loop(0, digits, start, [&](const Expr& digit) {
        const Expr from = code_.bind(start[0], {0, other.range().high});
        // A digit that all keys share, such as a high one of small integers, needs no pass.
        const Scalar varies =
            get(histograms, bucketOf(get(entries_, from), digit)).to(i64) != code_.index(count);
        code_.when(varies, [&] {
          Values total = {code_.constant(code_.getI32IntegerAttr(0))};
          code_.loop(digit * buckets, (digit + 1) * buckets, total, [&](const Expr& bucket) {
            const Scalar before = code_.wrap(total[0]);
            total[0] = before + get(histograms, bucket);
            put(histograms, bucket, before);
          });
          code_.loop(0, count, [&](const Expr& i) {
            const Scalar entry = get(entries_, from + i);
            put(entries_, other - from + variable(increment(histograms, bucketOf(entry, digit))),
                entry);
          });
        });
        start[0] = select(varies, code_.index(other - from), code_.index(from));
      });
    }
    const Expr sorted = code_.bind(start[0], {0, other.range().high});
    code_.loop(0, kept_, [&](const Expr& rank) { place(rank, slotOf(sorted + rank)); });
  }

  /// Puts the result so far back into the buffer, and adds keys until that is full or the row ends.
  /// A later key that only ties with the last one kept loses.
  void refill(Values& state) {
    const Buffer& result = stage_.buffer(op_);
    code_.loop(0, kept_, [&](const Expr& rank) {
      const Scalar position = get(result, result.offsetOf(inRow(rank)));
      put(positions_, rank, position);
      put(keys_, rank, keyAt(variable(position), 1));
    });
    const Scalar bar = get(keys_, kept_ - 1);
    // Half a block: a row that has more than the capacity has at least that many.
    constexpr int64_t kStep = kBlock / 2;
    state[1] = code_.index(kept_);
    code_.loopWhile(
        state,
        [&]() -> Value {
          return (code_.wrap(state[0]) < code_.index(length_)) &
                 (code_.wrap(state[1]) < code_.index(capacity_));
        },
        [&] {
          const Expr next = variable(state[0]);
          const Expr end = min(next + kStep, length_);
          const Scalar beats = keyAt(end - kStep + laneOf(kStep), kStep) < code_.spread(bar, kStep);
          const Scalar any = code_.intrinsic("llvm.vector.reduce.or", code_.getI1Type(), {beats});
          Values count = {state[1]};
          const Expr until = variable(select(any, code_.index(end), code_.index(next)));
          code_.loop(next, until, count, [&](const Expr& position) {
            const Scalar key = keyAt(position, 1);
            const Expr slot = variable(count[0]);
            put(keys_, slot, key);
            put(positions_, slot, code_.index(position));
            count[0] = code_.index(slot) + (key < bar).to(code_.getI64Type());
          });
          state = {code_.index(next + kStep), count[0]};
        });
  }

  StageEmitter& stage_;
  CodeBuilder& code_;
  SortOp op_;
  Coordinates row_;
  Expr length_, kept_, capacity_;
  /// Whether the row may be longer than the buffer.
  bool selects_;
  int64_t keyBits_;
  /// The positions are those of the keys in the row, and are only kept if it `selects_`.
  Buffer keys_, positions_, entries_;
};

}  // namespace

Type workspaceOf(SortOp op) {
  return tensorType(workspaceShape(op), IntegerType::get(op.getContext(), 64));
}

Nest planSort(StageEmitter& stage, Value workspace) {
  auto op = cast<SortOp>(stage.stage().anchor());
  const Extents shape = shapeOf(op.getType());
  if (product(shape) == 0) return sideBySide({});
  const Expr rows = rowsOf(op);
  const Expr units = min(rows, kMostUnits);
  return {
      units * min(shape.back(), 1), [=, &stage](const Expr& begin, const Expr& end) {
        const auto rowOf = [&](const Expr& unit) { return floorDiv(unit * rows, units); };
        stage.code().loop(rowOf(begin), rowOf(end), [&](const Expr& row) {
          RowSort(stage, workspace, begin, delinearize(row, ArrayRef(shape).drop_back())).emit();
        });
      }};
}

}  // namespace heddle::cpu
