#include "core/module/module_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>

#include "core/base/align.h"
#include "core/base/flatbuffer_fields.h"
#include "core/module/module_bundle.h"
#include "core/module/module_generated.h"

namespace heddle {
namespace {

using fields::Builder;
using fields::get;
using fields::put;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89HEDDLE\n";

struct Header {
  std::array<char, kMagic.size()> magic = {};
  uint32_t version = kModuleFormatVersion;
  std::array<char, kModuleAlignment - kMagic.size() - sizeof(uint32_t)> zeros = {};

  Header() { std::ranges::copy(kMagic, magic.begin()); }
};

template <typename T>
Bytes objectBytes(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

Status damaged(std::string_view what) {
  return failure(StatusCode::kDataLoss, "the module is damaged: {}", what);
}

// Writing the tables.

auto packDims(Builder& b, const Shape& shape) { return schema::CreateDims(b, put(b, shape)); }

auto packTypes(Builder& b, const std::vector<ElementType>& types) {
  return b.CreateVectorScalarCast<uint8_t>(types.data(), types.size());
}

auto packTensor(Builder& b, const TensorInfo& tensor) {
  const Quantization& quantization = tensor.quantization;
  return schema::CreateTensorInfo(
      b, put(b, tensor.name), tensor.index, static_cast<uint8_t>(tensor.type), put(b, tensor.shape),
      put(b, tensor.shapeSignature), put(b, quantization.scales), put(b, quantization.zeroPoints),
      quantization.axis, tensor.isVariable, tensor.sourceOffset, tensor.sourceBytes);
}

auto packEntry(Builder& b, const EntryPoint& entry) {
  return schema::CreateEntryPoint(b, put(b, entry.name), entry.subgraph,
                                  put(b, entry.inputs, packTensor),
                                  put(b, entry.outputs, packTensor), entry.preservedCount);
}

auto packPort(Builder& b, const SignaturePort& port) {
  return schema::CreateSignaturePort(b, put(b, port.name), port.position);
}

auto packSignature(Builder& b, const Signature& signature) {
  return schema::CreateSignature(b, put(b, signature.key), signature.entry,
                                 put(b, signature.inputs, packPort),
                                 put(b, signature.outputs, packPort));
}

auto packMesh(Builder& b, const Mesh& mesh) {
  std::vector<int32_t> local;
  for (const int32_t position : mesh.localPositions()) local.push_back(mesh.ids()[position]);
  return schema::CreateMesh(b, put(b, mesh.str()), put(b, local));
}

auto packDeviceConstant(Builder& b, const DeviceConstant& constant) {
  return schema::CreateDeviceConstant(b, constant.offsetRegister, constant.bytes,
                                      put(b, constant.offsets));
}

auto packAxes(Builder& b, const Layout::Axes& axes) { return schema::CreateAxes(b, put(b, axes)); }

auto packCollective(Builder& b, const CollectiveSite& site) {
  return schema::CreateCollectiveSite(
      b, static_cast<uint8_t>(site.kind), site.fromMesh, site.toMesh,
      put(b, site.fromAxes, packAxes), put(b, site.toAxes, packAxes), put(b, site.reducedAxes),
      static_cast<uint8_t>(site.reduction), static_cast<uint8_t>(site.type), site.fill, site.bytes,
      put(b, site.cause), put(b, site.from), put(b, site.to));
}

auto packLoad(Builder& b, const DeviceLoad& load) {
  return schema::CreateDeviceLoad(b, load.macs, load.weightBytes, load.arenaBytes);
}

auto packAlias(Builder& b, const Alias& alias) {
  return schema::CreateAlias(b, alias.output, alias.input, alias.checksFirst);
}

/// Packs the tables that hold layouts, which refer to the module's meshes by index.
struct MeshPacker {
  const std::vector<Mesh>& meshes;

  auto operator()(Builder& b, const Layout& layout) const {
    const auto mesh = std::ranges::find(meshes, layout.mesh) - meshes.begin();
    return schema::CreateLayout(b, static_cast<uint32_t>(mesh), put(b, layout.spec()));
  }

  auto operator()(Builder& b, const Variant& variant) const {
    return schema::CreateVariant(
        b, put(b, variant.inputShapes, packDims), put(b, variant.outputShapes, packDims),
        put(b, variant.shapeCode), put(b, variant.mainCode), put(b, variant.registers),
        variant.arenaBytes, variant.bufferCount, variant.mesh, put(b, variant.inputLayouts, *this),
        put(b, variant.outputLayouts, *this), put(b, variant.deviceConstants, packDeviceConstant),
        put(b, variant.aliases, packAlias));
  }

  auto operator()(Builder& b, const Function& function) const {
    return schema::CreateFunction(b, put(b, function.variants, *this), put(b, function.refusal));
  }

  auto operator()(Builder& b, const Variable& variable) const {
    return schema::CreateVariable(
        b, put(b, variable.name), variable.bytes, variable.initialOffset, variable.subgraph,
        variable.tensor, variable.layout ? (*this)(b, *variable.layout) : 0, put(b, variable.shape),
        static_cast<uint8_t>(variable.type), put(b, variable.deviceOffsets));
  }
};

auto packCall(Builder& b, const CallSite& site) {
  return schema::CreateCallSite(b, put(b, site.name), put(b, site.options),
                                packTypes(b, site.inputTypes), packTypes(b, site.outputTypes),
                                site.subgraph, site.operatorIndex);
}

auto packOperator(Builder& b, const OperatorInfo& op) {
  return schema::CreateOperatorInfo(b, put(b, op.name), put(b, op.inputs), put(b, op.outputs),
                                    op.code, op.version, op.hasOptions);
}

auto packSubgraph(Builder& b, const SubgraphInfo& subgraph) {
  return schema::CreateSubgraphInfo(b, put(b, subgraph.name), put(b, subgraph.tensors, packTensor),
                                    put(b, subgraph.operators, packOperator));
}

auto packOperand(Builder& b, const StepOperand& operand) {
  return schema::CreateStepOperand(b, operand.slot, operand.offset, operand.bytes);
}

auto packStep(Builder& b, const StepInfo& step) {
  return schema::CreateStepInfo(
      b, put(b, step.name), put(b, step.operators), step.entry, step.variant, step.flops,
      step.bytes, put(b, step.inputs, packOperand), put(b, step.outputs, packOperand));
}

// Reading them.

Shape unpackDims(const schema::Dims& dims) { return get(dims.values()); }

std::vector<ElementType> unpackTypes(const flatbuffers::Vector<uint8_t>* codes) {
  std::vector<ElementType> types;
  for (uint8_t code : get(codes)) types.push_back(static_cast<ElementType>(code));
  return types;
}

TensorInfo unpackTensor(const schema::TensorInfo& tensor) {
  return {.name = get(tensor.name()),
          .index = tensor.index(),
          .type = static_cast<ElementType>(tensor.type()),
          .shape = get(tensor.shape()),
          .shapeSignature = get(tensor.shape_signature()),
          .quantization = {get(tensor.scales()), get(tensor.zero_points()), tensor.axis()},
          .isVariable = tensor.is_variable(),
          .sourceOffset = tensor.source_offset(),
          .sourceBytes = tensor.source_bytes()};
}

EntryPoint unpackEntry(const schema::EntryPoint& entry) {
  return {get(entry.name()), entry.subgraph(), get(entry.inputs(), unpackTensor),
          get(entry.outputs(), unpackTensor), entry.preserved_count()};
}

SignaturePort unpackPort(const schema::SignaturePort& port) {
  return {get(port.name()), port.position()};
}

Signature unpackSignature(const schema::Signature& signature) {
  return {get(signature.key()), signature.entry(), get(signature.inputs(), unpackPort),
          get(signature.outputs(), unpackPort)};
}

Alias unpackAlias(const schema::Alias& alias) {
  return {alias.output(), alias.input(), alias.checks_first()};
}

DeviceConstant unpackDeviceConstant(const schema::DeviceConstant& constant) {
  return {constant.offset_register(), constant.bytes(), get(constant.offsets())};
}

Layout::Axes unpackAxes(const schema::Axes& axes) { return get(axes.values()); }

CollectiveSite unpackCollective(const schema::CollectiveSite& site) {
  return {.kind = static_cast<CollectiveKind>(site.kind()),
          .fromMesh = site.from_mesh(),
          .toMesh = site.to_mesh(),
          .fromAxes = get(site.from_axes(), unpackAxes),
          .toAxes = get(site.to_axes(), unpackAxes),
          .reducedAxes = get(site.reduced_axes()),
          .reduction = static_cast<CollectiveReduction>(site.reduction()),
          .type = static_cast<ElementType>(site.type()),
          .fill = site.fill(),
          .bytes = site.bytes(),
          .cause = get(site.cause()),
          .from = get(site.from()),
          .to = get(site.to())};
}

DeviceLoad unpackLoad(const schema::DeviceLoad& load) {
  return {load.macs(), load.weight_bytes(), load.arena_bytes()};
}

/// Unpacks the meshes, and then the tables that hold layouts.
class MeshUnpacker {
 public:
  explicit MeshUnpacker(const schema::Module& table) {
    meshes_ = get(table.meshes(), [&](const schema::Mesh& mesh) {
      return orDefault(Mesh::parse(get(mesh.text()))).withLocalIds(get(mesh.local_ids()));
    });
  }

  const std::vector<Mesh>& meshes() const { return meshes_; }
  /// Whether every mesh and layout so far was well formed.
  bool isSound() const { return isSound_; }

  Layout operator()(const schema::Layout& layout) {
    if (layout.mesh() >= meshes_.size()) return orDefault<Layout>(damaged("no such mesh"));
    return orDefault(Layout::parse(get(layout.spec()), meshes_[layout.mesh()]));
  }

  Variant operator()(const schema::Variant& variant) {
    return {.inputShapes = get(variant.input_shapes(), unpackDims),
            .outputShapes = get(variant.output_shapes(), unpackDims),
            .shapeCode = get(variant.shape_code()),
            .mainCode = get(variant.main_code()),
            .registers = get(variant.registers()),
            .arenaBytes = variant.arena_bytes(),
            .bufferCount = variant.buffer_count(),
            .aliases = get(variant.aliases(), unpackAlias),
            .mesh = variant.mesh(),
            .inputLayouts = get(variant.input_layouts(), std::ref(*this)),
            .outputLayouts = get(variant.output_layouts(), std::ref(*this)),
            .deviceConstants = get(variant.device_constants(), unpackDeviceConstant)};
  }

  Function operator()(const schema::Function& function) {
    return {get(function.variants(), std::ref(*this)), get(function.refusal())};
  }

  Variable operator()(const schema::Variable& variable) {
    return {.name = get(variable.name()),
            .bytes = variable.bytes(),
            .initialOffset = variable.initial_offset(),
            .subgraph = variable.subgraph(),
            .tensor = variable.tensor(),
            .layout = variable.layout() ? std::optional((*this)(*variable.layout())) : std::nullopt,
            .shape = get(variable.shape()),
            .type = static_cast<ElementType>(variable.type()),
            .deviceOffsets = get(variable.device_offsets())};
  }

 private:
  template <typename T>
  T orDefault(Result<T> result) {
    isSound_ = isSound_ && result.ok();
    return result.ok() ? *std::move(result) : T();
  }

  bool isSound_ = true;
  std::vector<Mesh> meshes_;
};

CallSite unpackCall(const schema::CallSite& site) {
  return {get(site.name()),
          get(site.options()),
          unpackTypes(site.input_types()),
          unpackTypes(site.output_types()),
          site.subgraph(),
          site.operator_index()};
}

OperatorInfo unpackOperator(const schema::OperatorInfo& op) {
  return {get(op.name()), get(op.inputs()), get(op.outputs()),
          op.code(),      op.version(),     op.has_options()};
}

SubgraphInfo unpackSubgraph(const schema::SubgraphInfo& subgraph) {
  return {get(subgraph.name()), get(subgraph.tensors(), unpackTensor),
          get(subgraph.operators(), unpackOperator)};
}

StepOperand unpackOperand(const schema::StepOperand& operand) {
  return {operand.slot(), operand.offset(), operand.bytes()};
}

StepInfo unpackStep(const schema::StepInfo& step) {
  return {get(step.name()),
          get(step.operators()),
          step.entry(),
          step.variant(),
          step.flops(),
          step.bytes(),
          get(step.inputs(), unpackOperand),
          get(step.outputs(), unpackOperand)};
}

bool isKnown(ElementType type) { return static_cast<int>(type) < kElementTypeCount; }

bool haveKnownTypes(const std::vector<TensorInfo>& tensors) {
  return std::ranges::all_of(tensors, isKnown, &TensorInfo::type);
}

/// Checks what users of the reflection rely on. The runtime verifies the program.
Status checkReferences(const ModuleFile& module) {
  const std::vector<EntryPoint>& entries = module.reflection.entries;
  if (entries.empty()) return damaged("it has no entry point");
  for (const EntryPoint& entry : entries) {
    if (!haveKnownTypes(entry.inputs) || !haveKnownTypes(entry.outputs) ||
        entry.preservedCount > entry.outputs.size()) {
      return damaged("an entry point is malformed");
    }
  }
  const auto within = [](const std::vector<SignaturePort>& ports, size_t count) {
    return std::ranges::all_of(ports, [&](const auto& port) { return port.position < count; });
  };
  for (const Signature& signature : module.reflection.signatures) {
    if (signature.entry >= entries.size() ||
        !within(signature.inputs, entries[signature.entry].inputs.size()) ||
        !within(signature.outputs, entries[signature.entry].outputs.size())) {
      return damaged("a signature is malformed");
    }
  }
  for (const CallSite& site : module.program.calls) {
    if (!std::ranges::all_of(site.inputTypes, isKnown) ||
        !std::ranges::all_of(site.outputTypes, isKnown)) {
      return damaged("a call site is malformed");
    }
  }
  for (const CollectiveSite& site : module.program.collectives) {
    if (static_cast<int>(site.kind) >= kCollectiveKindCount || !isKnown(site.type) ||
        static_cast<int>(site.reduction) >= kCollectiveReductionCount) {
      return damaged("a collective is malformed");
    }
  }
  if (!std::ranges::all_of(module.program.variables, isKnown, &Variable::type)) {
    return damaged("a variable is malformed");
  }
  return {};
}

Result<Bytes> locateSection(Bytes all, const schema::Section& section, std::string_view name) {
  const uint64_t padded = alignUp(section.bytes(), kModuleAlignment);
  if (section.offset() > all.size() || section.bytes() > all.size() ||
      padded > all.size() - section.offset() || section.offset() % kModuleAlignment != 0) {
    return damaged(fmt::format("its {} section lies outside the file", name));
  }
  return all.subspan(section.offset(), section.bytes());
}

/// Checks a section. Only its first `hotBytes` stay resident.
Result<Bytes> readSection(const MappedFile& file, Bytes all, const schema::Section& section,
                          std::string_view name, uint64_t hotBytes) {
  HEDDLE_ASSIGN(const Bytes bytes, locateSection(all, section, name));
  const uint64_t padded = alignUp(bytes.size(), kModuleAlignment);
  const Bytes padding = all.subspan(section.offset(), padded).subspan(bytes.size());
  const Bytes hot = bytes.first(std::min<uint64_t>(hotBytes, bytes.size()));
  if (Hasher().add(hot).addFile(file, bytes.subspan(hot.size())).digest().low !=
          section.checksum() ||
      std::ranges::count(padding, std::byte{0}) != std::ssize(padding)) {
    return damaged(fmt::format("its {} section has the wrong checksum", name));
  }
  return bytes;
}

Result<const schema::Module*> readTable(const MappedFile& file, Bytes all) {
  if (!textOf(all).starts_with(kMagic))
    return failure(StatusCode::kDataLoss, "not a Heddle module");
  Header header;
  schema::Section footer;
  if (all.size() < sizeof(header) + sizeof(footer)) return damaged("it is cut short");
  std::memcpy(&header, all.data(), sizeof(header));
  if (header.version != kModuleFormatVersion) {
    return unsupported("the module has format version {}, and this Heddle reads version {}",
                       header.version, kModuleFormatVersion);
  }
  if (header.zeros != Header().zeros) return damaged("its header is malformed");
  std::memcpy(&footer, all.last(sizeof(footer)).data(), sizeof(footer));
  HEDDLE_ASSIGN(const Bytes bytes, readSection(file, all, footer, "table", UINT64_MAX));
  const auto* table = fields::verified<schema::Module>(bytes);
  if (table == nullptr) return damaged("its table is malformed");
  return table;
}

}  // namespace

bool looksLikeModule(Bytes bytes) {
  return textOf(bytes).starts_with(kMagic) || looksLikeBundle(bytes);
}

Result<ModuleFile> ModuleFile::read(MappedFile file, bool checksConstants) {
  HEDDLE_ASSIGN(const Bytes all,
                looksLikeBundle(file.bytes()) ? chooseFromBundle(file.bytes()) : file.bytes());
  HEDDLE_ASSIGN(const schema::Module* table, readTable(file, all));
  ModuleFile module;
  module.reflection = {get(table->entries(), unpackEntry),
                       get(table->signatures(), unpackSignature), get(table->notes())};
  MeshUnpacker unpack(*table);
  module.program = {.functions = get(table->functions(), std::ref(unpack)),
                    .variables = get(table->variables(), std::ref(unpack)),
                    .calls = get(table->calls(), unpackCall),
                    .messages = get(table->messages()),
                    .stepCount = table->step_count(),
                    .meshes = unpack.meshes(),
                    .collectives = get(table->collectives(), unpackCollective),
                    .deviceLoads = get(table->device_loads(), unpackLoad),
                    .options = get(table->options())};
  if (!unpack.isSound()) return damaged("a mesh or a layout is malformed");
  HEDDLE_TRY(checkReferences(module));
  for (const auto* image : get(table->executables(), [](const auto& item) { return &item; })) {
    HEDDLE_ASSIGN(const Bytes code, readSection(file, all, *image->code(), "code", UINT64_MAX));
    module.executables.push_back({get(image->driver()), get(image->target()), code});
  }
  // A rank may use the constants of only some of the module's devices.
  size_t devices = 0;
  for (const Mesh& mesh : module.program.meshes) devices += mesh.localPositions().size();
  HEDDLE_ASSIGN(module.constants, checksConstants
                                      ? readSection(file, all, *table->constants(), "constants",
                                                    devices > 1 ? 0 : table->hot_constant_bytes())
                                      : locateSection(all, *table->constants(), "constants"));
  HEDDLE_ASSIGN(module.encodedDetails, readSection(file, all, *table->details(), "details", 0));
  module.file = std::move(file);
  return module;
}

Result<ModuleDetails> ModuleFile::details() const {
  const auto* table = fields::verified<schema::Details>(encodedDetails);
  if (table == nullptr) return damaged("its details are malformed");
  const auto unpackMetadata = [](const schema::MetadataEntry& entry) {
    return MetadataEntry{get(entry.name()), get(entry.data())};
  };
  ModuleDetails details = {get(table->subgraphs(), unpackSubgraph), get(table->steps(), unpackStep),
                           get(table->metadata(), unpackMetadata)};
  if (details.steps.size() != program.stepCount ||
      !std::ranges::all_of(details.subgraphs, haveKnownTypes, &SubgraphInfo::tensors)) {
    return damaged("its details do not fit its program");
  }
  return details;
}

ModuleWriter::ModuleWriter(int fd) : fd_(fd), position_(sizeof(Header)) {
  const Header header;
  pending_.assign(objectBytes(header).begin(), objectBytes(header).end());
}

Status ModuleWriter::append(Bytes bytes) {
  // Few, large writes: they also let the file system back the module with large pages.
  constexpr size_t kChunk = size_t{2} << 20;
  position_ += bytes.size();
  while (pending_.size() + bytes.size() >= kChunk) {
    const Bytes head = bytes.first(kChunk - pending_.size());
    pending_.insert(pending_.end(), head.begin(), head.end());
    HEDDLE_TRY(writeAll(fd_, pending_));
    pending_.clear();
    bytes = bytes.subspan(head.size());
  }
  pending_.insert(pending_.end(), bytes.begin(), bytes.end());
  return {};
}

Result<Bytes> ModuleWriter::appendPadded(Bytes bytes) {
  static constexpr std::array<std::byte, kModuleAlignment> kZeros = {};
  const Bytes padding(kZeros.data(), alignUp(bytes.size(), kModuleAlignment) - bytes.size());
  HEDDLE_TRY(append(bytes));
  HEDDLE_TRY(append(padding));
  return padding;
}

Result<uint64_t> ModuleWriter::addConstant(Bytes bytes) {
  const uint64_t offset = position_ - sizeof(Header);
  HEDDLE_ASSIGN(const Bytes padding, appendPadded(bytes));
  constantsChecksum_.add(bytes).add(padding);
  return offset;
}

void ModuleWriter::beginColdConstants() { hotEnd_ = std::min(hotEnd_, position_ - sizeof(Header)); }

Status ModuleWriter::finish(const Reflection& reflection, const Program& program,
                            const std::vector<ExecutableImage>& executables,
                            const ModuleDetails& details) {
  const schema::Section constants(sizeof(Header), position_ - sizeof(Header),
                                  constantsChecksum_.digest().low);
  const auto writeSection = [&](Bytes bytes) -> Result<schema::Section> {
    const schema::Section section(position_, bytes.size(), hashOf(bytes).low);
    HEDDLE_TRY(appendPadded(bytes).status());
    return section;
  };

  const auto packMetadata = [](Builder& b, const MetadataEntry& entry) {
    return schema::CreateMetadataEntry(b, put(b, entry.name), put(b, entry.data));
  };
  Builder b;
  b.Finish(schema::CreateDetails(b, put(b, details.subgraphs, packSubgraph),
                                 put(b, details.steps, packStep),
                                 put(b, details.metadata, packMetadata)));
  HEDDLE_ASSIGN(const schema::Section detailsSection, writeSection(fields::finished(b)));

  b.Clear();
  std::vector<flatbuffers::Offset<schema::Executable>> images;
  for (const ExecutableImage& image : executables) {
    HEDDLE_ASSIGN(const schema::Section code, writeSection(image.code));
    images.push_back(
        schema::CreateExecutable(b, put(b, image.driver), put(b, image.target), &code));
  }
  const MeshPacker pack = {program.meshes};
  b.Finish(schema::CreateModule(
      b, put(b, reflection.entries, packEntry), put(b, reflection.signatures, packSignature),
      put(b, reflection.notes), put(b, program.functions, pack), put(b, program.variables, pack),
      put(b, program.calls, packCall), put(b, program.messages), program.stepCount,
      b.CreateVector(images), &constants, hotEnd_, &detailsSection,
      put(b, program.meshes, packMesh), put(b, program.collectives, packCollective),
      put(b, program.deviceLoads, packLoad), put(b, program.options)));
  HEDDLE_ASSIGN(const schema::Section footer, writeSection(fields::finished(b)));
  HEDDLE_TRY(append(objectBytes(footer)));
  return writeAll(fd_, pending_);
}

}  // namespace heddle
