// Uncompressed WAV audio.
#pragma once

#include <vector>

#include "core/file.h"
#include "core/status.h"

namespace heddle::files {

struct Audio {
  int sampleRate = 0;
  /// The mean of the channels, with full scale at 1.
  std::vector<float> samples;
};

bool looksLikeWav(Bytes bytes);

/// Takes integer samples of 8 to 32 bits, and floating-point ones of 32 or 64.
Result<Audio> decodeWav(Bytes bytes);

}  // namespace heddle::files
