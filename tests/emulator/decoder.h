// Turns instructions into operations. Each family of instructions has a file that adds its opcodes
// to the table, as functions that take the modifiers they know and build the result from small
// steps. A modifier that nothing takes is an error.
#pragma once

#include <cstring>
#include <initializer_list>
#include <map>
#include <type_traits>
#include <utility>

#include "tests/emulator/fault.h"
#include "tests/emulator/program.h"

namespace heddle::emulator {
namespace lanewise {

template <typename T>
inline constexpr Width kWidthOf = std::is_same_v<T, bool> ? Width::kPredicate
                                  : sizeof(T) == 8        ? Width::kDoubleWord
                                                          : Width::kWord;

/// As the last parameter of a lane's function, a value that is fixed when it is decoded.
struct Immediate {
  int64_t value;
};

template <typename T>
T load(const uint32_t* words, int64_t immediate, int lane) {
  if constexpr (std::is_same_v<T, Immediate>) {
    return {immediate};
  } else if constexpr (std::is_same_v<T, bool>) {
    return (*words >> lane) & 1;
  } else if constexpr (sizeof(T) < 4) {
    return static_cast<T>(words[lane]);
  } else {
    return reinterpret_cast<const T*>(words)[lane];
  }
}

template <typename Method>
struct Loop;

template <typename F, typename R, typename... Args>
struct Loop<R (F::*)(Args...) const> {
  static constexpr Width kWidth = kWidthOf<R>;

  template <size_t... kIndex>
  static void each(uint32_t* words, const Op& op, std::index_sequence<kIndex...>) {
    const uint32_t* inputs[] = {words + op.inputs[kIndex % 4]...};
    if constexpr (std::is_same_v<R, bool>) {
      Mask result = 0;
      for (int lane = 0; lane < kLanes; ++lane) {
        result |= Mask{F()(load<Args>(inputs[kIndex], op.immediate, lane)...)} << lane;
      }
      words[op.result] = result;
    } else {
      static_assert(sizeof(R) >= 4);
      R result[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        result[lane] = F()(load<Args>(inputs[kIndex], op.immediate, lane)...);
      }
      std::memcpy(words + op.result, result, sizeof result);
    }
  }

  static void run(uint32_t* words, const Op& op) {
    each(words, op, std::index_sequence_for<Args...>());
  }
};

}  // namespace lanewise

using lanewise::Immediate;

class Decoder {
 public:
  using Names = std::initializer_list<std::string_view>;

  Decoder(const Syntax& module, const Entry& entry, const Globals& globals);
  Kernel decode() &&;

  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    rejectBecause(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  /// Whether the module's target has what `needed` introduced.
  bool targets(Target needed) const { return module_.target.includes(needed); }
  void require(Target needed) const;
  const Limits& limits() const { return kernel_.limits; }

  // The current instruction's modifiers.

  /// The part before the first dot.
  std::string_view name() const { return name_; }
  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  /// The first of `modifiers` that is there, or an empty string.
  std::string_view takeAny(Names modifiers);
  std::string_view takeOne(Names modifiers);
  /// What follows `prefix` in the first modifier that starts with it, or an empty string.
  std::string_view takePrefixed(std::string_view prefix);
  /// Takes modifiers that change no result, such as cache hints.
  void ignore(Names modifiers);
  Type takeType();
  /// The first type among the modifiers, which stays there.
  Type peekType() const;
  Space takeSpace();

  // Its operands.

  size_t operandCount() const { return instruction_->operands.size(); }
  const Operand& operand(size_t index) const;
  /// The parts of a list, or else the operand alone.
  std::vector<Operand> elements(size_t index) const;
  int64_t integer(size_t index) const;
  bool isPredicate(size_t index) const;

  Slot read(const Operand& from, Type type);
  Slot read(size_t index, Type type) { return read(operand(index), type); }
  std::vector<Slot> readAll(size_t index, Type type);
  /// 64 bits, from a value or an address in brackets of either width.
  Slot address(const Operand& from);
  Slot address(size_t index) { return address(operand(index)); }
  /// The mask of blocks under .multicast::cluster, or else kNoMulticast.
  Slot readMulticast(size_t index);

  /// This must be the last use of `value`. A value narrower than its register must be extended.
  void write(const Operand& to, Type type, Slot value);
  void write(size_t index, Type type, Slot value) { write(operand(index), type, value); }
  /// The slot in which an action leaves the value for `to`.
  Slot output(const Operand& to, Type type);
  std::vector<Slot> outputAll(size_t index, Type type);

  // What it becomes.

  Slot constant(uint64_t bits, Width width = Width::kWord);
  Slot temporary(Width width);
  Width widthOf(Slot slot) const { return values_[slot].width; }
  /// The predicate that add.cc and its kin pass on.
  Operand carry() const { return {Operand::kRegister, false, static_cast<int64_t>(carry_) - 1}; }

  Slot emit(Compute compute, Width width, std::initializer_list<Slot> inputs,
            int64_t immediate = 0);
  /// Applies a lambda without captures to each lane. Its parameters' types say how to read them.
  template <typename F>
  Slot map(std::initializer_list<Slot> inputs, F, int64_t immediate = 0) {
    using Loop = lanewise::Loop<decltype(&F::operator())>;
    return emit(&Loop::run, Loop::kWidth, inputs, immediate);
  }

  /// Fills the word above a value of 8 or 16 bits with its sign, or with zeros.
  Slot extend(Slot value, Type type);
  /// Truncates, or extends a word.
  Slot resize(Slot value, Width width, bool isSigned);
  /// Element `index` of a value made of elements of `bits`.
  Slot unpack(Slot value, int bits, int index);
  Slot pack(Slot low, Slot high, int bits);
  /// Applies `compute` to each element of a type that may be a packed pair.
  Slot forEachElement(Type type, const std::vector<Slot>& inputs,
                      const std::function<Slot(const std::vector<Slot>&)>& compute);

  void act(Action action);
  /// Branches in the lanes where `condition` holds as well as the instruction's guard.
  void branch(const Operand& label, Slot condition = kAlways);
  /// Says that a wgmma accumulates into these, so that other uses are checked against it.
  void markAccumulators(const std::vector<Slot>& slots);

 private:
  struct Value {
    Width width = Width::kNone;
    bool temporary = false;
    bool permanent = false;  ///< It never shares its place.
    bool accumulator = false;
  };

  [[noreturn]] void rejectBecause(const std::string& reason) const;
  void layOutVariables();
  void decodeInstruction(const Instruction& instruction);
  Slot symbol(const Operand& from, Width width);
  Slot copy(Slot value);
  void append(Op op);
  void watchAccumulators();
  void assignPlaces();

  const Syntax& module_;
  const Entry& entry_;
  const Globals& globals_;
  Kernel kernel_;
  std::vector<Value> values_;  ///< kAlways, the registers, the carry, and then the rest.
  Slot carry_ = 0;
  std::vector<uint32_t> lines_;  ///< Of each operation.
  std::unordered_map<std::string_view, std::pair<Space, uint64_t>> variables_;
  std::map<std::pair<uint64_t, Width>, Slot> constants_;
  std::map<std::pair<std::string_view, Width>, Slot> symbols_;

  const Instruction* instruction_ = nullptr;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  Slot guard_ = kAlways;
  Mask invert_ = 0;
  std::vector<std::function<void()>> deferred_;
};

inline Width widthOf(Type type) {
  if (type == kPred) return Width::kPredicate;
  return type.totalBits() == 64 ? Width::kDoubleWord : Width::kWord;
}

/// Keyed by the part of an opcode before its first dot.
using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;
void addIntegerOpcodes(Opcodes& table);
void addFloatOpcodes(Opcodes& table);
void addMemoryOpcodes(Opcodes& table);
void addWarpOpcodes(Opcodes& table);
void addBarrierOpcodes(Opcodes& table);
void addCopyOpcodes(Opcodes& table);
void addMatrixOpcodes(Opcodes& table);
void addTensorMemoryOpcodes(Opcodes& table);

/// The float forms of the opcodes that integers have too.
void decodeFloatArithmetic(Decoder& d);
Slot compareFloats(Decoder& d, std::string_view relation, bool flush, Type type, Slot a, Slot b);

/// What a register such as %tid.x holds, or null if there is none of that name.
std::function<uint32_t(const Warp&, int lane)> specialRegister(std::string_view name);
/// The address at which a warp's block sees byte 0 of its own shared memory.
uint32_t sharedBaseOf(const Warp& warp, int lane);

/// Actions that follow a wgmma's results through copies, and fault if one is used too early.
Flow copyAccumulatorState(Step& step);
Flow checkAccumulatorUse(Step& step);

}  // namespace heddle::emulator
