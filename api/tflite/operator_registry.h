// The operators that a program has registered through the C API.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/module/reflection.h"
#include "tensorflow/lite/c/c_api.h"
#include "tensorflow/lite/c/common.h"

/// Each step is null, or wraps the function that the program gave.
struct TfLiteOperator {
  TfLiteBuiltinOperator code;
  const char* name;
  int version;
  void* userData;

  template <typename Result, typename... Args>
  struct Step {
    Result (*plain)(TfLiteOpaqueContext*, Args...) = nullptr;
    Result (*withData)(void*, TfLiteOpaqueContext*, Args...) = nullptr;

    explicit operator bool() const { return plain || withData; }
    Result operator()(void* userData, TfLiteContext* context, Args... args) const {
      auto* opaque = reinterpret_cast<TfLiteOpaqueContext*>(context);
      return withData ? withData(userData, opaque, args...) : plain(opaque, args...);
    }
  };
  Step<void*, const char*, size_t> init;
  Step<void, void*> free;
  Step<TfLiteStatus, TfLiteOpaqueNode*> prepare;
  Step<TfLiteStatus, TfLiteOpaqueNode*> invoke;
};

namespace heddle::tflite {

class OperatorRegistry {
 public:
  using Resolver = std::function<std::optional<TfLiteRegistration>(const OperatorInfo& op)>;

  static TfLiteRegistration registrationOf(const TfLiteOperator* op) {
    return {.builtin_code = op->code,
            .custom_name = op->name,
            .version = op->version,
            .registration_external = const_cast<TfLiteOperator*>(op)};
  }

  /// `name` counts only for kTfLiteBuiltinCustom. A later registration hides an earlier one.
  void add(int code, const char* name, const TfLiteRegistration& registration, int minVersion,
           int maxVersion) {
    added_.insert(added_.begin(), {code, name ? name : "", minVersion, maxVersion, registration});
  }

  /// From now on only `resolver` is asked.
  void setResolver(Resolver resolver) { resolver_ = std::move(resolver); }

  std::optional<TfLiteRegistration> find(const OperatorInfo& op) const {
    const bool custom = op.code == kTfLiteBuiltinCustom;
    if (resolver_) {
      const std::optional<TfLiteRegistration> found = resolver_(op);
      // A built-in with no code of its own stands for Heddle's.
      return found && (custom || found->invoke || found->registration_external) ? found
                                                                                : std::nullopt;
    }
    for (const Added& added : added_) {
      if (added.code == op.code && (!custom || added.name == op.name) &&
          added.minVersion <= op.version && op.version <= added.maxVersion) {
        return added.registration;
      }
    }
    return std::nullopt;
  }

 private:
  struct Added {
    int code;
    std::string name;
    int minVersion;
    int maxVersion;
    TfLiteRegistration registration;
  };

  std::vector<Added> added_;
  Resolver resolver_;
};

}  // namespace heddle::tflite
