#include "api/tflite/graph_writer.h"

#include <map>
#include <set>

#include "api/tflite/builtin_options.h"
#include "api/tflite/tensors.h"

namespace heddle::tflite {
namespace {

using flatbuffers::Offset;

constexpr size_t kDataAlignment = 64;

size_t aligned(size_t size) { return size + (-size % kDataAlignment); }

/// Constants follow the FlatBuffer, as in files over 2 GB, so that their size has no limit.
class Writer {
 public:
  explicit Writer(const Graph& graph) : graph_(graph) {}

  Result<std::vector<std::byte>> write() {
    HEDDLE_TRY(findUsedTensors());
    std::vector<Offset<schema::Tensor>> tensors(graph_.tensors.size(), schema::CreateTensor(b_));
    for (const int index : used_) tensors[index] = tensor(graph_.tensors[index]);
    std::vector<Offset<schema::Operator>> operators;
    operators.reserve(graph_.nodes.size());
    for (const Graph::Node& node : graph_.nodes) {
      operators.push_back(op(*node.node, *node.registration));
    }
    const std::vector subgraphs = {schema::CreateSubGraphDirect(
        b_, &tensors, &graph_.inputs, &graph_.outputs, &operators, graph_.name)};
    std::vector buffers = {schema::CreateBuffer(b_)};
    for (const Bytes data : constants_) {
      buffers.push_back(schema::CreateBuffer(b_, 0, /*offset=*/1, data.size()));
    }
    schema::FinishModelBuffer(
        b_, schema::CreateModelDirect(b_, /*version=*/3, &codes_, &subgraphs, nullptr, &buffers));
    return withConstants();
  }

 private:
  Status findUsedTensors() {
    used_.insert(graph_.inputs.begin(), graph_.inputs.end());
    used_.insert(graph_.outputs.begin(), graph_.outputs.end());
    for (int i = 0; graph_.keepsUnused && i < std::ssize(graph_.tensors); ++i) {
      if (graph_.tensors[i].type != kTfLiteNoType) used_.insert(i);
    }
    for (const auto& [node, registration] : graph_.nodes) {
      for (const TfLiteIntArray* list : {node->inputs, node->outputs, node->intermediates}) {
        for (const int index : valuesOf(list)) used_.insert(index);
      }
    }
    for (std::vector pending(used_.begin(), used_.end()); !pending.empty();) {
      const int index = pending.back();
      pending.pop_back();
      if (index == kOmitted) continue;
      if (static_cast<size_t>(index) >= graph_.tensors.size()) {
        return invalidArgument("there is no tensor {}", index);
      }
      const TfLiteTensor& tensor = graph_.tensors[index];
      HEDDLE_TRY(elementTypeOf(tensor.type).status().within(fmt::format("tensor {}", index)));
      if (tensor.quantization.type != kTfLiteBlockwiseQuantization) continue;
      const auto* blocks = static_cast<TfLiteBlockwiseQuantization*>(tensor.quantization.params);
      for (const int parameters : {blocks->scale, blocks->zero_point}) {
        if (used_.insert(parameters).second) pending.push_back(parameters);
      }
    }
    used_.erase(kOmitted);
    return {};
  }

  Offset<flatbuffers::Vector<int32_t>> integers(const TfLiteIntArray* array) {
    return array ? b_.CreateVector(array->data, array->size) : 0;
  }

  Offset<schema::QuantizationParameters> quantization(const TfLiteQuantization& from) {
    if (from.type == kTfLiteBlockwiseQuantization) {
      const auto& blocks = *static_cast<TfLiteBlockwiseQuantization*>(from.params);
      const auto details = schema::CreateBlockwiseQuantization(b_, blocks.scale, blocks.zero_point,
                                                               blocks.blocksize);
      return schema::CreateQuantizationParameters(
          b_, 0, 0, 0, 0, schema::QuantizationDetails::BlockwiseQuantization, details.Union());
    }
    const auto* affine = static_cast<TfLiteAffineQuantization*>(from.params);
    if (from.type != kTfLiteAffineQuantization || !affine || !affine->scale) return 0;
    const auto scales = b_.CreateVector(affine->scale->data, affine->scale->size);
    const auto zeroPoints = b_.CreateVector(shapeOf(affine->zero_point));
    return schema::CreateQuantizationParameters(b_, 0, 0, scales, zeroPoints,
                                                schema::QuantizationDetails::NONE, 0,
                                                affine->quantized_dimension);
  }

  Offset<schema::SparsityParameters> sparsity(const TfLiteSparsity* from) {
    if (!from) return 0;
    std::vector<Offset<schema::DimensionMetadata>> levels;
    for (const auto& level : std::span(from->dim_metadata, from->dim_metadata_size)) {
      if (level.format == kTfLiteDimDense) {
        levels.push_back(
            schema::CreateDimensionMetadata(b_, schema::DimensionType::DENSE, level.dense_size));
        continue;
      }
      const auto segments = schema::CreateInt32Vector(b_, integers(level.array_segments));
      const auto indices = schema::CreateInt32Vector(b_, integers(level.array_indices));
      constexpr auto kKind = schema::SparseIndexVector::Int32Vector;
      levels.push_back(schema::CreateDimensionMetadata(b_, schema::DimensionType::SPARSE_CSR, 0,
                                                       kKind, segments.Union(), kKind,
                                                       indices.Union()));
    }
    const auto order = integers(from->traversal_order);
    const auto blocks = integers(from->block_map);
    return schema::CreateSparsityParameters(b_, order, blocks, b_.CreateVector(levels));
  }

  Offset<schema::Tensor> tensor(const TfLiteTensor& from) {
    uint32_t buffer = 0;
    if (const Bytes data = dataOf(from); from.allocation_type == kTfLiteMmapRo && !data.empty()) {
      const auto [known, isNew] =
          buffers_.try_emplace({data.data(), data.size()}, constants_.size() + 1);
      if (isNew) constants_.push_back(data);
      buffer = known->second;
    }
    const auto shape = integers(from.dims);
    const auto signature = integers(from.dims_signature);
    const auto name = b_.CreateString(from.name ? from.name : "");
    const auto scales = quantization(from.quantization);
    return schema::CreateTensor(b_, shape, schemaTypeOf(from.type), buffer, name, scales,
                                from.is_variable, sparsity(from.sparsity), signature);
  }

  Offset<schema::Operator> op(const TfLiteNode& node, const TfLiteRegistration& registration) {
    const auto code = static_cast<schema::BuiltinOperator>(registration.builtin_code);
    const bool isCustom = code == schema::BuiltinOperator::CUSTOM;
    codes_.push_back(schema::CreateOperatorCodeDirect(
        b_, 0, isCustom ? registration.custom_name : nullptr, registration.version, code));
    const std::span<const int> operands = valuesOf(node.inputs);
    const int rank = operands.empty() || operands[0] == kOmitted
                         ? 0
                         : valuesOf(graph_.tensors[operands[0]].dims).size();
    const auto [kind, secondKind, options] =
        writeOptions(b_, registration.builtin_code, node.builtin_data, rank);
    const bool isFirst = kind != schema::BuiltinOptions::NONE;
    const auto inputs = integers(node.inputs);
    const auto outputs = integers(node.outputs);
    const auto intermediates = integers(node.intermediates);
    const auto custom = isCustom && node.custom_initial_data
                            ? b_.CreateVector(static_cast<const uint8_t*>(node.custom_initial_data),
                                              node.custom_initial_data_size)
                            : 0;
    return schema::CreateOperator(b_, codes_.size() - 1, inputs, outputs, kind,
                                  isFirst ? options : 0, custom, {}, 0, intermediates, 0, 0,
                                  secondKind, isFirst ? 0 : options);
  }

  std::vector<std::byte> withConstants() {
    size_t size = aligned(b_.GetSize());
    const auto* buffers = schema::GetModel(b_.GetBufferPointer())->buffers();
    for (size_t i = 0; i < constants_.size(); ++i) {
      auto* table =
          reinterpret_cast<flatbuffers::Table*>(const_cast<schema::Buffer*>(buffers->Get(i + 1)));
      table->SetField<uint64_t>(schema::Buffer::VT_OFFSET, size, 0);
      size += aligned(constants_[i].size());
    }
    std::vector<std::byte> file;
    file.reserve(size);
    const auto append = [&](Bytes part) {
      file.insert(file.end(), part.begin(), part.end());
      file.resize(aligned(file.size()));
    };
    append(std::as_bytes(std::span(b_.GetBufferPointer(), b_.GetSize())));
    for (const Bytes data : constants_) append(data);
    return file;
  }

  const Graph& graph_;
  flatbuffers::FlatBufferBuilder b_;
  std::set<int> used_;
  std::vector<Offset<schema::OperatorCode>> codes_;
  std::vector<Bytes> constants_;
  std::map<std::pair<const std::byte*, size_t>, uint32_t> buffers_;
};

}  // namespace

Result<std::shared_ptr<loader::Model>> modelOf(const Graph& graph, std::string name) {
  HEDDLE_ASSIGN(std::vector<std::byte> file, Writer(graph).write());
  return modelOwning(std::move(file), std::move(name));
}

Result<std::shared_ptr<loader::Model>> modelOwning(std::vector<std::byte> file, std::string name) {
  struct Owner {
    std::vector<std::byte> file;
    std::shared_ptr<loader::Model> model;
  };
  const auto owner = std::make_shared<Owner>(Owner{std::move(file)});
  HEDDLE_ASSIGN(owner->model,
                loader::Model::borrow(owner->file, /*allowModule=*/false, std::move(name)));
  return std::shared_ptr<loader::Model>(owner, owner->model.get());
}

}  // namespace heddle::tflite
