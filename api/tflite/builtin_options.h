// Built-in operators' options, between a file's tables and the structures of builtin_op_data.h.
#pragma once

#include <array>

#include "core/tflite/model.h"
#include "tensorflow/lite/c/common.h"

namespace heddle::tflite {

/// Room for any of the structures, also as later releases extend them.
using BuiltinData = std::array<int64_t, 64>;

/// Pointers in the result point into the file.
BuiltinData readOptions(const Operator& op);

/// One of the two kinds is NONE, and both are for an operator with no options.
struct WrittenOptions {
  schema::BuiltinOptions kind = schema::BuiltinOptions::NONE;
  schema::BuiltinOptions2 secondKind = schema::BuiltinOptions2::NONE;
  flatbuffers::Offset<void> table;
};

/// `data` may be null. Some lists are as long as the first input's `rank`.
WrittenOptions writeOptions(flatbuffers::FlatBufferBuilder& builder, int code, const void* data,
                            int rank);

schema::TensorType schemaTypeOf(TfLiteType type);

}  // namespace heddle::tflite
