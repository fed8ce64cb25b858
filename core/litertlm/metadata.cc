#include "core/litertlm/metadata.h"

#include <optional>

#include "core/base/protobuf.h"

namespace heddle::litertlm {
namespace {

using protobuf::Message;

// The field numbers below are those of LiteRT-LM's runtime/proto/*.proto.

Tokens readTokens(const Message& tokenUnion) {
  enum : uint8_t { kIds = 1, kText = 2 };
  return {tokenUnion.message(kIds).integers(1), std::string(tokenUnion.text(kText))};
}

/// The format cannot tell a 0 from a setting that was left out.
SamplingSettings readSampling(const Message& parameters) {
  enum : uint8_t { kType = 1, kTopK = 2, kTopP = 3, kTemperature = 4 };
  enum : uint8_t { kByTopK = 1, kByTopP = 2 };
  const int32_t type = parameters.integer(kType).value_or(0);
  if (type != kByTopK && type != kByTopP) return {};
  const auto orOne = [](float value) { return value == 0 ? 1 : value; };
  return {orOne(parameters.real(kTemperature)), parameters.integer(kTopK).value_or(0),
          orOne(parameters.real(kTopP))};
}

void readModel(const Message& model, Metadata& metadata) {
  enum : uint8_t {
    kStart = 1,
    kStops = 2,
    kAffixes = 3,
    kSampling = 4,
    kMaxTokens = 5,
    kTemplate = 7,
    kSuppressed = 9,
  };
  metadata.start = readTokens(model.message(kStart));
  for (const Message& stop : model.messages(kStops)) metadata.stops.push_back(readTokens(stop));
  const Message roles = model.message(kAffixes);
  for (const auto& [number, role] : {std::pair{1, "user"}, {2, "assistant"}, {3, "system"}}) {
    if (roles.messages(number).empty()) continue;
    const Message affixes = roles.message(number);
    metadata.affixes[role] = {std::string(affixes.text(1)), std::string(affixes.text(2))};
  }
  metadata.sampling = readSampling(model.message(kSampling));
  metadata.maxTokens = model.integer(kMaxTokens).value_or(0);
  metadata.chatTemplate = model.text(kTemplate);
  metadata.suppressed = model.message(kSuppressed).integers(1);
}

void readExecutor(const Message& executor, Metadata& metadata) {
  enum : uint8_t { kStates = 2, kMasks = 3 };
  for (const Message& state : executor.messages(kStates)) {
    enum : uint8_t { kDecodeInput = 3, kTimeAxis = 7 };
    if (const std::optional<int32_t> axis = state.integer(kTimeAxis)) {
      metadata.timeAxes[std::string(state.text(kDecodeInput))] = *axis;
    }
  }
  constexpr int kWindow = 3;
  metadata.slidingWindow = executor.message(kMasks).integer(kWindow).value_or(0);
}

}  // namespace

Result<Metadata> Metadata::read(const Container& container) try {
  Metadata metadata;
  if (const Section* section = container.find(SectionKind::kLlmMetadata)) {
    readModel(Message(textOf(section->bytes)), metadata);
  }
  if (const Section* section = container.find(SectionKind::kExecutorMetadata)) {
    readExecutor(Message(textOf(section->bytes)).message(1), metadata);
  }
  return metadata;
} catch (const protozero::exception&) {
  return failure(StatusCode::kDataLoss, "the .litertlm file is damaged: its metadata is not valid");
}

}  // namespace heddle::litertlm
