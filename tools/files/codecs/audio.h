// WAV and FLAC recordings.
#pragma once

#include <cstdint>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"

namespace heddle::files {

struct Audio {
  uint32_t sampleRate = 0;
  uint32_t channels = 1;
  /// Interleaved, with full scale at 1.
  std::vector<float> samples;
};

bool looksLikeAudio(Bytes bytes);

Result<Audio> decodeAudio(Bytes bytes);

/// Several channels become one as their mean, and one becomes several as copies.
Result<Audio> remix(Audio audio, uint32_t channels);

Result<Audio> resample(Audio audio, uint32_t sampleRate);

}  // namespace heddle::files
