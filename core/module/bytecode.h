// The VM's instructions. Modules store these values: never renumber them.
//
// Code is 32-bit words. An instruction's first word holds its opcode and its length. Its operands
// name registers, which hold 64-bit integers, and addresses, which take two words: a slot, and a
// register that holds a constant offset into that slot's memory.
//
// To bytecode and kernels a string is a 32-bit id, equal for equal strings and 0 for the empty one.
// The VM converts at the inputs and outputs of entry points and of calls.
#pragma once

#include <cstdint>

namespace heddle::bytecode {

enum class Opcode : uint8_t {
  kReturn = 0,
  kJump = 1,        ///< target word
  kJumpIfZero = 2,  ///< register, target word
  kMove = 3,        ///< result, source

  // result, left, right. Overflow is an error. Comparisons give 0 or 1.
  kAdd = 4,
  kMultiply = 5,
  kFloorDivide = 6,  ///< A divisor below 1 counts as 1.
  kMin = 7,
  kMax = 8,
  kEqual = 9,
  kLessEqual = 10,

  kCheck = 11,   ///< register, message: fails with that message if the register is 0
  kSetDim = 12,  ///< position among all the outputs' dimensions, register

  kReserve = 13,  ///< slot, bytes: sizes an output or growable buffer; if it grows, data is lost
  kLoad = 14,     ///< result, address, width in bytes: reads a signed integer
  kStore = 15,    ///< register, address, width in bytes, element index
  kCopy = 16,     ///< to address, from address, bytes

  /// step, kernel, units, cost, binding count, the bindings' addresses, then the sizes
  kDispatch = 17,
  /// step, call site, then for each input and output: address, rank, dimensions. The callee sets
  /// each output dimension whose register holds -1.
  kCall = 18,
  /// As kCall, but asks only for the output shapes, and may leave them at -1.
  kPrepare = 19,

  kDeviceId = 20,  ///< result: this device's position in its mesh

  /// step, collective site, to address, from address, then an ExchangeDim's five registers for each
  /// dimension: begins an exchange (core/sharding/collective.h). The two sides do not overlap, and
  /// are in use until the site's kAwait, which comes before its next start. Between two meshes, the
  /// sender's `to` and the receiver's `from` are ignored.
  kStart = 21,
  kAwait = 22,  ///< collective site
};

inline constexpr uint32_t kMaxInstructionWords = (1 << 24) - 1;

constexpr uint32_t makeHead(Opcode opcode, uint32_t words) {
  return static_cast<uint32_t>(opcode) | words << 8;
}
constexpr Opcode opcodeOf(uint32_t head) { return static_cast<Opcode>(head & 0xff); }
/// Counts the first word too.
constexpr uint32_t wordsOf(uint32_t head) { return head >> 8; }

/// How a variant numbers its slots: constants, arena, variables, inputs, outputs, buffers.
struct SlotLayout {
  static constexpr uint32_t kConstants = 0;
  static constexpr uint32_t kArena = 1;

  uint32_t variables = 0;
  uint32_t inputs = 0;
  uint32_t outputs = 0;

  static constexpr uint32_t variable(uint32_t index) { return 2 + index; }
  constexpr uint32_t input(uint32_t position) const { return variable(variables) + position; }
  constexpr uint32_t output(uint32_t position) const { return input(inputs) + position; }
  constexpr uint32_t buffer(uint32_t index) const { return output(outputs) + index; }
  constexpr bool isGrowable(uint32_t slot) const { return slot >= output(0); }
};

}  // namespace heddle::bytecode
