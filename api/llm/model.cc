#include "api/llm/model.h"

#include <malloc.h>

namespace heddle::llm {

Result<std::shared_ptr<Model>> Model::open(const std::string& path, loader::Options options) {
  auto model = std::make_shared<Model>();
  HEDDLE_ASSIGN(const bool allowModule, loader::modulesAllowed());
  HEDDLE_ASSIGN(model->source_, loader::Model::open(path, allowModule, {}, &options));
  const std::vector<Mesh>& compiled = model->source_->meshes();
  const Mesh mesh = compiled.empty() ? options.mesh.value_or(Mesh()) : compiled.front();
  if (mesh.size() > 1 || !compiled.empty()) {
    return unsupported("a language model runs on one device, not on the mesh {}", mesh.str());
  }
  options.mesh.reset();
  HEDDLE_ASSIGN(model->environment_,
                Environment::open(*model->source_, std::move(options), /*threads=*/0));
  HEDDLE_TRY(model->load(path).within(path));
  // The descriptions of the graphs took megabytes.
  malloc_trim(0);
  return model;
}

Status Model::load(const std::string& path) {
  if (litertlm::looksLikeContainer(source_->bytes())) HEDDLE_TRY(readContainer(path));
  HEDDLE_ASSIGN(signatures_, Signatures::find(*source_, metadata_));
  source_->shrink();
  const loader::Options& options = environment_.options;
  HEDDLE_ASSIGN(decoder_, loadDecoder(/*mayNarrow=*/!options.exact && !options.wantsGpu()));
  vocabularySize_ = decoder_->vocabularySize();
  return environment_.trace ? environment_.trace->flush() : Status();
}

Status Model::readContainer(const std::string& path) {
  using enum litertlm::SectionKind;
  HEDDLE_ASSIGN(const auto container, litertlm::Container::read(source_->bytes()));
  HEDDLE_ASSIGN(metadata_, litertlm::Metadata::read(container));
  for (const litertlm::SectionKind kind : {kSentencePiece, kHuggingFaceTokenizer}) {
    if (const litertlm::Section* section = container.find(kind)) tokenizer_ = *section;
  }
  for (const auto& [role, section] : {std::pair{Role::kEmbeddings, "embedder"},
                                      {Role::kPerLayerEmbeddings, "per_layer_embedder"}}) {
    if (container.find(kGraph, section) == nullptr) continue;
    HEDDLE_ASSIGN(const auto source,
                  loader::Model::open(path, /*allowModule=*/false, section, &environment_.options));
    source->shrink();
    auto session = std::make_unique<heddle::Session>(source, environment_);
    HEDDLE_TRY(session->load());
    HEDDLE_ASSIGN(embedders_[role], Embedder::create(std::move(session)));
  }
  return {};
}

Result<std::shared_ptr<Decoder>> Model::loadDecoder(bool mayNarrow) {
  SessionConfig config;
  if (mayNarrow) config.caches = signatures_.caches;
  auto session = std::make_unique<heddle::Session>(source_, environment_, std::move(config));
  for (const auto& [entry, shapes] : signatures_.shapes) session->fixShapes(entry, shapes);
  HEDDLE_TRY(session->load());
  return Decoder::create(std::move(session), {signatures_, metadata_.slidingWindow, embedders_});
}

std::shared_ptr<Decoder> Model::decoder() {
  const std::lock_guard lock(mutex_);
  return decoder_;
}

Result<std::shared_ptr<Decoder>> Model::widen() {
  const std::lock_guard lock(mutex_);
  if (decoder_->hasNarrowCaches()) {
    HEDDLE_ASSIGN(decoder_, loadDecoder(/*mayNarrow=*/false));
  }
  return decoder_;
}

}  // namespace heddle::llm
