// What the C API tells a telemetry profiler.
#include <deque>

#include "api/tflite/c/handles.h"

struct TfLiteTelemetrySubgraphInfo {
  std::vector<TfLiteQuantization> quantizations;
};

struct TfLiteTelemetryInterpreterSettings {
  explicit TfLiteTelemetryInterpreterSettings(const heddle::loader::Model& model)
      : subgraphs(model.subgraphs().size()) {
    for (size_t i = 0; i < subgraphs.size(); ++i) {
      for (const TfLiteTensor& tensor : owners.emplace_back(model, i).all()) {
        subgraphs[i].quantizations.push_back(tensor.quantization);
      }
    }
  }

  std::deque<heddle::tflite::TensorTable> owners;
  std::vector<TfLiteTelemetrySubgraphInfo> subgraphs;
};

using Settings = TfLiteTelemetryInterpreterSettings;
using Subgraph = TfLiteTelemetrySubgraphInfo;
using Conversion = TfLiteTelemetryConversionMetadata;

heddle::Status TfLiteInterpreter::connectTelemetry() {
  if (telemetry && telemetry->ReportSettings) {
    telemetrySettings = std::make_shared<Settings>(impl->model());
    const TfLiteTelemetrySettings settings{kTelemetrySource, telemetrySettings.get()};
    telemetry->ReportSettings(telemetry, "InterpreterBuilder::operator()", &settings);
  }
  if (!telemetry || !telemetry->ReportOpInvokeEvent) return {};
  return impl->setStepListener([this](uint32_t id, const heddle::StepInfo& step,
                                      const heddle::runtime::StepTiming& timing) {
    telemetry->ReportOpInvokeEvent(telemetry, step.name.c_str(), (timing.end - timing.start) / 1000,
                                   id, impl->entries()[step.entry].subgraph);
  });
}

size_t TfLiteTelemetryInterpreterSettingsGetNumSubgraphInfo(const Settings* settings) {
  return settings ? settings->subgraphs.size() : 0;
}

const Subgraph* TfLiteTelemetryInterpreterSettingsGetSubgraphInfo(const Settings* settings) {
  return settings ? settings->subgraphs.data() : nullptr;
}

size_t TfLiteTelemetrySubgraphInfoGetNumQuantizations(Subgraph* subgraph) {
  return subgraph ? subgraph->quantizations.size() : 0;
}

const TfLiteQuantization* TfLiteTelemetrySubgraphInfoGetQuantizations(Subgraph* subgraph) {
  return subgraph ? subgraph->quantizations.data() : nullptr;
}

const Conversion* TfLiteTelemetryInterpreterSettingsGetConversionMetadata(const Settings*) {
  return nullptr;
}
size_t TfLiteTelemetryConversionMetadataGetNumModelOptimizationModes(const Conversion*) {
  return 0;
}
const int32_t* TfLiteTelemetryConversionMetadataGetModelOptimizationModes(const Conversion*) {
  return nullptr;
}
