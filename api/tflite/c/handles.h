// What the C API's handles point to, and how failures leave it.
#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "api/tflite/interpreter.h"
#include "tensorflow/lite/c/c_api_experimental.h"
#include "tensorflow/lite/profiling/telemetry/c/profiler.h"

namespace heddle::tflite {

/// Where a handle's errors go: to the program's function, or else to standard error.
struct Reporter {
  HeddleErrorReporter function = nullptr;
  void* userData = nullptr;

  void error(std::string_view message) const noexcept;

  /// Runs `work`, which returns a Status, and lets neither its failure nor an exception go unheard.
  template <typename Work>
  TfLiteStatus run(const Work& work) const noexcept {
    try {
      const Status status = work();
      if (status.ok()) [[likely]] {
        return kTfLiteOk;
      }
      error(status.message());
      return status.code() == StatusCode::kCancelled ? kTfLiteCancelled : kTfLiteError;
    } catch (const std::bad_alloc&) {
      error("out of memory");
    } catch (const std::exception& exception) {
      error(exception.what());
    }
    return kTfLiteError;
  }
};

}  // namespace heddle::tflite

struct TfLiteModel {
  std::shared_ptr<heddle::loader::Model> model;
  /// Tensors that a graph built in code has not described, which a file has no way to say.
  std::vector<int> blankTensors;
};

struct TfLiteInterpreterOptions {
  heddle::loader::Options::Settings settings;
  int threads = 1;
  heddle::tflite::OperatorRegistry operators;
  std::vector<TfLiteDelegate*> delegates;
  heddle::tflite::Reporter reporter;
  TfLiteTelemetryProfilerStruct* telemetry = nullptr;
  bool cancellable = false;
  bool preserveAllTensors = false;
  bool fallsBack = false;
};

struct TfLiteInterpreter {
  using Entry = heddle::tflite::Interpreter::Entry;

  std::unique_ptr<heddle::tflite::Interpreter> impl;
  Entry* main = nullptr;
  heddle::tflite::Reporter reporter;
  TfLiteTelemetryProfilerStruct* telemetry = nullptr;
  bool cancellable = false;
  std::shared_ptr<TfLiteTelemetryInterpreterSettings> telemetrySettings;
  std::set<TfLiteTensor*> tensorsWithHandles;
  bool allowsStaleOutputs = false;
  bool fallsBack = false;

  ~TfLiteInterpreter();

  TfLiteStatus resize(Entry& entry, int tensor, const int* dims, int rank, bool strict) const;
  TfLiteStatus place(Entry& entry, int tensor, const TfLiteCustomAllocation* allocation,
                     int64_t flags) const;
  TfLiteStatus allocate(Entry& entry) const;
  TfLiteStatus invoke(Entry& entry) const {
    const TfLiteStatus status = reporter.run([&] {
      return tensorsWithHandles.empty() ? impl->invoke(entry) : invokeWithHandles(entry);
    });
    return announce("Invoke", status == kTfLiteError && fallsBack ? fallBack(entry) : status);
  }
  /// Invokes again with no delegate.
  TfLiteStatus fallBack(Entry& entry) const;
  heddle::Status invokeWithHandles(Entry& entry) const;

  /// Reports the settings, and from then on each kernel.
  heddle::Status connectTelemetry();
  /// Tells the telemetry profiler how a call ended.
  TfLiteStatus announce(const char* event, TfLiteStatus status) const {
    if (telemetry && telemetry->ReportTelemetryEvent) [[unlikely]] {
      telemetry->ReportTelemetryEvent(telemetry, event, uint64_t{kTelemetrySource} << 32 | status);
    }
    return status;
  }

  /// Stands for the interpreter, as opposed to a delegate.
  static constexpr uint32_t kTelemetrySource = 1;
};
