// The driver's calls for modules, launches and tensor maps.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>

#include "tests/emulator/driver.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/tally.h"
#include "tests/emulator/tensor_map.h"

namespace heddle::emulator {

struct Function {
  Context* context = nullptr;
  std::shared_ptr<const Kernel> kernel;
  uint32_t sharedLimit = 0;  ///< Of the device.
  uint32_t dynamicSharedLimit = 0;
};

struct Module {
  Context* context = nullptr;
  std::map<std::string, Function*> functions;
  std::vector<uint64_t> variables;
};

struct LaunchAttribute {
  int id;
  alignas(8) std::array<uint32_t, 16> value;
};

struct LaunchConfig {
  Dim3 grid;
  Dim3 block;
  uint32_t sharedBytes;
  Stream* stream;
  const LaunchAttribute* attributes;
  uint32_t attributeCount;
};

struct KernelNode {
  Function* function;
  Dim3 grid;
  Dim3 block;
  uint32_t sharedBytes;
  void** arguments;
  void** extra;
};

namespace {

constexpr uint32_t kDefaultSharedLimit = 48 * 1024;
constexpr int kClusterDimension = 4, kProgrammaticSerialization = 6;

Handles<Module>& modules() {
  static auto& all = *new Handles<Module>;
  return all;
}

Handles<Function>& functions() {
  static auto& all = *new Handles<Function>;
  return all;
}

void chooseTarget(Driver& d, Target needed) {
  if (d.target().includes(needed)) return;
  if (std::optional<Target> named = namedTarget()) {
    if (needed.specific ? named->version == needed.version : named->version >= needed.version)
      return;
    fail(Code::kNoBinaryForGpu, "the PTX needs sm_{}{}, and HEDDLE_TARGET makes this an sm_{}",
         needed.version, needed.specific ? "a" : "", named->version);
  }
  d.loadedTarget = needed;
}

void unload(Driver& d, const Module& module) {
  for (const auto& [name, function] : module.functions) functions().remove(function);
  for (uint64_t address : module.variables) d.memory.free(address);
}

void fillModule(Driver& d, const char* image, Module& module) {
  // The emulator runs no machine code.
  if (std::string_view(image).starts_with("\x7f"
                                          "ELF"))
    throw Fault{Code::kNoBinaryForGpu};
  auto text = std::make_shared<const std::string>(image);
  Syntax syntax = parsePtx(*text);
  chooseTarget(d, syntax.target);
  Globals globals;
  for (const Variable& variable : syntax.variables) {
    if (variable.space != Space::kGlobal || variable.size == 0) continue;
    uint64_t address = d.memory.allocate(module.context->device, variable.size);
    module.variables.push_back(globals[variable.name] = address);
    std::byte* data = d.memory.at(address, variable.size, Memory::kAnyDevice);
    std::fill(std::ranges::copy(variable.initial, data).out, data + variable.size, std::byte{0});
  }
  for (const Entry& entry : syntax.entries) {
    auto kernel = std::make_shared<Kernel>(decodeKernel(syntax, entry, globals));
    kernel->text = text;
    if (kernel->staticSharedBytes > kDefaultSharedLimit) {
      fail(Code::kInvalidPtx, "{} declares more than 48 KiB of shared memory", entry.name);
    }
    // Code for sm_80 is held to that device's limit, though a newer one could run it too.
    Function function{module.context, kernel, sharedBytesPerBlock(syntax.target),
                      kDefaultSharedLimit - kernel->staticSharedBytes};
    module.functions[kernel->name] = functions().add(std::make_shared<Function>(function));
  }
}

uint32_t blocksPerProcessor(const Function& function, uint64_t threads, uint64_t dynamicBytes) {
  const Kernel& kernel = *function.kernel;
  if (threads == 0 || threads > 1024 || dynamicBytes > function.dynamicSharedLimit) return 0;
  threads = (threads + kLanes - 1) / kLanes * kLanes;
  // Only ptxas knows the registers. This assumes all that the directives allow.
  uint64_t registers = registersAtEntry(kernel.limits).value_or(64);
  return std::min({uint64_t{32}, 2048 / threads, 65536 / (registers * threads),
                   (function.sharedLimit + kSharedStart) /
                       (kSharedStart + kernel.staticSharedBytes + dynamicBytes)});
}

Dim3 clusterOf(const Limits& limits, const LaunchConfig& config) {
  Dim3 cluster = limits.requiredCluster;
  for (const LaunchAttribute& attribute : std::span(config.attributes, config.attributeCount)) {
    if (attribute.id == kProgrammaticSerialization) continue;
    if (attribute.id != kClusterDimension) {
      fail(Code::kInvalidValue, "launch attribute {} is not emulated", attribute.id);
    }
    Dim3 given{attribute.value[0], attribute.value[1], attribute.value[2]};
    if (volume(cluster) && given != cluster) {
      fail(Code::kInvalidClusterSize, "the cluster is not the one that the kernel requires");
    }
    cluster = given;
  }
  if (volume(cluster) > 8 || (volume(cluster) == 0 && limits.explicitCluster)) {
    fail(Code::kInvalidClusterSize, "a cluster of {} blocks", volume(cluster));
  }
  return volume(cluster) ? cluster : Dim3{1, 1, 1};
}

Launch planLaunch(const Function& function, const LaunchConfig& config) {
  const Kernel& kernel = *function.kernel;
  const Limits& limits = kernel.limits;
  Launch launch{function.kernel, config.grid, config.block, clusterOf(limits, config),
                config.sharedBytes};
  auto check = [&](bool holds, const char* problem, Code code = Code::kInvalidValue) {
    if (holds) return;
    fail(code, "cannot launch {} with {} blocks, {} threads and {} bytes: {}", kernel.name,
         volume(config.grid), volume(config.block), config.sharedBytes, problem);
  };
  uint64_t threads = volume(config.block);
  check(volume(config.grid) > 0 && threads > 0, "a dimension is zero");
  check(config.grid[0] <= INT32_MAX && config.grid[1] < 65536 && config.grid[2] < 65536,
        "the grid is too large");
  check(threads <= 1024 && config.block[2] <= 64, "the block is too large");
  check(!volume(limits.requiredThreads) || config.block == limits.requiredThreads,
        "the block is not the one in .reqntid");
  check(!volume(limits.maximumThreads) || threads <= volume(limits.maximumThreads),
        "the block is larger than .maxntid");
  check(config.sharedBytes <= function.dynamicSharedLimit,
        "cuFuncSetAttribute has not allowed that much shared memory");
  uint32_t resident = blocksPerProcessor(function, threads, config.sharedBytes);
  check(resident > 0, "the registers do not fit", Code::kLaunchOutOfResources);
  for (int axis = 0; axis < 3; ++axis) {
    check(config.grid[axis] % launch.cluster[axis] == 0, "the grid is not made of whole clusters",
          Code::kInvalidClusterSize);
  }
  launch.device = function.context->device;
  launch.processors = processorCount();
  launch.residentClusters =
      std::max<uint64_t>(launch.processors * resident / volume(launch.cluster), 1);
  launch.seed = setting("CUDA_EMULATOR_SEED", 0);
  for (const LaunchAttribute& attribute : std::span(config.attributes, config.attributeCount))
    launch.overlaps |= attribute.id == kProgrammaticSerialization && attribute.value[0] != 0;
  return launch;
}

std::vector<std::byte> parametersOf(const Kernel& kernel, void** arguments, void** extra) {
  if (extra || (!arguments && !kernel.parameters.empty())) {
    fail(Code::kInvalidValue, "the arguments must be an array of pointers");
  }
  std::vector<std::byte> bytes(kernel.parameterBytes);
  for (const Parameter& parameter : kernel.parameters) {
    std::memcpy(&bytes[parameter.offset], *arguments++, parameter.size);
  }
  return bytes;
}

Work launchWork(Driver& d, Function* handle, const LaunchConfig& config,
                std::vector<std::byte> parameters) {
  Launch launch = planLaunch(functions()[handle], config);
  launch.parameters = std::move(parameters);
  return [&d, launch = std::move(launch), loaded = std::weak_ptr(functions().share(handle))] {
    if (loaded.expired())
      fail(Code::kLaunchFailed, "{} runs after its module was unloaded", launch.kernel->name);
    d.counts["overlapping launches"] += launch.overlaps;
    tally = {};
    runKernel(launch, d.memory);
    d.counts["instructions"] += tally.instructions;
    d.counts["products"] += tally.products;
    d.counts["bytes moved"] += tally.bytes;
    return true;
  };
}

}  // namespace

HEDDLE_DRIVER_CALL cuModuleLoadDataEx(Module** handle, const void* image, unsigned count,
                                      const int* options, void** values) {
  return call([&](Driver& d) {
    Module module{&d.current()};
    try {
      fillModule(d, static_cast<const char*>(image), module);
    } catch (const Fault& fault) {
      unload(d, module);
      constexpr int kErrorLog = 5, kErrorLogSize = 6;
      size_t log = std::find(options, options + count, kErrorLog) - options;
      size_t size = std::find(options, options + count, kErrorLogSize) - options;
      if (log == count || size == count) throw;
      std::snprintf(static_cast<char*>(values[log]), reinterpret_cast<uintptr_t>(values[size]),
                    "%s", fault.message.c_str());
      throw Fault{fault.code};
    }
    *handle = modules().add(std::make_shared<Module>(std::move(module)));
  });
}

HEDDLE_DRIVER_CALL cuModuleUnload(Module* module) {
  return call([&](Driver& d) {
    d.synchronize(*modules()[module].context);
    unload(d, *module);
    modules().remove(module);
  });
}

HEDDLE_DRIVER_CALL cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return call([&](Driver&) {
    auto found = modules()[module].functions.find(name);
    if (found == module->functions.end()) throw Fault{Code::kNotFound};
    *function = found->second;
  });
}

HEDDLE_DRIVER_CALL cuFuncSetAttribute(Function* handle, int attribute, int value) {
  return call([&](Driver&) {
    constexpr int kMaxDynamicShared = 8, kSharedCarveOut = 9;
    Function& function = functions()[handle];
    if (attribute == kSharedCarveOut) return;
    if (attribute != kMaxDynamicShared) {
      fail(Code::kInvalidValue, "function attribute {} is not emulated", attribute);
    }
    if (value < 0 || value + function.kernel->staticSharedBytes > function.sharedLimit) {
      fail(Code::kInvalidValue, "{} asks for {} bytes of shared memory, and a block may have {}",
           function.kernel->name, value, function.sharedLimit - function.kernel->staticSharedBytes);
    }
    function.dynamicSharedLimit = value;
  });
}

HEDDLE_DRIVER_CALL cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function,
                                                               int threads, size_t sharedBytes) {
  return call([&](Driver&) {
    *blocks = static_cast<int>(blocksPerProcessor(functions()[function], threads, sharedBytes));
  });
}

HEDDLE_DRIVER_CALL cuOccupancyMaxActiveClusters(int* clusters, Function* function,
                                                const LaunchConfig* config) {
  return call([&](Driver&) {
    *clusters = static_cast<int>(planLaunch(functions()[function], *config).residentClusters);
  });
}

HEDDLE_DRIVER_CALL cuLaunchKernelEx(const LaunchConfig* config, Function* handle, void** arguments,
                                    void** extra) {
  return call([&](Driver& d) {
    d.current();
    const Function& function = functions()[handle];
    Stream& stream = d.stream(config->stream);
    if (function.context != stream.context)
      fail(Code::kInvalidHandle, "the kernel is of another context");
    Work work = launchWork(d, handle, *config, parametersOf(*function.kernel, arguments, extra));
    d.counts["kernel launches"] += !stream.capture;
    stream.enqueue(std::move(work));
  });
}

HEDDLE_DRIVER_CALL cuGraphAddKernelNode_v2(Node** node, Graph* graph, const Node** follows,
                                           size_t count, const KernelNode* given) {
  return call([&](Driver& d) {
    const Kernel& kernel = *functions()[given->function].kernel;
    auto makeWork = [&d, shape = *given,
                     parameters =
                         parametersOf(kernel, given->arguments, given->extra)](const Node& own) {
      const auto [x, y, z] = own.cluster;
      const LaunchAttribute attributes[] = {{kProgrammaticSerialization, {own.overlaps}},
                                            {kClusterDimension, {x, y, z}}};
      const LaunchConfig config{shape.grid, shape.block, shape.sharedBytes,
                                nullptr,    attributes,  volume(own.cluster) ? 2u : 1u};
      return launchWork(d, shape.function, config, parameters);
    };
    *node = addNode(graph, follows, count, {makeWork, true});
  });
}

HEDDLE_DRIVER_CALL cuGraphKernelNodeSetAttribute(Node* node, int attribute, const Dim3* value) {
  return call([&](Driver&) {
    if (!node->isKernel || attribute != kClusterDimension)
      fail(Code::kInvalidValue, "attribute {} of this node is not emulated", attribute);
    node->cluster = *value;
  });
}

HEDDLE_DRIVER_CALL cuTensorMapEncodeTiled(void* result, uint32_t element, uint32_t rank,
                                          void* address, const uint64_t* sizes,
                                          const uint64_t* strides, const uint32_t* box,
                                          const uint32_t* steps, uint32_t interleave,
                                          uint32_t swizzle, uint32_t promotion, uint32_t fill) {
  return call([&](Driver& d) {
    if (d.target().version < 90) fail(Code::kNotSupported, "tensor maps need sm_90");
    if (reinterpret_cast<uintptr_t>(result) % 64 != 0 || rank == 0 || rank > TensorMap::kMaxRank ||
        !sizes || !strides || !box || !steps || promotion > 3 ||
        (element | interleave | swizzle | fill) > 255) {
      fail(Code::kInvalidValue,
           "invalid tensor map: it needs 64-byte alignment, a rank from 1 to 5, and all four "
           "arrays");
    }
    TensorMap map{reinterpret_cast<uint64_t>(address)};
    std::copy_n(sizes, rank, map.sizes);
    std::copy_n(strides, rank - 1, map.strides);
    std::copy_n(box, rank, map.box);
    std::copy_n(steps, rank, map.steps);
    static constexpr uint8_t kFromEight[] = {TensorMap::kDouble, TensorMap::kBrainFloat,
                                             TensorMap::kFlushingF32};
    map.element = element >= 8 && element <= 10 ? kFromEight[element - 8] : element;
    map.lastAxis = rank - 1;
    map.interleave = interleave;
    map.swizzle = swizzle;
    map.fill = fill;
    map.validate(Code::kInvalidValue);
    std::memcpy(result, &map, sizeof map);
  });
}

}  // namespace heddle::emulator
