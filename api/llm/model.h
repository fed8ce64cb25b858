// A language model: a .litertlm file, or a .tflite file with prefill and decode signatures.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "api/llm/decoder.h"
#include "core/litertlm/container.h"

namespace heddle::llm {

/// Holds the weights, the threads and the temporaries that all its sessions share. Threads may
/// share one, and their steps take turns.
class Model {
 public:
  /// Compiles, unless the module is in the cache. It uses every core unless `options` say
  /// otherwise. Up to `batch` sequences can share a pass over the weights.
  static Result<std::shared_ptr<Model>> open(const std::string& path, loader::Options options,
                                             int64_t batch = 1);

  const Environment& environment() const { return environment_; }
  int64_t batch() const { return batch_; }
  int64_t contextLength() const { return signatures_.contextLength; }
  int64_t vocabularySize() const { return vocabularySize_; }
  const litertlm::Metadata& metadata() const { return metadata_; }
  /// The section that holds it, if the file has one.
  const std::optional<litertlm::Section>& tokenizer() const { return tokenizer_; }

  /// The one that every sequence starts with.
  const std::shared_ptr<Decoder>& decoder() const { return decoder_; }
  /// One whose caches are as the file declares them, for the sequences that overflow the other's.
  Result<std::shared_ptr<Decoder>> widen();

 private:
  Status load(const std::string& path);
  Status readContainer(const std::string& path);
  Result<std::shared_ptr<Decoder>> loadDecoder(bool mayNarrow);

  Environment environment_;
  std::shared_ptr<loader::Model> source_;
  litertlm::Metadata metadata_;
  std::optional<litertlm::Section> tokenizer_;
  Signatures signatures_;
  std::map<Role, std::shared_ptr<Embedder>> embedders_;
  int64_t vocabularySize_ = 0;
  int64_t batch_ = 1;
  std::shared_ptr<Decoder> decoder_;

  std::mutex mutex_;
  std::shared_ptr<Decoder> wideDecoder_;
};

}  // namespace heddle::llm
