// The objects that ONNX Runtime calls: a factory for the library, a provider for each session, and
// a computation for each fused node.
#include <algorithm>
#include <cctype>
#include <map>

#include "api/onnx/provider/kernel.h"

namespace heddle::ort {
namespace {

using namespace abi;

OrtStatus* guarded(const Host& host, FunctionRef<Status()> work) noexcept {
  Status status;
  try {
    status = work();
  } catch (const std::exception& error) {
    status = {StatusCode::kInternal, error.what()};
  }
  if (status.ok()) return nullptr;
  const OrtErrorCode code = status.code() == StatusCode::kInvalidArgument ? ORT_INVALID_ARGUMENT
                            : status.code() == StatusCode::kUnsupported   ? ORT_NOT_IMPLEMENTED
                                                                          : ORT_FAIL;
  return host.CreateStatus(code, fmt::format("Heddle: {}", status.message()).c_str());
}

struct Computation : OrtNodeComputeInfo {
  Computation(const Host& runtime, std::unique_ptr<Kernel> compiled)
      : OrtNodeComputeInfo{}, host(runtime), kernel(std::move(compiled)) {
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* base, void*, OrtKernelContext* context) {
      const auto& self = *static_cast<Computation*>(base);
      return guarded(self.host, [&] { return self.kernel->run(context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  const Host& host;
  std::unique_ptr<Kernel> kernel;
};

class Provider : public OrtEp {
 public:
  Provider(const Host& host, std::string name, loader::Options options, const OrtLogger* logger)
      : OrtEp{},
        host_(host),
        name_(std::move(name)),
        options_(std::move(options)),
        logger_(logger) {
    GetName = [](const OrtEp* self) { return static_cast<const Provider*>(self)->name_.c_str(); };
    GetCapability = [](OrtEp* base, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) {
      auto& self = *static_cast<Provider*>(base);
      return guarded(self.host_, [&] { return self.claim(graph, claims); });
    };
    Compile = [](OrtEp* base, const OrtGraph**, const OrtNode** fused, size_t count,
                 OrtNodeComputeInfo** computations, OrtNode**) {
      auto& self = *static_cast<Provider*>(base);
      return guarded(self.host_, [&]() -> Status {
        for (size_t i = 0; i < count; ++i) {
          HEDDLE_ASSIGN(computations[i], self.computationFor(fused[i]));
        }
        return {};
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** computations, size_t count) {
      for (size_t i = 0; i < count; ++i) delete static_cast<Computation*>(computations[i]);
    };
  }

 private:
  /// Subgraphs are offered first, but are better compiled with the graph around them.
  bool isWorthClaiming(const OrtGraph* graph) const {
    if (host_.release() > 23) {
      const OrtNode* parent = host_.get(host_.Graph_GetParentNode, graph);
      return !parent || !isSupported(host_, parent);
    }
    // 1.23 names no parent, and gives the fused nodes of two graphs the same names.
    const auto isCaptured = [&](const OrtValueInfo* value) {
      return host_.get(host_.ValueInfo_IsFromOuterScope, value);
    };
    return !hasFused_ && std::ranges::none_of(host_.nodes(graph), [&](const OrtNode* node) {
      return std::ranges::any_of(host_.uses(node), isCaptured);
    });
  }

  /// It compiles here already, because only now can what fails still go back to ONNX Runtime.
  Status claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) {
    kernels_.clear();
    if (!isWorthClaiming(graph)) return {};

    std::set<const OrtNode*> refused;
    std::map<Nodes, std::unique_ptr<Kernel>> compiled;
    std::vector<Partition> partitions;
    const auto compiles = [&](const Partition& partition) {
      if (compiled.contains(partition.nodes)) return true;
      Result<std::unique_ptr<Kernel>> kernel = Kernel::create(host_, graph, partition, options_);
      if (!kernel.ok()) {
        refuse(partition, kernel.status(), refused);
        return false;
      }
      compiled[partition.nodes] = *std::move(kernel);
      return true;
    };
    do {
      partitions = partitionsOf(host_, graph, refused);
    } while (!std::ranges::all_of(partitions, compiles));

    const OrtNodeFusionOptions fusion = {.drop_constant_initializers = true};
    for (const auto& [nodes, inputs, outputs] : partitions) {
      host_.check(
          host_.EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
      kernels_[host_.name(outputs.front())] = std::move(compiled[nodes]);
    }
    return {};
  }

  /// Gives up the node that the failure names or, if it names none or too many have been, all.
  void refuse(const Partition& partition, const Status& failure,
              std::set<const OrtNode*>& refused) const {
    constexpr size_t kMostSingleNodes = 16;
    Nodes nodes = partition.nodes;
    const auto named = std::ranges::find_if(nodes, [&](const OrtNode* node) {
      return failure.message().find(fmt::format("'{}'(", host_.name(node))) != std::string::npos;
    });
    if (named != nodes.end() && refused.size() < kMostSingleNodes) nodes = {*named};
    refused.insert(nodes.begin(), nodes.end());
    const std::string message =
        fmt::format("Heddle leaves {} node{} to ONNX Runtime: {}", nodes.size(),
                    nodes.size() == 1 ? "" : "s", failure.message());
    host_.check(host_.Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_WARNING, message.c_str(),
                                        __FILE_NAME__, __LINE__, __func__));
  }

  Result<OrtNodeComputeInfo*> computationFor(const OrtNode* fused) {
    hasFused_ = true;
    for (const OrtValueInfo* output : host_.outputs(fused)) {
      auto found = kernels_.extract(host_.name(output));
      if (!found) continue;
      HEDDLE_TRY(found.mapped()->attach(fused));
      return new Computation(host_, std::move(found.mapped()));
    }
    return Status(StatusCode::kInternal, "a fused node is none of the partitions");
  }

  const Host& host_;
  std::string name_;
  loader::Options options_;
  const OrtLogger* logger_;
  /// Of the graph that was offered last, by the name of their first outputs.
  std::map<std::string, std::unique_ptr<Kernel>> kernels_;
  bool hasFused_ = false;
};

class Factory : public OrtEpFactory {
 public:
  Factory(const OrtApiBase& base, std::string name)
      : OrtEpFactory{}, host_(base), name_(std::move(name)) {
    GetName = [](const OrtEpFactory* self) {
      return static_cast<const Factory*>(self)->name_.c_str();
    };
    GetVendor = [](const OrtEpFactory*) { return "Heddle"; };
    GetVendorId = [](const OrtEpFactory*) { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) { return HEDDLE_VERSION; };
    // Tensors always cross in host memory, also if the option `device` names a GPU.
    CreateDataTransfer = [](OrtEpFactory*, void** transfer) -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                             size_t count, OrtEpDevice** offered, size_t most,
                             size_t* offeredCount) -> OrtStatus* {
      const Host& host = static_cast<Factory*>(self)->host_;
      const auto* cpu = std::ranges::find(devices, devices + count, OrtHardwareDeviceType_CPU,
                                          host.HardwareDevice_Type);
      *offeredCount = cpu != devices + count && most > 0 ? 1 : 0;
      return *offeredCount ? host.CreateEpDevice(self, *cpu, nullptr, nullptr, offered) : nullptr;
    };
    CreateEp = [](OrtEpFactory* base, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* session,
                  const OrtLogger* logger, OrtEp** provider) {
      const auto& self = *static_cast<Factory*>(base);
      return guarded(self.host_, [&]() -> Status {
        HEDDLE_ASSIGN(loader::Options options, loader::Options::resolve(self.settingsOf(session)));
        *provider = new Provider(self.host_, self.name_, std::move(options), logger);
        return {};
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) { delete static_cast<Provider*>(provider); };
  }

 private:
  /// A provider's options arrive among the session's entries, as "ep.NAME.OPTION".
  loader::Options::Settings settingsOf(const OrtSessionOptions* session) const {
    std::string prefix = fmt::format("ep.{}.", name_);
    for (char& letter : prefix) letter = std::tolower(static_cast<unsigned char>(letter));
    const std::unique_ptr<OrtKeyValuePairs, decltype(host_.ReleaseKeyValuePairs)> entries(
        host_.get(host_.GetSessionOptionsConfigEntries, session), host_.ReleaseKeyValuePairs);
    const char* const* keys = nullptr;
    const char* const* values = nullptr;
    size_t count = 0;
    host_.GetKeyValuePairs(entries.get(), &keys, &values, &count);
    loader::Options::Settings settings;
    for (size_t i = 0; i < count; ++i) {
      if (const std::string_view key = keys[i]; key.starts_with(prefix))
        settings.emplace_back(key.substr(prefix.size()), values[i]);
    }
    return settings;
  }

  Host host_;
  std::string name_;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* name,
                                                                       const OrtApiBase* base,
                                                                       const OrtLogger*,
                                                                       OrtEpFactory** factories,
                                                                       size_t most, size_t* count) {
  *count = std::min<size_t>(most, 1);
  if (*count != 0) factories[0] = new Factory(*base, name);
  return nullptr;
}

extern "C" [[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace heddle::ort
