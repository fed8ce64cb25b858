#include "runtime/vm/mesh_instance.h"

#include <algorithm>

#include "runtime/collectives/post.h"
#include "runtime/vm/mesh_runner.h"

namespace heddle::runtime {
namespace {

/// Where a port's blocks are among an invoke's arguments.
struct Blocks {
  uint32_t mesh = 0;
  size_t first = 0;
  size_t bytes = 0;
};

struct Arguments {
  std::vector<Blocks> ports;
  size_t count = 0;

  Status add(const MeshRunner::Port& port, const TensorInfo& info, ShapeView shape) {
    if (info.type == ElementType::kString) {
      return unsupported("'{}' holds strings, which cannot be passed as blocks", info.name);
    }
    const Result<int64_t> bytes = byteSize(info.type, port.layout.blockShape(shape));
    ports.push_back({port.mesh, count, bytes.ok() ? static_cast<size_t>(*bytes) : 0});
    count += port.layout.mesh.localPositions().size();
    return {};
  }
};

class BlockInstance final : public MeshInstance {
 public:
  explicit BlockInstance(std::unique_ptr<MeshRunner> runner)
      : runner_(std::move(runner)),
        entries_(runner_->module().program().functions.size()),
        talks_(needsEveryRank(runner_->module().program())) {}

  Status resize(size_t index, std::span<const Shape> shapes) override {
    HEDDLE_TRY(runner_->resize(index, shapes));
    const MeshRunner::Entry& ports = runner_->entry(index);
    const EntryPoint& infos = runner_->module().reflection().entries[index];
    Entry& entry = entries_[index] = {};
    for (size_t i = 0; i < ports.inputs.size(); ++i) {
      HEDDLE_TRY(entry.inputs.add(ports.inputs[i], infos.inputs[i], shapes[i]));
    }
    for (size_t i = 0; i < ports.outputs.size(); ++i) {
      HEDDLE_TRY(entry.outputs.add(ports.outputs[i], infos.outputs[i], outputShape(index, i)));
    }
    entry.isSized = true;
    return {};
  }

  const Layout& inputLayout(size_t entry, size_t position) const override {
    return runner_->entry(entry).inputs[position].layout;
  }
  const Layout& outputLayout(size_t entry, size_t position) const override {
    return runner_->entry(entry).outputs[position].layout;
  }
  ShapeView outputShape(size_t entry, size_t position) const override {
    return runner_->outputShape(entry, position);
  }

  Status invoke(size_t index, std::span<const std::byte* const> inputs,
                std::span<std::byte* const> outputs, uint64_t history) override {
    return runner_->world().post().round(talks_ ? runner_->partners() : std::span<const int32_t>(),
                                         runner_->fingerprint() + index + history,
                                         Post::Ending::kAgreed, [&]() -> Status {
                                           HEDDLE_TRY(bind(index, inputs, outputs));
                                           return runner_->run(index);
                                         });
  }

  std::span<std::byte> outputBlock(size_t entry, size_t position, size_t local) const override {
    const MeshRunner::LocalDevice* first =
        runner_->firstOn(entries_[entry].outputs.ports[position].mesh);
    return first[local].instance->outputOnDevice(entry, position);
  }

  void cancel() override { runner_->world().cancel(); }

  Status resetState() override {
    for (const auto& device : runner_->devices()) HEDDLE_TRY(device.instance->resetState());
    return {};
  }

  Traffic traffic() const override {
    Traffic traffic;
    for (const auto& device : runner_->devices()) {
      const Communicator* communicator = device.instance->communicator();
      if (communicator == nullptr) break;
      traffic.collectives = std::max(traffic.collectives, communicator->exchangeCount());
      traffic.bytes += communicator->bytesReceived();
    }
    return traffic;
  }

 private:
  struct Entry {
    Arguments inputs;
    Arguments outputs;
    bool isSized = false;
  };

  Status bind(size_t index, std::span<const std::byte* const> inputs,
              std::span<std::byte* const> outputs) {
    const Entry& entry = entries_[index];
    if (!entry.isSized) return invalidArgument("the inputs have no shapes yet");
    if (inputs.size() != entry.inputs.count || outputs.size() != entry.outputs.count) {
      return invalidArgument("expected {} input and {} output blocks, got {} and {}",
                             entry.inputs.count, entry.outputs.count, inputs.size(),
                             outputs.size());
    }
    const auto memoryOf = [](const std::byte* block, size_t bytes) {
      return std::span(const_cast<std::byte*>(block), block != nullptr ? bytes : 0);
    };
    for (const auto& [mesh, position, local, instance] : runner_->devices()) {
      for (size_t i = 0; i < entry.inputs.ports.size(); ++i) {
        const Blocks& port = entry.inputs.ports[i];
        if (port.mesh == mesh)
          instance->bindInput(index, i, memoryOf(inputs[port.first + local], port.bytes));
      }
      for (size_t i = 0; i < entry.outputs.ports.size(); ++i) {
        const Blocks& port = entry.outputs.ports[i];
        if (port.mesh == mesh)
          instance->bindOutput(index, i, memoryOf(outputs[port.first + local], port.bytes));
      }
    }
    return {};
  }

  std::unique_ptr<MeshRunner> runner_;
  std::vector<Entry> entries_;
  const bool talks_;
};

}  // namespace

bool needsEveryRank(const Program& program) {
  const auto splits = [](const Variant& variant) {
    return !std::ranges::all_of(variant.inputLayouts, &Layout::isReplicated) ||
           !std::ranges::all_of(variant.outputLayouts, &Layout::isReplicated);
  };
  return !program.collectives.empty() ||
         (!program.messages.empty() &&
          std::ranges::any_of(program.functions, [&](const Function& function) {
            return std::ranges::any_of(function.variants, splits);
          }));
}

Result<std::unique_ptr<MeshInstance>> MeshInstance::create(std::shared_ptr<World> world,
                                                           std::shared_ptr<const Module> module,
                                                           const CallResolver& resolver) {
  HEDDLE_ASSIGN(std::unique_ptr<MeshRunner> runner,
                MeshRunner::create(std::move(world), std::move(module), resolver));
  return std::make_unique<BlockInstance>(std::move(runner));
}

}  // namespace heddle::runtime
