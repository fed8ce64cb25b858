#include "compiler/sharding/sharding.h"

#include <cstdlib>

#include "compiler/constants/per_device.h"
#include "compiler/dialects/spmd/given_layouts.h"
#include "compiler/sharding/passes.h"
#include "compiler/transforms/named_pass.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassRegistry.h"

namespace heddle::sharding {

using namespace mlir;
using namespace graph;
using namespace spmd;

namespace {

constexpr std::string_view kStageAxis = "stage";
// By default a pipeline is idle for about a ninth of the time, until the program grows too long.
constexpr int64_t kMicroBatchesPerStage = 8;
constexpr int64_t kMostDefaultMicroBatches = 32;
constexpr int64_t kMostMicroBatches = 1024;

/// The meshes of all layouts in the program, in order of appearance.
SmallVector<Mesh> meshesIn(ModuleOp program) {
  SmallVector<Mesh> meshes;
  const auto note = [&](Attribute attribute) {
    auto layout = dyn_cast_or_null<LayoutAttr>(attribute);
    if (layout && !llvm::is_contained(meshes, layout.getValue().mesh))
      meshes.push_back(layout.getValue().mesh);
  };
  for (VariableOp variable : program.getOps<VariableOp>()) note(variable->getAttr(kLayoutAttr));
  for (func::FuncOp function : program.getOps<func::FuncOp>()) {
    for (unsigned i = 0; i < function.getNumArguments(); ++i)
      note(function.getArgAttr(i, kLayoutAttr));
    if (function.isExternal()) continue;
    forEachOperation(function, [&](Operation* op) {
      auto reshard = dyn_cast<ReshardOp>(op);
      note(reshard ? reshard.getLayout() : op->getAttr(kSplitAttr));
    });
    for (unsigned i = 0; i < function.getNumResults(); ++i)
      note(function.getResultAttr(i, kLayoutAttr));
  }
  return meshes;
}

/// Whether floats become integers somewhere, so that a change in their rounding could show.
bool roundsToIntegers(func::FuncOp function) {
  return function
      .walk([](Operation* op) {
        return isa<QuantizeOp, arith::FPToSIOp, arith::FPToUIOp>(op) ? WalkResult::interrupt()
                                                                     : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Whether users see the elements that the program does, unlike strings or complex numbers.
bool canSplit(ElementType type) {
  return type != ElementType::kString && type != ElementType::kComplex64 &&
         type != ElementType::kComplex128 && bitsOf(type) >= 8;
}

/// A layout names a tensor, or else a port as a signature does, which this changes to its tensor.
Result<std::vector<std::string>> byTensorNames(ArrayRef<std::string> layouts,
                                               const ModuleDetails& details,
                                               const Reflection& reflection) {
  std::vector<std::string> named;
  for (const std::string& text : layouts) {
    const auto has = [&](const std::vector<TensorInfo>& tensors) {
      return llvm::any_of(tensors, [&](auto& tensor) { return namesTensor(text, tensor.name); });
    };
    if (llvm::any_of(details.subgraphs, [&](auto& subgraph) { return has(subgraph.tensors); }) ||
        llvm::any_of(reflection.entries,
                     [&](auto& e) { return has(e.inputs) || has(e.outputs); })) {
      named.push_back(text);
      continue;
    }
    const size_t before = named.size();
    const auto add = [&](ArrayRef<SignaturePort> ports, ArrayRef<TensorInfo> tensors) {
      for (const auto& [name, position] : ports) {
        if (namesTensor(text, name) && !tensors[position].name.empty())
          named.push_back(tensors[position].name + text.substr(name.size()));
      }
    };
    for (const Signature& signature : reflection.signatures) {
      add(signature.inputs, reflection.entries[signature.entry].inputs);
      add(signature.outputs, reflection.entries[signature.entry].outputs);
    }
    if (named.size() == before)
      return invalidArgument("the layout '{}' must start with the name of a tensor and '='", text);
  }
  return named;
}

/// A cache is split between its heads, which are the first dimension that is neither written by
/// position nor the last of the others, the features. Any other state is replicated.
Layout layoutOfState(Value state, const Mesh& mesh) {
  const Extents shape = shapeOf(state);
  Layout layout = Layout::replicated(mesh, shape.size());
  auto write = state.hasOneUse() ? dyn_cast<ScatterOp>(*state.user_begin()) : nullptr;
  if (!write || write.getBase() != state) return layout;
  const auto dims = llvm::filter_to_vector(llvm::seq(rankOf(state)), [&](int64_t dim) {
    return shape[dim] != 1 && !llvm::is_contained(write.getAxes(), dim);
  });
  if (dims.size() < 2 || !shape[dims[0]].isConstant()) return layout;
  for (int axis = 0; axis < std::ssize(mesh.axes()); ++axis) {
    if (layout.blockCount(dims[0]) < shape[dims[0]].constant())
      layout.dims[dims[0]].push_back(axis);
  }
  return layout;
}

double productBytesOf(func::FuncOp function) {
  double bytes = 0;
  function.walk([&](ContractOp product) { bytes += estimateBytes(product); });
  return bytes;
}

class Sharder {
 public:
  static Result<Sharder> create(ModuleOp program, const CompileOptions& options, bool isModel) {
    Sharder sharder(program, options);
    const SmallVector<Mesh> given = meshesIn(program);
    if (!options.mesh.empty()) {
      HEDDLE_ASSIGN(sharder.mesh_, Mesh::parse(options.mesh));
    } else if (!given.empty()) {
      sharder.mesh_ = given.front();
    }
    for (func::FuncOp function : program.getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock())
        return unsupported("function {} must have one block", function.getName().str());
    }
    if (isModel) sharder.stageAxis_ = sharder.mesh_.findAxis(kStageAxis);
    if (options.microBatches < 0 || options.microBatches > kMostMicroBatches)
      return invalidArgument("there can be at most {} micro-batches", kMostMicroBatches);
    if (options.microBatches > 1 && !sharder.stageAxis_)
      return invalidArgument("micro-batches need a mesh with an axis named '{}'", kStageAxis);

    PlanOptions& plan = sharder.plan_;
    plan.home = sharder.stageAxis_ ? sharder.mesh_.slice(*sharder.stageAxis_, 0) : sharder.mesh_;
    plan.machine = options.device == "cpu" ? Machine::cpu() : Machine::gpu();
    plan.automatic = isModel && given.empty() && options.shards.empty();
    plan.strict = options.strictSharding;
    plan.deviceMemory = options.deviceMemory;
    return sharder;
  }

  /// Gives ports the layouts that the options name, or that their types demand.
  Status markPorts(const Reflection& reflection) {
    for (func::FuncOp function : functions()) {
      const auto index = function->getAttrOfType<IntegerAttr>("heddle.entry");
      if (!index) continue;
      const EntryPoint& entry = reflection.entries[index.getInt()];
      for (auto [i, port] : llvm::enumerate(entry.inputs)) {
        HEDDLE_ASSIGN(const LayoutAttr layout, layoutOfPort(port, function.getArgumentTypes()[i]));
        if (layout) function.setArgAttr(i, kLayoutAttr, layout);
      }
      for (auto [i, port] : llvm::enumerate(entry.outputs)) {
        HEDDLE_ASSIGN(const LayoutAttr layout, layoutOfPort(port, function.getResultTypes()[i]));
        if (layout) function.setResultAttr(i, kLayoutAttr, layout);
      }
    }
    return {};
  }

  /// A language model's states, the inputs that are outputs too, stay on their devices between
  /// calls. So each has one layout in all signatures. So have its copies for a batch's sequences.
  Status markStates(const Reflection& reflection) {
    if (options_.decode.empty()) return {};
    if (stageAxis_) return unsupported("a language model cannot be cut into a pipeline's stages");
    llvm::StringMap<LayoutAttr> layouts;
    for (func::FuncOp function : functions()) {
      const auto index = function->getAttrOfType<IntegerAttr>("heddle.entry");
      for (const Signature& signature : reflection.signatures) {
        if (!index || signature.entry != index.getInt()) continue;
        for (const auto& [name, position] : signature.inputs) {
          const auto output = std::ranges::find(signature.outputs, name, &SignaturePort::name);
          if (output == signature.outputs.end()) continue;
          if (function.getArgAttr(position, kLayoutAttr) ||
              function.getResultAttr(output->position, kLayoutAttr)) {
            return unsupported("the compiler chooses the layout of the state '{}'", name);
          }
          LayoutAttr& layout = layouts[StringRef(name).split(" #").first];
          if (!layout) {
            layout = LayoutAttr::get(function.getContext(),
                                     layoutOfState(function.getArgument(position), mesh_));
          }
          function.setArgAttr(position, kLayoutAttr, layout);
          function.setResultAttr(output->position, kLayoutAttr, layout);
        }
      }
    }
    return {};
  }

  Status cutStages() {
    if (!stageAxis_) return {};
    const int64_t stages = mesh_.axes()[*stageAxis_].size;
    for (VariableOp variable : program_.getOps<VariableOp>()) {
      const auto layout = variable->getAttrOfType<LayoutAttr>(kLayoutAttr);
      if (layout && layout.getValue().mesh == mesh_) {
        return invalidArgument("variable {} must lie on the mesh of one stage",
                               variable.getName().str());
      }
    }
    for (func::FuncOp function : functions()) {
      HEDDLE_TRY(cutIntoStages(function, mesh_, *stageAxis_, plan_.machine));
      // Parts of a batch that turns out small would be mostly padding, so those must be asked for.
      const bool isStatic = llvm::all_of(function.getArgumentTypes(), [](Type type) {
        return cast<ShapedType>(type).hasStaticShape();
      });
      int64_t count = options_.microBatches;
      if (count == 0 && isStatic && stages > 1)
        count = std::min(kMicroBatchesPerStage * stages, kMostDefaultMicroBatches);
      if (count > 1 && splitIntoMicroBatches(function, count) == 1 && isStatic) {
        notes_.push_back(fmt::format(
            "the stages of {} run one after another, since its first input has no batch of "
            "independent items",
            function.getName().str()));
      }
    }
    return {};
  }

  Status plan() {
    SmallVector<func::FuncOp> ordered = functions();
    std::optional<WeightSplits> weights;
    PlanOptions options = plan_;
    if (!options_.decode.empty()) {
      options.sharedWeights = &weights.emplace(program_, std::ssize(mesh_.axes()));
      // The one with the most work decides.
      std::ranges::sort(ordered, {}, [](func::FuncOp function) {
        return std::pair(-productBytesOf(function), function.getName());
      });
    }
    for (func::FuncOp function : ordered) {
      options.keepsFloatSums = options_.exact || roundsToIntegers(function);
      HEDDLE_TRY(sharding::plan(function, options));
    }
    return {};
  }

  Status insertReshards() {
    for (func::FuncOp function : functions()) sharding::insertReshards(function);
    return {};
  }

  Status expand() {
    SmallVector<Mesh> meshes = {plan_.home};
    for (int stage = 1; stageAxis_ && stage < mesh_.axes()[*stageAxis_].size; ++stage)
      meshes.push_back(mesh_.slice(*stageAxis_, stage));
    for (const Mesh& mesh : meshesIn(program_)) {
      if (!llvm::is_contained(meshes, mesh)) meshes.push_back(mesh);
    }
    if (meshes.size() > 1 && hasStringPorts_)
      return unsupported("a model that takes or gives strings can run on only one mesh or stage");
    HEDDLE_TRY(sharding::expand(program_, meshes, options_.strictSharding));

    const std::vector<int32_t> ids(options_.localDevices.begin(), options_.localDevices.end());
    for (func::FuncOp function : functions()) {
      Mesh mesh = function->getAttrOfType<LayoutAttr>(kMeshAttr).getValue().mesh;
      mesh = mesh.withLocalIds(ids.empty() ? mesh.ids() : std::span(ids));
      const auto local = mesh.localPositions();
      function->setAttr(kLocalDevicesAttr, DenseI32ArrayAttr::get(program_.getContext(),
                                                                  {local.data(), local.size()}));
    }
    return {};
  }

  const std::vector<std::string>& notes() const { return notes_; }

 private:
  Sharder(ModuleOp program, const CompileOptions& options) : program_(program), options_(options) {}

  SmallVector<func::FuncOp> functions() { return llvm::to_vector(program_.getOps<func::FuncOp>()); }

  /// Null to leave it as it is.
  Result<LayoutAttr> layoutOfPort(const TensorInfo& port, Type type) {
    HEDDLE_ASSIGN(std::optional<Layout> layout, givenLayout(options_, port, type));
    hasStringPorts_ |= port.type == ElementType::kString;
    if (!canSplit(port.type)) {
      if (layout && !layout->isReplicated()) {
        return unsupported("'{}' is {}, which every device must take or give whole", port.name,
                           nameOf(port.type));
      }
      if (!layout) layout = Layout::replicated(mesh_, shapeOf(type).size());
    }
    return layout ? LayoutAttr::get(type.getContext(), *layout) : LayoutAttr();
  }

  ModuleOp program_;
  const CompileOptions& options_;
  Mesh mesh_;
  std::optional<int> stageAxis_;
  PlanOptions plan_;
  bool hasStringPorts_ = false;
  std::vector<std::string> notes_;
};

struct Step {
  StringRef flag;
  StringRef summary;
  Status (Sharder::*run)();
};

constexpr std::array<Step, 4> kSteps = {{
    {"spmd-cut-stages", "Cut a pipeline into stages and micro-batches", &Sharder::cutStages},
    {"spmd-plan", "Propagate layouts, and choose how to split each operation", &Sharder::plan},
    {"spmd-insert-reshards", "Make each change of layout an operation", &Sharder::insertReshards},
    {"spmd-expand", "Write one function on blocks for each mesh", &Sharder::expand},
}};

struct StepPass : PassWrapper<StepPass, OperationPass<ModuleOp>> {
  explicit StepPass(const Step& step) : step(step) {}
  StepPass(const StepPass& other) : PassWrapper(other), step(other.step) {}

  StringRef getArgument() const override { return step.flag; }
  StringRef getDescription() const override { return step.summary; }
  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<SpmdDialect>();
  }

  void runOnOperation() override {
    const CompileOptions options = {.mesh = mesh,
                                    .strictSharding = strict,
                                    .microBatches = microBatches,
                                    .deviceMemory = memory};
    Result<Sharder> sharder = Sharder::create(getOperation(), options, /*isModel=*/true);
    const Status status = sharder.ok() ? (*sharder.*step.run)() : sharder.status();
    if (status.ok()) return;
    emitError(getOperation().getLoc(), status.message());
    signalPassFailure();
  }

  const Step& step;
  Option<std::string> mesh{*this, "mesh"};
  Option<bool> strict{*this, "strict"};
  Option<int32_t> microBatches{*this, "micro-batches"};
  Option<uint64_t> memory{*this, "device-memory"};
};

}  // namespace

bool needsSharding(ModuleOp program, const CompileOptions& options) {
  return !options.mesh.empty() || !options.shards.empty() || !meshesIn(program).empty();
}

Status shardProgram(ModuleOp program, const CompileOptions& options, SourceKind source,
                    const ModuleDetails& details, Reflection& reflection) {
  CompileOptions named = options;
  HEDDLE_ASSIGN(named.shards, byTensorNames(options.shards, details, reflection));
  HEDDLE_ASSIGN(Sharder sharder,
                Sharder::create(program, named, source != SourceKind::kPrimitives));
  HEDDLE_TRY(sharder.markPorts(reflection));
  HEDDLE_TRY(sharder.markStates(reflection));
  const bool verifies = std::getenv("HEDDLE_VERIFY_PASSES") != nullptr;
  for (const Step& step : kSteps) {
    HEDDLE_TRY((sharder.*step.run)());
    if (verifies && failed(verify(program)))
      return failure(StatusCode::kInternal, "{} left an invalid program", step.flag.str());
  }
  llvm::append_range(reflection.notes, sharder.notes());
  return {};
}

void registerDialects(DialectRegistry& registry) {
  registry.insert<SpmdDialect>();
  registerSplittablePrimitives(registry);
}

void registerPasses() {
  for (const Step& step : kSteps) registerPass([&] { return std::make_unique<StepPass>(step); });
}

}  // namespace heddle::sharding
