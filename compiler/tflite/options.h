// Options that several operators have, as the library takes them. They are untrusted bytes.
#pragma once

#include <flatbuffers/flexbuffers.h>

#include "compiler/operators/elementwise/scalars.h"
#include "compiler/tflite/node.h"

namespace heddle::import {

using Activation = schema::ActivationFunctionType;

/// Most of LiteRT's kernels can only clamp, and so ignore TANH and SIGN_BIT.
inline Limits limitsOf(Activation activation) {
  switch (activation) {
    case Activation::RELU:
      return {0};
    case Activation::RELU_N1_TO_1:
      return {-1, 1};
    case Activation::RELU6:
      return {0, 6};
    default:
      return {};
  }
}

/// Any activation, on a float.
inline std::function<Scalar(Scalar)> functionOf(Activation activation) {
  return [activation](Scalar x) {
    if (activation == Activation::TANH) return x.apply<mlir::math::TanhOp>();
    if (activation != Activation::SIGN_BIT) return limitsOf(activation).apply(x);
    return (x.bitcast(x.builder().getI32Type()) < 0).to(x.element());
  };
}

inline Result<Padding> paddingOf(schema::Padding padding) {
  if (padding == schema::Padding::SAME) return Padding::kSame;
  if (padding == schema::Padding::VALID) return Padding::kGiven;
  return invalidArgument("its padding mode is unknown");
}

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

  Padding padding() const { return fields[0] == 1 ? Padding::kSame : Padding::kGiven; }
};

}  // namespace heddle::import
