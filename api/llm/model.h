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
  /// otherwise.
  static Result<std::shared_ptr<Model>> open(const std::string& path, loader::Options options);

  int64_t contextLength() const { return signatures_.contextLength; }
  int64_t vocabularySize() const { return vocabularySize_; }
  const litertlm::Metadata& metadata() const { return metadata_; }
  /// The section that holds it, if the file has one.
  const std::optional<litertlm::Section>& tokenizer() const { return tokenizer_; }

  /// The one for new sessions.
  std::shared_ptr<Decoder> decoder();
  /// One whose caches are as the file declares them. From then on, new sessions get it too.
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

  std::mutex mutex_;
  std::shared_ptr<Decoder> decoder_;
};

}  // namespace heddle::llm
