// Asynchronous copies. Each is checked when it is issued, and moves its bytes as late as it may.
#include <algorithm>

#include "tests/emulator/decoder.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/reduction.h"
#include "tests/emulator/tensor_map.h"

namespace heddle::emulator {
namespace {

void commitGroup(Decoder& d, Queue::Kind kind) {
  d.act({{}, {}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) s.warp.queue(kind, lane).commit();
           return Flow::kNext;
         }});
}

void waitForGroups(Decoder& d, Queue::Kind kind, size_t pending) {
  bool readsOnly = kind == Queue::kBulkCopies && d.take("read");
  d.act({{}, {}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             Queue& queue = s.warp.queue(kind, lane);
             uint32_t last = queue.awaited(pending);
             Queue::finish(queue.effects, last);
             if (!readsOnly) Queue::finish(queue.globalEffects, last);
             s.warp.clock.learn(queue.agent, last);
           }
           return Flow::kSynchronized;
         }});
}

void copyPerThread(Decoder& d) {
  bool bypassesL1 = d.takeOne({"ca", "cg"}) == "cg";
  if (d.takeSpace() != Space::kShared || d.takeSpace() != Space::kGlobal) {
    d.reject("it copies from .global to .shared");
  }
  size_t operands = d.operandCount() - d.take("L2::cache_hint");
  d.takePrefixed("L2::");
  auto size = static_cast<uint32_t>(d.integer(2));
  if (size != 16 && (bypassesL1 || (size != 4 && size != 8)))
    d.reject("it cannot copy {} bytes", size);
  Slot used = d.constant(size);
  if (operands > 3 && d.isPredicate(3)) {
    used =
        d.map({d.read(3, kPred), used}, [](bool skips, uint32_t all) { return skips ? 0 : all; });
  } else if (operands > 3) {
    used = d.read(3, kB32);
  }
  d.act(
      {{}, {d.address(0), d.address(1), used}, [=](Step& s) {
         for (int lane : Lanes{s.lanes}) {
           uint32_t count = s.in(2)[lane];
           if (count > size) misuse("lane {} takes {} bytes for a copy of {}", lane, count, size);
           Place to = s.resolve(Space::kShared, s.in64(0)[lane], size, size, lane);
           Place from = count ? s.resolve(Space::kGlobal, s.in64(1)[lane], count, size, lane) : to;
           Queue& queue = s.warp.queue(Queue::kCopies, lane);
           ++queue.issued;
           s.touch(to, size, s.access(queue, Access::kWrite));
           s.touch(from, count, s.access(Access::kRead, lane));
           queue.effects.emplace_back(queue.issued, [to = to.data, from = from.data, count, size] {
             std::memmove(to, from, count);
             std::memset(to + count, 0, size - count);
           });
         }
         return Flow::kNext;
       }});
}

void arriveAfterCopies(Decoder& d) {
  d.takeOne({"arrive"});
  d.takeOne({"b64"});
  bool counted = d.take("noinc");
  Space space = d.takeSpace();
  d.act({{}, {d.address(0)}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             MBarrier& barrier = s.mbarrier(space, s.in64(0)[lane]);
             if (!counted) ++barrier.pending;
             s.arriveAfter(s.warp.queue(Queue::kCopies, lane), {&barrier});
           }
           s.warp.tick();
           return Flow::kNext;
         }});
}

/// At most 16 bytes of a bulk copy, which lie together on both sides.
struct Piece {
  uint32_t offset;  ///< In shared memory.
  uint32_t size;
  std::byte* other;  ///< Null where the tensor has no such elements.
};

struct Transfer {
  std::vector<Piece> pieces;
  uint32_t bytes = 0;
  Type type;
  bool fillsWithNan = false;
  /// The copy engine may read the tensor map at any time until the copy is complete.
  const std::byte* mapSource = nullptr;
  TensorMap map{};

  void checkMap() const {
    if (!mapSource || std::memcmp(mapSource, &map, sizeof map) == 0) return;
    fail(Code::kLaunchFailed,
         "buffer reused while an asynchronous reader is in flight: this copy's tensor map changed");
  }

  void loadInto(Block& block) const {
    checkMap();
    for (const Piece& piece : pieces) {
      std::byte* to = &block.shared[piece.offset];
      if (!piece.other) {
        fillsWithNan ? poison(to, piece.size) : void(std::memset(to, 0, piece.size));
        continue;
      }
      std::memcpy(to, piece.other, piece.size);
      for (uint32_t at = 0; type == kTF32 && at < piece.size; at += 4) {
        auto& bits = *reinterpret_cast<uint32_t*>(to + at);
        if (!std::isnan(std::bit_cast<float>(bits))) bits = roundOff(bits, 13) << 13;
      }
    }
  }
};

TensorMap readTensorMap(const Step& s, uint64_t address, int lane, Transfer& transfer) {
  Place place = s.resolve(Space::kGeneric, address, sizeof(TensorMap), 64, lane);
  if (place.block || spaceOf(address) == Space::kLocal) {
    misuse("a tensor map must be a __grid_constant__ parameter or lie in global memory");
  }
  if (auto write = s.cluster().unfencedMaps.find(address);
      write != s.cluster().unfencedMaps.end()) {
    fail(Code::kLaunchFailed,
         "missing proxy fence: the tensor map written on line {} needs a tensormap::generic {}",
         write->second.first, write->second.second ? "acquire" : "release and acquire");
  }
  transfer.mapSource = place.data;
  std::memcpy(&transfer.map, place.data, sizeof(TensorMap));
  transfer.map.validate(Code::kIllegalInstruction);
  return transfer.map;
}

using Coordinates = std::array<int64_t, TensorMap::kMaxRank>;

/// Adds the row of a box that starts at `at`. Shared memory holds the rows one after another.
void addRow(const Step& s, const Coordinates& at, uint32_t start, bool stores, Transfer& transfer) {
  const TensorMap& map = transfer.map;
  uint64_t address = map.address;
  bool inside = true;
  for (uint32_t axis = 1; axis < map.rank(); ++axis) {
    inside &= static_cast<uint64_t>(at[axis]) < map.sizes[axis];
    address += at[axis] * map.stride(axis);
  }
  int64_t first = at[0] * map.elementBytes();
  auto end = static_cast<int64_t>(map.sizes[0] * map.elementBytes());
  for (int64_t byte = first; byte < first + map.box[0] * map.elementBytes(); byte += 16) {
    uint32_t offset = swizzled(start + transfer.bytes, map.span());
    uint32_t valid = inside && byte >= 0 ? std::clamp<int64_t>(end - byte, 0, 16) : 0;
    // The hardware stores 16 bytes at a time, also past the end of a row.
    if (stores && valid > 0) valid = 16;
    s.block().sharedAt(offset, 16);
    if (valid > 0) {
      transfer.pieces.push_back(
          {offset, valid, s.cluster().memory.at(address + byte, valid, s.cluster().launch.device)});
    }
    if (valid < 16) transfer.pieces.push_back({offset + valid, 16 - valid, nullptr});
    transfer.bytes += 16;
  }
}

struct BulkForm {
  Space to = Space::kGeneric;
  Space from = Space::kGeneric;
  uint32_t rank = 0;  ///< 0 for a copy without a tensor map.
  bool fourRows = false;
  Reduction reduction = Reduction::kExchange;
  Type type;

  bool stores() const { return to == Space::kGlobal; }
};

/// The inputs of a bulk copy, followed by its size or its coordinates.
enum BulkInput : uint8_t { kSharedSide, kOtherSide, kBarrier, kMulticast, kExtent };

Transfer planTensorCopy(const Step& s, const BulkForm& form, uint32_t start, int lane) {
  Transfer transfer;
  const TensorMap map = readTensorMap(s, s.in64(kOtherSide)[lane], lane, transfer);
  if (map.rank() != form.rank) misuse("the tensor map has rank {}", map.rank());
  uint32_t rowBytes = map.box[0] * map.elementBytes();
  if (map.swizzle != 0 && rowBytes != map.span()) {
    misuse("rows of {} bytes under a swizzle of {} are not emulated", rowBytes, map.span());
  }
  transfer.type = map.type();
  transfer.fillsWithNan = map.fill;
  Coordinates corner{};
  for (size_t i = 0; kExtent + i < s.action.inputs.size(); ++i) {
    corner[i] = static_cast<int32_t>(s.in(kExtent + i)[lane]);
    if (form.stores() && corner[i] < 0) misuse("a store starts at coordinate {}", corner[i]);
  }
  if (corner[0] * map.elementBytes() % 16 != 0) {
    fail(Code::kMisalignedAddress,
         "misaligned: a box starts {} bytes into a row, not a multiple of 16",
         corner[0] * map.elementBytes());
  }
  if (form.fourRows) {
    if (map.box[1] != 1) misuse("the box must have one row, and has {}", map.box[1]);
    for (size_t row = 1; row <= 4; ++row)
      addRow(s, {corner[0], corner[row]}, start, form.stores(), transfer);
    return transfer;
  }
  for (Coordinates at = corner;;) {
    addRow(s, at, start, form.stores(), transfer);
    uint32_t axis = 1;
    for (; axis < map.rank() && (at[axis] += map.steps[axis]) >= corner[axis] + map.box[axis];
         ++axis) {
      at[axis] = corner[axis];
    }
    if (axis == map.rank()) return transfer;
  }
}

Transfer planPlainCopy(const Step& s, const BulkForm& form, const Place& shared, int lane) {
  uint32_t size = s.in(kExtent)[lane];
  if (size % 16 != 0) fail(Code::kMisalignedAddress, "misaligned: a bulk copy of {} bytes", size);
  Transfer transfer{{}, size, form.type};
  if (size == 0) return transfer;
  shared.block->sharedAt(shared.offset, size);
  Place other =
      s.resolve(form.stores() ? form.to : form.from, s.in64(kOtherSide)[lane], size, 16, lane);
  for (uint32_t at = 0; at < size; at += 16) {
    transfer.pieces.push_back({shared.offset + at, 16, other.data + at});
  }
  return transfer;
}

/// Towards global memory, a copy counts as its thread's own access at the time of its issue.
void touchGlobalSide(const Step& s, const Transfer& transfer, int flags, int lane) {
  for (const Piece& piece : transfer.pieces) {
    if (piece.other) s.touch({piece.other, nullptr, 0, true}, piece.size, s.access(flags, lane));
  }
}

void issueLoad(Step& s, const BulkForm& form, const Place& to, Transfer planned, int lane) {
  auto transfer = std::make_shared<const Transfer>(std::move(planned));
  if (form.from == Space::kGlobal) touchGlobalSide(s, *transfer, Access::kRead, lane);
  const MBarrier& named = s.mbarrier(form.to, s.in64(kBarrier)[lane]);
  if (named.block != to.block) misuse("the mbarrier and the destination are in different blocks");
  for (MBarrier* barrier : s.multicast(named, s.in(kMulticast)[lane])) {
    uint32_t number = barrier->beginCopy();
    Access made{number, s.action.line, *barrier->copyAgent, 0,
                Access::kQueued | Access::kAsyncProxy};
    if (form.from == Space::kShared) {
      s.touch(s.resolve(form.from, s.in64(kOtherSide)[lane], 16, 16, lane), transfer->bytes, made);
    }
    made.flags |= Access::kWrite;
    if (barrier->block != &s.block()) barrier->block->visit(made);
    for (const Piece& piece : transfer->pieces) {
      barrier->block->touch(piece.offset, piece.size, made, s.warp.clock);
    }
    s.completeLater([=] {
      transfer->loadInto(*barrier->block);
      barrier->endCopy(number, transfer->bytes);
    });
  }
}

void issueStore(Step& s, const BulkForm& form, Transfer planned, int lane) {
  auto transfer = std::make_shared<const Transfer>(std::move(planned));
  Queue& queue = s.warp.queue(Queue::kBulkCopies, lane);
  uint32_t number = ++queue.issued;
  bool reduces = form.reduction != Reduction::kExchange;
  touchGlobalSide(s, *transfer, Access::kWrite | (reduces ? Access::kAtomic : 0), lane);
  for (const Piece& piece : transfer->pieces) {
    if (!piece.other) continue;
    s.block().touch(piece.offset, piece.size, s.access(queue, Access::kAsyncProxy), s.warp.clock);
  }
  auto data = std::make_shared<std::vector<std::byte>>();
  queue.effects.emplace_back(number, [=, &block = s.block()] {
    transfer->checkMap();
    for (const Piece& piece : transfer->pieces) {
      data->insert(data->end(), &block.shared[piece.offset],
                   &block.shared[piece.offset] + piece.size);
    }
  });
  queue.globalEffects.emplace_back(number, [=, reduction = form.reduction] {
    const std::byte* from = data->data();
    Type type = transfer->type == kTF32 ? kF32 : transfer->type;
    for (const Piece& piece : transfer->pieces) {
      if (piece.other) reduce(reduction, type, piece.other, from, piece.size, true);
      from += piece.size;
    }
  });
}

void copyInBulk(Decoder& d, bool reduces) {
  BulkForm form;
  if (d.take("tensor")) {
    form.rank = d.takeOne({"1d", "2d", "3d", "4d", "5d"})[0] - '0';
    d.ignore({"tile", "cta_group::1"});
    form.fourRows = !d.takeAny({"tile::gather4", "tile::scatter4"}).empty();
    if (form.fourRows) d.require({100});
  }
  d.ignore({"L2::cache_hint"});
  form.to = d.takeSpace();
  if (d.take("prefetch")) return d.ignore({"L2"});
  form.from = d.takeSpace();
  if (reduces) {
    if (!form.stores()) d.reject("only reductions into global memory are emulated");
    form.reduction = takeReduction(d);
    d.ignore({"noftz"});
    if (!form.rank) form.type = d.takeType();
  }
  d.takeOne({form.stores() ? "bulk_group" : "mbarrier::complete_tx::bytes"});
  const Operand& other = d.operand(form.stores() ? 0 : 1);
  size_t barrier = form.rank ? 2 : 3;
  std::vector<Slot> inputs = {d.address(form.stores() ? 1 : 0), d.address(other),
                              form.stores() ? kAlways : d.address(barrier),
                              d.readMulticast(barrier + 1)};
  if (!form.rank) {
    inputs.push_back(d.read(2, kB32));
  } else if (other.parts.size() == 2 &&
             other.parts[1].parts.size() == (form.fourRows ? 5 : form.rank)) {
    for (const Operand& coordinate : other.parts[1].parts)
      inputs.push_back(d.read(coordinate, kB32));
  } else {
    d.reject("it has the wrong number of coordinates");
  }
  d.act({{}, inputs, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             Place shared = s.resolve(form.stores() ? form.from : form.to,
                                      s.in64(kSharedSide)[lane], 0, form.rank ? 128 : 16, lane);
             if (!shared.block) misuse("one side of a bulk copy must be shared memory");
             Transfer transfer = form.rank ? planTensorCopy(s, form, shared.offset, lane)
                                           : planPlainCopy(s, form, shared, lane);
             form.stores() ? issueStore(s, form, std::move(transfer), lane)
                           : issueLoad(s, form, shared, std::move(transfer), lane);
           }
           return Flow::kSynchronized;
         }});
}

void copy(Decoder& d) {
  bool reduces = d.take("reduce");
  d.takeOne({"async"});
  bool bulk = d.take("bulk");
  d.require({bulk ? 90 : 80});
  Queue::Kind kind = bulk ? Queue::kBulkCopies : Queue::kCopies;
  if (d.take("commit_group")) return commitGroup(d, kind);
  if (d.take("wait_group")) return waitForGroups(d, kind, d.integer(0));
  if (bulk) return copyInBulk(d, reduces);
  if (d.take("mbarrier")) return arriveAfterCopies(d);
  if (!d.take("wait_all")) return copyPerThread(d);
  commitGroup(d, kind);
  waitForGroups(d, kind, 0);
}

void replaceField(Decoder& d) {
  struct Field {
    std::string_view name;
    size_t offset, size, count;
  };
  static constexpr Field kFields[] = {{"global_address", offsetof(TensorMap, address), 8, 0},
                                      {"rank", offsetof(TensorMap, lastAxis), 1, 0},
                                      {"box_dim", offsetof(TensorMap, box), 4, 5},
                                      {"global_dim", offsetof(TensorMap, sizes), 8, 5},
                                      {"global_stride", offsetof(TensorMap, strides), 8, 4},
                                      {"element_stride", offsetof(TensorMap, steps), 4, 5},
                                      {"elemtype", offsetof(TensorMap, element), 1, 0},
                                      {"interleave_layout", offsetof(TensorMap, interleave), 1, 0},
                                      {"swizzle_mode", offsetof(TensorMap, swizzle), 1, 0},
                                      {"swizzle_atomicity", offsetof(TensorMap, atomicity), 1, 0},
                                      {"fill_mode", offsetof(TensorMap, fill), 1, 0}};
  if (!d.targets({100, true})) d.require({90, true});
  for (auto required : {"tile", "b1024"}) d.takeOne({required});
  Space space = d.takeSpace();
  const Field* field = std::ranges::find_if(kFields, [&](auto& one) { return d.take(one.name); });
  if (field == std::end(kFields)) d.reject("it names no field");
  size_t axis = field->count ? d.integer(1) : 0;
  if (axis > 0 && axis >= field->count) d.reject("the field has no axis {}", axis);
  Slot value = d.resize(d.read(field->count ? 2 : 1, d.takeType()), Width::kDoubleWord, false);
  d.act({{}, {d.address(0), value}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             Place place = s.resolve(space, s.in64(0)[lane], sizeof(TensorMap), 64, lane);
             s.touch(place, sizeof(TensorMap), s.access(Access::kWrite, lane));
             if (!place.block) s.cluster().unfencedMaps[s.in64(0)[lane]] = {s.action.line, false};
             std::memcpy(place.data + field->offset + axis * field->size, &s.in64(1)[lane],
                         field->size);
           }
           return Flow::kNext;
         }});
}

void publishTensorMap(Decoder& d) {
  d.require({90});
  for (auto required : {"cp_fenceproxy", "global", "shared::cta", "tensormap::generic", "release",
                        "sync", "aligned"}) {
    d.takeOne({required});
  }
  d.takeOne({"cta", "cluster", "gpu", "sys"});
  auto run = [](Step& s) {
    uint64_t address = s.uniform(s.in64(0), "the destination");
    Place from =
        s.resolve(Space::kShared, s.uniform(s.in64(1), "the source"), sizeof(TensorMap), 64, 0);
    s.touch(from, sizeof(TensorMap), s.access(Access::kRead));
    std::memcpy(s.resolve(Space::kGlobal, address, sizeof(TensorMap), 64, 0).data, from.data,
                sizeof(TensorMap));
    s.cluster().unfencedMaps[address] = {s.action.line, true};
    return Flow::kNext;
  };
  d.act({{}, {d.address(0), d.address(1)}, run, Company::kFullWarp});
}

}  // namespace

void addCopyOpcodes(Opcodes& table) {
  table["cp"] = copy;
  table["tensormap"] = [](Decoder& d) {
    d.take("replace") ? replaceField(d) : publishTensorMap(d);
  };
}

}  // namespace heddle::emulator
