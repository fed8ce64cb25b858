#include "compiler/gpu/specialize/accumulator.h"

#include "compiler/gpu/layout/index_facts.h"
#include "compiler/gpu/specialize/slice.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace heddle::gpu {

using namespace mlir;
using namespace tile;

namespace {

/// Whether every partition can follow a loop or branch.
bool hasSharedControl(Operation* op) {
  Slice slice(op->getParentOfType<func::FuncOp>().front());
  slice.add(op);
  return llvm::none_of(slice.ops(), [](Operation* part) { return partitionOf(part).has_value(); });
}

SmallVector<OpOperand*, 2> sourcesOf(Value value) {
  if (auto dot = value.getDefiningOp<DotOp>()) return {&dot.getAccumulatorMutable()};
  return incomingOf(value);
}

/// Rewrites each choice between `value` and zeros as a branch.
void branchOnResets(Value value) {
  for (Operation* user : llvm::to_vector(value.getUsers())) {
    auto choice = dyn_cast<arith::SelectOp>(user);
    if (!choice || isTile(choice.getCondition().getType()) ||
        (!isZero(choice.getTrueValue()) && !isZero(choice.getFalseValue())))
      continue;
    PartitionBuilder builder(choice);
    auto branch = scf::IfOp::create(builder, choice.getType(), choice.getCondition(), true);
    for (const unsigned side : {0, 1}) {
      builder.setInsertionPointToStart(branch.getBody(side));
      scf::YieldOp::create(builder, choice->getOperand(1 + side));
    }
    choice.replaceAllUsesWith(branch.getResult(0));
    choice.erase();
  }
}

/// The products' results, and whatever yields one of them.
SetVector<Value> findResident(ArrayRef<Value> products) {
  SetVector<Value> resident(products.begin(), products.end());
  for (size_t i = 0; i < resident.size(); ++i) {
    branchOnResets(resident[i]);
    for (OpOperand& use : resident[i].getUses()) {
      Operation* control = use.getOwner()->getParentOp();
      if (!isa<scf::YieldOp>(use.getOwner()) || !isa<scf::ForOp, scf::IfOp>(control) ||
          !hasSharedControl(control))
        continue;
      resident.insert(control->getResult(use.getOperandNumber()));
      if (auto loop = dyn_cast<scf::ForOp>(control))
        resident.insert(loop.getRegionIterArg(use.getOperandNumber()));
    }
  }
  return resident;
}

/// Before the first of `users`, and inside a branch if they all are.
Operation* readPosition(Block& block, ArrayRef<Operation*> users) {
  Operation* first = block.getTerminator();
  for (Operation* user : users) {
    if (Operation* op = block.findAncestorOpInBlock(*user); op->isBeforeInBlock(first)) first = op;
  }
  if (!isa<scf::IfOp>(first) || !hasSharedControl(first)) return first;
  for (Region& side : first->getRegions()) {
    if (llvm::all_of(users,
                     [&](Operation* user) { return side.isAncestor(user->getParentRegion()); }))
      return readPosition(side.front(), users);
  }
  return first;
}

/// Whether two ops lie on opposite sides of branches on one condition.
bool areExclusive(Operation* a, Operation* b) {
  for (Region* left = a->getParentRegion(); left != nullptr; left = left->getParentRegion()) {
    for (Region* right = b->getParentRegion(); right != nullptr; right = right->getParentRegion()) {
      auto one = dyn_cast<scf::IfOp>(left->getParentOp());
      auto other = dyn_cast<scf::IfOp>(right->getParentOp());
      if (one && other && one.getCondition() == other.getCondition() &&
          one->getBlock() == other->getBlock() &&
          left->getRegionNumber() != right->getRegionNumber())
        return true;
    }
  }
  return false;
}

}  // namespace

SmallVector<Accumulator, 0> Accumulator::find(func::FuncOp kernel) {
  SmallVector<Value> products;
  kernel.walk([&](DotOp dot) {
    if (partitionOf(dot) == Partition::kMma) products.push_back(dot);
  });
  const SetVector<Value> resident = findResident(products);
  DenseSet<OpOperand*> kept;
  llvm::EquivalenceClasses<size_t> chains;
  for (const auto [i, value] : llvm::enumerate(resident)) {
    chains.insert(i);
    for (OpOperand* source : sourcesOf(value)) {
      if (!resident.contains(source->get())) continue;
      kept.insert(source);
      chains.unionSets(i, llvm::find(resident, source->get()) - resident.begin());
    }
  }
  llvm::MapVector<size_t, SmallVector<Value>> members;
  for (const auto [i, value] : llvm::enumerate(resident))
    members[chains.getLeaderValue(i)].push_back(value);

  const auto isValid = [&](Accumulator& accumulator) {
    Value held;
    return accumulator.schedule(kernel.front(), held);
  };
  SmallVector<Accumulator, 0> found;
  // A loop and the iteration peeled from it, or two loops in a row, share a buffer.
  const auto add = [&](const Accumulator& accumulator) {
    for (Accumulator& earlier : found) {
      if (!earlier.canShareWith(accumulator)) continue;
      Accumulator both = earlier;
      both.values_.insert_range(accumulator.values_);
      for (const auto& entry : accumulator.entries_) both.entries_.insert(entry);
      for (const auto& read : accumulator.reads_) both.reads_.insert(read);
      if (!isValid(both)) continue;
      earlier = std::move(both);
      return;
    }
    found.push_back(accumulator);
  };
  for (const auto& [leader, values] : members) {
    if (Accumulator chain(values, kept); isValid(chain)) {
      add(chain);
      continue;
    }
    // Two sums of the chain are live at once, so each passes through the user's registers.
    for (const Value value : values) {
      if (!value.getDefiningOp<DotOp>()) continue;
      if (Accumulator alone(value, {}); isValid(alone)) found.push_back(alone);
    }
  }
  return found;
}

Accumulator::Accumulator(ArrayRef<Value> values, const DenseSet<OpOperand*>& kept)
    : values_(values.begin(), values.end()) {
  for (Value value : values) {
    for (OpOperand* source : sourcesOf(value)) {
      entries_[source] = kept.contains(source)   ? Entry::kKept
                         : isZero(source->get()) ? Entry::kReset
                                                 : Entry::kWritten;
    }
    SmallVector<Operation*> users;
    for (OpOperand& use : value.getUses()) {
      if (!kept.contains(&use)) users.push_back(use.getOwner());
    }
    if (!users.empty()) reads_[value] = readPosition(*value.getParentBlock(), users);
  }
}

Value Accumulator::resultOf(Operation* op) const {
  const auto found = llvm::find_if(op->getResults(), [&](Value v) { return values_.contains(v); });
  return found == op->result_end() ? Value() : *found;
}

bool Accumulator::isVisitedIn(Operation* op) const {
  return llvm::any_of(reads_,
                      [&](const auto& read) { return op->isProperAncestor(read.second); }) ||
         llvm::any_of(entries_, [&](const auto& entry) {
           return entry.second == Entry::kWritten && op->isProperAncestor(entry.first->getOwner());
         });
}

bool Accumulator::isActiveIn(Operation* op) const {
  return isVisitedIn(op) || llvm::any_of(entries_, [&](const auto& entry) {
           return op->isProperAncestor(entry.first->getOwner());
         });
}

bool Accumulator::isKept(OpOperand& use) const {
  const auto* entry = entries_.find(&use);
  return entry != entries_.end() && entry->second == Entry::kKept;
}

bool Accumulator::isWritten() const {
  return llvm::is_contained(llvm::make_second_range(entries_), Entry::kWritten);
}

bool Accumulator::mayBeReset(Value value) const {
  SetVector<Value> reaching;
  reaching.insert(value);
  for (size_t i = 0; i < reaching.size(); ++i) {
    SmallVector<OpOperand*, 2> sources = incomingOf(reaching[i]);
    if (auto loop = reaching[i].getDefiningOp<scf::ForOp>(); loop && tripsOf(loop).value_or(0) > 0)
      sources.erase(sources.begin());
    for (OpOperand* source : sources) {
      if (entries_.lookup(source) == Entry::kReset) return true;
      if (isKept(*source)) reaching.insert(source->get());
    }
  }
  return false;
}

bool Accumulator::canAlternate() const {
  bool repeats = false;
  for (const auto& [value, position] : reads_) {
    repeats |= position->getParentOfType<scf::ForOp>() != nullptr;
    for (OpOperand& use : value.getUses()) {
      if (isKept(use) && !areExclusive(use.getOwner(), position)) return false;
    }
  }
  return repeats && !isWritten();
}

bool Accumulator::canShareWith(const Accumulator& other) const {
  if (type() != other.type() || isWritten() != other.isWritten()) return false;
  // Products side by side are meant to overlap.
  return llvm::none_of(values_, [&](Value own) {
    return own.getDefiningOp<DotOp>() && llvm::any_of(other.values_, [&](Value theirs) {
             return theirs.getDefiningOp<DotOp>() &&
                    own.getParentBlock() == theirs.getParentBlock();
           });
  });
}

bool Accumulator::enter(OpOperand& use, Value held) const {
  return !isKept(use) || use.get() == held;
}

bool Accumulator::schedule(Block& block, Value& held) {
  for (Operation& op : block) {
    for (auto& [value, position] : reads_) {
      if (position != &op || value == held) continue;
      position = &*PartitionBuilder::afterDefinitionOf(value).getInsertionPoint();
    }
    const Value result = resultOf(&op);
    if (llvm::count_if(op.getResults(), [&](Value v) { return values_.contains(v); }) > 1)
      return false;
    if (result && isa<DotOp>(op) && !enter(*sourcesOf(result).front(), held)) return false;
    if (isActiveIn(&op)) {
      auto loop = dyn_cast<scf::ForOp>(op);
      const unsigned number = result ? cast<OpResult>(result).getResultNumber() : 0;
      if (loop && result && !enter(loop.getInitArgsMutable()[number], held)) return false;
      if (loop) held = result ? loop.getRegionIterArg(number) : Value();
      bool isUntouched = true;
      for (Region& region : op.getRegions()) {
        if (region.empty()) continue;
        Value inside = held;
        if (!schedule(region.front(), inside)) return false;
        if (result && !enter(region.front().back().getOpOperand(number), inside)) return false;
        isUntouched &= inside == held;
      }
      if (!isUntouched) held = {};
    }
    if (result) held = result;
  }
  return true;
}

}  // namespace heddle::gpu
