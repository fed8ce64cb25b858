#include "compiler/symbolic/shape.h"

#include "llvm/ADT/STLExtras.h"

namespace heddle {

Extents toExtents(llvm::ArrayRef<int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<llvm::SmallVector<int64_t>> toSizes(llvm::ArrayRef<Expr> shape) {
  llvm::SmallVector<int64_t> sizes;
  for (const Expr& extent : shape) {
    if (!extent.isConstant()) return std::nullopt;
    sizes.push_back(extent.constant());
  }
  return sizes;
}

std::string toString(llvm::ArrayRef<Expr> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

Expr product(llvm::ArrayRef<Expr> shape) {
  Expr result = 1;
  for (const Expr& extent : shape) result *= extent;
  return result;
}

Coordinates translate(llvm::ArrayRef<Expr> position, llvm::ArrayRef<Expr> offset) {
  Coordinates sum(position);
  for (auto [coordinate, step] : llvm::zip_equal(sum, offset)) coordinate += step;
  return sum;
}

Expr linearize(llvm::ArrayRef<Expr> position, llvm::ArrayRef<Expr> shape) {
  Expr offset;
  for (auto [coordinate, extent] : llvm::zip_equal(position, shape)) {
    offset = offset * extent + coordinate;
  }
  return offset;
}

Coordinates delinearize(const Expr& offset, llvm::ArrayRef<Expr> shape) {
  Coordinates position(shape.size());
  const auto* outermost = llvm::find_if(shape, [](const Expr& extent) { return extent != 1; });
  Expr stride = 1;
  Expr inner = offset;
  for (int64_t axis = std::ssize(shape) - 1; axis >= outermost - shape.begin(); --axis) {
    stride *= shape[axis];
    const Expr outer = &shape[axis] == outermost ? Expr(0) : floorDiv(offset, stride);
    position[axis] = inner - outer * shape[axis];
    inner = outer;
  }
  return position;
}

Coordinates reshapePosition(llvm::ArrayRef<Expr> position, llvm::ArrayRef<Expr> from,
                            llvm::ArrayRef<Expr> to) {
  // Treats each run of dimensions that only regroup among themselves alone, so that the others'
  // coordinates pass through untouched.
  for (size_t split = 1; split < from.size(); ++split) {
    const Expr leading = product(from.take_front(split));
    for (size_t match = 0; match <= to.size(); ++match) {
      if (product(to.take_front(match)) != leading) continue;
      Coordinates result = delinearize(
          linearize(position.take_front(split), from.take_front(split)), to.take_front(match));
      result.append(reshapePosition(position.drop_front(split), from.drop_front(split),
                                    to.drop_front(match)));
      return result;
    }
  }
  return delinearize(linearize(position, from), to);
}

Expr indexVariable(int id, const Expr& extent) {
  return Expr::variable(id, {0, extent.range().high - 1});
}

Coordinates indexVariables(llvm::ArrayRef<Expr> shape) {
  Coordinates variables;
  for (auto [axis, extent] : llvm::enumerate(shape))
    variables.push_back(indexVariable(axis, extent));
  return variables;
}

}  // namespace heddle
