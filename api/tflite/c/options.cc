// The C API's interpreter options.
#include <algorithm>
#include <cstring>

#include "api/tflite/c/handles.h"
#include "heddle/tflite.h"

using heddle::tflite::OperatorRegistry;

namespace {

using Found = std::optional<TfLiteRegistration>;

template <typename T>
using CustomFinder = const T* (*)(void*, const char*, int);
template <typename T, typename Code = TfLiteBuiltinOperator>
using BuiltinFinder = const T* (*)(void*, Code, int);

/// Each version of a registration is a prefix of the next.
template <typename Registration>
Found widen(const Registration* found) {
  if (!found) return std::nullopt;
  TfLiteRegistration registration{};
  std::memcpy(&registration, found, sizeof(Registration));
  return registration;
}

Found widen(const TfLiteOperator* op) {
  if (!op || !(op->init || op->free || op->prepare || op->invoke)) return std::nullopt;
  return OperatorRegistry::registrationOf(op);
}

template <typename T, typename Code>
OperatorRegistry::Resolver resolverOf(BuiltinFinder<T, Code> builtin, CustomFinder<T> custom,
                                      void* userData) {
  if (!builtin && !custom) return nullptr;
  return [=](const heddle::OperatorInfo& op) {
    if (op.code == kTfLiteBuiltinCustom) {
      return widen(custom ? custom(userData, op.name.c_str(), op.version) : nullptr);
    }
    return widen(builtin ? builtin(userData, static_cast<Code>(op.code), op.version) : nullptr);
  };
}

template <typename Change>
void change(TfLiteInterpreterOptions* options, const Change& apply) {
  options->reporter.run([&] {
    apply();
    return heddle::Status();
  });
}

template <typename T, typename Code>
void setResolver(TfLiteInterpreterOptions* options, BuiltinFinder<T, Code> builtin,
                 CustomFinder<T> custom, void* userData) {
  change(options, [&] { options->operators.setResolver(resolverOf(builtin, custom, userData)); });
}

}  // namespace

TfLiteInterpreterOptions* TfLiteInterpreterOptionsCreate() {
  return new (std::nothrow) TfLiteInterpreterOptions;
}

TfLiteInterpreterOptions* TfLiteInterpreterOptionsCopy(const TfLiteInterpreterOptions* options) {
  TfLiteInterpreterOptions* copy = nullptr;
  options->reporter.run([&] {
    copy = new TfLiteInterpreterOptions(*options);
    return heddle::Status();
  });
  return copy;
}

void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions* options) { delete options; }

TfLiteStatus HeddleInterpreterOptionsSet(TfLiteInterpreterOptions* options, const char* name,
                                         const char* value) {
  return options->reporter.run([&]() -> heddle::Status {
    if (!name || !value) return heddle::invalidArgument("an option's name or value is null");
    HEDDLE_TRY(heddle::loader::Options().set(name, value));
    options->settings.emplace_back(name, value);
    return {};
  });
}

void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions* options, int32_t threads) {
  options->threads = std::max(threads, 1);
}

void TfLiteInterpreterOptionsAddDelegate(TfLiteInterpreterOptions* options,
                                         TfLiteOpaqueDelegate* delegate) {
  change(options, [&] { options->delegates.push_back(delegate); });
}

void TfLiteInterpreterOptionsSetErrorReporter(TfLiteInterpreterOptions* options,
                                              HeddleErrorReporter reporter, void* user_data) {
  options->reporter = {reporter, user_data};
}

TfLiteStatus TfLiteInterpreterOptionsEnableCancellation(TfLiteInterpreterOptions* options,
                                                        bool enable) {
  options->cancellable = enable;
  return kTfLiteOk;
}

void TfLiteInterpreterOptionsSetTelemetryProfiler(TfLiteInterpreterOptions* options,
                                                  TfLiteTelemetryProfilerStruct* profiler) {
  options->telemetry = profiler;
}

// Off Android, LiteRT's NNAPI delegate takes no operator either.
void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions*, bool) {}

void TfLiteInterpreterOptionsSetEnableDelegateFallback(TfLiteInterpreterOptions* options,
                                                       bool enable) {
  options->fallsBack = enable;
}

void TfLiteInterpreterOptionsAddOperator(TfLiteInterpreterOptions* options, TfLiteOperator* op) {
  if (!op) return;
  const TfLiteRegistration registration = OperatorRegistry::registrationOf(op);
  const int code = op->name ? kTfLiteBuiltinCustom : op->code;
  change(options,
         [&] { options->operators.add(code, op->name, registration, op->version, op->version); });
}

void TfLiteInterpreterOptionsAddCustomOp(TfLiteInterpreterOptions* options, const char* name,
                                         const TfLiteRegistration* registration,
                                         int32_t min_version, int32_t max_version) {
  if (!registration) return;
  change(options, [&] {
    options->operators.add(kTfLiteBuiltinCustom, name, *registration, min_version, max_version);
  });
}

void TfLiteInterpreterOptionsAddBuiltinOp(TfLiteInterpreterOptions* options,
                                          TfLiteBuiltinOperator op,
                                          const TfLiteRegistration* registration,
                                          int32_t min_version, int32_t max_version) {
  if (!registration) return;
  change(options,
         [&] { options->operators.add(op, nullptr, *registration, min_version, max_version); });
}

void TfLiteInterpreterOptionsSetOpResolver(TfLiteInterpreterOptions* options,
                                           BuiltinFinder<TfLiteRegistration> builtin,
                                           CustomFinder<TfLiteRegistration> find, void* user_data) {
  setResolver(options, builtin, find, user_data);
}

void TfLiteInterpreterOptionsSetOpResolverV1(TfLiteInterpreterOptions* options,
                                             BuiltinFinder<TfLiteRegistration_V1> builtin,
                                             CustomFinder<TfLiteRegistration_V1> find,
                                             void* user_data) {
  setResolver(options, builtin, find, user_data);
}

void TfLiteInterpreterOptionsSetOpResolverV2(TfLiteInterpreterOptions* options,
                                             BuiltinFinder<TfLiteRegistration_V2> builtin,
                                             CustomFinder<TfLiteRegistration_V2> find,
                                             void* user_data) {
  setResolver(options, builtin, find, user_data);
}

void TfLiteInterpreterOptionsSetOpResolverV3(TfLiteInterpreterOptions* options,
                                             BuiltinFinder<TfLiteRegistration_V3> builtin,
                                             CustomFinder<TfLiteRegistration_V3> find,
                                             void* user_data) {
  setResolver(options, builtin, find, user_data);
}

void TfLiteInterpreterOptionsSetOpResolverExternal(TfLiteInterpreterOptions* options,
                                                   BuiltinFinder<TfLiteOperator, int> builtin,
                                                   CustomFinder<TfLiteOperator> find,
                                                   void* user_data) {
  setResolver(options, builtin, find, user_data);
}

void TfLiteInterpreterOptionsSetOpResolverExternalWithFallback(
    TfLiteInterpreterOptions* options, BuiltinFinder<TfLiteOperator, int> builtin,
    CustomFinder<TfLiteOperator> find, BuiltinFinder<TfLiteRegistration> builtin_fallback,
    CustomFinder<TfLiteRegistration> fallback, void* user_data) {
  change(options, [&] {
    const auto first = resolverOf(builtin, find, user_data);
    const auto second = resolverOf(builtin_fallback, fallback, user_data);
    if (!first || !second) return options->operators.setResolver(first ? first : second);
    options->operators.setResolver([=](const heddle::OperatorInfo& op) {
      const Found found = first(op);
      return found ? found : second(op);
    });
  });
}
