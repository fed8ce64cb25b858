// How a built-in call is declared. Each file here holds a family's classes and rows.
#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "core/module/builtin_calls.h"
#include "runtime/calls/external_call.h"

namespace heddle::runtime {

/// What the calls of one instance share.
struct SharedCallState {
  struct Table {
    ElementType keyType;
    /// Numbers are held as their bytes.
    std::unordered_map<std::string, std::string> entries;
  };
  std::map<int32_t, Table> tables;
  struct Variable {
    ElementType type;
    Shape shape;
    std::vector<std::byte> data;
  };
  std::map<std::string, Variable> variables;
  /// Unless 0, it replaces the system's randomness. Each call that needs some takes the next
  /// number.
  uint64_t entropy = 0;
};

struct CallContext {
  const CallSite& site;
  std::shared_ptr<SharedCallState> shared;
};

struct CallRow {
  std::string_view name;
  size_t inputs;
  size_t outputs;
  Result<std::unique_ptr<ExternalCall>> (*make)(const CallContext& context);
};

/// Makes a `Call` from nothing, from the context, from the site's `Options`, or from both.
template <typename Call, typename Options = void>
Result<std::unique_ptr<ExternalCall>> makeCall(const CallContext& context) {
  if constexpr (!std::is_void_v<Options>) {
    Options options;
    if (context.site.options.size() != sizeof(options)) return invalidArgument("wrong options");
    std::memcpy(&options, context.site.options.data(), sizeof(options));
    if constexpr (std::is_constructible_v<Call, Options, CallContext>) {
      return std::make_unique<Call>(options, context);
    } else {
      return std::make_unique<Call>(options);
    }
  } else if constexpr (std::is_constructible_v<Call, CallContext>) {
    return std::make_unique<Call>(context);
  } else {
    return std::make_unique<Call>();
  }
}

/// Allocates an output whose shape the module fixes.
template <typename T>
Result<std::span<T>> fixedOutput(CallFrame& frame, size_t output) {
  HEDDLE_ASSIGN(const TensorView view, frame.allocateOutput(output, frame.expectedShape(output)));
  return view.as<T>();
}

std::span<const CallRow> audioCalls();
std::span<const CallRow> boxCalls();
std::span<const CallRow> linalgCalls();
std::span<const CallRow> lookupCalls();
std::span<const CallRow> randomCalls();
std::span<const CallRow> stringCalls();
std::span<const CallRow> variableCalls();

}  // namespace heddle::runtime
