// Where the C++ classes send their errors.
#pragma once

#include <cstdarg>
#include <cstdio>

#define TF_LITE_REPORT_ERROR(reporter, ...) \
  (static_cast<::tflite::ErrorReporter*>(reporter)->Report(__VA_ARGS__))

namespace tflite {

class ErrorReporter {
 public:
  virtual ~ErrorReporter() = default;
  virtual int Report(const char* format, va_list args) = 0;

  int Report(const char* format, ...) {
    va_list args;
    va_start(args, format);
    const int length = Report(format, args);
    va_end(args);
    return length;
  }

  /// In the form that the C API takes.
  static void Forward(void* self, const char* format, va_list args) {
    static_cast<ErrorReporter*>(self)->Report(format, args);
  }
};

class StderrReporter : public ErrorReporter {
 public:
  using ErrorReporter::Report;
  int Report(const char* format, va_list args) override {
    std::fputs("heddle: error: ", stderr);
    const int length = std::vfprintf(stderr, format, args);
    std::fputc('\n', stderr);
    return length;
  }
};

inline ErrorReporter* DefaultErrorReporter() {
  static auto* const kReporter = new StderrReporter;
  return kReporter;
}

}  // namespace tflite
