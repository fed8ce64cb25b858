#include "compiler/emit/assembler.h"

namespace heddle::emit {

using bytecode::Opcode;

void Assembler::assemble(const MemoryPlan& plan, RegisterFile& registers,
                         std::vector<uint32_t>& code) const {
  std::vector<uint32_t> starts;
  std::vector<size_t> jumps;
  for (const auto& [opcode, operands] : instructions_) {
    const size_t start = code.size();
    starts.push_back(start);
    if (opcode == Opcode::kReserve && !plan.placeOf(operands[0].value).grows) continue;
    if (opcode == Opcode::kCopy &&
        plan.placeOf(operands[0].value) == plan.placeOf(operands[1].value)) {
      continue;
    }
    code.push_back(0);
    for (const auto& [value, kind] : operands) {
      if (kind == Operand::Kind::kLabel) jumps.push_back(code.size());
      const bool isMemory = kind == Operand::Kind::kAddress || kind == Operand::Kind::kSlot;
      code.push_back(isMemory ? plan.placeOf(value).slot : value);
      if (kind == Operand::Kind::kAddress) {
        const Place place = plan.placeOf(value);
        code.push_back(place.offsetRegister ? *place.offsetRegister
                                            : registers.offset(place.offset));
      }
    }
    code[start] = bytecode::makeHead(opcode, code.size() - start);
  }
  starts.push_back(code.size());
  for (size_t word : jumps) code[word] = starts[labels_[code[word]]];
}

}  // namespace heddle::emit
