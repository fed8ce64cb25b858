// The C API's versions, error reporting and models.
#include <cstdio>

#include "api/tflite/c/handles.h"
#include "heddle/tflite.h"

namespace heddle::tflite {
namespace {

void deliver(const Reporter& reporter, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  reporter.function(reporter.userData, format, arguments);
  va_end(arguments);
}

template <typename Open>
TfLiteModel* createModel(const Reporter& reporter, const Open& open) {
  TfLiteModel* handle = nullptr;
  reporter.run([&]() -> Status {
    HEDDLE_ASSIGN(const bool allowModule, loader::modulesAllowed());
    HEDDLE_ASSIGN(std::shared_ptr<loader::Model> model, open(allowModule));
    handle = new TfLiteModel{std::move(model)};
    return {};
  });
  return handle;
}

}  // namespace

void Reporter::error(std::string_view message) const noexcept {
  const int length = message.size();
  const char* text = message.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): bounded.
  if (function) return deliver(*this, "%.*s", length, text);
  std::fprintf(stderr, "heddle: error: %.*s\n", length, text);
}

}  // namespace heddle::tflite

using heddle::loader::Model;
using heddle::tflite::createModel;
using ModelResult = heddle::Result<std::shared_ptr<Model>>;

const char* HeddleVersion() { return HEDDLE_VERSION; }
const char* TfLiteVersion() { return "2.19.0"; }
const char* TfLiteExtensionApisVersion() { return TfLiteVersion(); }
int TfLiteSchemaVersion() { return 3; }

TfLiteModel* TfLiteModelCreate(const void* data, size_t size) {
  return TfLiteModelCreateWithErrorReporter(data, size, nullptr, nullptr);
}

TfLiteModel* TfLiteModelCreateWithErrorReporter(const void* data, size_t size,
                                                HeddleErrorReporter reporter, void* user_data) {
  return createModel({reporter, user_data}, [&](bool allowModule) -> ModelResult {
    if (!data) return heddle::invalidArgument("the model's data is null");
    return Model::borrow({static_cast<const std::byte*>(data), size}, allowModule);
  });
}

TfLiteModel* TfLiteModelCreateFromFile(const char* path) {
  return TfLiteModelCreateFromFileWithErrorReporter(path, nullptr, nullptr);
}

TfLiteModel* TfLiteModelCreateFromFileWithErrorReporter(const char* path,
                                                        HeddleErrorReporter reporter,
                                                        void* user_data) {
  return createModel({reporter, user_data}, [&](bool allowModule) -> ModelResult {
    if (!path) return heddle::invalidArgument("the model's path is null");
    return Model::open(path, allowModule);
  });
}

void TfLiteModelDelete(TfLiteModel* model) { delete model; }
