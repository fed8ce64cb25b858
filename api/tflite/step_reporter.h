// Passes the runtime's timings on, with the names that the module has for its steps.
#pragma once

#include <fmt/format.h>

#include <vector>

#include "api/loader/trace.h"
#include "api/tflite/interpreter.h"

namespace heddle::tflite {

class StepReporter final : public runtime::Profiler {
 public:
  /// `trace` may be null and `listener` empty.
  StepReporter(std::vector<StepInfo> steps, loader::Trace* trace, StepListener listener)
      : steps_(std::move(steps)), trace_(trace), listener_(std::move(listener)) {}

  void onStep(uint32_t step, int64_t start, int64_t end) override {
    if (step >= steps_.size()) return;
    if (listener_) listener_(step, steps_[step], start, end);
    record("kernel", step, start, end);
  }

  void onShare(uint32_t step, int, int64_t start, int64_t end) override {
    if (step < steps_.size()) record("share", step, start, end);
  }

 private:
  void record(std::string_view category, uint32_t step, int64_t start, int64_t end) {
    if (!trace_) return;
    const StepInfo& info = steps_[step];
    trace_->add({category, info.name, fmt::to_string(fmt::join(info.operators, ", ")), start, end});
  }

  std::vector<StepInfo> steps_;
  loader::Trace* trace_;
  StepListener listener_;
};

}  // namespace heddle::tflite
