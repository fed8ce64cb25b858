#include "compiler/nests/distinct_fusions.h"

#include "compiler/transforms/outline.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// Compares fusions by their bodies, whatever their operands.
struct SameBody : llvm::DenseMapInfo<Operation*> {
  static unsigned getHashValue(Operation* fusion) {
    llvm::hash_code hash = 0;
    fusion->walk([&](Operation* op) {
      hash = llvm::hash_combine(
          hash, OperationEquivalence::computeHash(op, OperationEquivalence::ignoreHashValue,
                                                  OperationEquivalence::ignoreHashValue,
                                                  OperationEquivalence::IgnoreLocations));
    });
    return hash;
  }
  static bool isEqual(Operation* a, Operation* b) {
    const auto isReal = [](Operation* op) {
      return op != getEmptyKey() && op != getTombstoneKey();
    };
    return a == b ||
           (isReal(a) && isReal(b) &&
            OperationEquivalence::isRegionEquivalentTo(&a->getRegion(0), &b->getRegion(0),
                                                       OperationEquivalence::IgnoreLocations));
  }
};

}  // namespace

DistinctFusions DistinctFusions::of(ModuleOp program) {
  DistinctFusions found;
  DenseMap<Operation*, size_t, SameBody> numbers;
  for (Block* block : programBlocks(program)) {
    for (const FusionOp fusion : block->getOps<FusionOp>()) {
      const auto [entry, isNew] = numbers.try_emplace(fusion, found.distinct.size());
      if (isNew) found.distinct.push_back(fusion);
      found.uses.emplace_back(fusion, entry->second);
    }
  }
  return found;
}

}  // namespace heddle::graph
