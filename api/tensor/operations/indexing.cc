// Reading and writing elements at places that indices name.
#include <algorithm>
#include <numeric>

#include "api/tensor/internal/operation.h"
#include "api/tensor/operations.h"

namespace heddle::tensor {
namespace {

using flat::Builder;
using flat::Value;
using flat::Values;
using internal::checkedAxis;
using internal::Composed;

/// `indices` as signed integers in [0, extent), or else the call fails.
Composed checkedIndices(Value indices, int64_t extent, int64_t axis, bool wraps = true) {
  Builder& b = indices.builder();
  const ElementType given = indices.element();
  if (!flat::isInteger(given)) {
    return invalidArgument("indices must be integers, not {}", nameOf(given));
  }
  if (given == ElementType::kUInt64) indices = flat::minimum(indices, INT32_MAX);
  const bool isWide = bitsOf(given) == 64 || given == ElementType::kUInt32;
  indices = indices.to(isWide ? ElementType::kInt64 : ElementType::kInt32);
  const auto size = static_cast<double>(extent);
  if (wraps && flat::isSigned(given)) indices = select(indices < 0, indices + size, indices);
  b.check((indices >= 0) & (indices < size),
          fmt::format("an index is out of range for dimension {}, of size {}", axis, extent));
  return indices;
}

/// Index tensors for neighbouring dimensions, in the form that the primitives take: the indexed
/// dimensions and those of the indices' common shape are padded with ones to the same number, and
/// all are gathered axes. Nothing is merged or repeated, so layouts and gradients stay simple.
struct Selection {
  Shape source;  ///< The indexed tensor's shape, padded.
  Shape padded;  ///< The selected elements' shape, padded.
  Shape result;
  Values indices;
  Integers axes;
};

Result<Selection> selectionOf(Value x, int64_t first, const Values& indices) {
  Builder& b = x.builder();
  Shape common;
  for (const Value index : indices) {
    HEDDLE_ASSIGN(common, flat::broadcastShapes(common, index.shape()));
  }
  const int64_t count = std::ssize(indices);
  const int64_t width = std::max<int64_t>(count, std::ssize(common));
  Selection selection{.source = x.shape(), .result = x.shape(), .axes = Integers(width)};
  Shape& result = selection.result;
  result.erase(result.begin() + first, result.begin() + first + count);
  result.insert(result.begin() + first, common.begin(), common.end());
  selection.source.insert(selection.source.begin() + first + count, width - count, 1);
  selection.padded = result;
  selection.padded.insert(selection.padded.begin() + first, width - common.size(), 1);
  std::iota(selection.axes.begin(), selection.axes.end(), first);

  Shape shape(selection.source.size(), 1);
  std::copy_n(selection.padded.begin() + first, width, shape.begin() + first);
  for (int64_t i = 0; i < width; ++i) {
    const Value index = i < count ? indices[i] : indices[0].like(0);
    selection.indices.push_back(b.reshape(b.broadcast(index, common), shape));
  }
  return selection;
}

Composed gathered(Value x, int64_t first, const Values& indices) {
  Builder& b = x.builder();
  HEDDLE_TRY(b.status());
  HEDDLE_ASSIGN(const Selection selection, selectionOf(x, first, indices));
  return b.reshape(b.gather(b.reshape(x, selection.source), selection.indices, selection.axes),
                   selection.result);
}

Tensor lookUp(std::string_view name, const Tensor& x, const Tensor& indices, int64_t axis,
              bool wraps) {
  return internal::apply({.name = name, .operands = {x, indices}, .attributes = {axis}},
                         [&](Builder&, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
                           HEDDLE_ASSIGN(const Value places,
                                         checkedIndices(in[1], in[0].extent(along), along, wraps));
                           return gathered(in[0], along, {places});
                         });
}

std::optional<flat::Combiner> combinerOf(Combine combine) {
  switch (combine) {
    case Combine::kAdd:
      return flat::Combiner::kAdd;
    case Combine::kMultiply:
      return flat::Combiner::kMultiply;
    case Combine::kMin:
      return flat::Combiner::kMin;
    case Combine::kMax:
      return flat::Combiner::kMax;
    case Combine::kReplace:
      break;
  }
  return std::nullopt;
}

Status checkUpdates(std::string_view name, const Tensor& x, const Tensor& updates,
                    const Tensors& operands) {
  const Result<ElementType> type = resultType({x, updates});
  if (type.ok() && *type == x.type()) return internal::checkFits(updates, x.type()).within(name);
  return internal::refuse(
             name, operands,
             invalidArgument("updates of {} do not fit a tensor of {}: cast them with astype",
                             nameOf(updates.type()), nameOf(x.type())))
      .status();
}

/// Is given the base, the checked indices, the updates in the base's type, and the axis.
using Scatterer = FunctionRef<Composed(Value, Value, Value, int64_t)>;

Tensor scatterWith(std::string_view name, const Tensors& operands, int64_t axis, Combine combine,
                   Scatterer scatterer) {
  const Tensor& x = operands[0];
  HEDDLE_TRY(checkUpdates(name, x, operands[2], operands));
  return internal::apply({.name = name,
                          .operands = operands,
                          .attributes = {axis, static_cast<int64_t>(combine)},
                          .exempt = 0b100},
                         [&](Builder&, const Values& in) -> Composed {
                           HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
                           HEDDLE_ASSIGN(const Value places,
                                         checkedIndices(in[1], in[0].extent(along), along));
                           return scatterer(in[0], places, in[2].to(x.type()), along);
                         });
}

Status checkSameRank(const Tensor& x, const Tensor& indices) {
  if (x.rank() == indices.rank()) return {};
  return invalidArgument("the indices, {}, need the rank of the tensor, {}",
                         formatShape(indices.shape()), formatShape(x.shape()));
}

/// `x[...]`, reduced to a strided slice, new dimensions, and integer indices for some dimensions.
class Subscript {
 public:
  Status read(const Tensor& x, const std::vector<Index>& entries) {
    whole_ = x.shape();
    int64_t consumed = 0;
    int ellipses = 0;
    for (const Index& entry : entries) {
      if (const auto* tensor = std::get_if<Tensor>(&entry)) {
        HEDDLE_TRY(tensor->status());
        consumed += tensor->type() == ElementType::kBool ? tensor->rank() : 1;
      }
      consumed += std::holds_alternative<Slice>(entry) ? 1 : 0;
      ellipses += std::holds_alternative<Ellipsis>(entry) ? 1 : 0;
    }
    if (ellipses > 1) return invalidArgument("there is more than one ellipsis");
    if (consumed > x.rank()) {
      return invalidArgument("{} indices are too many for {}", consumed, formatShape(whole_));
    }
    for (const Index& entry : entries) {
      const auto* tensor = std::get_if<Tensor>(&entry);
      if (tensor != nullptr) {
        separated_ = separated_ || pastIndices_;
        HEDDLE_TRY(tensor->type() == ElementType::kBool ? addMask(*tensor) : addIntegers(*tensor));
      } else if (const auto* slice = std::get_if<Slice>(&entry)) {
        HEDDLE_TRY(addSlice(*slice));
      } else if (std::holds_alternative<NewAxis>(entry)) {
        expanded_.push_back(1);
      } else {
        for (int64_t i = consumed; i < x.rank(); ++i) keepDimension();
      }
      pastIndices_ = tensor == nullptr && !indices_.empty();
    }
    while (starts_.size() < whole_.size()) keepDimension();
    return {};
  }

  Tensor applyTo(const Tensor& x) const {
    return internal::apply(operationOn("index", x),
                           [&](Builder& b, const Values& in) { return compose(b, in); });
  }

  Tensor replaceIn(const Tensor& x, const Tensor& values, Combine combine) const {
    internal::Operation operation = operationOn("assign", x);
    operation.attributes.push_back(static_cast<int64_t>(combine));
    operation.operands.push_back(values);
    operation.layout = x.layout();
    // A number keeps its digits until it takes the type of `x`.
    operation.exempt = UINT32_MAX;
    return internal::apply(operation, [&](Builder& b, const Values& in) {
      return replace(b, in, combinerOf(combine));
    });
  }

 private:
  internal::Operation operationOn(std::string_view name, const Tensor& x) const {
    internal::Operation operation{.name = name, .operands = {x}, .attributes = {separated_}};
    operation.operands.insert(operation.operands.end(), indices_.begin(), indices_.end());
    for (const Integers* list :
         {&starts_, &extents_, &strides_, &indexed_, &origins_, &expanded_}) {
      operation.attributes.insert(operation.attributes.end(), list->begin(), list->end());
    }
    return operation;
  }

  void addDimension(int64_t start, int64_t extent, int64_t stride) {
    starts_.push_back(extent == 0 ? 0 : start);
    extents_.push_back(extent);
    strides_.push_back(extent < 2 ? 1 : stride);
    expanded_.push_back(extent);
  }

  int64_t nextExtent() const { return whole_[starts_.size()]; }
  void keepDimension() { addDimension(0, nextExtent(), 1); }

  /// By the rules of Python's slices.
  Status addSlice(const Slice& slice) {
    if (slice.step == 0) return invalidArgument("a slice has a step of 0");
    const int64_t size = nextExtent();
    const int64_t step = std::clamp<int64_t>(slice.step, -INT32_MAX, INT32_MAX);
    const int64_t low = step > 0 ? 0 : -1;
    const int64_t high = size + low;
    const auto place = [&](std::optional<int64_t> given, int64_t otherwise) {
      return given ? std::clamp(*given < 0 ? *given + size : *given, low, high) : otherwise;
    };
    const int64_t start = place(slice.start, step > 0 ? low : high);
    const int64_t stop = place(slice.stop, step > 0 ? high : low);
    addDimension(start, std::max<int64_t>((stop - start + step - (step > 0 ? 1 : -1)) / step, 0),
                 step);
    return {};
  }

  void addIndex(const Tensor& index) {
    indices_.push_back(index);
    indexed_.push_back(std::ssize(expanded_));
    origins_.push_back(std::ssize(starts_));
  }

  Status addIntegers(const Tensor& index) {
    const auto size = static_cast<double>(nextExtent());
    if (const std::optional<double> place = internal::literalOf(index);
        place && (*place < -size || *place >= size)) {
      return invalidArgument("{} is out of range for dimension {}, of size {}", *place,
                             starts_.size(), size);
    }
    addIndex(index);
    keepDimension();
    return {};
  }

  Status addMask(const Tensor& mask) {
    // The array API standard lets an empty mask stand for any size.
    const auto fits = [](int64_t own, int64_t whole) { return own == whole || own == 0; };
    if (!std::equal(mask.shape().begin(), mask.shape().end(), whole_.begin() + starts_.size(),
                    fits)) {
      return invalidArgument("a mask of {} does not fit {} at dimension {}",
                             formatShape(mask.shape()), formatShape(whole_), starts_.size());
    }
    // One bool selects from a new dimension of size 1.
    HEDDLE_ASSIGN(const Tensors places, nonzero(mask.rank() == 0 ? reshape(mask, {1}) : mask));
    for (const Tensor& place : places) {
      addIndex(place);
      mask.rank() == 0 ? expanded_.push_back(1) : keepDimension();
    }
    return {};
  }

  Composed compose(Builder& b, const Values& in) const {
    Value x = b.reshape(b.slice(in[0], starts_, extents_, strides_), expanded_);
    if (indices_.empty()) return x;
    Values places;
    for (size_t i = 0; i < indices_.size(); ++i) {
      HEDDLE_ASSIGN(places.emplace_back(),
                    checkedIndices(in[i + 1], expanded_[indexed_[i]], origins_[i]));
    }
    if (!separated_) return gathered(x, indexed_[0], places);
    for (size_t i = 0; i < indexed_.size(); ++i) x = internal::moved(x, indexed_[i], i);
    return gathered(x, 0, places);
  }

  /// Subscripts each dimension's own coordinates to learn the places. Whole dimensions at the end
  /// need none, and move as rows.
  Composed replace(Builder& b, Values in, std::optional<flat::Combiner> combiner) const {
    const Value x = in[0];
    int64_t rank = x.rank();
    const auto isWhole = [&](int64_t axis) {
      return extents_[axis] == whole_[axis] && strides_[axis] == 1 &&
             std::ranges::count(origins_, axis) == 0;
    };
    while (rank > 0 && isWhole(rank - 1)) --rank;
    HEDDLE_ASSIGN(const Value selected, compose(b, in));
    Value updates = in.back().to(x.element());
    // As in NumPy, they may have more dimensions, of size 1, in front.
    Shape shape = updates.shape();
    while (std::ssize(shape) > selected.rank() && shape.front() == 1) shape.erase(shape.begin());
    updates = b.broadcast(b.reshape(updates, shape), selected.shape());
    HEDDLE_TRY(b.status());
    const int64_t count = *elementCount(selected.shape());
    if (count == 0) return x;
    if (rank == 0 && !combiner) return b.reshape(updates, whole_);
    if (rank == 0) {
      // All of `x` is one row.
      Shape single = whole_;
      single.insert(single.begin(), 1);
      const Value first = b.broadcast(b.integer(ElementType::kInt32, 0), Shape(single.size(), 1));
      return b.reshape(
          b.scatter(b.reshape(x, single), b.reshape(updates, single), {first}, {0}, combiner),
          whole_);
    }

    const int64_t row = *elementCount(ShapeView(whole_).subspan(rank));
    Shape listed(whole_.size(), 1);
    listed[rank - 1] = count / row;
    Values places;
    Integers axes;
    for (int64_t axis = 0; axis < rank; ++axis) {
      in[0] = b.iota(whole_, axes.emplace_back(axis));
      HEDDLE_ASSIGN(const Value coordinates, compose(b, in));
      places.push_back(b.reshape(
          b.slice(b.reshape(coordinates, {count / row, row}), {0, 0}, {count / row, 1}), listed));
    }
    std::copy(whole_.begin() + rank, whole_.end(), listed.begin() + rank);
    return b.scatter(x, b.reshape(updates, listed), places, axes, combiner);
  }

  Shape whole_;
  // The slice.
  Integers starts_;
  Shape extents_;
  Integers strides_;
  Shape expanded_;  ///< Its shape with the new dimensions.
  // For each index tensor, its dimension there and in the operand.
  Tensors indices_;
  Integers indexed_;
  Integers origins_;
  bool pastIndices_ = false;
  /// Other entries stand between index tensors, so their dimensions come first in the result.
  bool separated_ = false;
};

/// A mask that is on no mesh would have nowhere to be searched.
Index placedBeside(const Index& entry, const Tensor& x) {
  const auto* mask = std::get_if<Tensor>(&entry);
  if (!mask || mask->type() != ElementType::kBool || mask->mesh() || !x.mesh()) return entry;
  const Result<Array> known = toHost(*mask);
  return known.ok() ? distribute(*known, Layout::replicated(*x.mesh(), mask->rank())) : *mask;
}

Result<Subscript> subscriptOf(const Tensor& x, const std::vector<Index>& indices) {
  HEDDLE_TRY(x.status());
  std::vector<Index> entries;
  entries.reserve(indices.size());
  for (const Index& entry : indices) entries.push_back(placedBeside(entry, x));
  Subscript subscript;
  HEDDLE_TRY(subscript.read(x, entries).within("index"));
  return subscript;
}

/// The mask among `indices`, if that is all that they are, and it fits the first dimensions of `x`.
const Tensor* onlyMask(const Tensor& x, const std::vector<Index>& indices) {
  const Tensor* mask = indices.size() == 1 ? std::get_if<Tensor>(indices.data()) : nullptr;
  const bool fits = mask != nullptr && mask->type() == ElementType::kBool &&
                    std::ranges::mismatch(mask->shape(), x.shape()).in1 == mask->shape().end();
  return fits ? mask : nullptr;
}

/// The places that a mask selects need not be counted to give them all one value.
Tensor filledWhere(const Tensor& x, const Tensor& mask, const Tensor& value) {
  return internal::apply({.name = "masked assign",
                          .operands = {x, mask, value},
                          .exempt = 0b110,
                          .layout = x.layout()},
                         [&](Builder& b, const Values& in) {
                           Shape shape = mask.shape();
                           shape.resize(x.rank(), 1);
                           return select(b.reshape(in[1], shape), in[2].to(x.type()), in[0]);
                         });
}

/// For each axis along which a box is smaller than its tensor, the box's coordinates.
struct BoxPlaces {
  Values indices;
  Integers axes;
};

Result<BoxPlaces> placesOfBox(Value x, const Shape& sizes, std::span<const Value> starts) {
  if (std::ssize(sizes) != x.rank() || starts.size() != sizes.size()) {
    return invalidArgument("{} needs a box of its rank and as many starts, unlike {} and {}",
                           formatShape(x.shape()), formatShape(sizes), starts.size());
  }
  BoxPlaces places;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Value start = starts[axis];
    if (sizes[axis] < 0 || sizes[axis] > x.extent(axis))
      return invalidArgument("{} does not fit in {}", formatShape(sizes), formatShape(x.shape()));
    if (start.rank() != 0 || !flat::isInteger(start.element()))
      return invalidArgument("a start is an integer scalar, unlike {}", toString(start.type()));
    if (sizes[axis] == x.extent(axis)) continue;
    if (start.element() == ElementType::kUInt64) start = flat::minimum(start, INT32_MAX);
    start = start.to(ElementType::kInt64);
    const auto extent = static_cast<double>(x.extent(axis));
    start = flat::maximum(select(start < 0, start + extent, start), 0);
    start = flat::minimum(start, extent - static_cast<double>(sizes[axis]));
    Shape line(sizes.size(), 1);
    line[axis] = sizes[axis];
    places.indices.push_back(x.builder().iota(line, axis) + start.to(ElementType::kInt32));
    places.axes.push_back(axis);
  }
  return places;
}

}  // namespace

Tensor index(const Tensor& x, const std::vector<Index>& indices) {
  HEDDLE_ASSIGN(const Subscript subscript, subscriptOf(x, indices));
  return subscript.applyTo(x);
}

Tensor replaceAt(const Tensor& x, const std::vector<Index>& indices, const Tensor& values,
                 Combine combine) {
  HEDDLE_TRY(checkUpdates("assign", x, values, {x, values}));
  const Tensor* mask = onlyMask(x, indices);
  if (mask != nullptr && values.rank() == 0 && combine == Combine::kReplace)
    return filledWhere(x, *mask, values);
  HEDDLE_ASSIGN(const Subscript subscript, subscriptOf(x, indices));
  return subscript.replaceIn(x, values, combine);
}

Tensor dynamicSlice(const Tensor& x, const Tensors& starts, const Shape& sizes) {
  Tensors operands = starts;
  operands.push_back(x);
  return internal::apply(
      {.name = "dynamic_slice", .operands = operands, .attributes = sizes},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const BoxPlaces box,
                      placesOfBox(in.back(), sizes, std::span(in).first(starts.size())));
        return box.axes.empty() ? in.back() : b.gather(in.back(), box.indices, box.axes);
      });
}

Tensor dynamicUpdateSlice(const Tensor& x, const Tensor& update, const Tensors& starts) {
  Tensors operands = {x, update};
  operands.insert(operands.end(), starts.begin(), starts.end());
  HEDDLE_TRY(checkUpdates("dynamic_update_slice", x, update, operands));
  return internal::apply(
      {.name = "dynamic_update_slice", .operands = operands, .exempt = 0b10, .layout = x.layout()},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_ASSIGN(const BoxPlaces box,
                      placesOfBox(in[0], update.shape(), std::span(in).subspan(2)));
        const Value updates = in[1].to(in[0].element());
        return box.axes.empty() ? updates : b.scatter(in[0], updates, box.indices, box.axes);
      });
}

Tensor oneHot(const Tensor& labels, int64_t classes, int64_t axis, ElementType type) {
  return internal::apply(
      {.name = "one_hot",
       .operands = {labels},
       .attributes = {classes, axis, static_cast<int64_t>(type)}},
      [&](Builder& b, const Values& in) -> Composed {
        if (!flat::isInteger(labels.type()))
          return invalidArgument("labels must be integers, not {}", nameOf(labels.type()));
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, labels.rank() + 1));
        Shape shape = labels.shape();
        shape.insert(shape.begin() + along, 1);
        Shape line(shape.size(), 1);
        line[along] = classes;
        const Value each = b.iota(line, along).to(ElementType::kInt64);
        return flat::equal(b.reshape(in[0], shape).to(ElementType::kInt64), each).to(type);
      });
}

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return lookUp("take", x, indices, axis, /*wraps=*/true);
}

Tensor embedding(const Tensor& table, const Tensor& ids) {
  return lookUp("embedding", table, ids, 0, /*wraps=*/false);
}

Tensor takeAlongAxis(const Tensor& x, const Tensor& indices, int64_t axis) {
  return internal::apply(
      {.name = "take_along_axis", .operands = {x, indices}, .attributes = {axis}},
      [&](Builder& b, const Values& in) -> Composed {
        HEDDLE_TRY(checkSameRank(x, indices));
        HEDDLE_ASSIGN(const int64_t along, checkedAxis(axis, x.rank()));
        HEDDLE_ASSIGN(const Value places, checkedIndices(in[1], in[0].extent(along), along));
        return b.gather(in[0], {places}, {along});
      });
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
               Combine combine) {
  return scatterWith("scatter", {x, indices, updates}, axis, combine,
                     [&](Value base, Value places, Value values, int64_t along) -> Composed {
                       Builder& b = base.builder();
                       HEDDLE_ASSIGN(const Selection at, selectionOf(base, along, {places}));
                       values = b.reshape(b.broadcast(values, at.result), at.padded);
                       return b.reshape(b.scatter(b.reshape(base, at.source), values, at.indices,
                                                  at.axes, combinerOf(combine)),
                                        x.shape());
                     });
}

Tensor scatterAlongAxis(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                        Combine combine) {
  return scatterWith("scatter_along_axis", {x, indices, updates}, axis, combine,
                     [&](Value base, Value places, Value values, int64_t along) -> Composed {
                       HEDDLE_TRY(checkSameRank(x, indices));
                       Builder& b = base.builder();
                       Shape shape = x.shape();
                       shape[along] = places.extent(along);
                       return b.scatter(base, b.broadcast(values, shape), {places}, {along},
                                        combinerOf(combine));
                     });
}

}  // namespace heddle::tensor
