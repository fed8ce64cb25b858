#include "tests/emulator/decoder.h"

#include <algorithm>

namespace heddle::emulator {
namespace {

const Opcodes& opcodes() {
  static const Opcodes table = [] {
    Opcodes all;
    for (auto add : {addIntegerOpcodes, addFloatOpcodes, addMemoryOpcodes, addWarpOpcodes,
                     addBarrierOpcodes, addCopyOpcodes, addMatrixOpcodes, addTensorMemoryOpcodes}) {
      add(all);
    }
    return all;
  }();
  return table;
}

/// Places a variable at the end of an area, and returns its offset.
uint32_t place(uint32_t& end, const Variable& variable) {
  uint32_t offset = (end + variable.alignment - 1) / variable.alignment * variable.alignment;
  end = offset + variable.size;
  return offset;
}

bool mentions(const Operand& operand, std::string_view name) {
  if (operand.kind == Operand::kSymbol) return operand.name == name;
  return std::ranges::any_of(operand.parts, [&](auto& part) { return mentions(part, name); });
}

bool mentions(const Entry& entry, std::string_view name) {
  for (const Instruction& instruction : entry.body) {
    for (const Operand& operand : instruction.operands) {
      if (mentions(operand, name)) return true;
    }
  }
  return false;
}

constexpr uint32_t wordsOf(Width width) {
  return width == Width::kPredicate ? 1 : width == Width::kWord ? kLanes : 2 * kLanes;
}

template <Width kWidth>
void copyWords(uint32_t* words, const Op& op) {
  std::memmove(words + op.result, words + op.inputs[0], wordsOf(kWidth) * sizeof *words);
}

/// Calls visit(slot, isWritten) for every slot of `op`, with the ones that it reads first.
template <typename Visit>
void forEachSlot(Kernel& kernel, Op& op, Visit visit) {
  visit(op.guard, false);
  if (op.compute) {
    for (Slot& slot : op.inputs) visit(slot, false);
    if (op.width != Width::kNone) visit(op.result, true);
  } else {
    for (Slot& slot : kernel.actions[op.immediate].inputs) visit(slot, false);
    for (Slot& slot : kernel.actions[op.immediate].outputs) visit(slot, true);
  }
}

}  // namespace

Kernel decodeKernel(const Syntax& module, const Entry& entry, const Globals& globals) {
  return Decoder(module, entry, globals).decode();
}

Decoder::Decoder(const Syntax& module, const Entry& entry, const Globals& globals)
    : module_(module), entry_(entry), globals_(globals) {
  kernel_.name = entry.name;
  kernel_.limits = entry.limits;
  values_.push_back({Width::kPredicate, false, true});
  kernel_.presets.push_back({kAlways, Width::kPredicate, 1});
  for (int bits : entry.registerBits) {
    values_.push_back({bits == 1    ? Width::kPredicate
                       : bits == 64 ? Width::kDoubleWord
                                    : Width::kWord});
  }
  carry_ = values_.size();
  values_.push_back({Width::kPredicate});
  layOutVariables();
}

void Decoder::layOutVariables() {
  uint32_t sharedEnd = kSharedStart;
  std::vector<const Variable*> dynamic;
  auto add = [&](const Variable& variable) {
    uint64_t address = 0;
    if (variable.space == Space::kParameter) {
      address = place(kernel_.parameterBytes, variable);
      kernel_.parameters.push_back(
          {static_cast<uint32_t>(address), static_cast<uint32_t>(variable.size)});
    } else if (variable.space == Space::kLocal) {
      address = place(kernel_.localBytes, variable);
    } else if (variable.space == Space::kGlobal) {
      auto found = globals_.find(variable.name);
      if (found == globals_.end()) return;
      address = found->second;
    } else if (!mentions(entry_, variable.name)) {
      return;
    } else if (variable.external) {
      dynamic.push_back(&variable);
    } else {
      address = place(sharedEnd, variable);
    }
    variables_[variable.name] = {variable.space, address};
  };
  for (const Variable& variable : module_.variables) add(variable);
  for (const Variable& variable : entry_.variables) add(variable);
  for (const Variable* variable : dynamic) place(sharedEnd, *variable);
  for (const Variable* variable : dynamic) variables_[variable->name].second = sharedEnd;
  kernel_.staticSharedBytes = sharedEnd - kSharedStart;
}

Kernel Decoder::decode() && {
  std::vector<uint32_t> starts;
  for (const Instruction& instruction : entry_.body) {
    starts.push_back(kernel_.ops.size());
    decodeInstruction(instruction);
  }
  starts.push_back(kernel_.ops.size());
  const Instruction end{entry_.body.empty() ? 0 : entry_.body.back().line, "exit"};
  decodeInstruction(end);
  for (Action& action : kernel_.actions) {
    if (action.kind == Action::kBranch) action.target = starts[action.target];
  }
  watchAccumulators();
  assignPlaces();
  return std::move(kernel_);
}

void Decoder::decodeInstruction(const Instruction& instruction) {
  instruction_ = &instruction;
  std::string_view rest = instruction.opcode;
  name_ = rest.substr(0, rest.find('.'));
  modifiers_.clear();
  for (rest.remove_prefix(name_.size()); !rest.empty();) {
    rest.remove_prefix(1);
    modifiers_.push_back(rest.substr(0, rest.find('.')));
    rest.remove_prefix(modifiers_.back().size());
  }
  guard_ = kAlways;
  invert_ = 0;
  if (instruction.guard) {
    Operand guard = *instruction.guard;
    invert_ = std::exchange(guard.negated, false) ? kAllLanes : 0;
    guard_ = read(guard, kPred);
    // An instruction with two results may overwrite its own guard with the first.
    if (operandCount() > 0 && operand(0).kind == Operand::kList) guard_ = copy(guard_);
  }
  auto found = opcodes().find(name_);
  if (found == opcodes().end()) reject("there is no such opcode");
  found->second(*this);
  if (!modifiers_.empty()) reject(".{} is not known here", modifiers_.front());
  for (const auto& finish : deferred_) finish();
  deferred_.clear();
}

void Decoder::rejectBecause(const std::string& reason) const {
  fail(Code::kInvalidPtx, "unknown instruction: `{}` on line {}, in {}: {}", instruction_->opcode,
       instruction_->line, entry_.name, reason);
}

void Decoder::require(Target needed) const {
  if (!targets(needed)) reject("it needs sm_{}{}", needed.version, needed.specific ? "a" : "");
}

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::find(modifiers_, modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Decoder::takeAny(Names modifiers) {
  for (std::string_view modifier : modifiers) {
    if (take(modifier)) return modifier;
  }
  return {};
}

std::string_view Decoder::takeOne(Names modifiers) {
  std::string_view found = takeAny(modifiers);
  if (found.empty()) reject("it lacks a known modifier, such as .{}", *modifiers.begin());
  return found;
}

std::string_view Decoder::takePrefixed(std::string_view prefix) {
  for (std::string_view modifier : modifiers_) {
    if (modifier.starts_with(prefix) && take(modifier)) return modifier.substr(prefix.size());
  }
  return {};
}

void Decoder::ignore(Names modifiers) {
  for (std::string_view modifier : modifiers) take(modifier);
}

Type Decoder::peekType() const {
  for (std::string_view modifier : modifiers_) {
    if (std::optional<Type> type = typeNamed(modifier)) return *type;
  }
  reject("it lacks a known type");
}

Type Decoder::takeType() {
  Type type = peekType();
  modifiers_.erase(std::ranges::find_if(modifiers_, [](auto name) { return !!typeNamed(name); }));
  return type;
}

Space Decoder::takeSpace() {
  static constexpr std::pair<std::string_view, Space> kSpaces[] = {
      {"global", Space::kGlobal},   {"const", Space::kGlobal},
      {"shared", Space::kShared},   {"shared::cta", Space::kShared},
      {"local", Space::kLocal},     {"shared::cluster", Space::kClusterShared},
      {"param", Space::kParameter}, {"param::entry", Space::kParameter}};
  for (std::string_view modifier : modifiers_) {
    for (auto [name, space] : kSpaces) {
      if (modifier != name) continue;
      take(name);
      if (space == Space::kClusterShared) require({90});
      return space;
    }
  }
  return Space::kGeneric;
}

const Operand& Decoder::operand(size_t index) const {
  if (index >= operandCount()) reject("it has too few operands");
  return instruction_->operands[index];
}

std::vector<Operand> Decoder::elements(size_t index) const {
  const Operand& whole = operand(index);
  return whole.kind == Operand::kList ? whole.parts : std::vector{whole};
}

int64_t Decoder::integer(size_t index) const {
  if (operand(index).kind != Operand::kInteger) reject("operand {} must be a constant", index);
  return operand(index).value;
}

bool Decoder::isPredicate(size_t index) const {
  const Operand& given = operand(index);
  return given.kind == Operand::kRegister && widthOf(given.value + 1) == Width::kPredicate;
}

Slot Decoder::constant(uint64_t bits, Width width) {
  auto [found, isNew] = constants_.try_emplace({bits, width}, values_.size());
  if (isNew) {
    values_.push_back({width, false, true});
    kernel_.presets.push_back({found->second, width, bits});
  }
  return found->second;
}

Slot Decoder::temporary(Width width) {
  values_.push_back({width, true});
  return values_.size() - 1;
}

Slot Decoder::symbol(const Operand& from, Width width) {
  auto [found, isNew] = symbols_.try_emplace({from.name, width}, values_.size());
  if (isNew) {
    Preset preset{found->second, width};
    if (auto variable = variables_.find(from.name); variable != variables_.end()) {
      preset.constant = variable->second.second;
      if (variable->second.first == Space::kShared) preset.special = sharedBaseOf;
    } else {
      preset.special = specialRegister(from.name);
      if (!preset.special) reject("{} is not declared", from.name);
    }
    values_.push_back({width, false, true});
    kernel_.presets.push_back(std::move(preset));
  }
  if (from.value == 0) return found->second;
  Slot whole = resize(found->second, Width::kDoubleWord, false);
  auto add = [](uint64_t base, Immediate offset) { return base + offset.value; };
  return resize(map({whole}, add, from.value), width, false);
}

Slot Decoder::read(const Operand& from, Type type) {
  Width width = emulator::widthOf(type);
  switch (from.kind) {
    case Operand::kRegister: {
      auto slot = static_cast<Slot>(from.value + 1);
      Width held = widthOf(slot);
      if (held != width && (held != Width::kDoubleWord || width != Width::kWord)) {
        reject("{} has the wrong size", from.name);
      }
      if (!from.negated) return resize(slot, width, false);
      return emit([](uint32_t* words, const Op& op) { words[op.result] = ~words[op.inputs[0]]; },
                  width, {slot});
    }
    case Operand::kInteger:
      if (type == kPred) return constant((from.value != 0) != from.negated, width);
      return constant(from.value, width);
    case Operand::kSingle:
      if (type != kF64) return constant(from.value, width);
      return constant(
          std::bit_cast<uint64_t>(static_cast<double>(std::bit_cast<float>(uint32_t(from.value)))),
          width);
    case Operand::kDouble:
      if (type != kF32) return constant(from.value, width);
      return constant(
          std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(from.value))), width);
    case Operand::kSymbol:
      return symbol(from, width);
    case Operand::kList:
      if (from.parts.size() == 1) return read(from.parts[0], type);
      [[fallthrough]];
    default:
      reject("an operand is not a value");
  }
}

std::vector<Slot> Decoder::readAll(size_t index, Type type) {
  std::vector<Slot> slots;
  for (const Operand& part : elements(index)) slots.push_back(read(part, type));
  return slots;
}

Slot Decoder::address(const Operand& from) {
  bool bracketed = from.kind == Operand::kAddress;
  const Operand& base = bracketed ? from.parts[0] : from;
  int64_t offset = bracketed ? from.value : 0;
  if (base.kind == Operand::kRegister && widthOf(base.value + 1) == Width::kWord) {
    auto add = [](uint32_t a, Immediate b) -> uint64_t { return a + uint32_t(b.value); };
    return map({read(base, kB32)}, add, offset);
  }
  if (offset == 0) return read(base, kB64);
  return map({read(base, kB64)}, [](uint64_t a, Immediate b) { return a + b.value; }, offset);
}

Slot Decoder::readMulticast(size_t index) {
  if (!take("multicast::cluster")) return constant(kNoMulticast);
  return extend(read(index, kB32), {Type::kUnsigned, 16});
}

Slot Decoder::copy(Slot value) {
  Width width = widthOf(value);
  return emit(width == Width::kPredicate ? copyWords<Width::kPredicate>
              : width == Width::kWord    ? copyWords<Width::kWord>
                                         : copyWords<Width::kDoubleWord>,
              width, {value});
}

void Decoder::write(const Operand& to, Type type, Slot value) {
  if (to.kind == Operand::kSink) return;
  if (to.kind == Operand::kList && to.parts.size() == 1) return write(to.parts[0], type, value);
  if (to.kind != Operand::kRegister) reject("a result is not a register");
  auto slot = static_cast<Slot>(to.value + 1);
  if (widthOf(slot) == Width::kDoubleWord) value = resize(value, widthOf(slot), type.isSigned());
  if (widthOf(slot) != widthOf(value)) reject("{} has the wrong size", to.name);
  // The operation that has just made the value can write the register itself.
  if (!values_[value].temporary || kernel_.ops.back().result != value || value == guard_) {
    copy(value);
  }
  Op& op = kernel_.ops.back();
  op.result = slot;
  op.guard = guard_;
  op.invert = invert_;
}

Slot Decoder::output(const Operand& to, Type type) {
  Width width = emulator::widthOf(type);
  if (to.kind == Operand::kRegister && widthOf(to.value + 1) == width) return to.value + 1;
  Slot slot = temporary(width);
  deferred_.emplace_back([this, to, type, slot] { write(to, type, slot); });
  return slot;
}

std::vector<Slot> Decoder::outputAll(size_t index, Type type) {
  std::vector<Slot> slots;
  for (const Operand& part : elements(index)) slots.push_back(output(part, type));
  return slots;
}

void Decoder::append(Op op) {
  kernel_.ops.push_back(op);
  lines_.push_back(instruction_->line);
}

Slot Decoder::emit(Compute compute, Width width, std::initializer_list<Slot> inputs,
                   int64_t immediate) {
  Op op{compute, immediate};
  op.width = width;
  if (width != Width::kNone) op.result = temporary(width);
  std::ranges::copy(inputs, op.inputs);
  append(op);
  return op.result;
}

Slot Decoder::extend(Slot value, Type type) {
  if (type.bits >= 32) return value;
  int spare = 32 - type.bits;
  if (type.isSigned()) {
    return map({value}, [](int32_t a, Immediate n) { return a << n.value >> n.value; }, spare);
  }
  return map({value}, [](uint32_t a, Immediate n) { return a << n.value >> n.value; }, spare);
}

Slot Decoder::resize(Slot value, Width width, bool isSigned) {
  if (widthOf(value) == width) return value;
  if (widthOf(value) == Width::kPredicate || width == Width::kPredicate) {
    reject("a predicate stands for a number");
  }
  if (width == Width::kWord) return unpack(value, 32, 0);
  if (isSigned) return map({value}, [](int32_t a) -> int64_t { return a; });
  return map({value}, [](uint32_t a) -> uint64_t { return a; });
}

Slot Decoder::unpack(Slot value, int bits, int index) {
  if (widthOf(value) == Width::kDoubleWord) {
    return map(
        {value}, [](uint64_t a, Immediate n) { return uint32_t(a >> n.value); }, bits * index);
  }
  if (index == 0) return value;
  return map({value}, [](uint32_t a, Immediate n) { return a >> n.value; }, bits * index);
}

Slot Decoder::pack(Slot low, Slot high, int bits) {
  if (bits == 32)
    return map({low, high}, [](uint32_t a, uint32_t b) { return uint64_t{b} << 32 | a; });
  auto join = [](uint32_t a, uint32_t b, Immediate n) {
    return b << n.value | (a & ((1u << n.value) - 1));
  };
  return map({low, high}, join, bits);
}

Slot Decoder::forEachElement(Type type, const std::vector<Slot>& inputs,
                             const std::function<Slot(const std::vector<Slot>&)>& compute) {
  if (type.count == 1) return compute(inputs);
  Slot halves[2];
  for (int half : {0, 1}) {
    std::vector<Slot> parts = inputs;
    for (Slot& part : parts) part = unpack(part, type.bits, half);
    halves[half] = compute(parts);
  }
  return pack(halves[0], halves[1], type.bits);
}

void Decoder::act(Action action) {
  action.line = instruction_->line;
  append({nullptr, static_cast<int64_t>(kernel_.actions.size()), guard_, invert_});
  kernel_.actions.push_back(std::move(action));
}

void Decoder::branch(const Operand& label, Slot condition) {
  if (label.kind != Operand::kLabel) reject("{} is not a label", label.name);
  if (condition != kAlways) {
    auto both = [](bool a, bool guard, Immediate invert) { return a && guard != !!invert.value; };
    condition = map({condition, guard_}, both, invert_);
  }
  act({.kind = Action::kBranch, .target = static_cast<uint32_t>(label.value)});
  if (condition == kAlways) return;
  kernel_.ops.back().guard = condition;
  kernel_.ops.back().invert = 0;
}

void Decoder::markAccumulators(const std::vector<Slot>& slots) {
  for (Slot slot : slots) values_[slot].accumulator = values_[slot].permanent = true;
  // It is the one action that may use them while they are in flight.
  lines_.back() = 0;
}

// Compilers copy accumulators between registers while a wgmma is in flight, and ptxas removes the
// copies. So a copy passes the state on, and only other uses are faults.
void Decoder::watchAccumulators() {
  auto isCopy = [&](const Op& op) {
    return op.compute == copyWords<Width::kWord> && values_[op.inputs[0]].accumulator;
  };
  for (bool changed = true; std::exchange(changed, false);) {
    for (const Op& op : kernel_.ops) {
      if (!isCopy(op) || values_[op.result].accumulator) continue;
      changed = values_[op.result].accumulator = values_[op.result].permanent = true;
    }
  }
  std::vector<Op> ops;
  std::vector<uint32_t> moved;
  for (size_t i = 0; i < kernel_.ops.size(); ++i) {
    Op op = kernel_.ops[i];
    moved.push_back(ops.size());
    Action check{.line = lines_[i]};
    forEachSlot(kernel_, op, [&](Slot slot, bool isWritten) {
      if (values_[slot].accumulator) (isWritten ? check.outputs : check.inputs).push_back(slot);
    });
    if (check.line != 0 && !(check.inputs.empty() && check.outputs.empty())) {
      check.run = isCopy(op) ? copyAccumulatorState : checkAccumulatorUse;
      ops.push_back({nullptr, static_cast<int64_t>(kernel_.actions.size()), op.guard, op.invert});
      kernel_.actions.push_back(std::move(check));
    }
    ops.push_back(op);
  }
  for (Action& action : kernel_.actions) {
    if (action.kind == Action::kBranch) action.target = moved[action.target];
  }
  kernel_.ops = std::move(ops);
}

// Values that live within one basic block share places, which keeps a warp in the host's cache.
void Decoder::assignPlaces() {
  std::vector<Op>& ops = kernel_.ops;
  std::vector<bool> isTarget(ops.size());
  for (const Action& action : kernel_.actions) {
    if (action.kind == Action::kBranch) isTarget[action.target] = true;
  }
  constexpr uint32_t kNone = ~0u;
  std::vector<uint32_t> home(values_.size(), kNone), lastUse(values_.size());
  for (uint32_t i = 0, block = 0; i < ops.size(); ++i) {
    block += isTarget[i];
    forEachSlot(kernel_, ops[i], [&](Slot slot, bool isWritten) {
      Value& value = values_[slot];
      if (home[slot] == kNone) {
        home[slot] = block;
        value.permanent |= !value.temporary && (!isWritten || ops[i].guard != kAlways);
      }
      value.permanent |= home[slot] != block;
      lastUse[slot] = i;
    });
  }

  std::vector<uint32_t> places(values_.size(), kNone);
  std::vector<uint32_t> vacant[4];
  auto placeOf = [&](Slot slot) {
    if (places[slot] != kNone) return places[slot];
    Width width = widthOf(slot);
    std::vector<uint32_t>& pool = vacant[static_cast<int>(width)];
    if (values_[slot].permanent && width != Width::kPredicate) {
      return places[slot] = std::exchange(kernel_.words, kernel_.words + wordsOf(width));
    }
    std::vector<uint32_t>& from = values_[slot].permanent ? vacant[0] : pool;
    if (from.empty()) {
      uint32_t size = std::max<uint32_t>(wordsOf(width), kLanes);
      for (uint32_t at = size; at > 0; at -= wordsOf(width)) {
        from.push_back(kernel_.words + at - wordsOf(width));
      }
      kernel_.words += size;
    }
    places[slot] = from.back();
    from.pop_back();
    return places[slot];
  };
  for (Preset& preset : kernel_.presets) preset.slot = placeOf(preset.slot);
  std::vector<Slot> ending;
  for (uint32_t i = 0; i < ops.size(); ++i) {
    forEachSlot(kernel_, ops[i], [&](Slot& slot, bool) {
      if (!values_[slot].permanent && lastUse[slot] == i) {
        ending.push_back(slot);
        lastUse[slot] = kNone;
      }
      slot = placeOf(slot);
    });
    for (Slot slot : ending) vacant[static_cast<int>(widthOf(slot))].push_back(places[slot]);
    ending.clear();
  }
}

}  // namespace heddle::emulator
