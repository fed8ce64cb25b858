#include "core/litertlm/metadata.h"

#include <cstring>
#include <optional>

namespace heddle::litertlm {
namespace {

/// A view of a message in the wire format. Damage sets a flag that all its parts share, and reads
/// as absent fields.
class Message {
 public:
  Message(std::string_view bytes, bool& isDamaged) : isDamaged_(&isDamaged) {
    while (!bytes.empty() && !isDamaged) {
      const uint64_t tag = takeVarint(bytes);
      Field field{tag >> 3, static_cast<Wire>(tag & 7)};
      uint64_t length = 0;
      switch (field.wire) {
        case Wire::kVarint:
          field.value = takeVarint(bytes);
          break;
        case Wire::kFixed64:
          length = 8;
          break;
        case Wire::kBytes:
          length = takeVarint(bytes);
          break;
        case Wire::kFixed32:
          length = 4;
          break;
        default:
          isDamaged = true;
      }
      if (field.number == 0 || length > bytes.size()) isDamaged = true;
      if (isDamaged) return;
      field.bytes = bytes.substr(0, length);
      bytes.remove_prefix(length);
      fields_.push_back(field);
    }
  }

  std::optional<int32_t> integer(uint64_t number) const {
    const Field* field = last(number, Wire::kVarint);
    return field ? std::optional(static_cast<int32_t>(field->value)) : std::nullopt;
  }

  float real(uint64_t number) const {
    float value = 0;
    if (const Field* field = last(number, Wire::kFixed32)) {
      std::memcpy(&value, field->bytes.data(), sizeof(value));
    }
    return value;
  }

  std::string_view text(uint64_t number) const {
    const Field* field = last(number, Wire::kBytes);
    return field ? field->bytes : std::string_view();
  }

  bool hasMessage(uint64_t number) const { return last(number, Wire::kBytes) != nullptr; }
  Message message(uint64_t number) const { return {text(number), *isDamaged_}; }

  std::vector<Message> messages(uint64_t number) const {
    std::vector<Message> all;
    for (const Field& field : fields_) {
      if (field.number == number && field.wire == Wire::kBytes) {
        all.emplace_back(field.bytes, *isDamaged_);
      }
    }
    return all;
  }

  /// Packed or not.
  std::vector<int32_t> integers(uint64_t number) const {
    std::vector<int32_t> all;
    for (Field field : fields_) {
      if (field.number != number) continue;
      if (field.wire == Wire::kVarint) all.push_back(field.value);
      while (field.wire == Wire::kBytes && !field.bytes.empty()) {
        all.push_back(takeVarint(field.bytes));
      }
    }
    return all;
  }

 private:
  enum class Wire : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
  struct Field {
    uint64_t number;
    Wire wire;
    uint64_t value = 0;
    std::string_view bytes;
  };

  uint64_t takeVarint(std::string_view& bytes) const {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
      const uint64_t byte = static_cast<uint8_t>(bytes.front());
      bytes.remove_prefix(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    *isDamaged_ = true;
    return 0;
  }

  const Field* last(uint64_t number, Wire wire) const {
    const Field* found = nullptr;
    for (const Field& field : fields_) {
      if (field.number == number && field.wire == wire) found = &field;
    }
    return found;
  }

  bool* isDamaged_;
  std::vector<Field> fields_;
};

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
    if (!roles.hasMessage(number)) continue;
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

Result<Metadata> Metadata::read(const Container& container) {
  Metadata metadata;
  bool isDamaged = false;
  if (const Section* section = container.find(SectionKind::kLlmMetadata)) {
    readModel({textOf(section->bytes), isDamaged}, metadata);
  }
  if (const Section* section = container.find(SectionKind::kExecutorMetadata)) {
    readExecutor(Message(textOf(section->bytes), isDamaged).message(1), metadata);
  }
  if (!isDamaged) return metadata;
  return failure(StatusCode::kDataLoss, "the .litertlm file is damaged: its metadata is not valid");
}

}  // namespace heddle::litertlm
