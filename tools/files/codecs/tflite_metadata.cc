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

}  // namespace

Result<InputMetadata> decodeInputMetadata(Bytes bytes, size_t subgraph, size_t input) {
  // Inside a model, the bytes may lie at any address.
  const std::vector<std::byte> aligned(bytes.begin(), bytes.end());
  const auto* model = fields::verified<metadata::ModelMetadata>(aligned);
  if (model == nullptr) return failure(StatusCode::kDataLoss, "the model's metadata is damaged");
  const auto* graph = itemAt(model->subgraphs(), subgraph);
  const auto* tensor = graph != nullptr ? itemAt(graph->inputs(), input) : nullptr;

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

}  // namespace heddle::files
