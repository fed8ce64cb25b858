#include "api/tensor/transforms.h"

#include <algorithm>

#include "api/tensor/internal/named_axis.h"
#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/region.h"

namespace heddle::tensor {
namespace {

using flat::Transform;
using internal::RegionTracer;
using internal::staged;
using internal::Trace;

std::string typeOf(const Tensor& x) { return flat::toString(internal::specOf(x).type); }

Result<Tensors> checked(Result<Tensors> tensors) {
  HEDDLE_TRY(tensors.status());
  for (const Tensor& x : *tensors) HEDDLE_TRY(x.status());
  return tensors;
}

Result<std::optional<int64_t>> axisAt(const std::vector<std::optional<int64_t>>& axes, size_t i,
                                      size_t count, int64_t rank) {
  if (!axes.empty() && axes.size() != count)
    return invalidArgument("there are {} axes for {} tensors", axes.size(), count);
  if (!axes.empty() && !axes[i]) return std::optional<int64_t>();
  HEDDLE_ASSIGN(const int64_t axis, internal::checkedAxis(axes.empty() ? 0 : *axes[i], rank));
  return std::optional(axis);
}

/// The extent of the first dimensions, on which all must agree.
Result<int64_t> commonLength(const Tensors& tensors, std::optional<int64_t> length) {
  for (const Tensor& x : tensors) {
    HEDDLE_TRY(x.status());
    if (x.rank() == 0) return invalidArgument("{} has no axis to go along", typeOf(x));
    if (length.value_or(x.shape()[0]) != x.shape()[0])
      return invalidArgument("the lengths {} and {} differ", *length, x.shape()[0]);
    length = x.shape()[0];
  }
  if (!length) return invalidArgument("there is neither a tensor to go along nor a length");
  return *length;
}

/// `x[position]`, for a position that is known to lie inside it, or for none that is ever read.
Tensor sliceAt(std::string_view name, const Tensor& x, const Tensor& position) {
  return internal::apply(
      {.name = name, .operands = {x, position}}, [](flat::Builder& b, const flat::Values& in) {
        const Shape whole = in[0].shape();
        const Shape shape(whole.begin() + 1, whole.end());
        if (std::ranges::count(whole, 0) != 0) return b.broadcast(in[0].like(0), shape);
        return b.reshape(b.gather(in[0], {b.reshape(in[1], Shape(whole.size(), 1))}, {0}), shape);
      });
}

/// Traces a region that passes no variable in or out.
Result<Tensors> transformed(Trace& trace, std::string_view name, Transform transform,
                            const Tensors& operands, Body body, int64_t extent = 0,
                            int64_t detail = 0) {
  flat::Builder& b = trace.builder();
  RegionTracer region(trace);
  HEDDLE_ASSIGN(const flat::Values outer, region.leave(name, operands));
  const flat::Values inner = b.beginTransform(transform, outer, extent, detail);
  HEDDLE_TRY(b.takeStatus());
  Tensors arguments;
  for (size_t i = 0; i < inner.size(); ++i) {
    const bool isSame = transform != Transform::kBatch;
    arguments.push_back(
        trace.symbolic(inner[i], operands[i].mesh(), isSame ? operands[i].layout() : std::nullopt));
  }
  HEDDLE_ASSIGN(Tensors results, checked(body(arguments)));
  HEDDLE_ASSIGN(const flat::Values given, region.leave(name, std::move(results)));
  if (region.variableCount() != 0 && transform != Transform::kRecompute)
    return invalidArgument("{}: the function assigns to a variable", name);
  return region.finish(name, b.endTransform(given));
}

Result<Tensors> batched(Trace& trace, std::string_view name, Body body, const Tensors& arguments,
                        const VmapOptions& options) {
  const auto refused = [&](const Status& status) { return status.within(name); };
  std::vector<size_t> positions;
  Tensors batches;
  for (size_t i = 0; i < arguments.size(); ++i) {
    HEDDLE_TRY(arguments[i].status());
    const auto axis = axisAt(options.inAxes, i, arguments.size(), arguments[i].rank());
    if (!axis.ok()) return refused(axis.status().within(fmt::format("argument {}", i)));
    if (!*axis) continue;
    positions.push_back(i);
    batches.push_back(**axis == 0 ? arguments[i] : moveAxis(arguments[i], {**axis}, {0}));
  }
  const Result<int64_t> extent = commonLength(batches, options.extent);
  if (!extent.ok()) return refused(extent.status());

  internal::NamedAxis batch(options.axisName, *extent);
  std::vector<std::optional<int64_t>> outAxes;
  const auto forOne = [&](const Tensors& examples) -> Result<Tensors> {
    if (!batch.name.empty()) {
      batch.index = batch.spread(
          name, internal::apply({.name = name}, [&](flat::Builder& b, const flat::Values&) {
            return b.iota({batch.extent}, 0);
          }));
    }
    Tensors all = arguments;
    for (size_t i = 0; i < positions.size(); ++i) all[positions[i]] = examples[i];
    HEDDLE_ASSIGN(Tensors results, checked(body(all)));
    for (size_t i = 0; i < results.size(); ++i) {
      const auto axis = axisAt(options.outAxes, i, results.size(), results[i].rank() + 1);
      if (!axis.ok()) return refused(axis.status().within(fmt::format("result {}", i)));
      if (outAxes.emplace_back(*axis)) continue;
      const std::string along = batch.name.empty() ? "the batch" : "'" + batch.name + "'";
      results[i] =
          batch.uniform(fmt::format("result {} is not to have {}, but", i, along), results[i]);
    }
    return results;
  };
  HEDDLE_ASSIGN(Tensors results, transformed(trace, name, Transform::kBatch, batches, forOne,
                                             *extent, batch.number));
  for (size_t i = 0; i < results.size(); ++i) {
    if (outAxes[i] == 0) continue;
    results[i] = outAxes[i] ? moveAxis(results[i], {0}, {*outAxes[i]})
                            : internal::apply({.name = name, .operands = {results[i]}},
                                              [](flat::Builder& b, const flat::Values& in) {
                                                const Shape all = in[0].shape();
                                                return b.reshape(b.sliceAxis(in[0], 0, 0, 1),
                                                                 {all.begin() + 1, all.end()});
                                              });
  }
  return checked(results);
}

/// How a tensor's dimensions split into its devices' positions and their pieces.
class Tiling {
 public:
  static Result<Tiling> of(const Layout& layout, const Mesh& mesh, const Tensor& x) {
    if (layout.mesh() != mesh || !layout.sumAxes().empty() ||
        std::cmp_greater(layout.rank(), x.rank())) {
      return invalidArgument("shard_map: {} must lie on {} with no pending sum, unlike {}",
                             typeOf(x), mesh.str(), layout.str());
    }
    std::vector<Layout::Axes> dims = layout.dims();
    dims.resize(x.rank());
    HEDDLE_ASSIGN(Layout whole, Layout::create(mesh, dims));
    return Tiling(std::move(whole));
  }

  bool splits(const std::string& axis) const { return positions_.contains(axis); }

  /// [devices along each axis that splits it..., piece...]
  Tensor tiled(const Tensor& x) const {
    Shape shape;
    for (size_t dim = 0; dim < layout_.rank(); ++dim) {
      int64_t rest = x.shape()[dim];
      for (const int64_t size : sizes_[dim]) {
        if (rest % size != 0)
          return invalidArgument("shard_map: {} does not split {} evenly", layout_.str(),
                                 typeOf(x));
        rest /= shape.emplace_back(size);
      }
      shape.push_back(rest);
    }
    return onDevices(moveAxis(reshape(relayout(x, layout_), shape), spread_, front_));
  }

  /// The inverse.
  Tensor whole(const Tensor& tiles) const {
    Shape shape(tiles.shape().begin() + std::ssize(front_), tiles.shape().end());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      for (const int64_t size : sizes_[dim]) shape[dim] *= size;
    }
    return relayout(reshape(moveAxis(onDevices(tiles), front_, spread_), shape), layout_);
  }

 private:
  explicit Tiling(Layout layout) : layout_(std::move(layout)) {
    const std::vector<Axis> axes = layout_.mesh().axes();
    for (const Layout::Axes& names : layout_.dims()) {
      for (Integers& sizes = sizes_.emplace_back(); const std::string& name : names) {
        const int64_t position = std::ssize(positions_) + std::ssize(sizes_) - 1;
        positions_[name] = position;
        sizes.push_back(std::ranges::find(axes, name, &Axis::name)->size);
      }
    }
    for (const auto& [name, size] : axes) {
      if (!splits(name)) continue;
      front_.push_back(std::ssize(front_));
      spread_.push_back(positions_[name]);
      leading_.push_back({name});
    }
  }

  Tensor onDevices(const Tensor& tiles) const {
    HEDDLE_TRY(tiles.status());
    std::vector<Layout::Axes> dims = leading_;
    dims.resize(tiles.rank());
    HEDDLE_ASSIGN(const Layout layout, Layout::create(layout_.mesh(), dims));
    return relayout(tiles, layout);
  }

  Layout layout_;
  std::vector<Integers> sizes_;  ///< Of the axes that split each dimension.
  /// Where each of those stands once the dimensions are split up.
  std::map<std::string, int64_t> positions_;
  // For each of them in the mesh's order: that position, the one in front, and its name.
  Integers spread_;
  Integers front_;
  std::vector<Layout::Axes> leading_;
};

Result<std::vector<Tiling>> tilingsOf(const std::vector<Layout>& layouts, const Mesh& mesh,
                                      const Tensors& tensors) {
  if (layouts.size() != tensors.size()) {
    return invalidArgument("shard_map: there are {} layouts for {} tensors", layouts.size(),
                           tensors.size());
  }
  std::vector<Tiling> tilings;
  for (size_t i = 0; i < tensors.size(); ++i) {
    HEDDLE_TRY(tensors[i].status());
    HEDDLE_ASSIGN(Tiling tiling, Tiling::of(layouts[i], mesh, tensors[i]));
    tilings.push_back(std::move(tiling));
  }
  return tilings;
}

/// The sum of the products of all the elements, and of all the parts of complex ones.
Tensor innerProduct(const Tensors& first, const Tensors& second) {
  Tensor total = astype(0, ElementType::kFloat32);
  for (size_t i = 0; i < first.size(); ++i) total = total + sum(real(first[i] * conj(second[i])));
  return total;
}

}  // namespace

Result<Tensors> vmap(Body body, const Tensors& arguments, const VmapOptions& options) {
  return staged("vmap",
                [&](Trace& trace) { return batched(trace, "vmap", body, arguments, options); });
}

Result<Scanned> scan(FunctionRef<Result<Scanned>(const Tensors&, const Tensors&)> body,
                     const Tensors& initial, const Tensors& inputs, const ScanOptions& options) {
  constexpr std::string_view kName = "scan";
  const Result<int64_t> length = commonLength(inputs, options.length);
  if (!length.ok()) return length.status().within(kName);
  // A plain number has no type yet, so the body is traced again if it gives that another one.
  std::map<size_t, ElementType> widened;
  const auto widens = [&](const Tensors& carried, const Tensors& next) {
    const size_t known = widened.size();
    for (size_t i = 0; i < initial.size(); ++i) {
      if (!internal::isNumber(initial[i]) || !next[i].ok() || internal::isNumber(next[i])) continue;
      const Result<ElementType> common = resultType({initial[i], next[i]});
      if (next[i].type() != carried[i].type() && common.ok() && *common == next[i].type())
        widened.emplace(i, *common);
    }
    return widened.size() != known;
  };
  const auto loop = [&](Trace& trace) -> Result<Tensors> {
    flat::Builder& b = trace.builder();
    RegionTracer region(trace);
    Tensors stacks;
    const auto attempt = [&]() -> Result<flat::Values> {
      Tensors typed = initial;
      for (const auto& [i, type] : widened) typed[i] = astype(initial[i], type);
      HEDDLE_ASSIGN(const flat::Values first, region.leave(kName, typed));
      flat::Values state = b.beginTransform(Transform::kScan, first, *length, options.reverse);
      HEDDLE_TRY(b.status());
      const Tensor position = trace.symbolic(state.back(), std::nullopt);
      state.pop_back();
      Tensors slices;
      for (const Tensor& x : inputs) slices.push_back(sliceAt(kName, x, position));
      const Tensors carried = region.enter(state);
      HEDDLE_ASSIGN(Scanned step, body(carried, slices));
      if (step.carried.size() != carried.size())
        return invalidArgument("the body carries {} values for {}", step.carried.size(),
                               carried.size());
      if (widens(carried, step.carried)) return invalidArgument("a number changes its type");
      const Tensors outputs = internal::allStronglyTyped(std::move(step.outputs));
      HEDDLE_ASSIGN(const flat::Values items, trace.valuesOf(outputs));
      HEDDLE_ASSIGN(flat::Values next,
                    region.leave(kName, internal::stepped(std::move(step.carried), carried)));
      const size_t count = next.size();
      next.insert(next.end(), items.begin(), items.end());
      next = b.endTransform(next);
      stacks.clear();
      for (size_t i = 0; i < outputs.size(); ++i)
        stacks.push_back(trace.symbolic(next[count + i], outputs[i].mesh()));
      next.resize(count);
      return next;
    };
    HEDDLE_ASSIGN(Tensors results, region.repeat(kName, attempt));
    results.insert(results.end(), stacks.begin(), stacks.end());
    return results;
  };
  const auto settled = [&](Trace& trace) {
    while (true) {
      const size_t known = widened.size();
      Result<Tensors> results = loop(trace);
      if (widened.size() == known) return results;
    }
  };
  HEDDLE_ASSIGN(const Tensors all, staged(kName, settled));
  const auto outputs = all.begin() + std::ssize(initial);
  return Scanned{{all.begin(), outputs}, {outputs, all.end()}};
}

Result<Tensors> remat(Body body, const Tensors& arguments) {
  if (Trace::current() == nullptr) return body(arguments);
  return staged("remat", [&](Trace& trace) {
    return transformed(trace, "remat", Transform::kRecompute, {},
                       [&](const Tensors&) { return body(arguments); });
  });
}

Result<Tensors> customVjp(Body forward, Body backward, const Tensors& arguments) {
  constexpr std::string_view kName = "custom_vjp";
  if (Trace::current() == nullptr) return forward(arguments);
  return staged(kName, [&](Trace& trace) {
    return transformed(
        trace, kName, Transform::kCustom, arguments, [&](const Tensors& inputs) -> Result<Tensors> {
          const auto pullback = [&](const Tensors& cotangents) -> Result<Tensors> {
            HEDDLE_ASSIGN(Tensors gradients, checked(backward(cotangents)));
            if (gradients.size() != inputs.size()) {
              return invalidArgument("{}: there are {} gradients for {} arguments", kName,
                                     gradients.size(), inputs.size());
            }
            for (size_t i = 0; i < inputs.size(); ++i) {
              Tensor& gradient = gradients[i];
              if (internal::isNumber(gradient)) gradient = fullLike(inputs[i], gradient);
              if (gradient.shape() != inputs[i].shape()) {
                return invalidArgument("{}: the gradient for {} is {}", kName, typeOf(inputs[i]),
                                       typeOf(gradient));
              }
              gradient = astype(gradient, inputs[i].type());
            }
            return gradients;
          };
          HEDDLE_ASSIGN(Tensors outputs, checked(forward(inputs)));
          outputs = internal::allStronglyTyped(std::move(outputs));
          HEDDLE_TRY(transformed(trace, kName, Transform::kPullback, outputs, pullback).status());
          return outputs;
        });
  });
}

// A gradient is linear in the cotangents, so its own gradient for them is the derivative along the
// tangents. The first of the two sweeps only shapes the second, and little of it is computed.
Result<Differentiated> jvp(Body body, const Tensors& primals, const Tensors& tangents) {
  if (tangents.size() != primals.size())
    return invalidArgument("jvp: there are {} tangents for {} primals", tangents.size(),
                           primals.size());
  for (size_t i = 0; i < primals.size(); ++i) {
    HEDDLE_TRY(checked(Tensors{primals[i], tangents[i]}).status());
    if (primals[i].shape() != tangents[i].shape())
      return invalidArgument("jvp: the tangent for {} is {}", typeOf(primals[i]),
                             typeOf(tangents[i]));
  }
  const auto both = [&](Trace& trace) -> Result<Tensors> {
    HEDDLE_ASSIGN(const Tensors inputs, internal::watched(trace, "jvp", primals));
    HEDDLE_ASSIGN(Tensors results, checked(body(inputs)));
    results = internal::allStronglyTyped(std::move(results));
    const auto isExact = [](const Tensor& y) { return !flat::isInexact(y.type()); };
    Tensors outputs, ones;
    for (const Tensor& y : results) {
      if (!isExact(y)) ones.push_back(onesLike(outputs.emplace_back(y)));
    }
    HEDDLE_ASSIGN(const Tensors cotangents, internal::watched(trace, "jvp", ones));
    HEDDLE_ASSIGN(const Tensors gradients,
                  trace.gradients(innerProduct(outputs, cotangents), inputs, /*isLinear=*/true));
    HEDDLE_ASSIGN(const Tensors derivatives,
                  trace.gradients(innerProduct(gradients, tangents), cotangents));
    auto next = derivatives.begin();
    for (const Tensor& y : Tensors(results)) results.push_back(isExact(y) ? zerosLike(y) : *next++);
    return results;
  };
  HEDDLE_ASSIGN(const Tensors all, staged("jvp", both));
  const auto middle = all.begin() + std::ssize(all) / 2;
  return Differentiated{{all.begin(), middle}, {middle, all.end()}};
}

// A batch for each axis of the mesh, which sharding then gives out to the devices again.
Result<Tensors> shardMap(Body body, const Tensors& arguments, const Mesh& mesh,
                         const std::vector<Layout>& inLayouts,
                         const std::vector<Layout>& outLayouts) {
  HEDDLE_ASSIGN(const std::vector<Tiling> ins, tilingsOf(inLayouts, mesh, arguments));
  const std::vector<Axis> axes = mesh.axes();
  std::vector<Tiling> outs;
  const auto axesAlong = [](const Axis& axis, const std::vector<Tiling>& tilings) {
    std::vector<std::optional<int64_t>> along;
    for (const Tiling& tiling : tilings)
      along.push_back(tiling.splits(axis.name) ? std::optional(0) : std::nullopt);
    return along;
  };
  const auto nest = [&](auto& inner, Trace& trace, size_t depth,
                        const Tensors& tiles) -> Result<Tensors> {
    if (depth == axes.size()) {
      HEDDLE_ASSIGN(Tensors pieces, body(tiles));
      HEDDLE_ASSIGN(outs, tilingsOf(outLayouts, mesh, pieces));
      return pieces;
    }
    const Axis& axis = axes[depth];
    VmapOptions options = {axesAlong(axis, ins), {}, axis.size, axis.name};
    const auto forOne = [&](const Tensors& fewer) {
      Result<Tensors> results = inner(inner, trace, depth + 1, fewer);
      options.outAxes = axesAlong(axis, outs);
      return results;
    };
    return batched(trace, "shard_map", forOne, tiles, options);
  };
  return staged("shard_map", [&](Trace& trace) -> Result<Tensors> {
    Tensors tiles;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool staysNumber = internal::isNumber(arguments[i]);
      tiles.push_back(staysNumber ? arguments[i] : ins[i].tiled(arguments[i]));
    }
    HEDDLE_TRY(checked(tiles).status());
    HEDDLE_ASSIGN(Tensors results, nest(nest, trace, 0, tiles));
    for (size_t i = 0; i < results.size(); ++i) results[i] = outs[i].whole(results[i]);
    return checked(results);
  });
}

}  // namespace heddle::tensor
