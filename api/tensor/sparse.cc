#include "api/tensor/sparse.h"

#include <algorithm>
#include <bit>

#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/trace.h"
#include "api/tensor/operations.h"
#include "core/base/hash.h"

namespace heddle::tensor {
namespace {

using flat::Builder;
using flat::Value;
using flat::Values;
using internal::Composed;
using internal::coreOf;

constexpr int64_t kLeastCapacity = 8;

/// One device's entries.
struct Entries {
  std::vector<int32_t> coordinates;
  std::vector<std::byte> values;
  int64_t count = 0;
};

/// Checked entries in dense host memory.
struct HostEntries {
  static Result<HostEntries> of(const SparseArray& array) {
    const int64_t rank = std::ssize(array.shape);
    HEDDLE_ASSIGN(const Array values, internal::onHost(array.values));
    if (values.shape.size() != 1 || array.indices.shape != Shape{values.shape[0], rank}) {
      return invalidArgument("indices of {} and values of {} do not list entries of {}",
                             formatShape(array.indices.shape), formatShape(values.shape),
                             formatShape(array.shape));
    }
    if (!flat::isInteger(array.indices.type) && values.size() != 0) {
      return invalidArgument("indices must be integers, not {}", nameOf(array.indices.type));
    }
    HostEntries host{.width = internal::elementBytes(values.type), .count = values.size()};
    HEDDLE_ASSIGN(host.coordinates, array.indices.toDoubles());
    for (size_t i = 0; i < host.coordinates.size(); ++i) {
      const double coordinate = host.coordinates[i];
      if (coordinate >= 0 && coordinate < static_cast<double>(array.shape[i % rank])) continue;
      return invalidArgument("entry {} has the coordinate {} in dimension {}, outside {}", i / rank,
                             coordinate, i % rank, formatShape(array.shape));
    }
    host.values.resize(host.count * host.width);
    internal::copyElements(values, host.values.data(), values.shape);
    return host;
  }

  Entries within(const Shape& offset, const Shape& extents) const {
    Entries entries;
    std::vector<int32_t> place(offset.size());
    for (int64_t i = 0; i < count; ++i) {
      bool isInside = true;
      for (size_t dim = 0; dim < place.size(); ++dim) {
        place[dim] = static_cast<int32_t>(
            static_cast<int64_t>(coordinates[i * place.size() + dim]) - offset[dim]);
        isInside = isInside && place[dim] >= 0 && place[dim] < extents[dim];
      }
      if (!isInside) continue;
      entries.coordinates.insert(entries.coordinates.end(), place.begin(), place.end());
      entries.values.insert(entries.values.end(), &values[i * width], &values[i * width] + width);
      ++entries.count;
    }
    return entries;
  }

  std::vector<double> coordinates;
  std::vector<std::byte> values;
  size_t width = 0;
  int64_t count = 0;
};

Status checkSparseLayout(const Shape& shape, const Layout& layout) {
  if (shape.empty()) return invalidArgument("a sparse tensor needs a dimension");
  if (!layout.sumAxes().empty()) return unsupported("a sparse tensor cannot have a pending sum");
  return internal::specOf({ElementType::kBool, shape}, layout).status();
}

Shape blockCountsOf(const Layout& layout) {
  Shape counts;
  for (size_t dim = 0; dim < layout.rank(); ++dim) counts.push_back(coreOf(layout).blockCount(dim));
  return counts;
}

Shape followedBy(Shape shape, const Shape& more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

Layout withMoreDimensions(const Layout& layout, size_t count) {
  std::vector<Layout::Axes> dims = layout.dims();
  dims.resize(dims.size() + count);
  return *Layout::create(layout.mesh(), dims);
}

Result<SparseTensor> assemble(std::vector<Entries> local, int64_t mostEntries, ElementType type,
                              const Shape& shape, const Layout& layout) {
  const int64_t rank = std::ssize(shape);
  const auto capacity =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(mostEntries, kLeastCapacity)));
  const Shape block = followedBy(Shape(rank, 1), {capacity});
  std::vector<Array> indices;
  std::vector<Array> values;
  for (Entries& entries : local) {
    entries.coordinates.resize(capacity * rank, -1);
    entries.values.resize(capacity * internal::elementBytes(type));
    indices.push_back({ElementType::kInt32, followedBy(block, {rank}), entries.coordinates.data()});
    values.push_back({type, block, entries.values.data()});
  }
  const Shape all = followedBy(blockCountsOf(layout), {capacity});
  return SparseTensor::fromParts(
      pack(indices, withMoreDimensions(layout, 2), {followedBy(all, {rank}), ElementType::kInt32}),
      pack(values, withMoreDimensions(layout, 1), {all, type}), shape, layout);
}

/// The parts of a sparse tensor, inside a composition.
struct Coordinates {
  Coordinates(const SparseTensor& x, Value indices)
      : indices(indices),
        shape(x.shape()),
        counts(blockCountsOf(x.layout())),
        block(coreOf(x.layout()).blockShape(shape)) {}

  /// [blocks..., capacity]. Unused entries have -1.
  Value local(int64_t dim) const {
    Builder& b = indices.builder();
    Shape entries = indices.shape();
    entries.pop_back();
    return b.reshape(b.sliceAxis(indices, indices.rank() - 1, dim, 1), entries);
  }
  Value global(int64_t dim) const {
    const Value inBlock = local(dim);
    return inBlock + indices.builder().iota(inBlock.shape(), dim) * static_cast<double>(block[dim]);
  }
  Value isUsed() const { return local(0) >= 0; }

  /// For a matrix: adds up `terms`, [blocks, blocks, capacity, n], into the rows of their entries.
  /// Each device sums its own first, so only the sums of a row of blocks are communicated.
  Value sumByRow(Value terms) const {
    Builder& b = terms.builder();
    const int64_t n = terms.extent(-1);
    const Value wide = internal::widened(terms);
    const Value sums = b.scatter(b.broadcast(wide.like(0), {counts[0], counts[1], block[0], n}),
                                 wide, {trailing(local(0))}, {2}, flat::Combiner::kAdd);
    const Value rows =
        b.reshape(b.reduce(sums, flat::Combiner::kAdd, {1}), {counts[0] * block[0], n});
    return b.sliceAxis(rows, 0, 0, shape[0]).to(terms.element());
  }

  /// The rows of `table` that `ids` name, times `weights`. Zeros for unused entries, whatever the
  /// table holds.
  Value weightedRows(Value table, Value ids, Value weights) const {
    Builder& b = table.builder();
    const Value none = b.broadcast(ids.like(0), trailing(ids).shape());
    const Value rows = b.gather(b.reshape(table, {table.extent(0), 1, 1, table.extent(1)}),
                                {trailing(ids), none, none}, {0, 1, 2});
    return select(trailing(isUsed()), rows, rows.like(0)) * trailing(weights);
  }

  static Value trailing(Value x) { return x.builder().reshape(x, followedBy(x.shape(), {1})); }

  Value indices;
  Shape shape;
  Shape counts;
  Shape block;
};

}  // namespace

Result<SparseTensor> SparseTensor::fromParts(Tensor indices, Tensor values, Shape shape,
                                             Layout layout) {
  HEDDLE_TRY(indices.status());
  HEDDLE_TRY(values.status());
  HEDDLE_TRY(checkSparseLayout(shape, layout));
  const Shape entries =
      followedBy(blockCountsOf(layout), {values.rank() == 0 ? 0 : values.shape().back()});
  if (indices.type() != ElementType::kInt32 || values.shape() != entries ||
      indices.shape() != followedBy(entries, {std::ssize(shape)})) {
    return invalidArgument(
        "indices of {} and values of {} are not the parts of a sparse {} in the layout {}",
        flat::toString(internal::specOf(indices).type), formatShape(values.shape()),
        formatShape(shape), layout.str());
  }
  return SparseTensor(std::move(indices), std::move(values), std::move(shape), std::move(layout));
}

Result<SparseTensor> sparseDistribute(const SparseArray& whole, const Layout& layout) {
  HEDDLE_TRY(checkSparseLayout(whole.shape, layout).within("sparse_pack"));
  const Result<HostEntries> host = HostEntries::of(whole);
  if (!host.ok()) return host.status().within("sparse_pack");
  const heddle::Layout& core = coreOf(layout);
  // Every process counts the entries of every block, so that they agree on the capacity.
  const Shape block = core.blockShape(whole.shape);
  const Shape counts = blockCountsOf(layout);
  std::vector<int64_t> sizes(*elementCount(counts));
  for (int64_t i = 0; i < host->count; ++i) {
    int64_t owner = 0;
    for (size_t dim = 0; dim < block.size(); ++dim) {
      owner = owner * counts[dim] +
              static_cast<int64_t>(host->coordinates[i * block.size() + dim]) / block[dim];
    }
    ++sizes[owner];
  }
  std::vector<Entries> local;
  for (const int32_t position : core.mesh.localPositions()) {
    const Region region = core.shard(whole.shape, position);
    local.push_back(host->within(region.start, region.extents));
  }
  HEDDLE_ASSIGN(SparseTensor result, assemble(std::move(local), std::ranges::max(sizes),
                                              whole.values.type, whole.shape, layout));
  if (internal::stateOf(layout.mesh()).isShared) {
    // Every process has all the entries, which say more than the order of the calls to pack() does.
    internal::stateOf(result.indices()).storage->history =
        hashOf(std::as_bytes(std::span(host->coordinates))).low;
    internal::stateOf(result.values()).storage->history = hashOf(host->values).low;
  }
  return result;
}

Result<SparseTensor> sparsePack(const std::vector<SparseArray>& pieces, const Layout& layout) {
  // Each piece's type and shape, as an array that pack() checks but that holds nothing.
  std::vector<Array> outlines;
  std::vector<Entries> local;
  Status status;
  const heddle::Mesh& mesh = coreOf(layout).mesh;
  for (const SparseArray& piece : pieces) {
    outlines.push_back({piece.values.type, followedBy(piece.shape, {0})});
    const Result<HostEntries> host = HostEntries::of(piece);
    if (host.ok()) {
      local.push_back(host->within(Shape(piece.shape.size()), piece.shape));
    } else if (status.ok() && outlines.size() <= mesh.localPositions().size()) {
      status = host.status().within(
          "the piece for " + mesh.describeDevice(mesh.localPositions()[outlines.size() - 1]));
    }
  }
  const Tensor outline = pack(outlines, withMoreDimensions(layout, 1));
  int64_t mostEntries = 0;
  for (const Entries& entries : local) mostEntries = std::max(mostEntries, entries.count);
  if (status.ok()) status = outline.status();

  internal::Engine& engine = internal::engineOf(layout.mesh());
  if (engine.processCount() > 1 && !internal::stateOf(layout.mesh()).isPrivate) {
    status = engine.scheduler().exclusively([&]() -> Status {
      HEDDLE_TRY(engine.world()->agree(status));
      HEDDLE_ASSIGN(const auto counts, engine.world()->allGather(std::to_string(mostEntries)));
      for (const std::string& count : counts)
        mostEntries = std::max<int64_t>(mostEntries, std::stoll(count));
      return {};
    });
  }
  HEDDLE_TRY(status.within("sparse_pack"));
  const Shape shape(outline.shape().begin(), outline.shape().end() - 1);
  HEDDLE_TRY(checkSparseLayout(shape, layout).within("sparse_pack"));
  return assemble(std::move(local), mostEntries, outline.type(), shape, layout);
}

Result<std::vector<SparseArray>> unpack(const SparseTensor& x) {
  const size_t rank = x.shape().size();
  HEDDLE_ASSIGN(const auto indices,
                unpackToHost(relayout(x.indices(), withMoreDimensions(x.layout(), 2))));
  HEDDLE_ASSIGN(const auto values,
                unpackToHost(relayout(x.values(), withMoreDimensions(x.layout(), 1))));
  std::vector<SparseArray> pieces;
  for (size_t i = 0; i < indices.size(); ++i) {
    HEDDLE_ASSIGN(const std::vector<int32_t> stored, indices[i].array.toVector<int32_t>());
    int64_t count = 0;
    while (count * rank < stored.size() && stored[count * rank] >= 0) ++count;
    SparseArray& piece = pieces.emplace_back();
    HEDDLE_ASSIGN(piece.indices,
                  Array::of(std::vector<int64_t>(stored.begin(), stored.begin() + count * rank),
                            {count, static_cast<int64_t>(rank)}));
    piece.values = values[i].array;
    piece.values.shape = {count};
    piece.values.strides.clear();
    piece.shape = x.layout().boxOf(x.shape(), indices[i].device)->shape;
  }
  return pieces;
}

Tensor toDense(const SparseTensor& x) {
  return internal::apply({.name = "to_dense",
                          .operands = {x.indices(), x.values()},
                          .attributes = x.shape(),
                          .layout = x.layout()},
                         [&](Builder& b, const Values& in) {
                           // Each device fills its own block: [blocks..., extents...].
                           const Coordinates at(x, in[0]);
                           const int64_t rank = std::ssize(at.shape);
                           const Shape entries = followedBy(in[1].shape(), Shape(rank - 1, 1));
                           Values places;
                           Integers axes;
                           Integers interleaved;
                           Shape padded;
                           for (int64_t dim = 0; dim < rank; ++dim) {
                             places.push_back(b.reshape(at.local(dim), entries));
                             axes.push_back(rank + dim);
                             interleaved.insert(interleaved.end(), {dim, rank + dim});
                             padded.push_back(at.counts[dim] * at.block[dim]);
                           }
                           const Value blocks = b.scatter(
                               b.broadcast(in[1].like(0), followedBy(at.counts, at.block)),
                               b.reshape(in[1], entries), places, axes, flat::Combiner::kAdd);
                           return b.slice(b.reshape(b.transpose(blocks, interleaved), padded),
                                          Integers(rank), at.shape);
                         });
}

Tensor matmul(const SparseTensor& a, const Tensor& b) {
  return internal::apply(
      {.name = "sparse matmul",
       .operands = {a.indices(), a.values(), b},
       .attributes = a.shape(),
       .types = internal::Types::kCommon,
       .exempt = 1},
      [&](Builder& builder, const Values& in) -> Composed {
        if (a.shape().size() != 2 || b.rank() < 1 || b.rank() > 2 || b.shape()[0] != a.shape()[1]) {
          return invalidArgument("cannot multiply {} by {}", formatShape(a.shape()),
                                 formatShape(b.shape()));
        }
        const Coordinates at(a, in[0]);
        const Value dense = internal::widened(b.rank() == 1 ? Coordinates::trailing(in[2]) : in[2]);
        const Value product =
            at.sumByRow(at.weightedRows(dense, at.global(1), internal::widened(in[1])));
        return (b.rank() == 1 ? builder.reshape(product, {a.shape()[0]}) : product)
            .to(in[1].element());
      });
}

Tensor sparseEmbedding(const Tensor& table, const SparseTensor& ids, Pooling pooling,
                       const std::optional<SparseTensor>& weights) {
  Tensors operands = {table, ids.indices(), ids.values()};
  if (weights) operands.insert(operands.end(), {weights->indices(), weights->values()});
  return internal::apply(
      {.name = "sparse embedding",
       .operands = operands,
       .attributes = followedBy(ids.shape(), {static_cast<int64_t>(pooling)})},
      [&](Builder& b, const Values& in) -> Composed {
        if (table.rank() != 2 || !flat::isFloat(table.type())) {
          return invalidArgument("the table must be a matrix of floats");
        }
        if (ids.shape().size() != 2 || flat::isInexact(ids.type()) ||
            ids.type() == ElementType::kBool) {
          return invalidArgument("the ids must be a sparse matrix of integers");
        }
        const Coordinates at(ids, in[1]);
        const Value rows = internal::widened(in[0]);
        const Value id = in[2].to(ElementType::kInt64);
        b.check(~at.isUsed() | ((id >= 0) & (id < static_cast<double>(table.shape()[0]))),
                fmt::format("an id is out of range for a table of {} rows", table.shape()[0]));
        Value weight = at.isUsed().to(rows.element());
        if (weights) {
          constexpr std::string_view kMismatch = "the weights do not have the entries of the ids";
          if (in[3].shape() != in[1].shape()) return invalidArgument("{}", kMismatch);
          b.check(flat::equal(in[3], in[1]), std::string(kMismatch));
          weight = in[4].to(rows.element());
        }
        const Value sums = at.sumByRow(at.weightedRows(rows, id, weight));
        if (pooling == Pooling::kSum) return sums.to(table.type());
        const Value total = at.sumByRow(
            Coordinates::trailing(pooling == Pooling::kMean ? weight : weight * weight));
        const Value divisor = select(flat::equal(total, 0), total.like(1), total);
        return (sums /
                (pooling == Pooling::kMean ? divisor : flat::apply(flat::Scalar::kSqrt, divisor)))
            .to(table.type());
      });
}

}  // namespace heddle::tensor
