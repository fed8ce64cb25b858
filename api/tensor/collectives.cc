// Each is ordinary arithmetic on the tensor that holds all the members' values. Sharding finds the
// communication that this amounts to.
#include "api/tensor/collectives.h"

#include "api/tensor/internal/named_axis.h"
#include "api/tensor/internal/operation.h"
#include "api/tensor/operations.h"

namespace heddle::tensor::collectives {
namespace {

using internal::NamedAxis;

const Along kLast = {.axes = Integers{-1}};

Tensor along(std::string_view operation, const Tensor& x, std::string_view name,
             FunctionRef<Tensor(const NamedAxis&)> body) {
  HEDDLE_TRY(x.status());
  const Result<const NamedAxis*> axis = NamedAxis::find(name);
  const Tensor result = axis.ok() ? body(**axis) : axis.status();
  return result.ok() ? result : result.status().within(operation);
}

Tensor reduced(std::string_view operation, const Tensor& x, std::string_view name,
               FunctionRef<Tensor(const Tensor&)> reduce) {
  return along(operation, x, name,
               [&](const NamedAxis& axis) { return reduce(axis.collect(operation, x)); });
}

/// Cuts `dim` into a part for each member, and lists those along a new last dimension.
Tensor inParts(const Tensor& x, int64_t dim, const NamedAxis& axis) {
  HEDDLE_ASSIGN(dim, internal::checkedAxis(dim, x.rank()));
  Shape shape = x.shape();
  if (axis.extent == 0 || shape[dim] % axis.extent != 0) {
    return invalidArgument("dimension {} of {} does not split evenly in {}", dim,
                           formatShape(shape), axis.extent);
  }
  shape[dim] /= axis.extent;
  shape.insert(shape.begin() + dim, axis.extent);
  return moveAxis(reshape(x, shape), {dim}, {-1});
}

/// The inverse.
Tensor joined(const Tensor& parts, int64_t dim) {
  HEDDLE_TRY(parts.status());
  HEDDLE_ASSIGN(dim, internal::checkedAxis(dim, parts.rank() - 1));
  Shape shape = parts.shape();
  shape[dim] *= shape.back();
  shape.pop_back();
  return reshape(moveAxis(parts, {-1}, {dim}), shape);
}

Tensor total(const Tensor& all) {
  return sum(all, kLast,
             all.type() == ElementType::kBool ? std::nullopt : std::optional(all.type()));
}

}  // namespace

Result<int64_t> axisSize(std::string_view axis) {
  HEDDLE_ASSIGN(const NamedAxis* found, NamedAxis::find(axis));
  return found->extent;
}

Tensor axisIndex(std::string_view axis) {
  HEDDLE_ASSIGN(const NamedAxis* found, NamedAxis::find(axis));
  return found->index;
}

Tensor psum(const Tensor& x, std::string_view axis) {
  return reduced("psum", x, axis, [](const Tensor& all) { return total(all); });
}

Tensor pmean(const Tensor& x, std::string_view axis) {
  return reduced("pmean", x, axis, [](const Tensor& all) { return mean(all, kLast); });
}

Tensor pmax(const Tensor& x, std::string_view axis) {
  return reduced("pmax", x, axis, [](const Tensor& all) { return max(all, kLast); });
}

Tensor pmin(const Tensor& x, std::string_view axis) {
  return reduced("pmin", x, axis, [](const Tensor& all) { return min(all, kLast); });
}

Tensor allGather(const Tensor& x, std::string_view axis, int64_t dim) {
  return reduced("all_gather", x, axis, [&](const Tensor& all) { return joined(all, dim); });
}

Tensor psumScatter(const Tensor& x, std::string_view axis, int64_t dim) {
  constexpr std::string_view kName = "psum_scatter";
  return along(kName, x, axis, [&](const NamedAxis& members) {
    return members.spread(kName, total(members.collect(kName, inParts(x, dim, members))));
  });
}

Tensor allToAll(const Tensor& x, std::string_view axis, int64_t splitDim, int64_t concatDim) {
  constexpr std::string_view kName = "all_to_all";
  return along(kName, x, axis, [&](const NamedAxis& members) {
    const Tensor sent = members.collect(kName, inParts(x, splitDim, members));
    return joined(members.spread(kName, matrixTranspose(sent)), concatDim);
  });
}

Tensor ppermute(const Tensor& x, std::string_view axis,
                const std::vector<std::pair<int64_t, int64_t>>& pairs) {
  constexpr std::string_view kName = "ppermute";
  return along(kName, x, axis, [&](const NamedAxis& members) -> Tensor {
    const int64_t count = members.extent;
    Integers sources(count, -1);
    for (const auto [from, to] : pairs) {
      if (std::min(from, to) < 0 || std::max(from, to) >= count || sources[to] >= 0)
        return invalidArgument("({}, {}) is outside [0, {}), or repeats a destination", from, to,
                               count);
      sources[to] = from;
    }
    // Neighbours that move together are one slice.
    const Tensor all = members.collect(kName, x);
    Tensors runs;
    for (int64_t first = 0, end = 1; first < count; first = end++) {
      const int64_t source = sources[first];
      while (end < count && sources[end] == (source < 0 ? source : source + end - first)) ++end;
      const int64_t start = source < 0 ? first : source;
      const Tensor run = index(all, {Ellipsis(), Slice{start, start + end - first}});
      runs.push_back(source < 0 ? zerosLike(run) : run);
    }
    return members.spread(kName, concat(runs, -1));
  });
}

}  // namespace heddle::tensor::collectives
