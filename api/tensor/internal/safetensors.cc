#include "api/tensor/internal/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include "core/base/align.h"

namespace heddle::tensor::internal {
namespace {

using enum ElementType;
using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr uint64_t kLengthBytes = sizeof(uint64_t);
/// The limit of the format's own reader.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr size_t kMaxListLength = 64;
constexpr const char* kFields[] = {"dtype", "shape", "data_offsets"};

using TypeName = std::pair<ElementType, std::string_view>;
constexpr TypeName kTypeNames[] = {
    {kBool, "BOOL"},   {kInt8, "I8"},       {kUInt8, "U8"},           {kInt16, "I16"},
    {kUInt16, "U16"},  {kInt32, "I32"},     {kUInt32, "U32"},         {kInt64, "I64"},
    {kUInt64, "U64"},  {kFloat16, "F16"},   {kBFloat16, "BF16"},      {kFloat32, "F32"},
    {kFloat64, "F64"}, {kComplex64, "C64"}, {kFloat8E4M3, "F8_E4M3"}, {kFloat8E5M2, "F8_E5M2"}};

/// For messages: short, printable ASCII.
std::string printable(std::string_view text) {
  return Json(text.substr(0, 200)).dump(-1, ' ', true, Json::error_handler_t::replace);
}

bool isUtf8(const std::string& text) {
  const auto dumped = [&](Json::error_handler_t policy) {
    return Json(text).dump(-1, ' ', false, policy);
  };
  return dumped(Json::error_handler_t::ignore) == dumped(Json::error_handler_t::replace);
}

template <typename... Args>
Status damaged(fmt::format_string<Args...> format, Args&&... args) {
  return failure(StatusCode::kDataLoss, format, std::forward<Args>(args)...);
}

/// Takes the header as a stream of events, and stops at the first that does not belong. So it never
/// builds more than it returns, however the JSON nests, and it sees keys that repeat. It passes
/// over the fields of a tensor that the format does not have today.
class HeaderReader : public Json::json_sax_t {
 public:
  bool start_object(size_t) override { return skips(1) || depth_++ < 2 || refuse("an object"); }
  bool end_object() override {
    if (skippedDepth_ != 0) return skips(-1);
    return --depth_ != 1 || inMetadata() || finishTensor();
  }

  bool key(std::string& text) override {
    if (skippedDepth_ != 0) return true;
    if (depth_ == 1) fields_.clear();
    if (!(depth_ == 1 ? names_ : fields_).insert(text).second)
      return stop(damaged("the key {} repeats", printable(text)));
    (depth_ == 1 ? name_ : field_) = std::move(text);
    return true;
  }

  bool string(std::string& text) override {
    if (skips()) return true;
    if (depth_ != 2 || list_ != nullptr) return refuse("a string");
    if (inMetadata()) return header.metadata.emplace(field_, std::move(text)).second;
    if (field_ != "dtype") return refuse("a string");
    type_ = std::move(text);
    return true;
  }

  bool start_array(size_t) override {
    if (skips(1)) return true;
    if (depth_ != 2 || inMetadata() || list_ != nullptr ||
        (field_ != "shape" && field_ != "data_offsets")) {
      return refuse("a list");
    }
    list_ = field_ == "shape" ? &shape_ : &offsets_;
    list_->clear();
    return true;
  }
  bool end_array() override {
    if (skips(-1)) return true;
    list_ = nullptr;
    return true;
  }

  bool number_unsigned(uint64_t number) override {
    if (skips()) return true;
    if (list_ == nullptr || list_->size() == kMaxListLength || number > INT64_MAX)
      return refuse("a number");
    list_->push_back(static_cast<int64_t>(number));
    return true;
  }
  bool number_integer(int64_t) override { return skips() || refuse("a negative number"); }
  bool number_float(double, const std::string&) override { return skips() || refuse("a fraction"); }
  bool null() override { return skips() || (depth_ == 1 && inMetadata()) || refuse("a null"); }
  bool boolean(bool) override { return skips() || refuse("a bool"); }
  bool binary(binary_t&) override { return refuse("bytes"); }
  bool parse_error(size_t position, const std::string&, const Json::exception&) override {
    return stop(damaged("the header is not JSON at its byte {}", position));
  }

  SafetensorsHeader header;
  Status status;

 private:
  bool inMetadata() const { return name_ == kMetadataKey; }

  /// Whether this event, which opens or closes `levels`, is within a field that means nothing here.
  bool skips(int levels = 0) {
    if (depth_ != 2 || inMetadata() || std::ranges::count(kFields, field_) != 0) return false;
    skippedDepth_ += levels;
    return true;
  }

  bool stop(Status failure) {
    status = std::move(failure);
    return false;
  }
  bool refuse(std::string_view what) {
    return stop(damaged("the header has {} out of place, at {}", what, printable(name_)));
  }

  bool finishTensor() {
    const auto isGiven = [&](const char* field) { return fields_.contains(field); };
    if (!std::ranges::all_of(kFields, isGiven) || offsets_.size() != 2 || type_.empty())
      return stop(damaged("{} needs a dtype, a shape and two data_offsets", printable(name_)));
    const int64_t span = offsets_[1] - offsets_[0];
    StoredTensor tensor = {
        kUInt8, {span}, static_cast<uint64_t>(offsets_[0]), static_cast<uint64_t>(span),
        type_,  shape_};
    if (const TypeName* known = std::ranges::find(kTypeNames, type_, &TypeName::second);
        known != std::end(kTypeNames)) {
      tensor = {known->first, shape_, tensor.offset, tensor.bytes};
    }
    if (const Result<int64_t> bytes = byteSize(tensor.type, tensor.shape);
        span < 0 || !bytes.ok() || *bytes != span) {
      return stop(damaged("{} is {} of {}, which does not fill bytes {} to {}", printable(name_),
                          formatShape(shape_), printable(type_), offsets_[0], offsets_[1]));
    }
    header.tensors[name_] = std::move(tensor);
    return true;
  }

  int depth_ = 0;
  int skippedDepth_ = 0;
  std::set<std::string> names_, fields_;
  std::string name_, field_, type_;
  Shape shape_, offsets_;
  Shape* list_ = nullptr;
};

using Named = std::pair<const std::string, StoredTensor>;

template <typename Key>
std::vector<Named*> sortedBy(SafetensorsHeader& header, Key key) {
  std::vector<Named*> tensors;
  tensors.reserve(header.tensors.size());
  for (Named& named : header.tensors) tensors.push_back(&named);
  std::ranges::sort(tensors, {}, [&](const Named* named) {
    return std::pair(key(named->second), std::string_view(named->first));
  });
  return tensors;
}

}  // namespace

Result<std::string> encodeSafetensors(SafetensorsHeader& header) {
  Json json = {{kMetadataKey, Json::object()}};
  for (const auto& [key, value] : header.metadata) {
    if (!isUtf8(key) || !isUtf8(value))
      return invalidArgument("the metadata at {} is not UTF-8", printable(key));
    json[kMetadataKey][key] = value;
  }
  uint64_t end = 0;
  for (Named* named : sortedBy(header, [](const StoredTensor& t) { return -bitsOf(t.type); })) {
    auto& [name, tensor] = *named;
    if (name == kMetadataKey || !isUtf8(name))
      return invalidArgument("a tensor cannot be named {}", printable(name));
    const TypeName* type = std::ranges::find(kTypeNames, tensor.type, &TypeName::first);
    if (type == std::end(kTypeNames))
      return unsupported("safetensors has no type {}", nameOf(tensor.type));
    HEDDLE_ASSIGN(tensor.bytes, byteSize(tensor.type, tensor.shape));
    tensor.offset = std::exchange(end, end + tensor.bytes);
    json[name] = {
        {"dtype", type->second}, {"shape", tensor.shape}, {"data_offsets", {tensor.offset, end}}};
  }

  std::string text = json.dump();
  const uint64_t length = alignUp(text.size(), kLengthBytes);
  if (length > kMaxHeaderBytes) return unsupported("a header of {} bytes is too long", length);
  text.resize(length, ' ');
  text.insert(0, textOf(std::as_bytes(std::span(&length, 1))));
  for (auto& [name, tensor] : header.tensors) tensor.offset += text.size();
  return text;
}

Result<uint64_t> safetensorsPrefixBytes(Bytes start, uint64_t fileBytes) {
  uint64_t length = 0;
  if (std::min<uint64_t>(start.size(), fileBytes) >= kLengthBytes)
    std::memcpy(&length, start.data(), kLengthBytes);
  if (length == 0 || length > std::min(kMaxHeaderBytes, fileBytes - kLengthBytes))
    return damaged("it does not start with a safetensors header");
  return kLengthBytes + length;
}

Result<SafetensorsHeader> decodeSafetensors(Bytes start, std::optional<uint64_t> fileBytes) {
  const uint64_t size = fileBytes.value_or(start.size());
  HEDDLE_ASSIGN(const uint64_t prefix, safetensorsPrefixBytes(start, start.size()));
  const std::string_view text = textOf(start.first(prefix).subspan(kLengthBytes));
  HeaderReader reader;
  if (!Json::sax_parse(text, &reader)) return reader.status;

  uint64_t end = prefix;
  for (Named* named : sortedBy(
           reader.header, [](const StoredTensor& t) { return std::pair(t.offset, t.bytes); })) {
    auto& [name, tensor] = *named;
    tensor.offset += prefix;
    if (tensor.offset != end)
      return damaged("{} overlaps another tensor, or follows a gap", printable(name));
    if (tensor.bytes > size - end) return damaged("the file ends within {}", printable(name));
    end += tensor.bytes;
  }
  if (end != size) return damaged("{} bytes follow the last tensor", size - end);
  return std::move(reader.header);
}

}  // namespace heddle::tensor::internal
