#include "api/llm/model.h"

#include <malloc.h>

namespace heddle::llm {
namespace {

/// An embedder copies a row. Elsewhere than on this CPU, each token would wait for it.
Result<Environment> onHost(const Environment& main, loader::Model& embedder) {
  if (!main.options.wantsGpu() && !main.mesh) return main;
  const loader::Options& all = main.options;
  return Environment::open(embedder,
                           {.exact = all.exact,
                            .optimize = all.optimize,
                            .cacheDir = all.cacheDir,
                            .cacheBytes = all.cacheBytes,
                            .compiler = all.compiler,
                            .plugins = all.plugins},
                           /*threads=*/1);
}

}  // namespace

Result<std::shared_ptr<Model>> Model::open(const std::string& path, loader::Options options,
                                           int64_t batch) {
  constexpr int64_t kLargestBatch = 64;
  if (batch < 1 || batch > kLargestBatch) {
    return invalidArgument("a batch has from 1 to {} sequences, not {}", kLargestBatch, batch);
  }
  auto model = std::make_shared<Model>();
  model->batch_ = batch;
  HEDDLE_ASSIGN(const bool allowModule, loader::modulesAllowed());
  HEDDLE_ASSIGN(model->source_, loader::Model::open(path, allowModule, {}, &options));
  if (options.mesh && options.mesh->size() == 1 && model->source_->meshes().empty())
    options.mesh.reset();
  HEDDLE_ASSIGN(model->environment_,
                Environment::open(*model->source_, std::move(options), /*threads=*/0));
  if (model->environment_.mesh && !model->environment_.device->sharesHostMemory())
    return unsupported("a language model runs on a mesh of CPUs, or on one GPU");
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
    HEDDLE_ASSIGN(Environment host, onHost(environment_, *source));
    auto session = std::make_unique<heddle::Session>(source, std::move(host));
    HEDDLE_TRY(session->load());
    HEDDLE_ASSIGN(embedders_[role], Embedder::create(std::move(session)));
  }
  return {};
}

Result<std::shared_ptr<Decoder>> Model::loadDecoder(bool mayNarrow) {
  SessionConfig config = {.ports = runtime::Ports::kResidentStates};
  if (mayNarrow) config.caches = signatures_.caches;
  config.decode = signatures_.keys.front();
  // Elsewhere than on one CPU, the decoder always runs the largest.
  const bool isOnOneCpu = environment_.device->driver() == "cpu" && !environment_.mesh;
  for (int64_t size = 2; isOnOneCpu && size < batch_; size *= 2) config.batches.push_back(size);
  if (batch_ > 1) config.batches.push_back(batch_);
  auto session = std::make_unique<heddle::Session>(source_, environment_, config);
  for (const auto& [entry, shapes] : signatures_.shapes) session->fixShapes(entry, shapes);
  HEDDLE_TRY(session->load());
  return Decoder::create(std::move(session),
                         {signatures_, metadata_.slidingWindow, embedders_, config.batches});
}

Result<std::shared_ptr<Decoder>> Model::widen() {
  const std::lock_guard lock(mutex_);
  if (!wideDecoder_) {
    HEDDLE_ASSIGN(wideDecoder_, loadDecoder(/*mayNarrow=*/false));
  }
  return wideDecoder_;
}

}  // namespace heddle::llm
