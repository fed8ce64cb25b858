#include "tools/files/codecs/audio.h"

#include <samplerate.h>
#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

namespace heddle::files {
namespace {

constexpr size_t kPieceFrames = 4096;
/// As many as libsndfile takes.
constexpr uint32_t kMostChannels = 1024;
/// A program that writes to a pipe cannot go back to fill in the size, and puts one of at least
/// this in its place.
constexpr uint32_t kUnknownSize = 0x7fff0000;

/// Bytes in memory, as the file that libsndfile reads.
struct Stream {
  Bytes bytes;
  sf_count_t position = 0;
  bool wasOverrun = false;

  static Stream& of(void* stream) { return *static_cast<Stream*>(stream); }
  static sf_count_t length(void* stream) { return std::ssize(of(stream).bytes); }
  static sf_count_t tell(void* stream) { return of(stream).position; }

  static sf_count_t seek(sf_count_t offset, int whence, void* stream) {
    const sf_count_t end = length(stream);
    const sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(stream) : end;
    return of(stream).position = base + std::clamp(offset, -base, end - base);
  }

  static sf_count_t read(void* target, sf_count_t count, void* stream) {
    const sf_count_t start = tell(stream);
    const sf_count_t end = seek(std::max<sf_count_t>(count, 0), SEEK_CUR, stream);
    std::ranges::copy(of(stream).bytes.subspan(start, end - start),
                      static_cast<std::byte*>(target));
    of(stream).wasOverrun |= end - start < count;
    return end - start;
  }
};

/// Whether a WAV file claims more samples than it has. libsndfile settles for those that it finds.
bool endsEarly(SNDFILE* file, Stream& stream) {
  SF_CHUNK_INFO chunk = {.id = "data", .id_size = 4};
  const SF_CHUNK_ITERATOR* found = sf_get_chunk_iterator(file, &chunk);
  if (found == nullptr || sf_get_chunk_size(found, &chunk) != SF_ERR_NO_ERROR) return false;
  if (chunk.datalen == 0 || chunk.datalen >= kUnknownSize) return false;
  if (chunk.datalen > stream.bytes.size()) return true;
  std::vector<std::byte> data(chunk.datalen);
  chunk.data = data.data();
  stream.wasOverrun = false;
  sf_get_chunk_data(found, &chunk);
  return stream.wasOverrun;
}

}  // namespace

bool looksLikeAudio(Bytes bytes) {
  const std::string_view text = textOf(bytes);
  return text.starts_with("fLaC") || (text.size() >= 12 && text.substr(8, 4) == "WAVE" &&
                                      (text.starts_with("RIFF") || text.starts_with("RIFX")));
}

Result<Audio> decodeAudio(Bytes bytes) {
  Stream stream{bytes};
  SF_VIRTUAL_IO io = {Stream::length, Stream::seek, Stream::read, nullptr, Stream::tell};
  SF_INFO info = {};
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file(
      sf_open_virtual(&io, SFM_READ, &info, &stream), sf_close);
  const auto undecodable = [&] {
    return invalidArgument("the audio cannot be decoded: {}", sf_strerror(file.get()));
  };
  if (!file) return undecodable();
  Audio audio{static_cast<uint32_t>(info.samplerate), static_cast<uint32_t>(info.channels)};
  std::vector<float> piece(kPieceFrames * audio.channels);
  while (const sf_count_t count = sf_read_float(file.get(), piece.data(), std::ssize(piece))) {
    if (count < 0 || sf_error(file.get()) != SF_ERR_NO_ERROR) return undecodable();
    audio.samples.insert(audio.samples.end(), piece.begin(), piece.begin() + count);
  }
  const sf_count_t frames = std::ssize(audio.samples) / info.channels;
  if ((info.frames != SF_COUNT_MAX && frames < info.frames) || endsEarly(file.get(), stream)) {
    return failure(StatusCode::kDataLoss, "the audio is cut short");
  }
  audio.samples.resize(frames * audio.channels);  // Stray bytes at the end may make half a frame.
  return audio;
}

Result<Audio> remix(Audio audio, uint32_t channels) {
  if (audio.channels == channels) return audio;
  if ((audio.channels != 1 && channels != 1) || channels > kMostChannels) {
    return invalidArgument("the audio has {} channels, and the model takes {}", audio.channels,
                           channels);
  }
  Audio mixed{audio.sampleRate, channels};
  for (auto frame = audio.samples.begin(); frame != audio.samples.end(); frame += audio.channels) {
    const double sum = std::accumulate(frame, frame + audio.channels, 0.0);
    mixed.samples.insert(mixed.samples.end(), channels, static_cast<float>(sum / audio.channels));
  }
  return mixed;
}

Result<Audio> resample(Audio audio, uint32_t sampleRate) {
  if (audio.sampleRate == sampleRate) return audio;
  const double ratio = static_cast<double>(sampleRate) / audio.sampleRate;
  const auto impossible = [&](const char* reason) {
    return unsupported("audio at {} Hz cannot be resampled to {} Hz: {}", audio.sampleRate,
                       sampleRate, reason);
  };
  if (src_is_valid_ratio(ratio) == 0) return impossible("the rates are too far apart");
  const int64_t frames = std::ssize(audio.samples) / audio.channels;
  const int64_t wanted = std::llround(frames * ratio);
  Audio result{sampleRate, audio.channels, std::vector<float>(wanted * audio.channels)};
  if (wanted == 0) return result;
  SRC_DATA job = {.data_in = audio.samples.data(),
                  .data_out = result.samples.data(),
                  .input_frames = frames,
                  .output_frames = wanted,
                  .src_ratio = ratio};
  const int error = src_simple(&job, SRC_SINC_BEST_QUALITY, audio.channels);
  if (error != 0) return impossible(src_strerror(error));
  return result;
}

}  // namespace heddle::files
