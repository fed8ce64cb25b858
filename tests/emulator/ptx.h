// The syntax of PTX. Names are resolved to registers and positions; meanings are left to Decoder.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace heddle::emulator {

struct Type {
  enum Kind : uint8_t {
    kPredicate,
    kBits,
    kUnsigned,
    kSigned,
    kFloat,
    kBrainFloat,
    kTensorFloat,
    kFiniteFloat
  };
  Kind kind = kBits;
  uint8_t bits = 32;  ///< Of one element.
  uint8_t count = 1;  ///< 2 for packed pairs, such as f16x2.

  int totalBits() const { return bits * count; }
  bool isFloat() const { return kind >= kFloat; }
  bool isSigned() const { return kind == kSigned; }
  Type element() const { return {kind, bits, 1}; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type kPred{Type::kPredicate, 1};
inline constexpr Type kB32{Type::kBits, 32};
inline constexpr Type kB64{Type::kBits, 64};
inline constexpr Type kF16{Type::kFloat, 16};
inline constexpr Type kF32{Type::kFloat, 32};
inline constexpr Type kF64{Type::kFloat, 64};
inline constexpr Type kBF16{Type::kBrainFloat, 16};
inline constexpr Type kTF32{Type::kTensorFloat, 32};
inline constexpr Type kE5M2{Type::kFloat, 8};
inline constexpr Type kE4M3{Type::kFiniteFloat, 8};
inline constexpr Type kE2M1{Type::kFiniteFloat, 4};
inline constexpr Type kS32{Type::kSigned, 32};

/// The type that `name`, without its dot, spells.
std::optional<Type> typeNamed(std::string_view name);

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kClusterShared, kLocal, kParameter };

struct Operand {
  enum Kind : uint8_t {
    kRegister,  ///< `value` is its number.
    kInteger,
    kSingle,   ///< `value` holds the bits of an f32.
    kDouble,   ///< `value` holds the bits of an f64.
    kSymbol,   ///< A variable or a special register, plus `value`.
    kLabel,    ///< `value` is the position of an instruction.
    kList,     ///< {a, b} or a|b, or the labels of a branch table.
    kAddress,  ///< [parts[0] + value], or [parts[0], {coordinates}].
    kSink,     ///< _
  };
  Kind kind = kSink;
  bool negated = false;
  int64_t value = 0;
  std::string_view name;
  std::vector<Operand> parts;
};

struct Instruction {
  uint32_t line = 0;
  std::string_view opcode;  ///< With its modifiers.
  std::optional<Operand> guard;
  std::vector<Operand> operands;
};

struct Variable {
  std::string_view name;
  Space space = Space::kGlobal;
  bool external = false;
  uint32_t alignment = 1;
  uint64_t size = 0;
  std::vector<std::byte> initial;
};

using Dim3 = std::array<uint32_t, 3>;
inline uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

/// The performance directives of a kernel. Zeros stand for the absent ones.
struct Limits {
  Dim3 requiredThreads{};
  Dim3 maximumThreads{};
  Dim3 requiredCluster{};
  uint32_t registers = 0;
  uint32_t blocksPerProcessor = 0;
  bool explicitCluster = false;
};

struct Entry {
  std::string_view name;
  Limits limits;
  std::vector<Variable> variables;  ///< The parameters, in order, and then those of the body.
  std::vector<uint8_t> registerBits;
  std::vector<Instruction> body;
};

struct Target {
  int version = 90;       ///< 80 for sm_80.
  bool specific = false;  ///< The suffix "a", which runs on that version only.

  bool includes(Target other) const {
    return other.specific ? specific && version == other.version : version >= other.version;
  }
};

/// Reads a name such as sm_90a.
std::optional<Target> targetNamed(std::string_view name);

struct Syntax {
  Target target;
  std::vector<Variable> variables;
  std::vector<Entry> entries;
};

/// The result points into `text`, which must end with a null character.
Syntax parsePtx(std::string_view text);

}  // namespace heddle::emulator
