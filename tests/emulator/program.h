// A kernel, decoded once into operations on whole warps.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/emulator/ptx.h"

namespace heddle::emulator {

inline constexpr int kLanes = 32;

/// One bit for each lane.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

/// The numbers of the bits that are set: `for (int lane : Lanes{mask})`.
struct Lanes {
  Mask rest;
  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  int operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Lanes&) const = default;
};

/// A value that a warp holds: its number while decoding, and then its offset in the warp's words.
using Slot = uint32_t;
/// The predicate that is true in every lane.
inline constexpr Slot kAlways = 0;

/// A predicate is one word. Other values have a word or two for each lane, and the bits above a
/// value of 8 or 16 are unspecified.
enum class Width : uint8_t { kNone, kPredicate, kWord, kDoubleWord };

struct Op;
/// Computes all 32 lanes, so it must be harmless on any input. The warp restores the inactive ones.
using Compute = void (*)(uint32_t* words, const Op& op);

struct Op {
  Compute compute = nullptr;  ///< Or null, for an action.
  int64_t immediate = 0;      ///< For an action, its number.
  Slot guard = kAlways;
  Mask invert = 0;  ///< Flips the guard.
  Slot result = kAlways;
  Slot inputs[4] = {};
  Width width = Width::kNone;
};

/// What a warp does after an action.
enum class Flow : uint8_t {
  kNext,
  kBlocked,       ///< Nothing happened: try the action again later.
  kSynchronized,  ///< Done, and a good moment to switch to another warp.
  kPolled,        ///< Done, but it may be spinning on memory that others must get to write.
};

/// Which lanes must have reached an action before it runs.
enum class Company : uint8_t {
  kAny,
  kMembers,    ///< Those in the mask that is its last input.
  kLiveLanes,  ///< All that have not exited.
  kFullWarp,
};

/// In place of a mask of blocks, which has 16 bits.
inline constexpr uint32_t kNoMulticast = 1 << 16;

struct Step;

/// An operation that has effects, crosses lanes, or can fault.
struct Action {
  enum Kind : uint8_t { kRun, kBranch, kExit };
  std::vector<Slot> outputs;
  std::vector<Slot> inputs;
  std::function<Flow(Step&)> run;
  Company company = Company::kAny;
  Kind kind = kRun;
  uint32_t target = 0;
  uint32_t line = 0;
};

struct Warp;

/// A slot that is filled before a warp starts.
struct Preset {
  Slot slot;
  Width width;
  uint64_t constant = 0;
  /// If set, it is added to the constant anew for each block.
  std::function<uint32_t(const Warp&, int lane)> special;
};

struct Parameter {
  uint32_t offset;
  uint32_t size;
};

/// Where a block's shared memory starts. The driver keeps what lies below for itself.
inline constexpr uint32_t kSharedStart = 1024;

struct Kernel {
  std::string name;
  std::shared_ptr<const std::string> text;  ///< Of the whole module.
  Limits limits;
  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  uint32_t staticSharedBytes = 0;  ///< With the padding in front of the dynamic part.
  uint32_t localBytes = 0;
  uint32_t words = 0;
  std::vector<Op> ops;
  std::vector<Action> actions;
  std::vector<Preset> presets;
};

/// The addresses of a module's global variables.
using Globals = std::unordered_map<std::string_view, uint64_t>;

Kernel decodeKernel(const Syntax& module, const Entry& entry, const Globals& globals);

}  // namespace heddle::emulator
