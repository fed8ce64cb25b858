#include "compiler/nests/summation.h"

namespace heddle::graph {

using namespace mlir;

void reductionLoops(IndexBuilder& code, Combiner combiner, SumBlocks blocks, ArrayRef<Expr> extents,
                    int64_t terms, IndexBuilder::Values& totals,
                    function_ref<void(ArrayRef<Expr>)> body) {
  const Type element = code.wrap(totals.front()).element();
  if (combiner != Combiner::Add || !element.isFloat() || extents.empty() ||
      provablyAtMost(product(extents) * terms, blocks.longest)) {
    return code.loops(extents, totals, body);
  }
  // A block is some steps along `axis`, with the whole of each loop inside that one.
  size_t axis = extents.size() - 1;
  int64_t steps = std::max<int64_t>(blocks.size / std::max<int64_t>(terms, 1), 1);
  for (; axis > 0 && extents[axis].range().high <= steps; --axis)
    steps /= std::max<int64_t>(extents[axis].range().high, 1);
  Extents outer(extents.take_front(axis));
  outer.push_back(ceilDiv(extents[axis], steps));

  IndexBuilder::Values wide;
  for (const Value total : totals) wide.push_back(code.wrap(total).to(code.getF64Type()));
  code.loops(outer, wide, [&](ArrayRef<Expr> block) {
    for (Value& total : totals) total = code.wrap(total).like(0);
    const Expr first = block.back() * steps;
    code.loop(first, min(first + steps, extents[axis]), totals, [&](const Expr& step) {
      code.loops(extents.drop_front(axis + 1), totals, [&](ArrayRef<Expr> inner) {
        Coordinates position(block.drop_back());
        position.push_back(step);
        llvm::append_range(position, inner);
        body(position);
      });
    });
    for (auto [sum, total] : llvm::zip_equal(wide, totals))
      sum = code.wrap(sum) + code.wrap(total).to(code.getF64Type());
  });
  for (auto [sum, total] : llvm::zip_equal(wide, totals)) total = code.wrap(sum).to(element);
}

}  // namespace heddle::graph
