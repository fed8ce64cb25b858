// A .tflite file, verified. The file is untrusted: whatever `Model::read` returns has had its
// indices, shapes and sizes checked. Only operators' options, sparse encodings and signatures are
// still raw.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/module/reflection.h"
#include "core/tflite/schema_generated.h"

namespace heddle::tflite {

/// Far above what real models need.
inline constexpr int64_t kMaxOperators = 1 << 20;

/// The index of an operator's input that is left out.
inline constexpr int32_t kOmitted = -1;

/// Each block of a tensor has its own scale, held in another tensor.
struct BlockQuantization {
  int32_t scales = 0;
  int32_t zeroPoints = kOmitted;
  int32_t blockSize = 0;  ///< Along the last axis.
  /// Along the axes before the last; empty if they are all 1.
  Shape outerSizes;
};

struct Tensor : TensorInfo {
  /// A constant's bytes, which may be unaligned. If dense, they cover the whole shape.
  Bytes data;
  const schema::SparsityParameters* sparsity = nullptr;
  std::optional<BlockQuantization> blocks;

  bool isConstant() const { return !data.empty(); }
};

struct Operator : OperatorInfo {
  std::vector<int32_t> intermediates;
  Bytes customOptions;
  const schema::Operator* table = nullptr;
  bool isMerged = false;  ///< Into a later one, so that it only holds its place.

  schema::BuiltinOperator builtin() const { return static_cast<schema::BuiltinOperator>(code); }
  bool isCustom() const { return builtin() == schema::BuiltinOperator::CUSTOM; }

  /// The options, or null if the file has none of that type.
  template <typename Options>
  const Options* findOptions() const {
    constexpr auto kFirstUnion = schema::BuiltinOptionsTraits<Options>::enum_value;
    if constexpr (kFirstUnion != schema::BuiltinOptions::NONE) {
      return table->builtin_options_as<Options>();
    } else {
      return table->builtin_options_2_as<Options>();
    }
  }
};

struct Subgraph {
  std::string name;
  std::vector<Tensor> tensors;
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
  std::vector<Operator> operators;
};

struct SignatureTensor {
  std::string name;
  int32_t tensor = 0;
};

struct SignatureDef {
  std::string key;
  int32_t subgraph = 0;
  std::vector<SignatureTensor> inputs;
  std::vector<SignatureTensor> outputs;
};

struct Metadata {
  std::string name;
  Bytes data;
};

/// The weights that lie outside a model, by the names that it gives their files.
using WeightGroups = std::map<std::string, Bytes, std::less<>>;

/// Its views point into the bytes that it was read from.
struct Model {
  std::vector<Subgraph> subgraphs;  ///< At least one.
  std::vector<SignatureDef> signatures;
  std::vector<Metadata> metadata;

  /// `file` must be aligned to 8 bytes.
  static Result<Model> read(Bytes file) { return read(file, file, {}); }
  /// For a model that shares `whole` with its weights. Gives kNotFound if a group is missing.
  static Result<Model> read(Bytes whole, Bytes file, const WeightGroups& groups);
};

/// The names of the files that hold a model's weights.
Result<std::vector<std::string>> weightFilesOf(Bytes file);

/// Whether `bytes` carry the format's identifier.
bool looksLikeTflite(Bytes bytes);

/// Nothing for a number that the format does not define.
std::optional<ElementType> elementTypeOf(schema::TensorType type);

/// A copy of a vector that may be absent, or unaligned as old converters left some.
template <typename To, typename From>
std::vector<To> toVector(const flatbuffers::Vector<From>* vector) {
  std::vector<To> copy(vector ? vector->size() : 0);
  for (size_t i = 0; i < copy.size(); ++i) {
    From element;
    std::memcpy(&element, vector->Data() + i * sizeof(From), sizeof(From));
    copy[i] = element;
  }
  return copy;
}

}  // namespace heddle::tflite
