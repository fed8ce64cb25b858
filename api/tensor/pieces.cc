// Between arrays and the blocks that devices hold.
#include <algorithm>
#include <cstring>
#include <map>

#include "api/tensor/internal/history.h"
#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/pieces.h"
#include "api/tensor/internal/trace.h"
#include "core/base/hash.h"

namespace heddle::tensor {
namespace internal {

Array blockView(const Spec& spec, const runtime::Buffer& block, const Shape& extents) {
  return {spec.type.element, extents, block.get(), denseStrides(spec.block), block};
}

Result<std::vector<runtime::Buffer>> makeBlocks(const Spec& spec, bool replicasAgree,
                                                BlockWriter write) {
  const MeshState& mesh = stateOf(spec.layout->mesh());
  const heddle::Layout& layout = coreOf(*spec.layout);
  const heddle::Layout::Axes replicaAxes = layout.replicaAxes();
  std::vector<runtime::Buffer> blocks;
  std::map<int32_t, runtime::Buffer> written;  // By the position of the first replica.
  for (size_t local = 0; local < mesh.memories.size(); ++local) {
    Memory& memory = *mesh.memories[local];
    const int32_t position = mesh.core.localPositions()[local];
    runtime::Buffer& host =
        written[replicasAgree ? mesh.core.peerOf(position, replicaAxes, 0) : position];
    if (!host) {
      HEDDLE_ASSIGN(
          host, memory.isHost() ? memory.allocate(spec.blockBytes) : allocateHost(spec.blockBytes));
      HEDDLE_TRY(write(local, layout.shard(spec.type.shape, position), host.get()));
    }
    blocks.push_back(host);
    if (memory.isHost()) continue;
    HEDDLE_ASSIGN(blocks.back(), memory.allocate(spec.blockBytes));
    HEDDLE_TRY(memory.copy(blocks.back().get(), host.get(), spec.blockBytes));
  }
  return blocks;
}

bool hasReplicas(const Layout& layout) {
  const heddle::Layout& core = coreOf(layout);
  return core.mesh.groupSize(core.replicaAxes()) > 1;
}

Status differentReplicas(const Status& disagreement) {
  return disagreement.code() == StatusCode::kInvalidArgument
             ? disagreement.within("the ranks' copies of a tensor from the host differ")
             : disagreement;
}

Layout withoutSum(const Layout& layout) {
  heddle::Layout core = coreOf(layout);
  core.sumAxes.clear();
  return layoutOn(layout.mesh(), std::move(core));
}

}  // namespace internal

namespace {

using internal::coreOf;
using internal::SpecPointer;
using internal::stateOf;

/// A tensor of blocks from the host. Replicas never meet in a collective, so if there are any, the
/// processes compare their histories now. A trace's constants wait for their first collective: one
/// process may trace again when the others need not.
Tensor admitted(const SpecPointer& spec, Result<std::vector<runtime::Buffer>> blocks,
                uint64_t history) {
  const Status made = blocks.status();
  std::shared_ptr<internal::Storage> storage =
      internal::storageOf(made.ok() ? *std::move(blocks) : std::vector<runtime::Buffer>(), history);
  const internal::MeshState& mesh = stateOf(spec->layout->mesh());
  if (mesh.isShared && internal::hasReplicas(*spec->layout) && !internal::Trace::staging()) {
    internal::Task task{.inputs = {storage},
                        .seesFaults = true,
                        .streams = mesh.streams() | internal::kSerialStream};
    storage = task.outputs.emplace_back(std::make_shared<internal::Storage>());
    // A process that has no blocks takes part too, and tells the others why.
    task.work = [spec, made, &mesh](const internal::Task& own) {
      own.outputs[0]->blocks = own.inputs[0]->blocks;
      own.outputs[0]->history = own.inputs[0]->history;
      const Status agreed = mesh.engine->world()->agreeOn(mesh.core, own.inputs[0]->history, made);
      return made.ok() ? internal::differentReplicas(agreed) : Status();
    };
    HEDDLE_TRY(mesh.engine->scheduler().submit(std::move(task)));
  }
  HEDDLE_TRY(made);
  return internal::shownToPolicy(internal::placed(spec, std::move(storage)));
}

uint64_t historyOn(const Layout& layout, const Array& host) {
  return stateOf(layout.mesh()).isShared ? internal::historyOf(host) : 0;
}

uint64_t pieceworkHistoryOn(const Layout& layout) {
  const internal::MeshState& mesh = stateOf(layout.mesh());
  return mesh.isShared ? mesh.engine->nextPackHistory() : 0;
}

/// The blocks of which `write` gives the parts. Of the terms of a pending sum, the first is all.
Result<std::vector<runtime::Buffer>> blocksOfWhole(const SpecPointer& spec,
                                                   internal::BlockWriter write) {
  const heddle::Layout& core = coreOf(*spec->layout);
  const auto writeTerm = [&](size_t local, const Region& region, std::byte* block) {
    if (core.mesh.memberOf(core.mesh.localPositions()[local], core.sumAxes) == 0) {
      return write(local, region, block);
    }
    std::memset(block, 0, spec->blockBytes);
    return Status();
  };
  return internal::makeBlocks(*spec, /*replicasAgree=*/true, writeTerm);
}

Tensor named(std::string_view name, const Tensor& x) {
  return x.ok() ? x : x.status().within(name);
}

/// What the checks of pack() need to know of a piece, which may be in another process.
struct PieceFacts {
  int32_t position = 0;
  flat::Type type;
  uint64_t digest = 0;

  void encode(std::string& text) const {
    for (const int64_t word :
         {int64_t{position}, static_cast<int64_t>(type.element), static_cast<int64_t>(digest)}) {
      internal::addToKey(text, word);
    }
    for (const int64_t extent : type.shape) internal::addToKey(text, extent);
  }

  static std::vector<PieceFacts> decodeAll(std::string_view text, size_t rank) {
    std::vector<PieceFacts> all;
    std::vector<int64_t> words(3 + rank);
    const size_t bytes = words.size() * sizeof(int64_t);
    for (; text.size() >= bytes; text.remove_prefix(bytes)) {
      std::memcpy(words.data(), text.data(), bytes);
      all.push_back({static_cast<int32_t>(words[0]),
                     {static_cast<ElementType>(words[1]), Shape(words.begin() + 3, words.end())},
                     static_cast<uint64_t>(words[2])});
    }
    return all;
  }
};

Result<std::vector<PieceFacts>> describePieces(std::vector<Array>& pieces,
                                               const heddle::Layout& layout, bool withDigests) {
  const std::span<const int32_t> positions = layout.mesh.localPositions();
  if (pieces.size() != positions.size()) {
    return invalidArgument("there are {} pieces for the {} local devices of {}", pieces.size(),
                           positions.size(), layout.mesh.str());
  }
  std::vector<PieceFacts> facts;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::string device = layout.mesh.describeDevice(positions[i]);
    Result<Array> host = internal::onHost(pieces[i]);
    if (!host.ok()) return host.status().within("the piece for " + device);
    const Array& piece = pieces[i] = *std::move(host);
    if (piece.shape.size() != layout.rank()) {
      return invalidArgument("the piece for {} has rank {}, but the layout {} has rank {}", device,
                             piece.shape.size(), layout.spec(), layout.rank());
    }
    facts.push_back(
        {positions[i], {piece.type, piece.shape}, withDigests ? internal::historyOf(piece) : 0});
  }
  return facts;
}

/// Gives every process the facts of all pieces, or any one's failure.
Result<std::vector<PieceFacts>> shareFacts(const Result<std::vector<PieceFacts>>& own,
                                           const Layout& layout) {
  internal::Engine& engine = internal::engineOf(layout.mesh());
  std::vector<PieceFacts> all;
  HEDDLE_TRY(engine.scheduler().exclusively([&]() -> Status {
    HEDDLE_TRY(engine.world()->agree(own.status()));
    std::string text;
    for (const PieceFacts& facts : *own) facts.encode(text);
    HEDDLE_ASSIGN(const std::vector<std::string> texts, engine.world()->allGather(text));
    for (const std::string& theirs : texts) {
      std::ranges::move(PieceFacts::decodeAll(theirs, layout.rank()), std::back_inserter(all));
    }
    return {};
  }));
  std::ranges::sort(all, {}, &PieceFacts::position);
  return all;
}

/// Adds up the extents of the pieces along each dimension, from the first device.
Shape shapeFrom(const std::vector<PieceFacts>& all, const heddle::Layout& layout) {
  Shape shape(layout.rank());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    for (int32_t block = 0; block < layout.blockCount(dim); ++block) {
      shape[dim] += all[layout.mesh.peerOf(0, layout.dims[dim], block)].type.shape[dim];
    }
  }
  return shape;
}

Status checkPieces(const std::vector<PieceFacts>& all, const flat::Type& type,
                   const heddle::Layout& layout) {
  const heddle::Layout::Axes replicaAxes = layout.replicaAxes();
  std::map<int32_t, const PieceFacts*> firstReplicas;
  for (const PieceFacts& piece : all) {
    const std::string device = layout.mesh.describeDevice(piece.position);
    if (piece.type.element != type.element) {
      return invalidArgument("the piece for {} is {}, but the tensor is {}", device,
                             nameOf(piece.type.element), nameOf(type.element));
    }
    const Shape wanted = layout.shard(type.shape, piece.position).extents;
    if (piece.type.shape != wanted) {
      return invalidArgument(
          "the piece for {} is {}, but that device's part of {} in the layout {} is {}", device,
          formatShape(piece.type.shape), formatShape(type.shape), layout.spec(),
          formatShape(wanted));
    }
    const PieceFacts& first =
        *firstReplicas.try_emplace(layout.mesh.peerOf(piece.position, replicaAxes, 0), &piece)
             .first->second;
    if (first.digest != piece.digest) {
      return invalidArgument(
          "the piece for {} differs from its replica on {}: every device and rank that holds a "
          "part must be given the same",
          device, layout.mesh.describeDevice(first.position));
    }
  }
  return {};
}

Tensor packPieces(std::vector<Array> pieces, const Layout& layout, const PackOptions& options) {
  const heddle::Layout& core = coreOf(layout);
  const internal::MeshState& mesh = stateOf(layout.mesh());
  const uint64_t history =
      internal::extended(pieceworkHistoryOn(layout), hashOf(bytesOf(options.name)).low);
  const bool compares = options.checkReplicas && internal::hasReplicas(layout);
  Result<std::vector<PieceFacts>> facts = describePieces(pieces, core, compares);
  // Every process must come to the same answer here, whatever it holds.
  if (mesh.isShared && (!options.shape || compares)) facts = shareFacts(facts, layout);
  HEDDLE_TRY(facts.status());
  if (facts->empty() && !options.type)
    return invalidArgument("a process with no piece needs the type");
  if (!options.shape && std::ssize(*facts) != core.mesh.size()) {
    return invalidArgument("the processes were given different layouts");
  }
  const flat::Type type = {options.type ? *options.type : facts->front().type.element,
                           options.shape ? *options.shape : shapeFrom(*facts, core)};
  HEDDLE_ASSIGN(const SpecPointer spec, internal::specOf(type, layout));
  HEDDLE_TRY(checkPieces(*facts, type, core));
  HEDDLE_ASSIGN(auto blocks,
                internal::makeBlocks(*spec, options.checkReplicas,
                                     [&](size_t local, const Region&, std::byte* block) {
                                       internal::copyElements(pieces[local], block, spec->block);
                                       return Status();
                                     }));
  return internal::shownToPolicy(
      internal::placed(spec, internal::storageOf(std::move(blocks), history)));
}

Tensor borrowBlocks(const Array& whole, const Layout& layout) {
  HEDDLE_TRY(internal::checkArray(whole));
  HEDDLE_ASSIGN(const SpecPointer spec, internal::specOf({whole.type, whole.shape}, layout));
  if (whole.size() == 0) return distribute(whole, layout);
  if (!whole.owner) return invalidArgument("the array has no owner to keep it alive");
  if (!coreOf(layout).sumAxes.empty()) return unsupported("a pending sum needs memory of its own");
  if (reinterpret_cast<uintptr_t>(whole.data) % internal::elementBytes(whole.type) != 0) {
    return unsupported("the array is not aligned for its elements");
  }
  const internal::MeshState& mesh = stateOf(layout.mesh());
  std::vector<runtime::Buffer> blocks;
  for (size_t local = 0; local < mesh.memories.size(); ++local) {
    const int32_t position = mesh.core.localPositions()[local];
    const Region region = coreOf(layout).shard(whole.shape, position);
    const Array piece = internal::viewOf(whole, region.start, region.extents);
    if (region.extents != spec->block || !piece.isDense()) {
      return unsupported("the piece for {} is not a whole block in one stretch of the array",
                         mesh.core.describeDevice(position));
    }
    if (mesh.memories[local]->device()->ordinal() != whole.cudaDevice) {
      return unsupported("{} cannot address the array's memory",
                         mesh.core.describeDevice(position));
    }
    if (whole.type == ElementType::kBool) {
      HEDDLE_ASSIGN(const Array host, internal::onHost(piece));
      if (std::ranges::any_of(std::span(static_cast<const uint8_t*>(host.data), spec->blockBytes),
                              [](uint8_t byte) { return byte > 1; })) {
        return unsupported("the array holds a bool that is neither 0 nor 1");
      }
    }
    blocks.emplace_back(whole.owner, static_cast<std::byte*>(const_cast<void*>(piece.data)));
  }
  HEDDLE_ASSIGN(const Array host, mesh.isShared ? internal::onHost(whole) : whole);
  return admitted(spec, std::move(blocks), historyOn(layout, host));
}

}  // namespace

Tensor internal::generateFrom(uint64_t history, bool isExact, const flat::Type& type,
                              const Layout& layout, BoxFiller fill) {
  HEDDLE_ASSIGN(const SpecPointer spec, specOf(type, layout));
  const MeshState& mesh = stateOf(layout.mesh());
  const bool compares = !isExact && mesh.isShared && hasReplicas(layout) && !Trace::staging();
  std::vector<PieceFacts> facts;
  auto blocks =
      blocksOfWhole(spec, [&](size_t local, const Region& region, std::byte* block) -> Status {
        const size_t bytes = *byteSize(type.element, region.extents);
        runtime::Buffer apart;
        if (region.extents != spec->block || type.element == ElementType::kBool) {
          HEDDLE_ASSIGN(apart, allocateHost(bytes));
        }
        std::byte* dense = apart ? apart.get() : block;
        HEDDLE_TRY(fill({region.start, region.extents}, {dense, bytes}));
        const Array piece = {type.element, region.extents, dense};
        if (apart) copyElements(piece, block, spec->block);
        if (compares) {
          facts.push_back(
              {mesh.core.localPositions()[local], {piece.type, piece.shape}, historyOf(piece)});
        }
        return {};
      });
  if (isExact) return admitted(spec, std::move(blocks), history);
  if (compares) {
    using Facts = Result<std::vector<PieceFacts>>;
    HEDDLE_ASSIGN(facts, shareFacts(blocks.ok() ? Facts(facts) : Facts(blocks.status()), layout));
    HEDDLE_TRY(checkPieces(facts, type, coreOf(layout)));
  }
  HEDDLE_TRY(blocks.status());
  return shownToPolicy(placed(spec, storageOf(*std::move(blocks), history)));
}

Tensor distribute(const Array& whole, const std::optional<Layout>& layout) {
  return named("distribute", [&]() -> Tensor {
    HEDDLE_ASSIGN(const Array host, internal::onHost(whole));
    HEDDLE_ASSIGN(const Layout chosen, layout ? *layout : internal::defaultLayout(whole.shape));
    HEDDLE_ASSIGN(const SpecPointer spec, internal::specOf({whole.type, whole.shape}, chosen));
    auto blocks = blocksOfWhole(spec, [&](size_t, const Region& region, std::byte* block) {
      internal::copyElements(internal::viewOf(host, region.start, region.extents), block,
                             spec->block);
      return Status();
    });
    return admitted(spec, std::move(blocks), historyOn(chosen, host));
  }());
}

Tensor borrow(const Array& whole, const Layout& layout) {
  Tensor x = named("cannot share the array's memory", borrowBlocks(whole, layout));
  if (x.ok()) stateOf(x).storage->isBorrowed = true;
  return x;
}

Tensor generate(ElementType type, const Shape& shape, const Layout& layout,
                FunctionRef<Status(const Box& box, std::span<std::byte> elements)> fill) {
  return internal::generateFrom(pieceworkHistoryOn(layout), /*isExact=*/false, {type, shape},
                                layout, fill);
}

Tensor pack(const std::vector<Array>& pieces, const Layout& layout, const PackOptions& options) {
  return named("pack", packPieces(pieces, layout, options));
}

Result<std::vector<Piece>> unpack(const Tensor& x) {
  HEDDLE_TRY(x.wait());
  const internal::TensorState& state = stateOf(x);
  if (!state.storage) return invalidArgument("unpack: the operand is on no mesh");
  const internal::MeshState& mesh = stateOf(*state.mesh);
  std::vector<Piece> pieces;
  for (size_t local = 0; local < mesh.memories.size(); ++local) {
    const int32_t position = mesh.core.localPositions()[local];
    Region region = coreOf(*state.spec->layout).shard(x.shape(), position);
    Array array = internal::blockView(*state.spec, state.storage->blocks[local], region.extents);
    const internal::Memory& memory = *mesh.memories[local];
    array.cudaDevice = memory.device()->ordinal();
    if (!memory.isHost() && array.cudaDevice < 0) {
      HEDDLE_ASSIGN(
          const runtime::Buffer copy,
          mesh.memories[local]->onHost(state.storage->blocks[local], state.spec->blockBytes));
      array = internal::blockView(*state.spec, copy, region.extents);
    }
    pieces.push_back({mesh.core.ids()[position], std::move(region.start), std::move(array)});
  }
  return pieces;
}

Result<std::vector<Piece>> unpackToHost(const Tensor& x) {
  HEDDLE_ASSIGN(std::vector<Piece> pieces, unpack(x));
  for (Piece& piece : pieces) {
    HEDDLE_ASSIGN(piece.array, internal::onHost(piece.array));
  }
  return pieces;
}

Result<Array> toHost(const Tensor& x) {
  const internal::TensorState& state = stateOf(x);
  if (state.elements) {
    return Array{x.type(), x.shape(), state.elements->data(), {}, internal::Access::state(x)};
  }
  if (!state.storage) return x.wait();
  const Layout& layout = *state.spec->layout;
  const internal::MeshState& mesh = stateOf(layout.mesh());
  if (mesh.memories.empty()) {
    return invalidArgument(
        "this process owns no device of the mesh {}, so the tensor has no data here",
        mesh.core.str());
  }
  if (!layout.isReplicated() && (!mesh.isAllLocal() || !coreOf(layout).sumAxes.empty())) {
    const internal::Trace::Pause untraced;
    HEDDLE_ASSIGN(const SpecPointer gathered,
                  internal::specOf(state.spec->type, Layout::replicated(layout.mesh(), x.rank())));
    HEDDLE_ASSIGN(auto storage, internal::storageAs(x, *gathered));
    return toHost(internal::placed(gathered, std::move(storage)));
  }
  HEDDLE_ASSIGN(const std::vector<Piece> pieces, unpack(x));
  if (pieces[0].array.shape == x.shape() && pieces[0].array.isDense()) {
    return internal::onHost(pieces[0].array);
  }
  HEDDLE_ASSIGN(const runtime::Buffer whole,
                internal::allocateHost(*byteSize(x.type(), x.shape())));
  const Array result = {x.type(), x.shape(), whole.get(), {}, whole};
  const heddle::Layout::Axes replicaAxes = coreOf(layout).replicaAxes();
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (mesh.core.memberOf(mesh.core.localPositions()[i], replicaAxes) != 0) continue;
    HEDDLE_ASSIGN(const Array piece, internal::onHost(pieces[i].array));
    const void* corner = internal::viewOf(result, pieces[i].offset, piece.shape).data;
    internal::copyElements(piece, static_cast<std::byte*>(const_cast<void*>(corner)), x.shape());
  }
  return result;
}

Result<double> toDouble(const Tensor& x) {
  HEDDLE_TRY(x.status());
  if (x.size() != 1)
    return invalidArgument("a tensor of {} is not one number", formatShape(x.shape()));
  if (flat::isComplex(x.type())) return invalidArgument("a complex number is no double");
  HEDDLE_ASSIGN(const Array array, toHost(x));
  return internal::readDouble(array.type, static_cast<const std::byte*>(array.data));
}

}  // namespace heddle::tensor
