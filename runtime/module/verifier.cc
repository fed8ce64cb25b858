#include "runtime/module/verifier.h"

#include <algorithm>
#include <span>
#include <vector>

#include "core/module/bytecode.h"

namespace heddle::runtime {
namespace {

using bytecode::Opcode;
using bytecode::SlotLayout;

size_t totalRank(const std::vector<Shape>& shapes) {
  size_t rank = 0;
  for (const Shape& shape : shapes) rank += shape.size();
  return rank;
}

/// Each method consumes one operand of the present instruction. The first fault is kept.
class VariantVerifier {
 public:
  VariantVerifier(const ModuleFile& module, const Executable* executable, const Variant& variant)
      : module_(module),
        executable_(executable),
        variant_(variant),
        slots_{static_cast<uint32_t>(module.program.variables.size()),
               static_cast<uint32_t>(variant.inputShapes.size()),
               static_cast<uint32_t>(variant.outputShapes.size())},
        outputDims_(totalRank(variant.outputShapes)),
        written_(variant.registers.size()),
        holdsOffset_(variant.registers.size()),
        offsetsOtherSlot_(variant.registers.size()) {}

  Status verify() {
    const size_t inputDims = totalRank(variant_.inputShapes);
    if (inputDims > written_.size()) return invalidArgument("too few registers for its inputs");
    if (variant_.bufferCount > variant_.mainCode.size()) return invalidArgument("too many buffers");
    std::fill_n(written_.begin(), inputDims, true);
    HEDDLE_TRY(verifyCode(variant_.shapeCode, /*isMain=*/false).within("shape code"));
    HEDDLE_TRY(verifyCode(variant_.mainCode, /*isMain=*/true).within("main code"));
    for (size_t i = 0; i < written_.size(); ++i) {
      if (written_[i] && holdsOffset_[i]) return invalidArgument("an offset is not constant");
    }
    for (const Alias& alias : variant_.aliases) {
      if (alias.output >= slots_.outputs || alias.input >= slots_.inputs)
        return invalidArgument("an alias names no port");
    }
    for (const DeviceConstant& constant : variant_.deviceConstants) {
      const size_t which = constant.offsetRegister;
      if (which >= written_.size() || written_[which] || offsetsOtherSlot_[which]) {
        return invalidArgument("a device's constant has no register of its own");
      }
    }
    return {};
  }

  std::vector<const uint32_t*> constantOffsetWords;

 private:
  Status verifyCode(std::span<const uint32_t> code, bool isMain) {
    std::vector<bool> starts(code.size());
    Opcode last = Opcode::kMove;
    targets_.clear();
    for (size_t at = 0; at < code.size();) {
      const size_t words = bytecode::wordsOf(code[at]);
      if (words == 0 || words > code.size() - at) {
        return invalidArgument("word {}: the instruction has a wrong length", at);
      }
      starts[at] = true;
      last = bytecode::opcodeOf(code[at]);
      operands_ = code.subspan(at + 1, words - 1);
      instruction(last, isMain);
      expect(operands_.empty(), "too many operands");
      if (fault_ != nullptr) return invalidArgument("word {}: {}", at, fault_);
      at += words;
    }
    if (last != Opcode::kReturn) return invalidArgument("it does not end with a return");
    for (uint32_t target : targets_) {
      if (target >= code.size() || !starts[target]) {
        return invalidArgument("a jump to word {} misses every instruction", target);
      }
    }
    return {};
  }

  void instruction(Opcode opcode, bool isMain) {
    expect(isMain ? opcode != Opcode::kPrepare
                  : opcode <= Opcode::kSetDim || opcode == Opcode::kPrepare ||
                        opcode == Opcode::kDeviceId,
           "an instruction that is not allowed here");
    switch (opcode) {
      case Opcode::kReturn:
        return;
      case Opcode::kJumpIfZero:
        source();
        [[fallthrough]];
      case Opcode::kJump:
        targets_.push_back(next());
        return;
      case Opcode::kAdd:
      case Opcode::kMultiply:
      case Opcode::kFloorDivide:
      case Opcode::kMin:
      case Opcode::kMax:
      case Opcode::kEqual:
      case Opcode::kLessEqual:
        result();
        source();
        source();
        return;
      case Opcode::kMove:
        result();
        source();
        return;
      case Opcode::kCheck:
        source();
        index(module_.program.messages.size(), "no such message");
        return;
      case Opcode::kSetDim:
        index(outputDims_, "no such output dimension");
        source();
        return;
      case Opcode::kReserve:
        expect(slots_.isGrowable(slot()), "the slot cannot grow");
        source();
        return;
      case Opcode::kLoad:
        result();
        address(/*isWritten=*/false);
        width();
        return;
      case Opcode::kStore:
        source();
        address(/*isWritten=*/true);
        width();
        next();
        return;
      case Opcode::kCopy:
        address(/*isWritten=*/true);
        address(/*isWritten=*/false);
        source();
        return;
      case Opcode::kDispatch:
        dispatch();
        return;
      case Opcode::kCall:
      case Opcode::kPrepare:
        call();
        return;
      case Opcode::kDeviceId:
        result();
        return;
      case Opcode::kStart:
        start();
        return;
      case Opcode::kAwait:
        collective();
        return;
    }
    expect(false, "an unknown opcode");
  }

  void dispatch() {
    index(module_.program.stepCount, "no such step");
    const uint32_t kernel =
        index(executable_ != nullptr ? executable_->kernelCount() : 0, "no such kernel");
    if (fault_ != nullptr || executable_ == nullptr) return;
    const Executable::Arity arity = executable_->arity(kernel);
    source();
    source();
    expect(next() == arity.bindings, "the kernel takes another number of bindings");
    for (uint32_t i = 0; i < arity.bindings && fault_ == nullptr; ++i) address(false);
    for (uint32_t i = 0; i < arity.sizes && fault_ == nullptr; ++i) source();
  }

  void call() {
    index(module_.program.stepCount, "no such step");
    const uint32_t siteIndex = index(module_.program.calls.size(), "no such call site");
    if (fault_ != nullptr) return;
    const CallSite& site = module_.program.calls[siteIndex];
    for (size_t i = 0; i < site.inputTypes.size() + site.outputTypes.size(); ++i) {
      const bool isOutput = i >= site.inputTypes.size();
      address(isOutput);
      for (uint32_t rank = next(); rank > 0 && fault_ == nullptr; --rank) {
        isOutput ? result() : static_cast<void>(source());
      }
    }
  }

  void start() {
    index(module_.program.stepCount, "no such step");
    const CollectiveSite* site = collective();
    if (site == nullptr) return;
    address(/*isWritten=*/site->toMesh == variant_.mesh);
    address(/*isWritten=*/false);
    for (size_t i = 0; i < site->fromAxes.size() * kExchangeDimWords; ++i) source();
  }

  const CollectiveSite* collective() {
    const uint32_t which = index(module_.program.collectives.size(), "no such collective");
    if (fault_ != nullptr) return nullptr;
    const CollectiveSite& site = module_.program.collectives[which];
    expect(site.fromMesh == variant_.mesh || site.toMesh == variant_.mesh,
           "the collective is on another mesh");
    return &site;
  }

  void address(bool isWritten) {
    const uint32_t which = slot();
    const uint32_t offsetRegister = source();
    if (fault_ != nullptr) return;
    holdsOffset_[offsetRegister] = true;
    if (which == SlotLayout::kConstants) {
      constantOffsetWords.push_back(operands_.data() - 1);
    } else {
      offsetsOtherSlot_[offsetRegister] = true;
    }
    const bool isInput = which >= slots_.input(0) && !slots_.isGrowable(which);
    expect(!isWritten || (which != SlotLayout::kConstants && !isInput), "a read-only slot");
    expect(static_cast<uint64_t>(variant_.registers[offsetRegister]) <= largestOffset(which),
           "an offset outside its slot");
  }

  uint64_t largestOffset(uint32_t which) const {
    if (which == SlotLayout::kConstants) return module_.constants.size();
    if (which == SlotLayout::kArena) return variant_.arenaBytes;
    if (which >= slots_.input(0)) return 0;
    return module_.program.variables[which - SlotLayout::variable(0)].bytes;
  }

  void width() {
    const uint32_t bytes = next();
    expect(bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8, "not an integer's width");
  }

  uint32_t slot() { return index(slots_.buffer(variant_.bufferCount), "no such slot"); }
  uint32_t source() { return index(written_.size(), "no such register"); }

  void result() {
    const uint32_t which = source();
    if (fault_ == nullptr) written_[which] = true;
  }

  uint32_t index(size_t count, const char* fault) {
    const uint32_t value = next();
    expect(value < count, fault);
    return value;
  }

  uint32_t next() {
    expect(!operands_.empty(), "too few operands");
    if (operands_.empty()) return 0;
    const uint32_t word = operands_.front();
    operands_ = operands_.subspan(1);
    return word;
  }

  void expect(bool holds, const char* fault) {
    if (!holds && fault_ == nullptr) fault_ = fault;
  }

  const ModuleFile& module_;
  const Executable* executable_;
  const Variant& variant_;
  SlotLayout slots_;
  size_t outputDims_;
  std::vector<bool> written_;
  std::vector<bool> holdsOffset_;
  std::vector<bool> offsetsOtherSlot_;  ///< Than the constants.
  std::vector<uint32_t> targets_;
  std::span<const uint32_t> operands_;
  const char* fault_ = nullptr;
};

bool isAmongConstants(const ModuleFile& module, int64_t offset, uint64_t bytes) {
  const uint64_t size = module.constants.size();
  return static_cast<uint64_t>(offset) <= size && bytes <= size - offset;
}

bool hasOneForEachDevice(const ModuleFile& module, const Mesh& mesh,
                         const std::vector<int64_t>& offsets, uint64_t bytes) {
  return offsets.size() == mesh.localPositions().size() &&
         std::ranges::all_of(offsets,
                             [&](int64_t at) { return isAmongConstants(module, at, bytes); });
}

Status verifyVariable(const ModuleFile& module, const Variable& variable) {
  const std::optional<Layout>& layout = variable.layout;
  if ((variable.initialOffset != -1 &&
       !isAmongConstants(module, variable.initialOffset, variable.bytes)) ||
      (!variable.deviceOffsets.empty() &&
       (!layout ||
        !hasOneForEachDevice(module, layout->mesh, variable.deviceOffsets, variable.bytes)))) {
    return invalidArgument("variable {} starts from outside the constants", variable.name);
  }
  if (!layout) return {};
  if (layout->rank() == variable.shape.size() && byteSize(variable.type, variable.shape).ok() &&
      *byteSize(variable.type, layout->blockShape(variable.shape)) ==
          static_cast<int64_t>(variable.bytes)) {
    return {};
  }
  return invalidArgument("variable {} does not fit its layout", variable.name);
}

Status verifyCollective(const Program& program, const CollectiveSite& site) {
  if (site.fromMesh >= program.meshes.size() || site.toMesh >= program.meshes.size()) {
    return invalidArgument("it is on no mesh");
  }
  if (site.fromAxes.size() != site.toAxes.size()) return invalidArgument("it has two ranks");
  if (bitsOf(site.type) < 8) return invalidArgument("its elements are not whole bytes");
  HEDDLE_TRY((Layout{program.meshes[site.fromMesh], site.fromAxes, site.reducedAxes}.check()));
  return Layout{program.meshes[site.toMesh], site.toAxes}.check();
}

Status verifyPlacement(const ModuleFile& module, const Variant& variant) {
  const std::vector<Mesh>& meshes = module.program.meshes;
  if (meshes.empty() && variant.mesh == 0 && variant.deviceConstants.empty()) return {};
  if (variant.mesh >= meshes.size()) return invalidArgument("it is on no mesh");
  const auto fits = [](const Layout& layout, const Shape& shape) {
    return layout.rank() == shape.size();
  };
  if (!std::ranges::equal(variant.inputLayouts, variant.inputShapes, fits) ||
      !std::ranges::equal(variant.outputLayouts, variant.outputShapes, fits)) {
    return invalidArgument("its layouts do not fit its shapes");
  }
  for (const DeviceConstant& constant : variant.deviceConstants) {
    if (!hasOneForEachDevice(module, meshes[variant.mesh], constant.offsets, constant.bytes)) {
      return invalidArgument("a device's constant lies outside the constants");
    }
  }
  return {};
}

}  // namespace

std::vector<const uint32_t*> constantOffsetWords(const ModuleFile& module,
                                                 const Executable* executable,
                                                 const Variant& variant) {
  VariantVerifier verifier(module, executable, variant);
  (void)verifier.verify();
  return std::move(verifier.constantOffsetWords);
}

Status verifyProgram(const ModuleFile& module, const Executable* executable,
                     std::string_view driver) {
  const Program& program = module.program;
  for (const Variable& variable : program.variables) HEDDLE_TRY(verifyVariable(module, variable));
  for (const CollectiveSite& site : program.collectives)
    HEDDLE_TRY(verifyCollective(program, site).within("a collective"));
  if (program.functions.size() != module.reflection.entries.size()) {
    return invalidArgument("it does not have one function for each entry point");
  }
  for (size_t i = 0; i < program.functions.size(); ++i) {
    const EntryPoint& entry = module.reflection.entries[i];
    for (const Variant& variant : program.functions[i].variants) {
      if (variant.inputShapes.size() != entry.inputs.size() ||
          variant.outputShapes.size() != entry.outputs.size()) {
        return invalidArgument("function {} does not fit its entry point", i);
      }
      Status status = verifyPlacement(module, variant);
      if (status.ok() &&
          (program.meshes.empty() || program.meshes[variant.mesh].driver() == driver))
        status = VariantVerifier(module, executable, variant).verify();
      if (!status.ok()) return status.within(fmt::format("function {}", i));
    }
  }
  return {};
}

}  // namespace heddle::runtime
