#include "heddle/llm.h"

#include <new>

#include "api/llm/generation.h"

using namespace heddle;

struct HeddleLlmModel {
  std::shared_ptr<llm::Model> model;
};

struct HeddleLlmSession {
  llm::Session session;
};

namespace {

thread_local std::string lastError;

/// What `work` gives, or else `failed`. No exception may reach C.
template <typename T, typename Work>
T attempt(T failed, Work work) {
  try {
    const Result<T> result = work();
    if (result.ok()) return *result;
    lastError = result.status().message();
  } catch (const std::bad_alloc&) {
    lastError = "out of memory";
  } catch (const std::exception& exception) {
    lastError = exception.what();
  }
  return failed;
}

llm::GenerationSettings convert(const HeddleLlmSettings& given) {
  return {{given.temperature, given.top_k, given.top_p == 0 ? 1 : given.top_p},
          given.seed,
          given.max_tokens == 0 ? std::nullopt : std::optional(given.max_tokens),
          {given.stop_tokens, given.stop_tokens + given.stop_token_count}};
}

}  // namespace

const char* HeddleLlmError() { return lastError.c_str(); }

HeddleLlmModel* HeddleLlmModelOpen(const char* path, const char* const* options) {
  return attempt<HeddleLlmModel*>(nullptr, [&]() -> Result<HeddleLlmModel*> {
    loader::Options::Settings settings;
    for (; options != nullptr && options[0] != nullptr; options += 2) {
      if (options[1] == nullptr) return invalidArgument("the option {} has no value", options[0]);
      settings.emplace_back(options[0], options[1]);
    }
    HEDDLE_ASSIGN(loader::Options resolved, loader::Options::resolve(settings));
    HEDDLE_ASSIGN(auto model, llm::Model::open(path, std::move(resolved)));
    return new HeddleLlmModel{std::move(model)};
  });
}

void HeddleLlmModelDelete(HeddleLlmModel* model) { delete model; }

int64_t HeddleLlmContextLength(const HeddleLlmModel* model) {
  return model->model->contextLength();
}

int64_t HeddleLlmVocabularySize(const HeddleLlmModel* model) {
  return model->model->vocabularySize();
}

HeddleLlmSession* HeddleLlmSessionCreate(const HeddleLlmModel* model) {
  return attempt<HeddleLlmSession*>(
      nullptr, [&] { return new HeddleLlmSession{llm::Session(model->model)}; });
}

HeddleLlmSession* HeddleLlmSessionFork(const HeddleLlmSession* session) {
  return attempt<HeddleLlmSession*>(nullptr, [&]() -> Result<HeddleLlmSession*> {
    HEDDLE_ASSIGN(llm::Session other, session->session.fork());
    return new HeddleLlmSession{std::move(other)};
  });
}

void HeddleLlmSessionDelete(HeddleLlmSession* session) { delete session; }

int64_t HeddleLlmSessionLength(const HeddleLlmSession* session) {
  return session->session.tokens().size();
}

const float* HeddleLlmFeed(HeddleLlmSession* session, const int32_t* tokens, size_t count) {
  return attempt<const float*>(nullptr, [&]() -> Result<const float*> {
    HEDDLE_ASSIGN(const std::span<const float> logits, session->session.feed({tokens, count}));
    return logits.data();
  });
}

int HeddleLlmRewind(HeddleLlmSession* session, int64_t length) {
  return attempt(-1, [&]() -> Result<int> {
    HEDDLE_TRY(session->session.rewind(length));
    return 0;
  });
}

HeddleLlmFinish HeddleLlmGenerate(HeddleLlmSession* session, const HeddleLlmSettings* settings,
                                  int (*onToken)(void*, int32_t), void* userData) {
  return attempt(kHeddleLlmFailed, [&]() -> Result<HeddleLlmFinish> {
    const llm::Model& model = session->session.model();
    HEDDLE_ASSIGN(llm::Generation generation,
                  llm::Generation::create(
                      model, settings ? convert(*settings)
                                      : llm::GenerationSettings{model.metadata().sampling}));
    while (true) {
      HEDDLE_ASSIGN(const std::optional<llm::Token> token, generation.next(session->session));
      if (!token) return static_cast<HeddleLlmFinish>(generation.finish());
      if (onToken && onToken(userData, *token) != 0) return kHeddleLlmStoppedByCaller;
    }
  });
}
