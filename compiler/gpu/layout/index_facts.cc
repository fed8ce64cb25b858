#include "compiler/gpu/layout/index_facts.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "mlir/IR/Matchers.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

using Step = std::optional<int64_t>;

constexpr int kBindingAlignment = 6;
/// Steps beyond this are forgotten, so that sums of them cannot overflow.
constexpr int64_t kMaxStep = int64_t{1} << 40;

int alignmentOf(int64_t number) {
  return std::min(std::countr_zero(static_cast<uint64_t>(number)), IndexFacts::kMaxAlignment);
}

IndexFacts unknown(int bits) { return {SmallVector<Step>(bits)}; }

IndexFacts constantFacts(int bits, int64_t value) {
  return {SmallVector<Step>(bits, 0), alignmentOf(value), value >= 0, value};
}

uint32_t linearBits(const IndexFacts& facts) {
  uint32_t bits = 0;
  for (const auto [bit, step] : llvm::enumerate(facts.steps)) bits |= step ? 1U << bit : 0;
  return bits;
}

/// Any function of values with these facts is constant wherever they all are.
IndexFacts opaque(int bits, ArrayRef<IndexFacts> operands) {
  IndexFacts result = {SmallVector<Step>(bits, 0)};
  for (const IndexFacts& operand : operands) {
    for (const auto [bit, step] : llvm::enumerate(operand.steps)) {
      if (step != 0) result.steps[bit].reset();
    }
  }
  return result;
}

/// `combine` gives a bit's step from two known ones. Where it has none, both become part of `rest`.
IndexFacts combineSteps(const IndexFacts& a, const IndexFacts& b,
                        function_ref<Step(int64_t, int64_t)> combine) {
  IndexFacts result;
  for (const auto [x, y] : llvm::zip(a.steps, b.steps)) {
    const Step step = x && y ? combine(*x, *y) : Step();
    result.steps.push_back(step && std::abs(*step) <= kMaxStep ? step : Step());
  }
  const uint32_t kept = linearBits(result);
  result.alignment = std::min(a.alignmentWithout(kept), b.alignmentWithout(kept));
  result.isNonNegative = a.isNonNegative && b.isNonNegative;
  return result;
}

/// One or the other, by a choice that is the same along `uniformBits`.
IndexFacts either(IndexFacts a, const IndexFacts& b, uint32_t uniformBits = ~0U) {
  a.alignment = a.alignmentWithout(uniformBits);
  for (size_t bit = 0; bit < a.steps.size(); ++bit) {
    if ((uniformBits >> bit & 1) == 0) a.steps[bit].reset();
  }
  IndexFacts result = combineSteps(a, b, [](int64_t x, int64_t y) { return x == y ? x : Step(); });
  if (a.constant == b.constant) result.constant = a.constant;
  return result;
}

IndexFacts product(const IndexFacts& a, const IndexFacts& b) {
  if (a.constant && !b.constant) return product(b, a);
  IndexFacts result = opaque(a.steps.size(), {a, b});
  if (b.constant) {
    for (const auto [from, to] : llvm::zip(a.steps, result.steps)) {
      to = from ? llvm::checkedMul(*from, *b.constant) : Step();
      if (to && (*to > kMaxStep || *to < -kMaxStep)) to.reset();
    }
  }
  result.alignment = std::min(a.alignmentWithout(linearBits(result)) + b.alignmentWithout(0),
                              IndexFacts::kMaxAlignment);
  result.isNonNegative = a.isNonNegative && b.isNonNegative;
  return result;
}

/// Index bits along which `x` stays inside one aligned block of 2^alignment, while `y` is constant
/// and a multiple of that. Neither x < y nor x / y can change along them.
struct Run {
  uint32_t bits = 0;
  int alignment = 0;
};

Run runOf(const IndexFacts& x, const IndexFacts& y) {
  for (int alignment = std::min(y.alignmentWithout(0), 20);; --alignment) {
    uint32_t bits = 0;
    int64_t sum = 0;
    for (const auto [bit, step] : llvm::enumerate(x.steps)) {
      if (!step || *step < 0 || *step >= 1 << alignment || y.steps[bit] != 0) continue;
      bits |= 1U << bit;
      sum += *step;
    }
    if (sum < 1 << alignment && x.alignmentWithout(bits) >= alignment) return {bits, alignment};
  }
}

IndexFacts comparison(const IndexFacts& x, const IndexFacts& y) {
  IndexFacts result = unknown(x.steps.size());
  const Run run = runOf(x, y);
  for (size_t bit = 0; bit < x.steps.size(); ++bit) {
    if ((run.bits >> bit & 1) != 0) result.steps[bit] = 0;
  }
  return result;
}

/// For a division that rounds down.
IndexFacts division(const IndexFacts& x, const IndexFacts& y, bool wantsRemainder) {
  IndexFacts result = unknown(x.steps.size());
  const Run run = runOf(x, y);
  const bool isExact = x.isNonNegative && y.constant > 0;
  for (const auto [bit, step] : llvm::enumerate(x.steps)) {
    if ((run.bits >> bit & 1) != 0) {
      result.steps[bit] = wantsRemainder ? *step : 0;
    } else if (isExact && step && *step % *y.constant == 0) {
      result.steps[bit] = wantsRemainder ? 0 : *step / *y.constant;
    }
  }
  if (wantsRemainder) {
    result.alignment = run.alignment;
  } else if (isExact && llvm::isPowerOf2_64(*y.constant)) {
    result.alignment = std::max(0, x.alignmentWithout(linearBits(result)) - y.alignment);
  }
  result.isNonNegative = y.isNonNegative && (wantsRemainder || x.isNonNegative);
  return result;
}

/// Of an integer operation of at least 32 bits.
IndexFacts arithmetic(Operation* op, ArrayRef<IndexFacts> x) {
  const int bits = bitsOf(op->getResult(0));
  IndexFacts plain = opaque(bits, x);
  const auto shift = [&](function_ref<IndexFacts(const IndexFacts&)> apply) {
    const Step count = x[1].constant;
    return count && *count >= 0 && *count < 31 ? apply(constantFacts(bits, int64_t{1} << *count))
                                               : plain;
  };
  return llvm::TypeSwitch<Operation*, IndexFacts>(op)
      .Case([&](arith::AddIOp) { return combineSteps(x[0], x[1], std::plus<>()); })
      .Case([&](arith::SubIOp) {
        IndexFacts result = combineSteps(x[0], x[1], std::minus<>());
        result.isNonNegative = false;
        return result;
      })
      .Case([&](arith::MulIOp) { return product(x[0], x[1]); })
      .Case([&](arith::ShLIOp) { return shift([&](auto& by) { return product(x[0], by); }); })
      .Case<arith::ShRUIOp, arith::ShRSIOp>(
          [&](auto) { return shift([&](auto& by) { return division(x[0], by, false); }); })
      .Case<arith::DivUIOp, arith::RemUIOp>(
          [&](auto) { return division(x[0], x[1], isa<arith::RemUIOp>(op)); })
      .Case<arith::DivSIOp, arith::RemSIOp>([&](auto) {
        return x[0].isNonNegative && x[1].isNonNegative
                   ? division(x[0], x[1], isa<arith::RemSIOp>(op))
                   : plain;
      })
      .Case([&](arith::FloorDivSIOp) {
        return x[1].isNonNegative ? division(x[0], x[1], false) : plain;
      })
      .Case([&](arith::AndIOp) {
        if (x[1].constant > 0 && *x[1].constant < kMaxStep && llvm::isMask_64(*x[1].constant))
          return division(x[0], constantFacts(bits, *x[1].constant + 1), true);
        plain.alignment = std::max(x[0].alignmentWithout(0), x[1].alignmentWithout(0));
        plain.isNonNegative = x[0].isNonNegative || x[1].isNonNegative;
        return plain;
      })
      .Case<arith::MinSIOp, arith::MinUIOp, arith::MaxSIOp, arith::MaxUIOp>([&](auto) {
        IndexFacts result = either(x[0], x[1], plain.constantBits());
        result.isNonNegative |=
            isa<arith::MaxSIOp, arith::MinUIOp>(op) && (x[0].isNonNegative || x[1].isNonNegative);
        return result;
      })
      .Case([&](arith::SelectOp select) {
        return either(x[1], x[2], bitsOf(select.getCondition()) == 0 ? ~0U : x[0].constantBits());
      })
      .Case([&](arith::ExtSIOp) { return x[0]; })
      .Case([&](arith::TruncIOp) {
        IndexFacts result = x[0];
        if (result.constant && !llvm::isInt<32>(*result.constant)) {
          result.constant.reset();
          result.isNonNegative = false;
        }
        return result;
      })
      .Case([&](arith::ExtUIOp) {
        plain.alignment = x[0].alignmentWithout(0);
        plain.isNonNegative = true;
        return x[0].isNonNegative ? x[0] : plain;
      })
      .Default(plain);
}

}  // namespace

uint32_t IndexFacts::constantBits() const {
  uint32_t bits = 0;
  for (const auto [bit, step] : llvm::enumerate(steps)) bits |= step == 0 ? 1U << bit : 0;
  return bits;
}

int IndexFacts::alignmentWithout(uint32_t bits) const {
  int result = alignment;
  for (const auto [bit, step] : llvm::enumerate(steps)) {
    if (step && (bits >> bit & 1) == 0) result = std::min(result, alignmentOf(*step));
  }
  return result;
}

SmallVector<Join> joinsOf(Operation* op) {
  const auto yielded = [&](unsigned region, unsigned position) {
    return &op->getRegion(region).front().getTerminator()->getOpOperand(position);
  };
  SmallVector<Join> joins;
  for (const OpResult result : op->getResults()) {
    const unsigned i = result.getResultNumber();
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      joins.push_back(
          {{loop.getRegionIterArg(i), result}, {&loop.getInitArgsMutable()[i], yielded(0, i)}});
    } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
      joins.push_back({{loop.getAfterArguments()[i], result}, {yielded(0, i + 1)}});
    } else if (isa<scf::IfOp>(op)) {
      joins.push_back({{result}, {yielded(0, i), yielded(1, i)}});
    } else if (isa<tile::WgmmaWaitOp>(op)) {
      joins.push_back({{result}, {&op->getOpOperand(i)}});
    }
  }
  if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    for (const BlockArgument argument : loop.getBeforeArguments()) {
      const unsigned i = argument.getArgNumber();
      joins.push_back({{argument}, {&op->getOpOperand(i), yielded(1, i)}});
    }
  }
  return joins;
}

Region* groupOf(Region* region) {
  while (!isa<func::FuncOp>(region->getParentOp()) && !region->getParentOp()->hasAttr(tile::kWarps))
    region = region->getParentRegion();
  return region;
}

bool isZero(Value value) {
  return matchPattern(value, m_Zero()) || matchPattern(value, m_PosZeroFloat());
}

bool isGlobalLoad(Operation* op) {
  return isa_and_nonnull<tile::LoadOp, tile::DescriptorLoadOp, tile::DescriptorGatherOp>(op);
}

bool isKernelArgument(Value value) {
  return isa<BlockArgument>(value) && isa<func::FuncOp>(value.getParentBlock()->getParentOp());
}

SmallVector<Value> alternativesOf(Value value) {
  SmallVector<Value> ends;
  llvm::SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    Value one = reached[next];
    Operation* op = isa<OpResult>(one) ? one.getDefiningOp() : one.getParentBlock()->getParentOp();
    const SmallVector<Join> joins = joinsOf(op);
    const Join* join =
        llvm::find_if(joins, [&](const Join& own) { return llvm::is_contained(own.values, one); });
    if (join != joins.end()) {
      for (OpOperand* source : join->sources) reached.insert(source->get());
    } else if (isa<arith::SelectOp>(op)) {
      reached.insert_range(op->getOperands().drop_front());
    } else {
      ends.push_back(one);
    }
  }
  return ends;
}

SmallVector<Value> bindingsOf(Value pointer) {
  llvm::SetVector<Value> bindings;
  llvm::SetVector<Value> reached;
  reached.insert(pointer);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Value one : alternativesOf(reached[next])) {
      if (isa_and_nonnull<tile::AdvanceOp, tile::PointerCastOp, tile::DescriptorOp>(
              one.getDefiningOp())) {
        reached.insert(one.getDefiningOp()->getOperand(0));
      } else {
        bindings.insert(isKernelArgument(one) ? one : Value());
      }
    }
  }
  return llvm::to_vector(bindings);
}

Value bindingOf(Value pointer) {
  const SmallVector<Value> bindings = bindingsOf(pointer);
  return bindings.size() == 1 ? bindings.front() : Value();
}

IndexAnalysis::IndexAnalysis(func::FuncOp kernel) {
  for (const BlockArgument argument : kernel.getArguments()) {
    const bool isPointer = isa<tile::PointerType>(argument.getType());
    facts_[argument] = {{}, isPointer ? kBindingAlignment : 0, true};
  }
  visit(kernel.front());
}

IndexFacts IndexAnalysis::operator[](Value value) const {
  const auto found = facts_.find(value);
  return found != facts_.end() ? found->second : unknown(bitsOf(value));
}

bool IndexAnalysis::isMultipleOf(Value value, int64_t factor) const {
  return (*this)[value].alignmentWithout(0) >= alignmentOf(factor);
}

SmallVector<uint32_t> IndexAnalysis::vectorBits(Value base, Value offsets, Value mask) const {
  const IndexFacts facts = (*this)[offsets];
  const uint32_t unmasked = mask ? (*this)[mask].constantBits() : ~0U;
  const int64_t bytes = tile::elementBytes(base.getType());
  SmallVector<uint32_t> bits;
  uint32_t taken = 0;
  for (int64_t step = 1; 2 * step * bytes <= kVectorBytes; step *= 2) {
    const size_t bit = llvm::find(facts.steps, step) - facts.steps.begin();
    if (bit == facts.steps.size() || (unmasked >> bit & 1) == 0) break;
    taken |= 1U << bit;
    if (facts.alignmentWithout(taken) <= std::ssize(bits) || !isMultipleOf(base, 2 * step * bytes))
      break;
    bits.push_back(1U << bit);
  }
  return bits;
}

SmallVector<uint32_t> IndexAnalysis::copyBits(Value base, Value offsets, Value mask,
                                              tile::BufferType buffer) const {
  SmallVector<uint32_t> bits;
  for (const uint32_t bit : vectorBits(base, offsets, mask)) {
    if (buffer.getSteps()[std::countr_zero(bit)] != tile::elementBytes(buffer) << bits.size())
      break;
    bits.push_back(bit);
  }
  return bits;
}

void IndexAnalysis::visit(Block& block) {
  for (Operation& op : block) {
    if (op.getNumRegions() != 0) {
      visitControlFlow(&op);
    } else if (op.getNumResults() == 1 &&
               !isa<tile::BufferType, tile::DescriptorType>(op.getResult(0).getType())) {
      IndexFacts facts = derive(&op);
      facts_[op.getResult(0)] = std::move(facts);
    }
  }
}

void IndexAnalysis::visitControlFlow(Operation* op) {
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    const IndexFacts first = (*this)[loop.getLowerBound()];
    const int alignment = std::min(first.alignment, (*this)[loop.getStep()].alignment);
    facts_[loop.getInductionVar()] = {{}, alignment, first.isNonNegative && !loop.getUnsignedCmp()};
  }
  // Starts from what enters the operation, and weakens that until the regions agree with it.
  const SmallVector<Join> joins = joinsOf(op);
  SmallVector<std::optional<IndexFacts>> joined(joins.size());
  const auto merge = [&](function_ref<bool(Operation*)> isReady) {
    bool changed = false;
    for (const auto [join, facts] : llvm::zip(joins, joined)) {
      const std::optional<IndexFacts> before = facts;
      for (OpOperand* source : join.sources) {
        if (!isReady(source->getOwner())) continue;
        facts = facts ? either(*facts, (*this)[source->get()]) : (*this)[source->get()];
      }
      if (facts == before) continue;
      changed = true;
      for (const Value value : join.values) facts_[value] = *facts;
    }
    return changed;
  };
  merge([&](Operation* owner) { return owner == op; });
  for (bool changed = true; changed;) {
    changed = false;
    for (Region& region : op->getRegions()) {
      for (Block& block : region) visit(block);
      changed |= merge([&](Operation* owner) { return owner->getParentRegion() == &region; });
    }
    changed &= !isa<scf::IfOp>(op);
  }
}

IndexFacts IndexAnalysis::derive(Operation* op) const {
  const Value result = op->getResult(0);
  const int bits = bitsOf(result);
  SmallVector<IndexFacts, 3> x;
  for (const Value operand : op->getOperands()) x.push_back((*this)[operand]);
  const Type element = tile::elementOf(result.getType());
  // Narrower integers wrap around in ordinary use.
  const bool isWide = element.isInteger(32) || element.isInteger(64);

  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    if (APInt value; isWide && matchPattern(result, m_ConstantInt(&value)))
      return constantFacts(bits, value.getSExtValue());
    return isa<SplatElementsAttr>(constant.getValue()) ? opaque(bits, {}) : unknown(bits);
  }
  if (isa<tile::BlockIdOp, tile::BlockCountOp>(op)) return {{}, 0, true};
  if (auto promise = dyn_cast<tile::MultipleOfOp>(op)) {
    x[0].alignment = std::max(x[0].alignment, alignmentOf(promise.getFactor()));
    return x[0];
  }
  if (isa<tile::PointerCastOp>(op)) return x[0];
  if (isa<tile::AdvanceOp>(op))
    return {{},
            std::min(x[0].alignment, x[1].alignment + alignmentOf(tile::elementBytes(element)))};
  if (isa<arith::SelectOp>(op) && isa<tile::PointerType>(result.getType()))
    return either(x[1], x[2]);
  if (auto range = dyn_cast<tile::RangeOp>(op)) {
    const LinearMap coordinate =
        LinearMap::onto(maskOf(range.getType().getShape(), range.getAxis())).inverse(bits);
    return {SmallVector<Step>(coordinate.bases()), IndexFacts::kMaxAlignment, true};
  }
  if (isa<tile::SplatOp>(op)) {
    x[0].steps.assign(bits, 0);
    return x[0];
  }
  if (isa<tile::BroadcastOp, tile::ReshapeOp, tile::TransposeOp, tile::ConvertLayoutOp>(op)) {
    const LinearMap source = sourceMap(op);
    SmallVector<Step> steps;
    for (const uint32_t bit : source.bases())
      steps.push_back(bit == 0 ? Step(0) : x[0].steps[std::countr_zero(bit)]);
    x[0].steps = steps;
    return x[0];
  }
  if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
    using enum arith::CmpIPredicate;
    if (llvm::is_contained({slt, ult, sge, uge}, compare.getPredicate()))
      return comparison(x[0], x[1]);
    if (llvm::is_contained({sgt, ugt, sle, ule}, compare.getPredicate()))
      return comparison(x[1], x[0]);
  }
  if (op->hasTrait<OpTrait::Elementwise>()) return isWide ? arithmetic(op, x) : opaque(bits, x);
  return isa<tile::LoadOp>(op) ? opaque(bits, x) : unknown(bits);
}

}  // namespace heddle::gpu
