#include "api/llm/model.h"

#include <malloc.h>

#include "runtime/calls/builtin_calls.h"

namespace heddle::llm {

Result<std::shared_ptr<Model>> Model::open(const std::string& path, loader::Options options) {
  if (options.mesh && options.mesh->size() > 1) {
    return unsupported("a language model runs on one device, not on the mesh {}",
                       options.mesh->str());
  }
  options.mesh.reset();
  auto model = std::make_shared<Model>();
  model->options_ = std::move(options);
  HEDDLE_ASSIGN(const bool allowModule, loader::modulesAllowed());
  HEDDLE_ASSIGN(model->source_, loader::Model::open(path, allowModule, {}, &model->options_));
  HEDDLE_TRY(model->load(path).within(path));
  // The descriptions of the graphs took megabytes.
  malloc_trim(0);
  return model;
}

Status Model::load(const std::string& path) {
  if (!options_.trace.empty()) {
    HEDDLE_ASSIGN(trace_, loader::Trace::create(options_.trace));
  }
  HEDDLE_ASSIGN(plugins_, runtime::PluginSet::load(options_.plugins));
  HEDDLE_ASSIGN(auto device, source_->device(options_.device, plugins_->drivers()));
  context_ = std::make_shared<runtime::Context>(
      std::move(device), runtime::Context::threadsFor(options_.threads.value_or(0)));
  if (litertlm::looksLikeContainer(source_->bytes())) HEDDLE_TRY(readContainer(path));
  HEDDLE_ASSIGN(signatures_, Signatures::find(*source_, metadata_));
  HEDDLE_ASSIGN(decoder_, loadDecoder(/*mayNarrow=*/!options_.exact && !options_.wantsGpu()));
  vocabularySize_ = decoder_->vocabularySize();
  return trace_ ? trace_->flush() : Status();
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
                  loader::Model::open(path, /*allowModule=*/false, section, &options_));
    HEDDLE_ASSIGN(auto instance, instantiate(*source, {options_}));
    HEDDLE_ASSIGN(embedders_[role], Embedder::create(std::move(instance)));
  }
  return {};
}

Result<std::unique_ptr<runtime::Instance>> Model::instantiate(loader::Model& source,
                                                              loader::LoadRequest request) {
  request.userOperators = plugins_->operatorNames();
  request.trace = trace_.get();
  source.shrink();
  HEDDLE_ASSIGN(auto module, source.load(request, context_->device()));
  return runtime::Instance::create(context_, std::move(module),
                                   runtime::builtinCalls(plugins_->resolver()));
}

Result<std::shared_ptr<Decoder>> Model::loadDecoder(bool mayNarrow) {
  loader::LoadRequest request{.options = options_, .shapes = signatures_.shapes};
  if (mayNarrow) request.caches = signatures_.caches;
  HEDDLE_ASSIGN(auto instance, instantiate(*source_, std::move(request)));
  return Decoder::create(std::move(instance),
                         {signatures_, metadata_.slidingWindow, embedders_, trace_.get()});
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
