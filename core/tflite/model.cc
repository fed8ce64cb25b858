#include "core/tflite/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/operators/limits.h"
#include "core/tflite/result_types.h"

namespace heddle::tflite {

namespace {

constexpr uint32_t kSchemaVersion = 3;
constexpr uint32_t kMaxTables = 16 * kMaxOperators;
constexpr uint32_t kMaxTableDepth = 16;

template <typename T>
size_t countOf(const flatbuffers::Vector<T>* vector) {
  return vector ? vector->size() : 0;
}

Bytes viewOf(const flatbuffers::Vector<uint8_t>* vector) {
  return vector ? std::as_bytes(std::span(vector->data(), vector->size())) : Bytes();
}

std::string_view viewOf(const flatbuffers::String* text) {
  return text ? text->string_view() : std::string_view();
}

Result<Bytes> partOf(Bytes file, uint64_t offset, uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    return invalidArgument("its {} bytes at offset {} lie outside the file, which has {}", size,
                           offset, file.size());
  }
  return file.subspan(offset, size);
}

Status verify(Bytes file) {
  if (!looksLikeTflite(file)) {
    return invalidArgument("not a TFLite model: the identifier \"TFL3\" is missing");
  }
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.data()),
                                 std::min<size_t>(file.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
                                 kMaxTableDepth, kMaxTables);
  if (schema::VerifyModelBuffer(verifier)) return {};
  return invalidArgument("the TFLite model is damaged or cut short: its FlatBuffer is not valid");
}

/// Only the tables that the schema lists have been verified, and the others have no fields.
template <typename Kind>
bool hasFields(Kind kind, const void* options, std::span<const Kind> known) {
  if (!options || kind == Kind::NONE || std::ranges::find(known, kind) == known.end()) return false;
  const uint8_t* vtable = static_cast<const flatbuffers::Table*>(options)->GetVTable();
  return flatbuffers::ReadScalar<flatbuffers::voffset_t>(vtable) >
         flatbuffers::FieldIndexToOffset(0);
}

Status checkIndex(int64_t index, size_t count, std::string_view what) {
  if (index >= 0 && static_cast<size_t>(index) < count) return {};
  return invalidArgument("it names {} {}, but there are {}", what, index, count);
}

/// `sizes` are a block's, along the last axis or along all.
Status setBlocks(const auto& table, Shape sizes, size_t tensorCount, Tensor& tensor) {
  HEDDLE_TRY(checkIndex(table.scales(), tensorCount, "scale tensor"));
  if (table.zero_points() != kOmitted) {
    HEDDLE_TRY(checkIndex(table.zero_points(), tensorCount, "zero-point tensor"));
  }
  if (std::ranges::min(sizes) < 1 || (sizes.size() != 1 && sizes.size() != tensor.shape.size())) {
    return invalidArgument("its quantization blocks have size {}", formatShape(sizes));
  }
  tensor.blocks = {table.scales(), table.zero_points(), static_cast<int32_t>(sizes.back())};
  sizes.pop_back();
  if (std::ranges::count(sizes, 1) != std::ssize(sizes))
    tensor.blocks->outerSizes = std::move(sizes);
  return {};
}

class Reader {
 public:
  Reader(Bytes whole, Bytes file, const WeightGroups& groups)
      : whole_(whole),
        file_(file),
        groups_(groups),
        root_(*schema::GetModel(file.data())),
        budget_(8 * file.size() + (1 << 24)) {
    for (size_t i = 0; i < countOf(root_.external_buffers()); ++i) {
      const schema::ExternalBuffer* table = root_.external_buffers()->Get(i);
      externalBuffers_[table->id()] = table;
    }
  }

  Result<Model> read() {
    if (root_.version() != kSchemaVersion) {
      return unsupported("the model has schema version {}, not {}", root_.version(),
                         kSchemaVersion);
    }
    if (countOf(root_.subgraphs()) == 0) return invalidArgument("the model has no subgraphs");
    Model model;
    HEDDLE_TRY(readAll(root_.subgraphs(), "subgraph", model.subgraphs,
                       [&](auto& table, Subgraph& to) { return readSubgraph(table, to); }));
    for (Subgraph& subgraph : model.subgraphs) deriveResultTypes(subgraph);
    HEDDLE_TRY(readAll(root_.signature_defs(), "signature", model.signatures,
                       [&](auto& table, auto& to) { return readSignature(table, to); }));
    HEDDLE_TRY(readAll(root_.metadata(), "metadata entry", model.metadata,
                       [&](auto& table, Metadata& to) -> Status {
                         to.name = copy(table.name());
                         // Tools that drop buffers leave such entries, and nothing runs on them.
                         const Result<Bytes> data = buffer(table.buffer());
                         if (data.ok()) {
                           to.data = *data;
                         } else {
                           model.metadata.pop_back();
                         }
                         return {};
                       }));
    return model;
  }

 private:
  template <typename Table, typename Item, typename ReadOne>
  Status readAll(const flatbuffers::Vector<flatbuffers::Offset<Table>>* tables,
                 std::string_view what, std::vector<Item>& items, ReadOne readOne) {
    for (size_t i = 0; i < countOf(tables); ++i) {
      const Status status = readOne(*tables->Get(i), items.emplace_back());
      if (!status.ok()) return status.within(fmt::format("{} {}", what, i));
      // Tables may share vectors, so a small file could otherwise expand without bound.
      if (copied_ > budget_) return invalidArgument("the model repeats its own data too often");
    }
    return {};
  }

  std::string copy(const flatbuffers::String* text) {
    copied_ += text ? text->size() : 0;
    return text ? text->str() : std::string();
  }

  template <typename To, typename From>
  std::vector<To> copy(const flatbuffers::Vector<From>* vector) {
    copied_ += countOf(vector) * sizeof(From);
    return toVector<To>(vector);
  }

  /// Files over 2 GB keep their data after the FlatBuffer. Offsets 0 and 1 mean that it is inside.
  Result<Bytes> locate(const flatbuffers::Vector<uint8_t>* inside, uint64_t offset,
                       uint64_t size) const {
    if (offset <= 1) return viewOf(inside);
    return partOf(file_, offset, size);
  }

  Result<Bytes> externalBuffer(uint32_t id) const {
    const auto found = externalBuffers_.find(id);
    if (found == externalBuffers_.end()) return invalidArgument("no external buffer has id {}", id);
    const schema::ExternalBuffer& table = *found->second;
    const std::string_view packing = viewOf(table.packing());
    if (!packing.empty() && packing != "unpacked") {
      return unsupported("its data has the unknown packing '{}'", packing);
    }
    HEDDLE_TRY(checkIndex(table.group(), countOf(root_.external_buffer_groups()), "buffer group"));
    const std::string_view name =
        viewOf(root_.external_buffer_groups()->Get(table.group())->name());
    const auto group = groups_.find(name);
    if (group == groups_.end()) {
      return failure(StatusCode::kNotFound,
                     "its data is in the separate file '{}', which is found only beside a .tflite "
                     "file that is opened by its path",
                     name);
    }
    const Result<Bytes> data = partOf(group->second, table.offset(), table.length());
    return data.ok() ? data : data.status().within(name);
  }

  Result<Bytes> buffer(uint32_t index) const {
    if (index == 0 && countOf(root_.buffers()) == 0) return Bytes();
    HEDDLE_TRY(checkIndex(index, countOf(root_.buffers()), "buffer"));
    const schema::Buffer& table = *root_.buffers()->Get(index);
    return locate(table.data(), table.offset(), table.size());
  }

  Result<std::vector<int32_t>> tensorIndices(const flatbuffers::Vector<int32_t>* list,
                                             const Subgraph& subgraph, bool mayOmit = false) {
    auto indices = copy<int32_t>(list);
    for (const int32_t index : indices) {
      if (index == kOmitted && mayOmit) continue;
      HEDDLE_TRY(checkIndex(index, subgraph.tensors.size(), "tensor"));
    }
    return indices;
  }

  Status readSubgraph(const schema::SubGraph& table, Subgraph& subgraph) {
    subgraph.name = copy(table.name());
    HEDDLE_TRY(readAll(table.tensors(), "tensor", subgraph.tensors, [&](auto& from, Tensor& to) {
      to.index = subgraph.tensors.size() - 1;
      to.name = copy(from.name());
      const Status status = readTensor(from, countOf(table.tensors()), to);
      return status.ok() ? status : status.within(fmt::format("'{}'", to.name));
    }));
    HEDDLE_ASSIGN(subgraph.inputs, tensorIndices(table.inputs(), subgraph));
    HEDDLE_ASSIGN(subgraph.outputs, tensorIndices(table.outputs(), subgraph));
    operatorCount_ += countOf(table.operators());
    if (operatorCount_ > kMaxOperators) {
      return unsupported("the model has more than {} operators", kMaxOperators);
    }
    return readAll(table.operators(), "operator", subgraph.operators,
                   [&](auto& from, Operator& to) { return readOperator(from, subgraph, to); });
  }

  Status readTensor(const schema::Tensor& table, size_t tensorCount, Tensor& tensor) {
    const std::optional<ElementType> type = elementTypeOf(table.type());
    if (!type) return unsupported("its type {} is unknown", static_cast<int>(table.type()));
    tensor.type = *type;
    tensor.isVariable = table.is_variable();
    tensor.shape = copy<int64_t>(table.shape());
    tensor.shapeSignature = copy<int64_t>(table.shape_signature());
    HEDDLE_TRY(ops::checkShape(tensor.shape));
    if (table.quantization()) {
      HEDDLE_TRY(readQuantization(*table.quantization(), tensorCount, tensor));
    }

    HEDDLE_ASSIGN(tensor.data, table.external_buffer() != 0
                                   ? externalBuffer(table.external_buffer())
                                   : buffer(table.buffer()));
    if (!tensor.isConstant()) return {};
    if (tensor.isVariable) return invalidArgument("it is a variable, yet has constant data");
    tensor.sparsity = table.sparsity();
    tensor.sourceOffset = tensor.data.data() - whole_.data();
    tensor.sourceBytes = tensor.data.size();
    HEDDLE_ASSIGN(const int64_t needed, byteSize(tensor.type, tensor.shape));
    if (!tensor.sparsity && std::ssize(tensor.data) < needed) {
      return invalidArgument("{}{} needs {} bytes, but its buffer has {}", nameOf(tensor.type),
                             formatShape(tensor.shape), needed, tensor.data.size());
    }
    return {};
  }

  Status readQuantization(const schema::QuantizationParameters& table, size_t tensorCount,
                          Tensor& tensor) {
    if (const auto* blocks = table.details_as_BlockwiseQuantization()) {
      Shape sizes = copy<int64_t>(blocks->block_shape());
      if (sizes.empty()) sizes = {blocks->block_size()};
      return setBlocks(*blocks, std::move(sizes), tensorCount, tensor);
    }
    if (const auto* blocks = table.details_as_MultiAxisQuantization()) {
      // One scale serves the whole of each axis that is not listed.
      Shape sizes = tensor.shape;
      const Shape axes = copy<int64_t>(blocks->quantized_dimensions());
      if (axes.empty() || std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end()) {
        return unsupported("its quantized dimensions {} do not ascend", formatShape(axes));
      }
      for (const int64_t axis : axes) {
        HEDDLE_TRY(checkIndex(axis, sizes.size(), "quantized dimension"));
        sizes[axis] = axis == axes.back() && blocks->block_size() != 0 ? blocks->block_size() : 1;
      }
      return setBlocks(*blocks, std::move(sizes), tensorCount, tensor);
    }
    if (countOf(table.scale()) == 0) return {};

    auto& [scales, zeroPoints, axis] = tensor.quantization;
    scales = copy<float>(table.scale());
    zeroPoints = copy<int64_t>(table.zero_point());
    axis = table.quantized_dimension();
    if (zeroPoints.size() == 1) zeroPoints.resize(scales.size(), zeroPoints.front());
    if (zeroPoints.size() != scales.size()) {
      return invalidArgument("it has {} scales but {} zero points", scales.size(),
                             zeroPoints.size());
    }
    if (scales.size() == 1) return {};
    // Some converters give a depthwise bias its filter's axis.
    if (tensor.shape.size() == 1) axis = 0;
    HEDDLE_TRY(checkIndex(axis, tensor.shape.size(), "quantized dimension"));
    if (tensor.shape[axis] == std::ssize(scales)) return {};
    return invalidArgument("it has {} scales for dimension {} of {}", scales.size(), axis,
                           formatShape(tensor.shape));
  }

  Status readOperator(const schema::Operator& table, const Subgraph& subgraph, Operator& op) {
    HEDDLE_TRY(checkIndex(table.opcode_index(), countOf(root_.operator_codes()), "operator code"));
    const schema::OperatorCode& code = *root_.operator_codes()->Get(table.opcode_index());
    // Codes once fitted a byte. Old files fill only that field, and new ones cap it at 127.
    op.code = std::max<int32_t>(static_cast<int32_t>(code.builtin_code()),
                                code.deprecated_builtin_code());
    op.name =
        op.isCustom() ? copy(code.custom_code()) : schema::EnumNameBuiltinOperator(op.builtin());
    if (op.name.empty()) op.name = fmt::format("OPERATOR_{}", op.code);
    op.version = code.version();
    op.hasOptions = hasFields(table.builtin_options_type(), table.builtin_options(),
                              {schema::EnumValuesBuiltinOptions()}) ||
                    hasFields(table.builtin_options_2_type(), table.builtin_options_2(),
                              {schema::EnumValuesBuiltinOptions2()});
    op.table = &table;
    HEDDLE_ASSIGN(op.inputs, tensorIndices(table.inputs(), subgraph, /*mayOmit=*/true));
    HEDDLE_ASSIGN(op.outputs, tensorIndices(table.outputs(), subgraph));
    HEDDLE_ASSIGN(op.intermediates,
                  tensorIndices(table.intermediates(), subgraph, /*mayOmit=*/true));
    HEDDLE_ASSIGN(op.customOptions,
                  locate(table.custom_options(), table.large_custom_options_offset(),
                         table.large_custom_options_size()));
    return {};
  }

  Status readSignature(const schema::SignatureDef& table, SignatureDef& signature) {
    signature.key = copy(table.signature_key());
    signature.subgraph = table.subgraph_index();
    const auto readPort = [&](const schema::TensorMap& from, SignatureTensor& to) {
      to = {copy(from.name()), static_cast<int32_t>(from.tensor_index())};
      return Status();
    };
    HEDDLE_TRY(readAll(table.inputs(), "input", signature.inputs, readPort));
    return readAll(table.outputs(), "output", signature.outputs, readPort);
  }

  Bytes whole_;
  Bytes file_;
  const WeightGroups& groups_;
  std::map<uint32_t, const schema::ExternalBuffer*> externalBuffers_;
  const schema::Model& root_;
  uint64_t budget_;
  uint64_t copied_ = 0;
  int64_t operatorCount_ = 0;
};

}  // namespace

bool looksLikeTflite(Bytes bytes) {
  return bytes.size() >= 8 && schema::ModelBufferHasIdentifier(bytes.data());
}

std::optional<ElementType> elementTypeOf(schema::TensorType type) {
  using enum ElementType;
  // In the order of schema::TensorType.
  static constexpr std::array kTypes = {
      kFloat32,   kFloat16, kInt32,    kUInt8,      kInt64,  kString,     kBool,      kInt16,
      kComplex64, kInt8,    kFloat64,  kComplex128, kUInt64, kResource,   kVariant,   kUInt32,
      kUInt16,    kInt4,    kBFloat16, kInt2,       kUInt4,  kFloat8E4M3, kFloat8E5M2};
  static_assert(kTypes.size() == static_cast<size_t>(schema::TensorType::MAX) + 1);
  const auto index = static_cast<size_t>(type);
  return index < kTypes.size() ? std::optional(kTypes[index]) : std::nullopt;
}

Result<Model> Model::read(Bytes whole, Bytes file, const WeightGroups& groups) {
  HEDDLE_TRY(verify(file));
  return Reader(whole, file, groups).read();
}

Result<std::vector<std::string>> weightFilesOf(Bytes file) {
  HEDDLE_TRY(verify(file));
  const schema::Model& root = *schema::GetModel(file.data());
  // A group that no buffer uses need not exist.
  std::set<std::string_view> names;
  for (size_t i = 0; i < countOf(root.external_buffers()); ++i) {
    const uint32_t group = root.external_buffers()->Get(i)->group();
    HEDDLE_TRY(checkIndex(group, countOf(root.external_buffer_groups()), "buffer group"));
    names.insert(viewOf(root.external_buffer_groups()->Get(group)->name()));
  }
  return std::vector<std::string>(names.begin(), names.end());
}

}  // namespace heddle::tflite
