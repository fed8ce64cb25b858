// What a model's metadata says about the data that its inputs expect.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle::files {

/// The entry of a `.tflite` file's metadata that `decodeInputMetadata` reads.
inline constexpr std::string_view kMetadataName = "TFLITE_METADATA";

struct InputMetadata {
  uint32_t sampleRate = 0;  ///< 0 if the model does not say.
  uint32_t audioChannels = 1;
  /// value = (pixel - mean) / scale: none, one, or one for each channel.
  std::vector<double> mean;
  std::vector<double> scale;
};

/// `input` counts among the subgraph's inputs. One that is not described gets the defaults.
Result<InputMetadata> decodeInputMetadata(Bytes bytes, size_t subgraph, size_t input);

}  // namespace heddle::files
