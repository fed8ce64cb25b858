#include "compiler/driver/importers.h"

#include <algorithm>
#include <array>

#include "compiler/onnx/importer.h"
#include "compiler/tflite/importer.h"
#include "core/litertlm/container.h"
#include "core/onnx/file.h"

namespace heddle {

std::span<const Importer> importers() {
  static constexpr auto kImporters = std::to_array<Importer>({
      {"onnx", onnx::looksLikeOnnx, onnx::importOnnx, onnx::describeOperators},
      {"tflite", litertlm::holdsGraph, import::importTflite, import::describeOperators},
  });
  return kImporters;
}

const Importer& importerFor(Bytes file) {
  const std::span<const Importer> all = importers();
  const auto found =
      std::ranges::find_if(all, [&](const auto& row) { return row.recognizes(file); });
  return found != all.end() ? *found : all.back();
}

}  // namespace heddle
