// Resolvers. Heddle compiles its own operators, so one of those is a registration with no
// functions.
#pragma once

#include <array>
#include <map>
#include <string>
#include <utility>

#include "tensorflow/lite/c/common.h"
#include "tensorflow/lite/schema/schema_generated.h"

/// Shows Python that a library's registerers expect this MutableOpResolver, and not LiteRT's. The
/// number changes with the layout of the class.
extern "C" [[gnu::used, gnu::visibility("default")]] inline void HeddleOpResolverLayout1() {}

namespace tflite {

class OpResolver {
 public:
  virtual ~OpResolver() = default;
  virtual const TfLiteRegistration* FindOp(BuiltinOperator op, int version) const = 0;
  virtual const TfLiteRegistration* FindOp(const char* op, int version) const = 0;
  /// Whether to turn on Heddle's `exact` option.
  virtual bool WantsReferenceResults() const { return false; }
};

class MutableOpResolver : public OpResolver {
 public:
  const TfLiteRegistration* FindOp(BuiltinOperator op, int version) const override {
    const auto found = builtins_.find({op, version});
    return found == builtins_.end() ? nullptr : &found->second;
  }
  const TfLiteRegistration* FindOp(const char* op, int version) const override {
    const auto found = customs_.find({op, version});
    return found == customs_.end() ? nullptr : &found->second;
  }

  void AddBuiltin(BuiltinOperator op, const TfLiteRegistration* registration, int version = 1) {
    if (!registration) return;
    TfLiteRegistration& added = builtins_[{op, version}] = *registration;
    added.builtin_code = op;
    added.custom_name = nullptr;
    added.version = version;
  }
  void AddBuiltin(BuiltinOperator op, const TfLiteRegistration* registration, int first, int last) {
    for (int version = first; version <= last; ++version) AddBuiltin(op, registration, version);
  }

  void AddCustom(const char* name, const TfLiteRegistration* registration, int version = 1) {
    TfLiteRegistration& added = customs_[{name, version}] = *registration;
    added.builtin_code = BuiltinOperator_CUSTOM;
    added.custom_name = name;
    added.version = version;
  }
  void AddCustom(const char* name, const TfLiteRegistration* registration, int first, int last) {
    for (int version = first; version <= last; ++version) AddCustom(name, registration, version);
  }

  void AddAll(const MutableOpResolver& other) {
    for (const auto& entry : other.builtins_) builtins_[entry.first] = entry.second;
    for (const auto& entry : other.customs_) customs_[entry.first] = entry.second;
  }

 private:
  std::map<std::pair<BuiltinOperator, int>, TfLiteRegistration> builtins_;
  std::map<std::pair<std::string, int>, TfLiteRegistration> customs_;
};

namespace ops::builtin {

inline TfLiteRegistration* Registration(BuiltinOperator op) {
  static auto all = [] {
    std::array<TfLiteRegistration, BuiltinOperator_END> registrations{};
    for (int code = 0; code < BuiltinOperator_END; ++code) {
      registrations[code].builtin_code = code;
      registrations[code].version = 1;
    }
    return registrations;
  }();
  return op >= BuiltinOperator_MIN && op <= BuiltinOperator_MAX ? &all[op] : nullptr;
}

#define HEDDLE_REGISTER(name) \
  inline TfLiteRegistration* Register_##name() { return Registration(BuiltinOperator_##name); }
HEDDLE_BUILTIN_OPERATORS(HEDDLE_REGISTER)
#undef HEDDLE_REGISTER

class BuiltinOpResolver : public MutableOpResolver {
 public:
  using MutableOpResolver::FindOp;
  const TfLiteRegistration* FindOp(BuiltinOperator op, int version) const override {
    const TfLiteRegistration* added = MutableOpResolver::FindOp(op, version);
    return added ? added : Registration(op);
  }
};

class BuiltinOpResolverWithXNNPACK : public BuiltinOpResolver {};
class BuiltinOpResolverWithoutDefaultDelegates : public BuiltinOpResolver {};

class BuiltinRefOpResolver : public BuiltinOpResolver {
 public:
  bool WantsReferenceResults() const override { return true; }
};

}  // namespace ops::builtin

namespace ops::custom {

inline TfLiteRegistration* Register_AUDIO_SPECTROGRAM() { return builtin::Register_CUSTOM(); }
inline TfLiteRegistration* Register_DETECTION_POSTPROCESS() { return builtin::Register_CUSTOM(); }
inline TfLiteRegistration* Register_MFCC() { return builtin::Register_CUSTOM(); }

}  // namespace ops::custom
}  // namespace tflite
