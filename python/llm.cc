// Language models in tokens, for heddle/llm.py, which adds text.
#include "native.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "api/llm/scheduler.h"
#include "gil.h"
#include "tensor_casters.h"

namespace nb = nanobind;

namespace heddle::python {
namespace {

using llm::Token;

nb::object text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace"));
}

/// Runs signal handlers, and leaves their exception set.
bool isInterrupted() {
  if (!isMainThread()) return false;
  const nb::gil_scoped_acquire acquire;
  return PyErr_CheckSignals() != 0;
}

template <typename Work>
auto withoutGil(Work work) {
  auto result = [&] {
    const GilReleased released;
    return work();
  }();
  return valueOrThrow(std::move(result));
}

struct Model {
  std::shared_ptr<llm::Model> impl;

  Model(const nb::bytes& path, const loader::Options::Settings& settings, int64_t batch) {
    const loader::Options options = valueOrThrow(loader::Options::resolve(settings));
    const std::string name(path.c_str(), path.size());
    impl = withoutGil([&] { return llm::Model::open(name, options, batch); });
  }

  nb::dict metadata() const {
    const litertlm::Metadata& metadata = impl->metadata();
    const auto convert = [](const litertlm::Tokens& tokens) {
      return tokens.numbers.empty() ? text(tokens.text) : nb::cast(tokens.numbers);
    };
    nb::list stops;
    for (const litertlm::Tokens& stop : metadata.stops) stops.append(convert(stop));
    nb::dict affixes;
    for (const auto& [role, both] : metadata.affixes) {
      affixes[text(role)] = nb::make_tuple(text(both.prefix), text(both.suffix));
    }
    nb::dict fields;
    fields["start"] = convert(metadata.start);
    fields["stops"] = stops;
    fields["template"] = text(metadata.chatTemplate);
    fields["affixes"] = affixes;
    return fields;
  }

  /// Whether it is SentencePiece's, and its section.
  std::optional<std::pair<bool, nb::bytes>> tokenizer() const {
    const std::optional<litertlm::Section>& section = impl->tokenizer();
    if (!section) return std::nullopt;
    return std::pair(section->kind == litertlm::SectionKind::kSentencePiece,
                     nb::bytes(section->bytes.data(), section->bytes.size()));
  }
};

class Session {
 public:
  explicit Session(llm::Session impl) : impl_(std::move(impl)) {}

  llm::Session& idle() {
    if (isBusy_) {
      throw std::runtime_error("the session is in another call: give each thread its own session");
    }
    return impl_;
  }

  template <typename Work>
  auto run(Work work) {
    llm::Session& session = idle();
    isBusy_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> finish(&isBusy_, [](bool* on) { *on = false; });
    return withoutGil([&] { return work(session); });
  }

  nb::object feed(const std::vector<Token>& tokens) {
    const std::span<const float> logits =
        run([&](llm::Session& session) { return session.feed(tokens, isInterrupted); });
    return nb::ndarray<nb::numpy, float>(const_cast<float*>(logits.data()), {logits.size()})
        .cast(nb::rv_policy::copy);
  }

 private:
  llm::Session impl_;
  bool isBusy_ = false;  ///< Guarded by the GIL.
};

/// A sampling setting that is left out is the file's. If the file is greedy, the temperature is 1
/// as soon as top-k, top-p or min-p is given.
Result<llm::Generation> startGeneration(const Model& model, std::optional<float> temperature,
                                        std::optional<int32_t> topK, std::optional<float> topP,
                                        uint64_t seed, std::optional<int64_t> maxTokens,
                                        std::vector<Token> stopTokens, bool ignoresFileStops,
                                        std::map<Token, float> bias, float repetitionPenalty,
                                        float frequencyPenalty, float presencePenalty, float minP,
                                        std::optional<uint32_t> topLogprobs) {
  llm::SamplingSettings file = model.impl->metadata().sampling;
  if (file.temperature == 0 && (topK || topP || minP > 0)) file.temperature = 1;
  const llm::SamplingSettings sampling = {temperature.value_or(file.temperature),
                                          topK.value_or(file.topK), topP.value_or(file.topP)};
  return llm::Generation::create(
      *model.impl, {sampling,
                    seed,
                    maxTokens,
                    std::move(stopTokens),
                    ignoresFileStops,
                    {std::move(bias), repetitionPenalty, frequencyPenalty, presencePenalty, minP},
                    topLogprobs});
}

/// For each request that has news: its id, token, finish, reused tokens, error and logprobs.
nb::list step(llm::Scheduler& scheduler) {
  const std::vector<llm::Scheduler::Event> events = [&] {
    const GilReleased released;
    return scheduler.step();
  }();
  nb::list news;
  for (const auto& [id, token, finish, reused, status, logprobs] : events) {
    news.append(nb::make_tuple(id, token, static_cast<int>(finish), reused,
                               status.ok() ? nb::none() : text(status.message()), logprobs));
  }
  return news;
}

}  // namespace

void bindLanguageModels(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Model>(module, "LanguageModel")
      .def(nb::init<const nb::bytes&, const loader::Options::Settings&, int64_t>())
      .def("context_length", [](const Model& self) { return self.impl->contextLength(); })
      .def("vocabulary_size", [](const Model& self) { return self.impl->vocabularySize(); })
      .def("metadata", &Model::metadata)
      .def("tokenizer", &Model::tokenizer)
      .def("session", [](const Model& self) { return Session(llm::Session(self.impl)); })
      .def("rank", [](const Model& self) { return self.impl->environment().world->rank(); })
      .def("rank_count",
           [](const Model& self) { return self.impl->environment().world->rankCount(); })
      .def("broadcast",
           [](const Model& self, const std::string& text) {
             return withoutGil([&] { return self.impl->environment().world->allGather(text); })[0];
           })
      .def("generation", &startGeneration, "temperature"_a.none(), "top_k"_a.none(),
           "top_p"_a.none(), "seed"_a, "max_tokens"_a.none(), "stop_tokens"_a,
           "ignores_file_stops"_a, "logit_bias"_a, "repetition_penalty"_a, "frequency_penalty"_a,
           "presence_penalty"_a, "min_p"_a, "top_logprobs"_a.none());

  nb::class_<Session>(module, "LanguageSession")
      .def("length", [](Session& self) { return self.idle().tokens().size(); })
      .def("tokens",
           [](Session& self) {
             const std::span<const Token> tokens = self.idle().tokens();
             return std::vector(tokens.begin(), tokens.end());
           })
      .def("feed", &Session::feed)
      .def("assign", [](Session& self,
                        const std::vector<Token>& tokens) { return self.idle().assign(tokens); })
      .def("rewind", [](Session& self, int64_t length) { return self.idle().rewind(length); })
      .def("fork", [](Session& self) {
        return Session(self.run([](llm::Session& session) { return session.fork(); }));
      });

  nb::class_<llm::Generation>(module, "Generation")
      .def(
          "next",
          [](llm::Generation& self, Session& on) {
            return on.run([&](llm::Session& session) { return self.next(session, isInterrupted); });
          })
      .def("finish", [](const llm::Generation& self) { return static_cast<int>(self.finish()); });

  nb::class_<llm::Scheduler>(module, "Scheduler")
      .def("__init__",
           [](llm::Scheduler* self, const Model& model) { new (self) llm::Scheduler(model.impl); })
      .def("add", &llm::Scheduler::add)
      .def("cancel", &llm::Scheduler::cancel)
      .def("size", &llm::Scheduler::size)
      .def("step", &step);

  module.def("option_specs", [] {
    nb::list specs;
    for (const loader::OptionSpec& spec : loader::optionSpecs()) {
      specs.append(nb::make_tuple(spec.name, spec.placeholder, spec.help,
                                  std::string(spec.separator != 0, spec.separator)));
    }
    return specs;
  });
}

}  // namespace heddle::python
