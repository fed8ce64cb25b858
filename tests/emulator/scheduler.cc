// Runs a grid: the paths of a warp, the warps of a cluster, and the clusters of a launch.
#include <algorithm>
#include <cfenv>
#include <cstring>
#include <numeric>
#include <sstream>
#include <utility>

#include "tests/emulator/machine.h"
#include "tests/emulator/source_lines.h"
#include "tests/emulator/tally.h"

namespace heddle::emulator {
namespace {

/// Line `number` of a module, without its blanks and with a long list of registers cut short.
std::string quote(const Kernel& kernel, uint32_t number) {
  std::string_view text = *kernel.text;
  for (uint32_t line = 1; line < number; ++line) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return fmt::format("line {}: {}{}", number, text.substr(0, 140), text.size() > 140 ? "..." : "");
}

template <typename T>
void computeSome(uint32_t* words, const Op& op, Mask lanes) {
  T* result = reinterpret_cast<T*>(words + op.result);
  T old[kLanes];
  std::memcpy(old, result, sizeof old);
  op.compute(words, op);
  for (int lane = 0; lane < kLanes; ++lane)
    result[lane] = lanes >> lane & 1 ? result[lane] : old[lane];
}

void computeSome(uint32_t* words, const Op& op, Mask lanes) {
  if (op.width == Width::kWord) return computeSome<uint32_t>(words, op, lanes);
  if (op.width == Width::kDoubleWord) return computeSome<uint64_t>(words, op, lanes);
  Mask old = words[op.result];
  op.compute(words, op);
  words[op.result] = (words[op.result] & lanes) | (old & ~lanes);
}

void fill(Warp& warp, const Preset& preset) {
  uint32_t* words = &warp.words[preset.slot];
  if (preset.width == Width::kPredicate) {
    *words = preset.constant ? kAllLanes : 0;
    return;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    uint64_t value = preset.constant + (preset.special ? preset.special(warp, lane) : 0);
    if (preset.width == Width::kWord) {
      words[lane] = value;
    } else {
      reinterpret_cast<uint64_t*>(words)[lane] = value;
    }
  }
}

Dim3 coordinatesOf(uint64_t index, const Dim3& size) {
  return {uint32_t(index % size[0]), uint32_t(index / size[0] % size[1]),
          uint32_t(index / size[0] / size[1])};
}

Dim3 clustersOf(const Launch& launch) {
  return {launch.grid[0] / launch.cluster[0], launch.grid[1] / launch.cluster[1],
          launch.grid[2] / launch.cluster[2]};
}

class Scheduler {
 public:
  Scheduler(const Launch& launch, Memory& memory, GlobalShadow& shadow)
      : kernel_(*launch.kernel), cluster_(launch, memory, shadow) {
    uint32_t warps = (volume(launch.block) + kLanes - 1) / kLanes;
    for (Block& block : cluster_.blocks) {
      block.cluster = &cluster_;
      block.rank = &block - cluster_.blocks.data();
      block.shared.resize(kSharedStart + kernel_.staticSharedBytes + launch.dynamicSharedBytes);
      block.warps = std::vector<Warp>(warps);
      for (Warp& warp : block.warps) {
        warp.words.resize(kernel_.words);
        poison(warp.words.data(), warp.words.size() * sizeof warp.words[0]);
        for (const Preset& preset : kernel_.presets) {
          if (!preset.special) fill(warp, preset);
        }
      }
    }
  }

  void start(uint64_t index) {
    const Launch& launch = cluster_.launch;
    random_.seed((launch.seed + 1) * 0x9e3779b97f4a7c15 + index * 0xbf58476d1ce4e5b9);
    // Some clusters let a warp run as far ahead as it can, and others keep the warps close.
    switchOdds_ = random_() % 2 ? 2 : 64;
    completionOdds_ = random_() % 2 ? 4 : 256;
    cluster_.id = coordinatesOf(index, clustersOf(launch));
    cluster_.index = index;
    cluster_.usesGlobalFlags = false;
    cluster_.agents.clear();
    cluster_.completions.clear();
    cluster_.phase = 0;
    cluster_.gathered.clear();
    cluster_.released.clear();
    cluster_.unfencedMaps.clear();
    running_.clear();
    for (Block& block : cluster_.blocks) start(block);
  }

  /// Returns false if it stopped because its warps only poll memory that nothing here changes.
  bool run() {
    constexpr int kPatience = 256;
    uint64_t events = cluster_.events;
    int timeOuts = 0;
    polls_ = 0;
    while (!running_.empty()) {
      for (size_t i = running_.size(); i > 1; --i)
        std::swap(running_[i - 1], running_[random_() % i]);
      bool moved = false;
      for (Warp* warp : running_) moved |= takeTurn(*warp);
      std::erase_if(running_, [](const Warp* warp) { return warp->live == 0; });
      if (std::exchange(events, cluster_.events) != cluster_.events) timeOuts = polls_ = 0;
      if (!cluster_.completions.empty()) {
        if (!moved || polls_ > 0 || random_() % completionOdds_ == 0) completeOne();
      } else if (polls_ > kPatience) {
        return false;
      } else if (!moved) {
        // A wait on an mbarrier may be only a look, with other work to do if it fails.
        if (++timeOuts > 8) fail(Code::kLaunchTimeout, "deadlock in {}:{}", kernel_.name, waits());
        for (Warp* warp : running_) warp->timedOut = true;
      }
    }
    while (!cluster_.completions.empty()) completeOne();
    return true;
  }

  uint64_t events() const { return cluster_.events; }

  /// Says where each warp is and what it waits for.
  std::string waits() {
    std::string text, previous;
    for (Block& block : cluster_.blocks) {
      for (Warp& warp : block.warps) {
        warp.timedOut = false;
        for (const Path& path : warp.paths) {
          std::string now = waitOf(warp, path);
          text += "\n  " + warp.name();
          if (path.lanes != warp.live) text += fmt::format(", lanes {:#010x},", path.lanes);
          text += now == previous ? " does the same" : now;
          previous = now;
        }
      }
    }
    return text;
  }

 private:
  void start(Block& block) {
    const Launch& launch = cluster_.launch;
    Dim3 within = coordinatesOf(block.rank, launch.cluster);
    for (int i = 0; i < 3; ++i) block.id[i] = cluster_.id[i] * launch.cluster[i] + within[i];
    poison(block.shared.data(), block.shared.size());
    block.shadow.reset(block.shared.size() / 16 + 1);
    std::ranges::fill(block.barriers, NamedBarrier());
    block.mbarriers.clear();
    block.flags.clear();
    block.exited.clear();
    block.visitors.clear();
    block.spareRegisters = 0;
    block.wgmmaAgents.clear();
    block.tensorMemory.lastAllocation = TensorMemory::kColumns;
    block.tensorMemory.relinquished = false;
    block.tensorMemory.cells.clear();
    block.liveWarps = block.warps.size();
    for (Warp& warp : block.warps) {
      std::vector<uint32_t> words = std::move(warp.words);
      warp = {&block, static_cast<int>(&warp - block.warps.data())};
      warp.words = std::move(words);
      warp.agent = cluster_.addAgent([&warp] { return warp.name(); });
      warp.tick();
      warp.local.resize(size_t{kLanes} * kernel_.localBytes);
      poison(warp.local.data(), warp.local.size());
      uint64_t threads = volume(launch.block) - uint64_t{kLanes} * warp.index;
      warp.live = threads >= kLanes ? kAllLanes : (1u << threads) - 1;
      warp.paths = {{0, warp.live}};
      warp.registers = registersAtEntry(kernel_.limits).value_or(0);
      for (const Preset& preset : kernel_.presets) {
        if (preset.special) fill(warp, preset);
      }
      running_.push_back(&warp);
    }
  }

  template <typename F>
  auto locating(const Warp& warp, uint32_t line, F f) {
    try {
      return f();
    } catch (Fault& fault) {
      fault.message +=
          fmt::format("\n  in {}, {}, {}", kernel_.name, warp.name(), quote(kernel_, line));
      throw;
    }
  }

  void completeOne() {
    std::vector<Cluster::Completion>& all = cluster_.completions;
    std::swap(all[random_() % all.size()], all.back());
    Cluster::Completion chosen = std::move(all.back());
    all.pop_back();
    ++cluster_.events;
    locating(*chosen.warp, chosen.line, chosen.run);
  }

  std::string waitOf(Warp& warp, const Path& path) {
    uint32_t next = path.next;
    while (kernel_.ops[next].compute) ++next;
    const Op& op = kernel_.ops[next];
    const Action& action = kernel_.actions[op.immediate];
    std::string reason = "memory to change, in a loop";
    if (polls_ == 0) {
      Step step{warp, action, path.lanes & (warp.words[op.guard] ^ op.invert), &reason};
      perform(step, path.lanes);
    }
    return fmt::format(" waits for {}\n    {}", reason, quote(kernel_, action.line));
  }

  /// `present` holds the lanes that are here, with those whose guard is false.
  static Flow perform(Step& step, Mask present) {
    const Action& action = step.action;
    if (action.company == Company::kAny) return action.run(step);
    Mask needed = step.warp.live;
    if (action.company == Company::kMembers) {
      const uint32_t* members = step.in(action.inputs.size() - 1);
      Mask named = 0;
      for (int lane : Lanes{step.lanes}) {
        if (!(members[lane] >> lane & 1)) misuse("lane {} is not in its own member mask", lane);
        named |= members[lane];
      }
      needed &= named;
    } else if (action.company == Company::kFullWarp && needed != kAllLanes) {
      misuse("it needs 32 lanes, and lanes {:#010x} have exited", ~needed);
    }
    if (needed & ~present) {
      return step.blocked([&] { return fmt::format("lanes {:#010x}", needed & ~present); });
    }
    if (needed & ~step.lanes) misuse("its guard is false in lanes {:#010x}", needed & ~step.lanes);
    step.warp.tick();
    Flow flow = action.run(step);
    step.warp.tick();
    return flow;
  }

  /// Runs a path until it blocks, ends, or may have to merge with another.
  Flow follow(Warp& warp, size_t index, bool& moved) {
    uint32_t* words = warp.words.data();
    const Op* ops = kernel_.ops.data();
    const Mask present = warp.paths[index].lanes;
    const uint32_t first = warp.paths[index].next;
    const uint32_t meeting = index + 1 < warp.paths.size() ? warp.paths[index + 1].next : ~0u;
    Flow flow = Flow::kNext;
    uint32_t next = first;
    while (next != meeting && flow == Flow::kNext) {
      const Op& op = ops[next++];
      Mask lanes = present & (words[op.guard] ^ op.invert);
      if (lanes == 0) continue;
      ++tally.instructions;
      if (op.compute) {
        lanes == kAllLanes ? op.compute(words, op) : computeSome(words, op, lanes);
        continue;
      }
      const Action& action = kernel_.actions[op.immediate];
      if (action.kind == Action::kRun) {
        Step step{warp, action, lanes};
        flow = locating(warp, action.line, [&] { return perform(step, present); });
        if (flow == Flow::kBlocked) --next;
        if (flow == Flow::kSynchronized && random_() % switchOdds_ != 0) flow = Flow::kNext;
        continue;
      }
      moved = true;
      if (action.kind == Action::kBranch && lanes == present && warp.paths.size() == 1) {
        next = action.target;
        continue;
      }
      warp.paths[index].lanes &= ~lanes;
      if (action.kind == Action::kBranch) {
        warp.paths.push_back({action.target, lanes});
      } else {
        warp.live &= ~lanes;
        if (warp.live == 0) locating(warp, action.line, [&] { retire(warp); });
      }
      break;
    }
    moved |= next != first;
    warp.paths[index].next = next;
    return flow;
  }

  /// Returns whether the warp did anything.
  bool takeTurn(Warp& warp) {
    std::vector<Path>& paths = warp.paths;
    for (Path& path : paths) path.resting = false;
    bool moved = false;
    for (;;) {
      size_t index = std::ranges::find(paths, false, &Path::resting) - paths.begin();
      if (index == paths.size()) return moved;
      Flow flow = follow(warp, index, moved);
      paths[index].resting = flow != Flow::kNext;
      polls_ += flow == Flow::kPolled;
      std::erase_if(paths, [](const Path& path) { return path.lanes == 0; });
      std::ranges::sort(paths, {}, &Path::next);
      for (size_t i = paths.size(); i-- > 1;) {
        if (paths[i].next != paths[i - 1].next) continue;
        paths[i - 1] = {paths[i].next, paths[i].lanes | paths[i - 1].lanes};
        paths.erase(paths.begin() + static_cast<ptrdiff_t>(i));
        moved = true;
      }
    }
  }

  void retire(Warp& warp) {
    Block& block = *warp.block;
    block.exited.join(warp.clock);
    --block.liveWarps;
    ++cluster_.events;
    for (size_t id = 0; id < std::size(block.barriers); ++id) block.settle(static_cast<int>(id));
    cluster_.settle();
    if (block.liveWarps == 0) retire(block);
  }

  /// A block's memories go to another once it exits, so nothing may still be using them.
  void retire(Block& block) {
    auto requireDone = [&](Agent agent, uint32_t time) {
      if (time <= block.exited.seen(agent)) return;
      fail(Code::kLaunchFailed, "early exit: {} ends without waiting for {}", block.name(),
           cluster_.agents[agent]());
    };
    for (Warp& warp : block.warps) {
      for (size_t i = 0; i < warp.queues.size(); ++i) {
        Queue* queue = warp.queues[i].get();
        if (!queue || i / kLanes != Queue::kBulkCopies) continue;
        requireDone(queue->agent, queue->issued);
        Queue::finish(queue->globalEffects, queue->issued);
      }
    }
    for (const auto& [offset, barrier] : block.mbarriers) {
      if (barrier.copyAgent) requireDone(*barrier.copyAgent, barrier.copiesBegun);
    }
    for (const auto& [agent, access] : block.visitors) {
      if (access.time <= block.exited.seen(agent)) continue;
      fail(Code::kLaunchFailed, "early exit: {} can end before {} reaches its shared memory on {}",
           block.name(), cluster_.agents[agent](), quote(kernel_, access.line));
    }
    if (!block.tensorMemory.allocations.empty()) {
      fail(Code::kLaunchFailed, "early exit: {} has not freed its tensor memory", block.name());
    }
  }

  const Kernel& kernel_;
  Cluster cluster_;
  std::vector<Warp*> running_;
  std::minstd_rand random_;
  uint32_t switchOdds_ = 1;
  uint32_t completionOdds_ = 1;
  int polls_ = 0;
};

/// Heddle zeroes new memory, which would hide what a kernel leaves out. So its PTX ends with lines
/// "// output KERNEL PARAMETER BYTES", which name the arrays that a kernel is to fill.
void poisonOutputs(const Launch& launch, Memory& memory) {
  const Kernel& kernel = *launch.kernel;
  for (std::string_view text = *kernel.text; text.size() > 1;) {
    const size_t start = text.rfind('\n', text.size() - 2) + 1;
    std::istringstream line{std::string(text.substr(start))};
    std::string comment, word, name;
    size_t parameter = 0, bytes = 0;
    if (!(line >> comment >> word >> name >> parameter >> bytes) || word != "output") return;
    text = text.substr(0, start);
    if (name != kernel.name || parameter >= kernel.parameters.size() || bytes == 0) continue;
    uint64_t address = 0;
    std::memcpy(&address, &launch.parameters[kernel.parameters[parameter].offset], sizeof address);
    poison(memory.at(address, bytes, launch.device), bytes);
  }
}

/// The caller may flush subnormal numbers, as Heddle's CPU kernels do.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace

void runKernel(const Launch& launch, Memory& memory) try {
  DefaultFloatEnvironment environment;
  poisonOutputs(launch, memory);
  // No order of blocks is promised, so a seed other than 0 starts somewhere and takes long strides.
  const uint64_t count = volume(clustersOf(launch));
  uint64_t stride = launch.seed * 7919 % count;
  while (std::gcd(stride, count) != 1) ++stride;

  GlobalShadow shadow;
  std::unique_ptr<Scheduler> idle;
  std::deque<std::unique_ptr<Scheduler>> spinning;
  uint64_t started = 0;
  size_t fruitless = 0;
  while (started < count || !spinning.empty()) {
    std::unique_ptr<Scheduler> current;
    if (started < count && spinning.size() < launch.residentClusters) {
      current =
          idle ? std::exchange(idle, nullptr) : std::make_unique<Scheduler>(launch, memory, shadow);
      current->start((launch.seed % count + started++ * stride) % count);
    } else {
      current = std::move(spinning.front());
      spinning.pop_front();
    }
    uint64_t events = current->events();
    bool finished = current->run();
    fruitless = current->events() == events ? fruitless + 1 : 0;
    if (finished) {
      idle = std::move(current);
    } else if (fruitless > 64 * (spinning.size() + 1)) {
      fail(Code::kLaunchTimeout, "deadlock in {}, with {} of {} clusters started:{}",
           launch.kernel->name, started, count, current->waits());
    } else {
      spinning.push_back(std::move(current));
    }
  }
} catch (Fault& fault) {
  fault.message = withSourceLines(fault.message, *launch.kernel->text);
  throw;
}

}  // namespace heddle::emulator
