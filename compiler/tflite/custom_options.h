// The options of custom operators, which are untrusted bytes.
#pragma once

#include <flatbuffers/flexbuffers.h>

#include "compiler/tflite/node.h"

namespace heddle::import {

/// The FlexBuffer map in which most custom operators keep their options.
inline Result<flexbuffers::Map> namedOptions(const Node& node) {
  const Bytes bytes = node.op().customOptions;
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      !flexbuffers::VerifyBuffer(data, bytes.size()) ||
      !flexbuffers::GetRoot(data, bytes.size()).IsMap()) {
    return invalidArgument("its options are not a valid FlexBuffer map");
  }
  return flexbuffers::GetRoot(data, bytes.size()).AsMap();
}

/// The first `N` fields of the C struct in which MediaPipe's operators keep their options. The
/// first is a TfLitePadding.
template <size_t N>
struct MediaPipeOptions {
  std::array<int32_t, N> fields;

  static Result<MediaPipeOptions> of(const Node& node) {
    MediaPipeOptions options{};
    const Bytes bytes = node.op().customOptions;
    if (bytes.size() < sizeof(options)) return invalidArgument("its options are cut short");
    std::memcpy(&options, bytes.data(), sizeof(options));
    if (options.fields[0] == 1 || options.fields[0] == 2) return options;
    return invalidArgument("its padding mode is unknown");
  }

  schema::Padding padding() const {
    return fields[0] == 1 ? schema::Padding::SAME : schema::Padding::VALID;
  }
};

}  // namespace heddle::import
