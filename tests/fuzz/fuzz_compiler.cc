// Takes a .tflite or .onnx file through the whole compiler. Anything but a module that loads, or an
// error about the model, is a finding.

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "compiler/driver/compilation.h"
#include "core/onnx/file.h"
#include "core/tflite/model.h"
#include "runtime/module/module.h"

namespace heddle {
namespace {

/// Folding a huge constant is slow, not wrong, and would leave no time for other inputs.
bool isSmall(const tflite::Model& model) {
  constexpr int64_t kMostBytes = 1 << 20;
  for (const tflite::Subgraph& subgraph : model.subgraphs) {
    for (const tflite::Tensor& tensor : subgraph.tensors) {
      // Reducing away an empty dimension leaves all the others.
      auto shape = tensor.shape;
      std::ranges::replace(shape, 0, 1);
      const Result<int64_t> bytes = byteSize(ElementType::kInt8, shape);
      if (bytes.ok() && *bytes > kMostBytes) return false;
    }
  }
  return true;
}

Status compileAndLoad(const MappedFile& file) {
  static const auto device = *runtime::DriverRegistry().open("cpu");
  HEDDLE_ASSIGN(const Descriptor output, Descriptor::inMemory("module"));
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  loadDialects(context);
  Compilation compilation({.exact = file.bytes().size() % 8 == 0});
  const Status compiled =
      compilation.compile(context, SourceKind::kModel, "model", file.bytes(), output.get());
  if (!compiled.ok()) return compiled.code() == StatusCode::kInternal ? compiled : Status();
  HEDDLE_ASSIGN(MappedFile module, MappedFile::map(output.get()));
  return runtime::Module::load(device, std::move(module)).status();
}

}  // namespace
}  // namespace heddle

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace heddle;
  const Bytes bytes = std::as_bytes(std::span(data, size));
  const Result<tflite::Model> model = tflite::Model::read(bytes);
  if (!onnx::looksLikeOnnx(bytes) && (!model.ok() || !isSmall(*model))) return 0;
  if (const Status status = compileAndLoad(*MappedFile::copyOf(bytes)); !status.ok()) {
    fmt::print(stderr, "finding: {}\n", status.message());
    std::abort();
  }
  return 0;
}
