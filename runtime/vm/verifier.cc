#include "runtime/vm/verifier.h"

#include <algorithm>
#include <span>
#include <vector>

#include "core/bytecode.h"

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
        holdsOffset_(variant.registers.size()) {}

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
    return {};
  }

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
                  : opcode <= Opcode::kSetDim || opcode == Opcode::kPrepare,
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

  void address(bool isWritten) {
    const uint32_t which = slot();
    const uint32_t offsetRegister = source();
    if (fault_ != nullptr) return;
    holdsOffset_[offsetRegister] = true;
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
  std::vector<uint32_t> targets_;
  std::span<const uint32_t> operands_;
  const char* fault_ = nullptr;
};

}  // namespace

Status verifyProgram(const ModuleFile& module, const Executable* executable) {
  const Program& program = module.program;
  for (const Variable& variable : program.variables) {
    const auto offset = static_cast<uint64_t>(variable.initialOffset);
    const uint64_t size = module.constants.size();
    if (variable.initialOffset != -1 && (offset > size || variable.bytes > size - offset)) {
      return invalidArgument("variable {} starts from outside the constants", variable.name);
    }
  }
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
      const Status status = VariantVerifier(module, executable, variant).verify();
      if (!status.ok()) return status.within(fmt::format("function {}", i));
    }
  }
  return {};
}

}  // namespace heddle::runtime
