#include "compiler/gpu/specialize/trace.h"

#include "compiler/gpu/layout/products.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/xxhash.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

/// Loops inside two others run at most this often, which bounds the length of a trace.
constexpr int64_t kFewTrips = 3;

/// An integer, or a digest of how an unknown value was computed.
struct Known {
  bool isNumber = false;
  int64_t bits = 0;
};

int64_t digest(int64_t a, int64_t b) {
  const std::array words = {a, b};
  return static_cast<int64_t>(
      llvm::xxh3_64bits(ArrayRef(reinterpret_cast<const uint8_t*>(words.data()), sizeof(words))) >>
      1);
}

std::optional<APInt> compute(Operation* op, const APInt& a, const APInt& b) {
  using Outcome = std::optional<APInt>;
  const auto unless = [&](bool isUndefined, auto result) {
    return isUndefined ? Outcome() : Outcome(result());
  };
  const bool isWide = b.uge(a.getBitWidth());
  return TypeSwitch<Operation*, Outcome>(op)
      .Case([&](arith::AddIOp) { return a + b; })
      .Case([&](arith::SubIOp) { return a - b; })
      .Case([&](arith::MulIOp) { return a * b; })
      .Case([&](arith::AndIOp) { return a & b; })
      .Case([&](arith::OrIOp) { return a | b; })
      .Case([&](arith::XOrIOp) { return a ^ b; })
      .Case([&](arith::DivSIOp) { return unless(b.isZero(), [&] { return a.sdiv(b); }); })
      .Case([&](arith::DivUIOp) { return unless(b.isZero(), [&] { return a.udiv(b); }); })
      .Case([&](arith::RemSIOp) { return unless(b.isZero(), [&] { return a.srem(b); }); })
      .Case([&](arith::RemUIOp) { return unless(b.isZero(), [&] { return a.urem(b); }); })
      .Case([&](arith::ShRSIOp) { return unless(isWide, [&] { return a.ashr(b); }); })
      .Case([&](arith::ShRUIOp) { return unless(isWide, [&] { return a.lshr(b); }); })
      .Case([&](arith::CmpIOp compare) {
        return APInt(1, arith::applyCmpPredicate(compare.getPredicate(), a, b) ? 1 : 0);
      })
      .Default([](Operation*) { return std::nullopt; });
}

class Tracer {
 public:
  Tracer(Region& partition, const Scenario& scenario)
      : partition_(partition), scenario_(scenario) {}

  Result<std::vector<Event>> trace() {
    run(partition_.front());
    HEDDLE_TRY(status_);
    return std::move(events_);
  }

 private:
  Known lookup(Value value) {
    if (const auto found = values_.find(value); found != values_.end()) return found->second;
    if (APInt number; !isTile(value.getType()) && matchPattern(value, m_ConstantInt(&number)))
      return {true, number.getSExtValue()};
    const bool isOutside = !partition_.isAncestor(value.getParentRegion());
    const auto argument = dyn_cast<BlockArgument>(value);
    if (isOutside && !argument) {
      evaluate(value.getDefiningOp());
      return values_.lookup(value);
    }
    return {false, isOutside ? argument.getArgNumber() + 1 : 0};
  }

  int64_t digestOf(ValueRange values, int64_t start) {
    for (const Value value : values) start = digest(start, lookup(value).bits);
    return start;
  }

  bool decide(Value condition) {
    const Known known = lookup(condition);
    if (known.isNumber) return known.bits != 0;
    return digest(known.bits, static_cast<int64_t>(scenario_.seed)) % 3 != 0;
  }

  void bind(ValueRange targets, ValueRange sources) {
    const auto known = llvm::map_to_vector(sources, [&](Value source) { return lookup(source); });
    for (auto [target, value] : llvm::zip_equal(targets, known)) values_[target] = value;
  }

  void evaluate(Operation* op) {
    if (op->getNumResults() == 0 || isa<arith::ConstantOp>(op) ||
        !op->getResult(0).getType().isIntOrIndexOrFloat())
      return;
    const Value result = op->getResult(0);
    if (auto choice = dyn_cast<arith::SelectOp>(op))
      return bind(result, decide(choice.getCondition()) ? op->getOperand(1) : op->getOperand(2));
    if (op->getNumOperands() == 2 && op->getOperand(0).getType().isInteger()) {
      const unsigned width = op->getOperand(0).getType().getIntOrFloatBitWidth();
      const Known a = lookup(op->getOperand(0));
      const Known b = lookup(op->getOperand(1));
      if (a.isNumber && b.isNumber) {
        if (const auto number =
                compute(op, APInt(width, a.bits, true, true), APInt(width, b.bits, true, true))) {
          values_[result] = {true, number->getSExtValue()};
          return;
        }
      }
    }
    const auto name = static_cast<int64_t>(llvm::xxh3_64bits(op->getName().getStringRef()));
    auto compare = dyn_cast<arith::CmpIOp>(op);
    values_[result] = {
        false,
        digestOf(op->getOperands(),
                 compare ? digest(name, static_cast<int64_t>(compare.getPredicate())) : name)};
  }

  /// Depends only on the bounds and the nesting, which every partition's copy of a loop shares.
  int64_t tripsOf(scf::ForOp loop, int depth) {
    const Known start = lookup(loop.getLowerBound());
    const Known end = lookup(loop.getUpperBound());
    const Known step = lookup(loop.getStep());
    const int64_t most = depth < 2 ? scenario_.manyTrips : kFewTrips;
    int64_t least = 0;
    if (int64_t span = 0; start.isNumber && end.isNumber && step.isNumber && step.bits > 0 &&
                          llvm::SubOverflow(end.bits, start.bits, span) == 0) {
      const int64_t trips = span <= 0 ? 0 : (span - 1) / step.bits + 1;
      if (trips <= most) return trips;
      least = 1;
    }
    const int64_t choice =
        digestOf(loop->getOperands().take_front(3), static_cast<int64_t>(scenario_.seed)) % 5;
    return std::clamp(scenario_.trips.value_or(choice > kFewTrips ? most : choice), least, most);
  }

  void runLoop(scf::ForOp loop) {
    const Known step = lookup(loop.getStep());
    Known induction = lookup(loop.getLowerBound());
    bind(loop.getRegionIterArgs(), loop.getInitArgs());
    const int64_t trips = tripsOf(loop, depth_++);
    for (int64_t trip = 0; trip < trips; ++trip) {
      values_[loop.getInductionVar()] = induction;
      run(*loop.getBody());
      bind(loop.getRegionIterArgs(), loop.getYieldedValues());
      int64_t next = 0;
      induction = induction.isNumber && step.isNumber &&
                          llvm::AddOverflow(induction.bits, step.bits, next) == 0
                      ? Known{true, next}
                      : Known{false, digest(induction.bits, step.bits)};
    }
    --depth_;
    bind(loop.getResults(), loop.getRegionIterArgs());
  }

  int64_t numberOf(Operation* op, Value value, int64_t limit) {
    const Known known = lookup(value);
    if (!known.isNumber) {
      fail(invalidArgument(
          "{} has an index or parity that does not follow from counting iterations", describe(op)));
    } else if (known.bits < 0 || known.bits >= limit) {
      fail(invalidArgument("{} is given {}, which is not below {}", describe(op), known.bits,
                           limit));
    }
    return known.bits;
  }

  /// Its slot is null for a partition's own buffer.
  Area areaOf(Operation* op, Value view) {
    auto type = dyn_cast<BufferType>(view.getType());
    if (!type) return {};
    Area area{.bits = llvm::sum_of(type.getSteps())};
    for (; isView(view.getDefiningOp()); view = view.getDefiningOp()->getOperand(0)) {
      if (auto slice = view.getDefiningOp<SliceOp>()) area.start += startOf(slice);
    }
    int64_t index = 0;
    if (auto slot = view.getDefiningOp<SlotOp>()) {
      view = slot.getRing();
      index = numberOf(op, slot.getIndex(), slot.getRing().getType().getSlots());
    }
    if (!view.getDefiningOp<AllocOp>() || partition_.isAncestor(view.getParentRegion())) return {};
    area.slot = {view, index};
    return area;
  }

  void record(Operation* op) {
    Event event{.op = op};
    if (auto arrive = dyn_cast<ArriveOp>(op);
        arrive && arrive.getCondition() && !decide(arrive.getCondition()))
      return;
    for (OpOperand& use : op->getOpOperands()) {
      if (const auto barriers = dyn_cast<BarriersType>(use.get().getType())) {
        const Value index = op->getOperand(use.getOperandNumber() + 1);
        event.barrier = {use.get(), numberOf(op, index, barriers.getCount())};
      }
      const Area area = areaOf(op, use.get());
      if (!area.slot.first) continue;
      if (hasEffect<MemoryEffects::Write>(op, use.get())) {
        event.written = area;
      } else {
        event.reads.push_back(area);
      }
    }
    if (auto wait = dyn_cast<WaitOp>(op)) event.parity = numberOf(op, wait.getParity(), 2);
    events_.push_back(std::move(event));
  }

  void run(Block& block) {
    for (Operation& op : block) {
      if (!status_.ok()) return;
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        runLoop(loop);
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        Region& side = op.getRegion(decide(branch.getCondition()) ? 0 : 1);
        if (side.empty()) continue;
        run(side.front());
        bind(op.getResults(), side.front().back().getOperands());
      } else if (isa<WaitOp, ArriveOp, ExpectOp, CommitOp, TmaLoadOp, TmaGatherOp, ReadOp, WriteOp,
                     CopyOp, WgmmaOp, WgmmaWaitOp, Tcgen05MmaOp, Tcgen05CopyOp, Tcgen05WaitOp>(
                     op)) {
        record(&op);
      } else if (isa<scf::WhileOp>(op) && op.walk([](Operation* part) {
                                              return isa<WaitOp, ArriveOp, ExpectOp, CommitOp>(part)
                                                         ? WalkResult::interrupt()
                                                         : WalkResult::advance();
                                            }).wasInterrupted()) {
        fail(unsupported("the barriers in {} cannot be verified", describe(&op)));
      } else {
        evaluate(&op);
      }
    }
  }

  void fail(const Status& status) {
    if (status_.ok()) status_ = status;
  }

  Region& partition_;
  const Scenario& scenario_;
  DenseMap<Value, Known> values_;
  int depth_ = 0;
  std::vector<Event> events_;
  Status status_;
};

}  // namespace

Result<std::vector<Event>> traceOf(Region& partition, const Scenario& scenario) {
  return Tracer(partition, scenario).trace();
}

std::string describe(Operation* op) {
  const std::string name = op->getName().getStringRef().str();
  const auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return place ? fmt::format("{} on line {}", name, place.getLine()) : name;
}

}  // namespace heddle::gpu
