// What a model's metadata says about the data that its inputs expect, and what its outputs mean.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle::files {

/// The entry of a `.tflite` file's metadata that these functions read.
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

/// How four numbers give a box.
struct BoxFormat {
  /// The numbers are left, top, right and bottom; or a corner or the centre, a width and a height.
  enum Kind : uint8_t { kBoundaries = 1, kCorner = 2, kCentre = 3 };
  Kind kind = kBoundaries;
  std::array<uint32_t, 4> places = {0, 1, 2, 3};  ///< Where each of those is stored.
  bool isInPixels = false;                        ///< Of the input. Otherwise they are fractions.
};

struct OutputMetadata {
  std::string name;
  std::string labelFile;  ///< A member of the archive at the model's end.
  std::optional<BoxFormat> boxes;
  std::optional<double> threshold;  ///< Scores below it are to be dropped.
};

Result<OutputMetadata> decodeOutputMetadata(Bytes bytes, size_t subgraph, size_t output);

}  // namespace heddle::files
