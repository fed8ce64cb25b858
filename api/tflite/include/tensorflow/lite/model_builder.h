// A model that has been opened. Heddle verifies every one.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "heddle/tflite.h"
#include "tensorflow/lite/error_reporter.h"

namespace tflite {

/// A program's own check of a model's bytes.
class TfLiteVerifier {
 public:
  virtual ~TfLiteVerifier() = default;
  virtual bool Verify(const char* data, int length, ErrorReporter* reporter) = 0;
};

/// A model's bytes.
class Allocation {
 public:
  explicit Allocation(const TfLiteModel* model) { base_ = HeddleModelGetData(model, &bytes_); }
  const void* base() const { return base_; }
  size_t bytes() const { return bytes_; }
  bool valid() const { return true; }

 private:
  const void* base_;
  size_t bytes_ = 0;
};

/// Each function that builds one gives null after reporting why it cannot.
class FlatBufferModel {
 public:
  using Ptr = std::unique_ptr<FlatBufferModel>;

  static Ptr BuildFromFile(const char* path, ErrorReporter* reporter = nullptr) {
    return VerifyAndBuildFromFile(path, nullptr, reporter);
  }
  static Ptr VerifyAndBuildFromFile(const char* path, TfLiteVerifier* verifier = nullptr,
                                    ErrorReporter* reporter = nullptr) {
    if (!reporter) reporter = DefaultErrorReporter();
    return Adopt(TfLiteModelCreateFromFileWithErrorReporter(path, ErrorReporter::Forward, reporter),
                 verifier, reporter);
  }

  /// `data` must outlive the model and its interpreters.
  static Ptr BuildFromBuffer(const char* data, size_t size, ErrorReporter* reporter = nullptr) {
    return VerifyAndBuildFromBuffer(data, size, nullptr, reporter);
  }
  static Ptr VerifyAndBuildFromBuffer(const char* data, size_t size,
                                      TfLiteVerifier* verifier = nullptr,
                                      ErrorReporter* reporter = nullptr) {
    if (!reporter) reporter = DefaultErrorReporter();
    return Adopt(TfLiteModelCreateWithErrorReporter(data, size, ErrorReporter::Forward, reporter),
                 verifier, reporter);
  }

  FlatBufferModel(const FlatBufferModel&) = delete;
  ~FlatBufferModel() { TfLiteModelDelete(handle_); }

  bool initialized() const { return true; }
  bool CheckModelIdentifier() const { return true; }
  ErrorReporter* error_reporter() const { return reporter_; }
  const Allocation* allocation() const { return &allocation_; }
  const TfLiteModel* handle() const { return handle_; }

  std::map<std::string, std::string> ReadAllMetadata() const {
    using Entries = std::map<std::string, std::string>;
    Entries entries;
    const auto add = [](void* to, const char* name, const char* data, size_t size) {
      (*static_cast<Entries*>(to))[name].assign(data, size);
    };
    HeddleModelVisitMetadata(handle_, add, &entries);
    return entries;
  }
  std::string GetMinimumRuntime() const {
    const std::string padded = ReadAllMetadata()["min_runtime_version"];
    return padded.substr(0, padded.find('\0'));
  }

 private:
  FlatBufferModel(TfLiteModel* handle, ErrorReporter* reporter)
      : handle_(handle), reporter_(reporter), allocation_(handle) {}

  static Ptr Adopt(TfLiteModel* handle, TfLiteVerifier* verifier, ErrorReporter* reporter) {
    Ptr model(handle ? new FlatBufferModel(handle, reporter) : nullptr);
    if (!model || !verifier) return model;
    const Allocation& bytes = model->allocation_;
    const bool ok = verifier->Verify(static_cast<const char*>(bytes.base()),
                                     static_cast<int>(bytes.bytes()), reporter);
    return ok ? std::move(model) : nullptr;
  }

  TfLiteModel* handle_;
  ErrorReporter* reporter_;
  Allocation allocation_;
};

}  // namespace tflite
