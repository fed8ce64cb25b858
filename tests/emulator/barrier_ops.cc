// Named barriers, the cluster's barrier, mbarriers and fences.
#include "tests/emulator/decoder.h"
#include "tests/emulator/machine.h"

namespace heddle::emulator {
namespace {

/// Every ordering counts as acquire and release, in every scope.
void takeBarrierOrdering(Decoder& d) {
  d.ignore(
      {"sc", "acq_rel", "acquire", "release", "relaxed", "cta", "cluster", "gpu", "gl", "sys"});
}

void clusterBarrier(Decoder& d) {
  d.require({90});
  takeBarrierOrdering(d);
  d.ignore({"aligned"});
  auto arrive = [](Step& s) {
    if (s.warp.clusterArrivals++ != s.warp.clusterWaits) misuse("it arrives twice without a wait");
    s.warp.release(s.cluster().gathered);
    s.cluster().settle();
    return Flow::kSynchronized;
  };
  auto wait = [](Step& s) {
    if (s.warp.clusterWaits == s.cluster().phase) {
      return s.blocked([] { return "the cluster's barrier"; });
    }
    ++s.warp.clusterWaits;
    s.warp.clock.join(s.cluster().released);
    return Flow::kNext;
  };
  d.act({{}, {}, d.takeOne({"arrive", "wait"}) == "arrive" ? +arrive : +wait, Company::kLiveLanes});
}

Flow arriveAtBarrier(Step& s, bool waits, bool counted) {
  uint32_t id = s.uniform(s.in(0), "the barrier"), threads = s.uniform(s.in(1), "the count");
  Block& block = s.block();
  if (id >= std::size(block.barriers)) misuse("there is no barrier {}", id);
  if (threads % kLanes || (counted && threads == 0)) {
    misuse("{} threads are not a number of warps", threads);
  }
  NamedBarrier& barrier = block.barriers[id];
  auto total = [&](uint32_t count) {
    return count ? count : uint32_t(block.warps.size()) * kLanes;
  };
  if (barrier.arrived && total(barrier.expected) != total(threads)) {
    misuse("barrier {} is waiting for {} threads, and this warp says {}", id,
           total(barrier.expected), total(threads));
  }
  if (barrier.arrived >> s.warp.index & 1) misuse("the warp arrives twice at barrier {}", id);
  barrier.expected = threads;
  barrier.arrived |= 1u << s.warp.index;
  barrier.votes += std::popcount(*s.in(2) & s.lanes);
  barrier.voters += std::popcount(s.lanes);
  s.warp.release(barrier.gathered);
  if (waits) s.warp.barrier = static_cast<int>(id);
  block.settle(static_cast<int>(id));
  return Flow::kSynchronized;
}

Flow leaveBarrier(Step& s, char reduction) {
  Warp& warp = s.warp;
  if (warp.barrier >= 0) {
    return s.blocked([&] {
      const NamedBarrier& barrier = s.block().barriers[warp.barrier];
      return fmt::format("barrier {}, which {} of {} warps have reached", warp.barrier,
                         std::popcount(barrier.arrived),
                         barrier.expected ? barrier.expected / kLanes : s.block().liveWarps);
    });
  }
  if (reduction == 'p') {
    for (int lane : Lanes{s.lanes}) s.out(0)[lane] = warp.barrierVotes;
  } else if (reduction) {
    bool result =
        reduction == 'a' ? warp.barrierVotes == warp.barrierVoters : warp.barrierVotes > 0;
    s.setPredicate(0, result ? kAllLanes : 0);
  }
  return Flow::kNext;
}

void barrier(Decoder& d) {
  if (d.take("cluster")) return clusterBarrier(d);
  if (d.take("warp")) {
    d.takeOne({"sync"});
    return d.act({{}, {d.read(0, kB32)}, [](Step&) { return Flow::kNext; }, Company::kMembers});
  }
  d.ignore({"cta", "aligned"});
  std::string_view form = d.takeOne({"sync", "arrive", "red"});
  size_t first = form == "red";
  bool waits = form != "arrive", counted = d.operandCount() == 2 + 2 * first;
  if (!waits && !counted) d.reject("it needs a number of threads");
  d.act({{},
         {d.read(first, kB32), counted ? d.read(first + 1, kB32) : d.constant(0),
          first ? d.read(d.operandCount() - 1, kPred) : kAlways},
         [=](Step& s) { return arriveAtBarrier(s, waits, counted); },
         Company::kLiveLanes});
  if (!waits) return;
  char reduction = first ? d.takeOne({"popc", "and", "or"})[0] : '\0';
  d.act({first ? d.outputAll(0, d.takeType()) : std::vector<Slot>(), {}, [=](Step& s) {
           return leaveBarrier(s, reduction);
         }});
}

void initialize(Decoder& d, Space space) {
  d.act({{}, {d.address(0), d.read(1, kB32)}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             Place place = s.resolve(space, s.in64(0)[lane], 8, 8, lane);
             if (place.block != &s.block())
               misuse("an mbarrier must be in this block's shared memory");
             uint32_t count = s.in(1)[lane];
             if (count == 0 || count >= 1 << 20)
               misuse("an mbarrier cannot count {} arrivals", count);
             MBarrier& barrier = s.block().mbarriers[place.offset];
             if (!barrier.copiesInFlight.empty())
               misuse("a copy is still to signal {}", barrier.name());
             barrier.block = place.block;
             barrier.offset = place.offset;
             barrier.initialization = s.access(Access::kWrite | Access::kAsyncProxy, lane);
             barrier.expected = barrier.pending = count;
             barrier.bytes = barrier.phase = 0;
             barrier.gathered.clear();
             barrier.released.clear();
             s.block().touch(place.offset, 8, barrier.initialization, s.warp.clock);
             auto stamp = reinterpret_cast<uint64_t>(&barrier);
             std::memcpy(place.data, &stamp, sizeof stamp);
           }
           return Flow::kNext;
         }});
}

void invalidate(Decoder& d, Space space) {
  d.act({{}, {d.address(0)}, [=](Step& s) {
           for (int lane : Lanes{s.lanes})
             poison(s.resolve(space, s.in64(0)[lane], 8, 8, lane).data, 8);
           return Flow::kNext;
         }});
}

void arrive(Decoder& d, Space space, bool drops) {
  bool expects = d.take("expect_tx"), mustNotComplete = d.take("noComplete");
  if (expects) d.require({90});
  Slot amount = d.operandCount() > 2 ? d.read(2, kB32) : d.constant(1);
  d.act({d.outputAll(0, kB64), {d.address(1), amount}, [=](Step& s) {
           const Access made = s.access(Access::kAtomic);
           for (int lane : Lanes{s.lanes}) {
             MBarrier& barrier = s.mbarrier(space, s.in64(0)[lane]);
             if (barrier.block != &s.block()) barrier.block->visit(made);
             uint32_t count = expects ? 1 : s.in(1)[lane], phase = barrier.phase;
             barrier.gathered.join(s.warp.clock);
             if (expects) barrier.addBytes(s.in(1)[lane]);
             if (drops) barrier.expected -= count;
             barrier.arrive(count);
             if (mustNotComplete && barrier.phase != phase)
               misuse("it completes {}", barrier.name());
             s.out64(0)[lane] = phase;
           }
           s.warp.tick();
           return Flow::kSynchronized;
         }});
}

void countBytes(Decoder& d, Space space, int64_t sign) {
  d.require({90});
  d.act({{}, {d.address(0), d.read(1, kB32)}, [=](Step& s) {
           for (int lane : Lanes{s.lanes}) {
             MBarrier& barrier = s.mbarrier(space, s.in64(0)[lane]);
             if (barrier.block != &s.block()) barrier.block->visit(s.access(Access::kAtomic));
             barrier.addBytes(sign * s.in(1)[lane]);
           }
           return Flow::kSynchronized;
         }});
}

void wait(Decoder& d, Space space) {
  // The state that an arrival returns is the number of its phase, so both forms give a parity.
  Slot parity = d.take("parity") ? d.read(2, kB32) : d.resize(d.read(2, kB64), Width::kWord, false);
  d.act({d.outputAll(0, kPred), {d.address(1), parity}, [=](Step& s) {
           Mask done = 0;
           const MBarrier* barrier = nullptr;
           for (int lane : Lanes{s.lanes}) {
             bool same = barrier && s.lanes >> (lane - 1) & 1 &&
                         s.in64(0)[lane] == s.in64(0)[lane - 1] &&
                         s.in(1)[lane] == s.in(1)[lane - 1];
             if (!same) barrier = &s.mbarrier(space, s.in64(0)[lane]);
             if (barrier->block != &s.block()) misuse("it waits on another block's mbarrier");
             if ((barrier->phase ^ s.in(1)[lane]) & 1) {
               done |= 1u << lane;
               if (!same) s.warp.clock.join(barrier->released);
             } else if (!s.warp.timedOut) {
               return s.blocked([&] {
                 return fmt::format("phase {} of {}, which lacks {} of {} arrivals and {} bytes",
                                    barrier->phase, barrier->name(), barrier->pending,
                                    barrier->expected, barrier->bytes);
               });
             }
           }
           s.warp.timedOut = false;
           s.setPredicate(0, done);
           return Flow::kSynchronized;
         }});
}

void mbarrier(Decoder& d) {
  std::string_view form = d.takeOne({"init", "inval", "arrive", "arrive_drop", "expect_tx",
                                     "complete_tx", "test_wait", "try_wait"});
  takeBarrierOrdering(d);
  Space space = d.takeSpace();
  d.takeOne({"b64"});
  if (form == "try_wait") d.require({90});
  if (form == "init") return initialize(d, space);
  if (form == "inval") return invalidate(d, space);
  if (form.starts_with("arrive")) return arrive(d, space, form == "arrive_drop");
  if (form.ends_with("tx")) return countBytes(d, space, form == "expect_tx" ? 1 : -1);
  wait(d, space);
}

void tensorMapFence(Decoder& d) {
  bool acquires = d.has("acquire");
  takeBarrierOrdering(d);
  if (!acquires) {
    return d.act({{}, {}, [](Step& s) {
                    for (auto& [address, write] : s.cluster().unfencedMaps) write.second = true;
                    return Flow::kNext;
                  }});
  }
  d.act({{}, {d.address(0)}, [](Step& s) {
           auto& maps = s.cluster().unfencedMaps;
           for (int lane : Lanes{s.lanes}) {
             auto found = maps.find(s.in64(0)[lane]);
             if (found != maps.end() && found->second.second) maps.erase(found);
           }
           return Flow::kNext;
         }});
}

void fence(Decoder& d) {
  if (d.take("proxy")) {
    d.require({90});
    if (d.take("tensormap::generic")) return tensorMapFence(d);
    d.takeOne({"async", "async::generic"});
    d.takePrefixed("sync_restrict::");
    takeBarrierOrdering(d);
    if (d.takeSpace() == Space::kGlobal) return;
    return d.act({{}, {}, [](Step& s) {
                    s.warp.clock.fence();
                    s.warp.tick();
                    return Flow::kNext;
                  }});
  }
  // Memory is sequentially consistent here, so the others have nothing to do.
  d.ignore({"mbarrier_init"});
  d.takePrefixed("sync_restrict::");
  takeBarrierOrdering(d);
}

}  // namespace

void addBarrierOpcodes(Opcodes& table) {
  table["bar"] = table["barrier"] = barrier;
  table["mbarrier"] = mbarrier;
  table["fence"] = table["membar"] = fence;
}

}  // namespace heddle::emulator
