#include "core/onnx/file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <protozero/pbf_writer.hpp>
#include <set>

#include "core/base/function_ref.h"
#include "core/litertlm/container.h"

namespace heddle::onnx {
namespace {

using protobuf::Message;
using protobuf::Wire;

// The messages and field numbers are those of onnx.proto.
enum class Kind : uint8_t { kModel, kFunction, kGraph, kNode, kAttribute, kSparse, kTensor };
enum TensorField : uint8_t {
  kFloatData = 4,
  kRawData = 9,
  kDoubleData = 10,
  kExternalData = 13,
  kDataLocation = 14,
};

/// The fields that lead to tensors.
struct Edge {
  Kind from;
  uint32_t field;
  Kind to;
};
constexpr auto kEdges = std::to_array<Edge>({
    {Kind::kModel, 7, Kind::kGraph},
    {Kind::kModel, 25, Kind::kFunction},
    {Kind::kFunction, 7, Kind::kNode},
    {Kind::kFunction, 11, Kind::kAttribute},
    {Kind::kGraph, 1, Kind::kNode},
    {Kind::kGraph, 5, Kind::kTensor},
    {Kind::kGraph, 15, Kind::kSparse},
    {Kind::kNode, 5, Kind::kAttribute},
    {Kind::kAttribute, 5, Kind::kTensor},
    {Kind::kAttribute, 6, Kind::kGraph},
    {Kind::kAttribute, 22, Kind::kSparse},
    {Kind::kSparse, 1, Kind::kTensor},
    {Kind::kSparse, 2, Kind::kTensor},
});

/// Copies the message, with each tensor in it as `replace` gives it.
Result<std::string> rewrite(const Message& message, Kind kind, int nesting,
                            FunctionRef<Result<std::string>(const Message&)> replace) {
  if (kind == Kind::kTensor) return replace(message);
  if (kind == Kind::kGraph && ++nesting > kMaxNesting) {
    return unsupported("graphs nest more than {} deep", kMaxNesting);
  }
  std::string copy;
  protozero::pbf_reader field = message.fields();
  for (const char* start = field.data().data(); field.next(); start = field.data().data()) {
    const auto edge = std::ranges::find_if(
        kEdges, [&](const Edge& e) { return e.from == kind && e.field == field.tag(); });
    if (edge == kEdges.end() || field.wire_type() != Wire::length_delimited) {
      field.skip();
      copy.append(start, field.data().data());
      continue;
    }
    HEDDLE_ASSIGN(const std::string part, rewrite(Message::at(field), edge->to, nesting, replace));
    protozero::pbf_writer(copy).add_message(edge->field, part);
  }
  return copy;
}

bool isExternal(const Message& tensor) { return tensor.integer(kDataLocation) == 1; }

std::string_view externalEntry(const Message& tensor, std::string_view key) {
  for (const Message& entry : tensor.messages(kExternalData)) {
    if (entry.text(1) == key) return entry.text(2);
  }
  return {};
}

/// Writers put the version of the format first, and it is small.
bool startsAsModel(Bytes file) {
  return file.size() >= 2 && file[0] == std::byte{0x08} && file[1] > std::byte{0} &&
         file[1] < std::byte{0x40} && !tflite::looksLikeTflite(file);
}

}  // namespace

bool looksLikeOnnx(Bytes file) { return File::read(file).ok(); }

Result<std::vector<std::string>> weightFilesOf(Bytes file) {
  HEDDLE_ASSIGN(const File parts, File::read(file));
  std::set<std::string> names;
  const auto note = [&](const Message& tensor) -> Result<std::string> {
    if (isExternal(tensor)) names.emplace(externalEntry(tensor, "location"));
    return std::string();
  };
  HEDDLE_TRY(guarded([&] { return rewrite(parts.model(), Kind::kModel, 0, note); }).status());
  return std::vector(names.begin(), names.end());
}

Result<ElementType> elementTypeOf(int64_t number) {
  using enum ElementType;
  static const std::map<int64_t, ElementType> kTypes = {
      {1, kFloat32}, {2, kUInt8},   {3, kInt8},      {4, kUInt16},      {5, kInt16},
      {6, kInt32},   {7, kInt64},   {9, kBool},      {10, kFloat16},    {11, kFloat64},
      {12, kUInt32}, {13, kUInt64}, {16, kBFloat16}, {17, kFloat8E4M3}, {19, kFloat8E5M2},
      {21, kUInt4},  {22, kInt4},   {26, kInt2}};
  if (const auto found = kTypes.find(number); found != kTypes.end()) return found->second;
  if (number == 8) return unsupported("tensors of strings are not supported");
  return unsupported("tensors of ONNX's element type {} are not supported", number);
}

Result<File> File::read(Bytes file) {
  File parts;
  parts.whole_ = parts.model_ = file;
  if (litertlm::looksLikeContainer(file)) {
    HEDDLE_ASSIGN(const auto container, litertlm::Container::read(file));
    for (const litertlm::Section& section : container.sections) {
      if (section.kind == litertlm::SectionKind::kGraph) parts.model_ = section.bytes;
      if (section.kind == litertlm::SectionKind::kWeights)
        parts.external_[section.group] = section.bytes;
    }
  }
  if (!startsAsModel(parts.model_)) return invalidArgument("it is not an .onnx file");
  return parts;
}

Result<std::optional<Bytes>> File::elementsOf(const Message& tensor) const {
  if (!isExternal(tensor)) {
    for (const uint32_t field : {kRawData, kFloatData, kDoubleData}) {
      const std::vector<Message> runs = tensor.messages(field);
      if (runs.size() == 1) return std::optional(bytesOf(runs.front().bytes()));
    }
    return std::optional<Bytes>();
  }
  const std::string_view location = externalEntry(tensor, "location");
  const auto found = external_.find(location);
  if (found == external_.end()) {
    return failure(StatusCode::kNotFound,
                   "its weights are in the file '{}', so it must be opened by its path", location);
  }
  const auto number = [&](std::string_view key, uint64_t absent) {
    const std::string_view text = externalEntry(tensor, key);
    if (text.empty()) return absent;
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc() && end == text.end() ? value : UINT64_MAX;
  };
  const uint64_t size = found->second.size();
  const uint64_t offset = number("offset", 0), length = number("length", size - offset);
  if (offset > size || length > size - offset) {
    return failure(StatusCode::kDataLoss, "a tensor lies outside the {} bytes of the file '{}'",
                   size, location);
  }
  return std::optional(found->second.subspan(offset, length));
}

Result<std::string> File::skeleton() const {
  const auto strip = [&](const Message& tensor) -> Result<std::string> {
    HEDDLE_ASSIGN(const std::optional<Bytes> elements, elementsOf(tensor));
    if (!elements) return std::string(tensor.bytes());
    std::string copy;
    protozero::pbf_reader field = tensor.fields();
    for (const char* start = field.data().data(); field.next(); start = field.data().data()) {
      const uint32_t tag = field.tag();
      field.skip();
      if (tag != kRawData && tag != kFloatData && tag != kDoubleData)
        copy.append(start, field.data().data());
    }
    protozero::pbf_writer writer(copy);
    writer.add_uint64(kOffsetField, offsetOf(*elements));
    writer.add_uint64(kLengthField, elements->size());
    return copy;
  };
  return guarded([&] { return rewrite(model(), Kind::kModel, 0, strip); });
}

}  // namespace heddle::onnx
