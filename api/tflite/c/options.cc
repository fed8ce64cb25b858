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
Found ask(CustomFinder<Registration> find, void* userData, const char* name, int version) {
  const Registration* found = find ? find(userData, name, version) : nullptr;
  if (!found) return std::nullopt;
  TfLiteRegistration registration{};
  std::memcpy(&registration, found, sizeof(Registration));
  return registration;
}

Found ask(CustomFinder<TfLiteOperator> find, void* userData, const char* name, int version) {
  const TfLiteOperator* op = find ? find(userData, name, version) : nullptr;
  if (!op || !(op->init || op->free || op->prepare || op->invoke)) return std::nullopt;
  return OperatorRegistry::registrationOf(op);
}

template <typename Change>
void change(TfLiteInterpreterOptions* options, const Change& apply) {
  options->reporter.run([&] {
    apply();
    return heddle::Status();
  });
}

template <typename First>
void setResolver(TfLiteInterpreterOptions* options, void* userData, CustomFinder<First> first,
                 CustomFinder<TfLiteRegistration> second = nullptr) {
  change(options, [&] {
    if (!first && !second) return options->operators.setResolver(nullptr);
    options->operators.setResolver([=](const char* name, int version) {
      const Found found = ask(first, userData, name, version);
      return found ? found : ask(second, userData, name, version);
    });
  });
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

// Off Android, LiteRT's NNAPI delegate takes no operator either. With no delegate that can fail at
// run time, there is nothing to fall back from.
void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions*, bool) {}
void TfLiteInterpreterOptionsSetEnableDelegateFallback(TfLiteInterpreterOptions*, bool) {}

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
                                           BuiltinFinder<TfLiteRegistration>,
                                           CustomFinder<TfLiteRegistration> find, void* user_data) {
  setResolver(options, user_data, find);
}

void TfLiteInterpreterOptionsSetOpResolverV1(TfLiteInterpreterOptions* options,
                                             BuiltinFinder<TfLiteRegistration_V1>,
                                             CustomFinder<TfLiteRegistration_V1> find,
                                             void* user_data) {
  setResolver(options, user_data, find);
}

void TfLiteInterpreterOptionsSetOpResolverV2(TfLiteInterpreterOptions* options,
                                             BuiltinFinder<TfLiteRegistration_V2>,
                                             CustomFinder<TfLiteRegistration_V2> find,
                                             void* user_data) {
  setResolver(options, user_data, find);
}

void TfLiteInterpreterOptionsSetOpResolverV3(TfLiteInterpreterOptions* options,
                                             BuiltinFinder<TfLiteRegistration_V3>,
                                             CustomFinder<TfLiteRegistration_V3> find,
                                             void* user_data) {
  setResolver(options, user_data, find);
}

void TfLiteInterpreterOptionsSetOpResolverExternal(TfLiteInterpreterOptions* options,
                                                   BuiltinFinder<TfLiteOperator, int>,
                                                   CustomFinder<TfLiteOperator> find,
                                                   void* user_data) {
  setResolver(options, user_data, find);
}

void TfLiteInterpreterOptionsSetOpResolverExternalWithFallback(
    TfLiteInterpreterOptions* options, BuiltinFinder<TfLiteOperator, int>,
    CustomFinder<TfLiteOperator> find, BuiltinFinder<TfLiteRegistration>,
    CustomFinder<TfLiteRegistration> fallback, void* user_data) {
  setResolver(options, user_data, find, fallback);
}
