// Where the parts of an .onnx file lie. The file is untrusted, and nothing here copies a weight.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "core/base/protobuf.h"
#include "core/types/element_type.h"

namespace heddle::onnx {

/// How deep graphs may lie in each other's attributes, and functions call each other.
inline constexpr int kMaxNesting = 24;
/// How many nodes a model may have, counting those of a function or a loop each time it is built.
inline constexpr int64_t kMaxNodes = 1 << 20;

/// Whether it is a model, or one that `litertlm::mapAsContainer` has joined with its external data.
bool looksLikeOnnx(Bytes file);
/// The files of external data, from the model's folder.
Result<std::vector<std::string>> weightFilesOf(Bytes file);
/// For a number of TensorProto.DataType.
Result<ElementType> elementTypeOf(int64_t number);

class File {
 public:
  static Result<File> read(Bytes file);

  protobuf::Message model() const { return protobuf::Message(textOf(model_)); }
  uint64_t offsetOf(Bytes part) const { return part.data() - whole_.data(); }

  /// A TensorProto's elements, if they are stored as they lie in memory. Gives kNotFound if that is
  /// in a file that is not joined yet. It throws as `protobuf::Message` does.
  Result<std::optional<Bytes>> elementsOf(const protobuf::Message& tensor) const;

  /// The ModelProto, with the fields below in place of all that `elementsOf` finds.
  Result<std::string> skeleton() const;
  static constexpr uint32_t kOffsetField = 1001;
  static constexpr uint32_t kLengthField = 1002;

 private:
  Bytes whole_;
  Bytes model_;
  std::map<std::string, Bytes, std::less<>> external_;
};

/// Runs `read`, and turns what a damaged message throws into an error.
template <typename Read>
auto guarded(Read read) -> decltype(read()) try {
  return read();
} catch (const protozero::exception&) {
  return failure(StatusCode::kDataLoss, "the .onnx file is damaged or cut short");
}

}  // namespace heddle::onnx
