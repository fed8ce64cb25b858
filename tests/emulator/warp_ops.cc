// Control flow, special registers, and what the lanes of a warp do together.
#include "tests/emulator/decoder.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/reduction.h"

namespace heddle::emulator {
namespace {

/// The lanes that take part along with `lane`.
Mask membersOf(const Step& s, int lane) { return s.in(s.action.inputs.size() - 1)[lane] & s.lanes; }

/// The outputs of an instruction whose result is `d` or `d|p`.
std::vector<Slot> valueAndPredicate(Decoder& d) {
  std::vector<Operand> results = d.elements(0);
  results.resize(2);
  return {d.output(results[0], kB32), d.output(results[1], kPred)};
}

void shuffle(Decoder& d) {
  d.takeOne({"sync"});
  d.takeOne({"b32"});
  std::string_view name = d.takeOne({"up", "down", "bfly", "idx"});
  auto run = [mode = name[0]](Step& s) {
    uint32_t values[kLanes];
    std::memcpy(values, s.in(0), sizeof values);
    Mask inRange = 0;
    for (int lane : Lanes{s.lanes}) {
      int distance = static_cast<int>(s.in(1)[lane] & 31);
      int segment = static_cast<int>(s.in(2)[lane] >> 8 & 31);
      int bound = (lane & segment) | (static_cast<int>(s.in(2)[lane]) & 31 & ~segment);
      int source = mode == 'u'   ? lane - distance
                   : mode == 'd' ? lane + distance
                   : mode == 'b' ? lane ^ distance
                                 : (lane & segment) | (distance & ~segment);
      bool valid = mode == 'u' ? source >= bound : source <= bound;
      if (!valid) source = lane;
      inRange |= Mask{valid} << lane;
      s.out(0)[lane] = values[source];
      if (!(membersOf(s, lane) >> source & 1)) poison(&s.out(0)[lane], sizeof values[0]);
    }
    s.setPredicate(1, inRange);
    return Flow::kNext;
  };
  d.act({valueAndPredicate(d),
         {d.read(1, kB32), d.read(2, kB32), d.read(3, kB32), d.read(4, kB32)},
         run,
         Company::kMembers});
}

void vote(Decoder& d) {
  d.takeOne({"sync"});
  std::string_view name = d.takeOne({"all", "any", "uni", "ballot"});
  bool ballot = name == "ballot";
  auto run = [=, ifAll = name != "any", ifNone = name == "uni"](Step& s) {
    Mask result = 0;
    for (int lane : Lanes{s.lanes}) {
      Mask members = membersOf(s, lane), yes = *s.in(0) & members;
      if (ballot) s.out(0)[lane] = yes;
      result |= Mask{ifAll ? yes == members || (ifNone && !yes) : yes != 0} << lane;
    }
    if (!ballot) s.setPredicate(0, result);
    return Flow::kNext;
  };
  d.act(
      {d.outputAll(0, d.takeType()), {d.read(1, kPred), d.read(2, kB32)}, run, Company::kMembers});
}

void match(Decoder& d) {
  d.takeOne({"sync"});
  bool all = d.takeOne({"any", "all"}) == "all";
  Slot value = d.resize(d.read(1, d.takeType()), Width::kDoubleWord, false);
  auto run = [=](Step& s) {
    Mask unanimous = 0;
    for (int lane : Lanes{s.lanes}) {
      Mask members = membersOf(s, lane), same = 0;
      for (int other : Lanes{members}) same |= Mask{s.in64(0)[other] == s.in64(0)[lane]} << other;
      unanimous |= Mask{same == members} << lane;
      s.out(0)[lane] = all && same != members ? 0 : same;
    }
    s.setPredicate(1, unanimous);
    return Flow::kNext;
  };
  d.act({valueAndPredicate(d), {value, d.read(2, kB32)}, run, Company::kMembers});
}

void reduceAcrossLanes(Decoder& d) {
  d.takeOne({"sync"});
  Reduction reduction = takeReduction(d);
  Type type = d.takeType();
  if (type.isFloat()) d.require({100, true});
  bool propagatesNan = type.isFloat() && d.take("NaN");
  auto run = [=](Step& s) {
    uint32_t values[kLanes];
    std::memcpy(values, s.in(0), sizeof values);
    Mask done = 0;
    for (int lane : Lanes{s.lanes}) {
      if (done >> lane & 1) continue;
      Mask members = membersOf(s, lane);
      uint32_t result = values[lane];
      for (int other : Lanes{members}) {
        if (other != lane) result = combine(reduction, type, result, values[other], false);
        if (propagatesNan && std::isnan(std::bit_cast<float>(values[other]))) {
          result = 0x7fffffff;
          break;
        }
      }
      for (int other : Lanes{members}) s.out(0)[other] = result;
      done |= members;
    }
    return Flow::kNext;
  };
  d.act({d.outputAll(0, kB32), {d.read(1, kB32), d.read(2, kB32)}, run, Company::kMembers});
}

void elect(Decoder& d) {
  d.require({90});
  d.takeOne({"sync"});
  auto run = [](Step& s) {
    Mask leaders = 0;
    for (int lane : Lanes{s.lanes}) {
      int leader = *Lanes{membersOf(s, lane)};
      leaders |= 1u << leader;
      s.out(0)[lane] = leader;
    }
    s.setPredicate(1, leaders);
    return Flow::kNext;
  };
  d.act({valueAndPredicate(d), {d.read(1, kB32)}, run, Company::kMembers});
}

void branchThroughTable(Decoder& d) {
  d.takeOne({"idx"});
  d.ignore({"uni"});
  Slot index = d.read(0, kB32);
  int64_t position = 0;
  for (const Operand& label : d.elements(1)) {
    d.branch(label,
             d.map({index}, [](uint32_t a, Immediate b) { return a == b.value; }, position++));
  }
  d.act({{}, {}, [](Step&) -> Flow { misuse("the index is past the end of the table"); }});
}

void setRegisterCount(Decoder& d) {
  if (!d.targets({100, true})) d.require({90, true});
  for (auto required : {"sync", "aligned", "u32"}) d.takeOne({required});
  bool grows = d.takeOne({"inc", "dec"}) == "inc";
  int64_t count = d.integer(0);
  if (count < 24 || count > 256 || count % 8) d.reject("it takes a multiple of 8, from 24 to 256");
  if (!registersAtEntry(d.limits())) {
    d.reject("ptxas ignores it unless .maxnreg, .maxntid or .reqntid bounds the registers");
  }
  auto run = [=](Step& s) {
    if (size_t(s.warp.index | 3) >= s.block().warps.size()) misuse("it needs a whole warpgroup");
    int64_t change = count - s.warp.registers;
    if (grows ? change < 0 : change > 0) {
      misuse("the warp has {} registers, so {} is the wrong way", s.warp.registers, count);
    }
    uint32_t& spare = s.block().spareRegisters;
    if (change > spare) {
      return s.blocked([&] {
        return fmt::format("{} more registers, where other warps have given up {}", change, spare);
      });
    }
    spare -= change;
    s.warp.registers = count;
    ++s.cluster().events;
    return Flow::kSynchronized;
  };
  d.act({{}, {}, run, Company::kFullWarp});
}

const Launch& launchOf(const Warp& warp) { return warp.block->cluster->launch; }

}  // namespace

uint32_t sharedBaseOf(const Warp& warp, int) { return warp.block->rank << kRankShift; }

std::function<uint32_t(const Warp&, int lane)> specialRegister(std::string_view name) {
  using W = const Warp&;
  using Read = uint32_t (*)(W, int lane, size_t axis);
  static const std::unordered_map<std::string_view, Read> kVectors = {
      {"%tid",
       [](W w, int lane, size_t axis) {
         const Dim3& size = launchOf(w).block;
         uint32_t thread = w.index * kLanes + lane;
         for (size_t inner = 0; inner < axis; ++inner) thread /= size[inner];
         return thread % size[axis];
       }},
      {"%ntid", [](W w, int, size_t axis) { return launchOf(w).block[axis]; }},
      {"%ctaid", [](W w, int, size_t axis) { return w.block->id[axis]; }},
      {"%nctaid", [](W w, int, size_t axis) { return launchOf(w).grid[axis]; }},
      {"%clusterid", [](W w, int, size_t axis) { return w.block->cluster->id[axis]; }},
      {"%nclusterid",
       [](W w, int, size_t axis) { return launchOf(w).grid[axis] / launchOf(w).cluster[axis]; }},
      {"%cluster_ctaid",
       [](W w, int, size_t axis) { return w.block->id[axis] % launchOf(w).cluster[axis]; }},
      {"%cluster_nctaid", [](W w, int, size_t axis) { return launchOf(w).cluster[axis]; }}};
  static const std::unordered_map<std::string_view, uint32_t (*)(W, int)> kScalars = {
      {"WARP_SZ", [](W, int) -> uint32_t { return kLanes; }},
      // Time stands still, so a loop that backs off never does.
      {"%globaltimer", [](W, int) { return 0u; }},
      {"%laneid", [](W, int lane) -> uint32_t { return lane; }},
      {"%warpid", [](W w, int) -> uint32_t { return w.index; }},
      {"%lanemask_eq", [](W, int lane) { return 1u << lane; }},
      {"%lanemask_lt", [](W, int lane) { return (1u << lane) - 1; }},
      {"%lanemask_le", [](W, int lane) { return (2u << lane) - 1; }},
      {"%lanemask_ge", [](W, int lane) { return kAllLanes << lane; }},
      {"%lanemask_gt", [](W, int lane) { return kAllLanes << lane << 1; }},
      {"%smid", [](W w, int) { return w.block->id[0] % launchOf(w).processors; }},
      {"%nsmid", [](W w, int) { return launchOf(w).processors; }},
      {"%cluster_ctarank", [](W w, int) { return w.block->rank; }},
      {"%cluster_nctarank", [](W w, int) -> uint32_t { return volume(launchOf(w).cluster); }},
      {"%dynamic_smem_size", [](W w, int) { return launchOf(w).dynamicSharedBytes; }}};
  if (auto found = kScalars.find(name); found != kScalars.end()) return found->second;
  size_t dot = name.find('.'), axis = std::string_view("xyz").find(name.back());
  auto found = kVectors.find(name.substr(0, dot));
  if (found == kVectors.end() || dot + 2 != name.size() || axis > 2) return nullptr;
  return [read = found->second, axis](W w, int lane) { return read(w, lane, axis); };
}

void addWarpOpcodes(Opcodes& table) {
  table["bra"] = [](Decoder& d) {
    d.ignore({"uni"});
    d.branch(d.operand(0));
  };
  table["brx"] = branchThroughTable;
  table["ret"] = table["exit"] = [](Decoder& d) {
    d.ignore({"uni"});
    d.act({.kind = Action::kExit});
  };
  table["trap"] = [](Decoder& d) {
    d.act({{}, {}, [](Step&) -> Flow { fail(Code::kLaunchFailed, "trap: the kernel gave up"); }});
  };
  table["nanosleep"] = [](Decoder& d) {
    d.takeType();
    d.act({{}, {}, [](Step&) { return Flow::kSynchronized; }});
  };
  // Kernels run one after another, so the wait only has to come before the accesses.
  table["griddepcontrol"] = [](Decoder& d) {
    d.require({90});
    if (d.takeOne({"wait", "launch_dependents"}) != "wait") return;
    d.act({{}, {}, [](Step& s) {
             s.warp.hasAwaitedGrid = true;
             return Flow::kNext;
           }});
  };
  table["activemask"] = [](Decoder& d) {
    d.act({d.outputAll(0, d.takeType()), {}, [](Step& s) {
             for (int lane : Lanes{s.lanes}) s.out(0)[lane] = s.lanes;
             return Flow::kNext;
           }});
  };
  table["shfl"] = shuffle;
  table["vote"] = vote;
  table["match"] = match;
  table["redux"] = reduceAcrossLanes;
  table["elect"] = elect;
  table["setmaxnreg"] = setRegisterCount;
}

}  // namespace heddle::emulator
