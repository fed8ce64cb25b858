// The options of MediaPipe's custom operators.
#pragma once

#include "compiler/import/node.h"

namespace heddle::import {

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
