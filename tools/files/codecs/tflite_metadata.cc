#include "tools/files/codecs/tflite_metadata.h"

#include <algorithm>

#include "core/base/flatbuffer_fields.h"
#include "tools/files/codecs/tflite_metadata_generated.h"

namespace heddle::files {
namespace {

template <typename Table>
const Table* itemAt(const flatbuffers::Vector<flatbuffers::Offset<Table>>* tables, size_t index) {
  return tables != nullptr && index < tables->size() ? tables->Get(index) : nullptr;
}

std::vector<double> doublesOf(const flatbuffers::Vector<float>* values) {
  const std::vector<float> floats = fields::get(values);
  return {floats.begin(), floats.end()};
}

using Ports = const flatbuffers::Vector<flatbuffers::Offset<metadata::TensorMetadata>>*;

/// Null if the tensor is not described. `aligned` receives the bytes, which inside a model may lie
/// at any address.
Result<const metadata::TensorMetadata*> findTensor(Bytes bytes, std::vector<std::byte>& aligned,
                                                   size_t subgraph,
                                                   Ports (metadata::SubgraphMetadata::*side)()
                                                       const,
                                                   size_t position) {
  aligned.assign(bytes.begin(), bytes.end());
  const auto* model = fields::verified<metadata::ModelMetadata>(aligned);
  if (model == nullptr) return failure(StatusCode::kDataLoss, "the model's metadata is damaged");
  const auto* graph = itemAt(model->subgraphs(), subgraph);
  return graph != nullptr ? itemAt((graph->*side)(), position) : nullptr;
}

std::optional<BoxFormat> formatOf(const metadata::BoundingBoxProperties& box) {
  if (box.type() < BoxFormat::kBoundaries || box.type() > BoxFormat::kCentre) return std::nullopt;
  BoxFormat format = {.kind = static_cast<BoxFormat::Kind>(box.type()),
                      .isInPixels = box.coordinate_type() != 0};
  const std::vector<uint32_t> order = fields::get(box.index());
  if (order.empty()) return format;
  if (!std::ranges::is_permutation(order, format.places)) return std::nullopt;
  std::ranges::copy(order, format.places.begin());
  return format;
}

}  // namespace

Result<InputMetadata> decodeInputMetadata(Bytes bytes, size_t subgraph, size_t input) {
  std::vector<std::byte> aligned;
  HEDDLE_ASSIGN(const auto* tensor,
                findTensor(bytes, aligned, subgraph, &metadata::SubgraphMetadata::inputs, input));
  InputMetadata found;
  if (tensor == nullptr) return found;
  const auto* content = tensor->content();
  if (const auto* audio = content ? content->properties_as_AudioProperties() : nullptr) {
    found.sampleRate = audio->sample_rate();
    found.audioChannels = std::max(audio->channels(), 1U);
  }
  for (size_t i = 0; const auto* unit = itemAt(tensor->process_units(), i); ++i) {
    if (const auto* normalization = unit->options_as_NormalizationOptions()) {
      found.mean = doublesOf(normalization->mean());
      found.scale = doublesOf(normalization->std());
    }
  }
  return found;
}

Result<OutputMetadata> decodeOutputMetadata(Bytes bytes, size_t subgraph, size_t output) {
  std::vector<std::byte> aligned;
  HEDDLE_ASSIGN(const auto* tensor,
                findTensor(bytes, aligned, subgraph, &metadata::SubgraphMetadata::outputs, output));
  OutputMetadata found;
  if (tensor == nullptr) return found;
  found.name = flatbuffers::GetString(tensor->name());
  const auto* content = tensor->content();
  if (const auto* box = content ? content->properties_as_BoundingBoxProperties() : nullptr) {
    found.boxes = formatOf(*box);
  }
  for (size_t i = 0; const auto* unit = itemAt(tensor->process_units(), i); ++i) {
    if (const auto* least = unit->options_as_ScoreThresholdingOptions())
      found.threshold = least->threshold();
  }
  // Any after the first are translations.
  for (size_t i = 0; const auto* file = itemAt(tensor->files(), i); ++i) {
    const bool isLabels = file->type() == metadata::FileType::AxisLabels ||
                          file->type() == metadata::FileType::ValueLabels;
    if (isLabels && found.labelFile.empty()) found.labelFile = flatbuffers::GetString(file->name());
  }
  return found;
}

}  // namespace heddle::files
