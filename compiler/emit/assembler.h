// Bytecode whose addresses and jump targets are filled in last.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "compiler/emit/memory_plan.h"
#include "core/module/bytecode.h"
#include "llvm/ADT/SmallVector.h"

namespace heddle::emit {

using Register = uint32_t;

/// A variant's registers. Each constant has one of its own, which nothing writes.
class RegisterFile {
 public:
  Register add(int64_t initial = 0) {
    values_.push_back(initial);
    return values_.size() - 1;
  }
  Register constant(int64_t value) { return shared(constants_, value); }
  /// Apart from the constants, which may be a call's output dimensions and so count as written.
  Register offset(int64_t value) { return shared(offsets_, value); }

  const std::vector<int64_t>& values() const { return values_; }

 private:
  Register shared(std::map<int64_t, Register>& pool, int64_t value) {
    const auto [found, isNew] = pool.try_emplace(value);
    if (isNew) found->second = add(value);
    return found->second;
  }

  std::vector<int64_t> values_;
  std::map<int64_t, Register> constants_;
  std::map<int64_t, Register> offsets_;
};

struct Operand {
  enum class Kind : uint8_t { kWord, kAddress, kSlot, kLabel };

  Operand(uint32_t value, Kind kind = Kind::kWord) : value(value), kind(kind) {}
  static Operand address(MemoryPlan::Buffer buffer) { return {buffer, Kind::kAddress}; }
  static Operand slot(MemoryPlan::Buffer buffer) { return {buffer, Kind::kSlot}; }

  uint32_t value;
  Kind kind;
};
using Operands = llvm::SmallVector<Operand, 4>;

class Assembler {
 public:
  void add(bytecode::Opcode opcode, Operands operands) {
    instructions_.push_back({opcode, std::move(operands)});
  }

  Operand newLabel() {
    labels_.push_back(0);
    return {static_cast<uint32_t>(labels_.size() - 1), Operand::Kind::kLabel};
  }
  /// Puts the label in front of the next instruction.
  void place(Operand label) { labels_[label.value] = instructions_.size(); }

  /// Appends the words to `code`, less the copies and reservations that the plan made needless.
  void assemble(const MemoryPlan& plan, RegisterFile& registers, std::vector<uint32_t>& code) const;

 private:
  struct Instruction {
    bytecode::Opcode opcode;
    Operands operands;
  };

  std::vector<Instruction> instructions_;
  std::vector<size_t> labels_;
};

}  // namespace heddle::emit
