#include "api/loader/formats.h"

#include <algorithm>
#include <array>

#include "core/litertlm/container.h"
#include "core/onnx/file.h"
#include "core/onnx/header.h"

namespace heddle::loader {

std::span<const ModelFormat> modelFormats() {
  static constexpr auto kFormats = std::to_array<ModelFormat>({
      {".tflite", tflite::looksLikeTflite, litertlm::describeGraph, tflite::weightFilesOf,
       litertlm::mapAsContainer},
      {".onnx", onnx::looksLikeOnnx, onnx::describe, onnx::weightFilesOf, litertlm::mapAsContainer},
      {".litertlm", litertlm::looksLikeContainer, litertlm::describeGraph},
  });
  return kFormats;
}

const ModelFormat& formatOf(Bytes file) {
  const std::span<const ModelFormat> all = modelFormats();
  const auto found =
      std::ranges::find_if(all, [&](const auto& row) { return row.recognizes(file); });
  return found != all.end() ? *found : all.front();
}

}  // namespace heddle::loader
