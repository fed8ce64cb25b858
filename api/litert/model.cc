// Models: their signatures, subgraphs, operators and tensors.
#include <unistd.h>

#include <algorithm>

#include "api/litert/handles.h"
#include "api/tflite/graph_writer.h"
#include "core/litertlm/container.h"

using namespace heddle;
using namespace heddle::litert;

namespace {

using Ports = LiteRtSignatureT::Ports;

constexpr LiteRtStatus kInvalid = kLiteRtStatusErrorInvalidArgument;

void describe(const loader::Model& model, const SubgraphInfo& info, LiteRtSubgraphT& subgraph) {
  subgraph.name = info.name.c_str();
  for (const TensorInfo& tensor : info.tensors) {
    subgraph.tensors.push_back({&tensor, {model.constantData(tensor)}});
  }
  subgraph.ops.reserve(info.operators.size());
  for (const OperatorInfo& source : info.operators) {
    LiteRtOpT& op = subgraph.ops.emplace_back(&source);
    for (const int index : source.inputs) {
      if (index == tflite::kOmitted) continue;
      subgraph.tensors[index].uses.emplace_back(&op, op.inputs.size());
      op.inputs.push_back(&subgraph.tensors[index]);
    }
    for (const int index : source.outputs) {
      subgraph.tensors[index].definition = {&op, op.outputs.size()};
      op.outputs.push_back(&subgraph.tensors[index]);
    }
  }
}

/// What only the file says, and a module does not.
void addDetails(const tflite::Subgraph& file, LiteRtSubgraphT& subgraph) {
  const auto at = [&](int index) { return index < 0 ? nullptr : &subgraph.tensors[index]; };
  for (const int index : file.inputs) subgraph.inputs.push_back(at(index));
  for (const int index : file.outputs) subgraph.outputs.push_back(at(index));
  for (const tflite::Tensor& tensor : file.tensors) {
    if (!tensor.blocks) continue;
    at(tensor.index)->blocks = {at(tensor.blocks->scales), at(tensor.blocks->zeroPoints),
                                tensor.blocks->blockSize};
  }
  for (size_t i = 0; i < file.operators.size(); ++i) {
    subgraph.ops[i].customOptions = file.operators[i].customOptions;
  }
}

/// With no `names`, the ports go by those of their tensors.
Ports portsOf(const std::vector<TensorInfo>& infos, const std::vector<SignaturePort>* names,
              LiteRtSubgraphT& subgraph) {
  Ports ports;
  for (uint32_t position = 0; position < infos.size(); ++position) {
    const auto add = [&](const std::string& name) {
      ports.names.push_back(name.c_str());
      ports.tensors.push_back(&subgraph.tensors[infos[position].index]);
      ports.positions.push_back(position);
    };
    if (!names) add(infos[position].name);
    for (const SignaturePort& port : names ? *names : std::span<const SignaturePort>()) {
      if (port.position == position) add(port.name);
    }
  }
  return ports;
}

Status describe(std::shared_ptr<loader::Model> opened, LiteRtModelT& handle) {
  handle.model = std::move(opened);
  const loader::Model& model = *handle.model;
  for (const SubgraphInfo& info : model.subgraphs()) {
    describe(model, info, handle.subgraphs.emplace_back());
  }
  if (handle.subgraphs.empty()) return unsupported("{} is not a TFLite model", model.name());
  if (!model.isModule()) {
    HEDDLE_ASSIGN(const tflite::Model file, litertlm::readGraph(model.bytes()));
    for (size_t i = 0; i < file.subgraphs.size(); ++i) {
      addDetails(file.subgraphs[i], handle.subgraphs[i]);
    }
  }
  const auto add = [&](const char* key, const Signature* names) {
    const size_t index = names ? names->entry : 0;
    const EntryPoint& entry = model.reflection().entries[index];
    LiteRtSubgraphT& subgraph = handle.subgraphs[entry.subgraph];
    handle.signatures.push_back(
        {key, index, &subgraph, portsOf(entry.inputs, names ? &names->inputs : nullptr, subgraph),
         portsOf(entry.outputs, names ? &names->outputs : nullptr, subgraph)});
  };
  for (const Signature& names : model.reflection().signatures) add(names.key.c_str(), &names);
  if (handle.signatures.empty()) add("<placeholder signature>", nullptr);
  return {};
}

template <typename Open>
LiteRtStatus open(LiteRtModel* model, LiteRtStatus otherwise, const Open& source) {
  return create(model, otherwise, [&](LiteRtModelT& made) -> Status {
    HEDDLE_ASSIGN(const bool allowModule, loader::modulesAllowed());
    HEDDLE_ASSIGN(auto opened, source(allowModule));
    return describe(std::move(opened), made);
  });
}

LiteRtStatus named(Ports* ports, const char* name, LiteRtTensor* tensor) {
  if (!ports || !name) return kInvalid;
  const auto found = std::ranges::find(ports->names, std::string_view(name));
  if (found == ports->names.end()) return kLiteRtStatusErrorNotFound;
  return element(ports, &Ports::tensors, found - ports->names.begin(), tensor);
}

Ports* inputsOf(LiteRtSignature signature) { return signature ? &signature->inputs : nullptr; }
Ports* outputsOf(LiteRtSignature signature) { return signature ? &signature->outputs : nullptr; }

LiteRtQuantizationTypeId quantizationOf(const LiteRtTensorT& tensor) {
  const size_t scales = tensor.info->quantization.scales.size();
  return tensor.blocks ? kLiteRtQuantizationBlockWise
         : scales > 1  ? kLiteRtQuantizationPerChannel
         : scales == 1 ? kLiteRtQuantizationPerTensor
                       : kLiteRtQuantizationNone;
}

template <typename Value, typename Get>
LiteRtStatus quantization(LiteRtTensor tensor, LiteRtQuantizationTypeId kind, Value* to,
                          const Get& get) {
  if (tensor && quantizationOf(*tensor) != kind) return kLiteRtStatusErrorInvalidIrType;
  return answer(tensor, to, [&](auto&) { return get(tensor->info->quantization); });
}

}  // namespace

LiteRtStatus LiteRtCreateModelFromFile(LiteRtEnvironment, const char* path, LiteRtModel* model) {
  if (!path) return kInvalid;
  return open(model, kLiteRtStatusErrorFileIO,
              [&](bool allowModule) { return loader::Model::open(path, allowModule); });
}

LiteRtStatus LiteRtCreateModelFromBuffer(LiteRtEnvironment, const void* data, size_t size,
                                         LiteRtModel* model) {
  if (!data || size == 0) return kInvalid;
  return open(model, kLiteRtStatusErrorInvalidFlatbuffer, [&](bool allowModule) {
    return loader::Model::borrow({static_cast<const std::byte*>(data), size}, allowModule);
  });
}

LiteRtStatus LiteRtCreateModelFromFd(LiteRtEnvironment, int descriptor, size_t offset, size_t size,
                                     LiteRtModel* model) {
  return open(model, kLiteRtStatusErrorFileIO, [&](bool) -> Result<std::shared_ptr<loader::Model>> {
    std::vector<std::byte> file(size);
    for (size_t done = 0; done < size;) {
      const ssize_t got = pread(descriptor, &file[done], size - done, offset + done);
      if (got < 0) return systemFailure("cannot read the model");
      if (got == 0) return invalidArgument("the file ends {} bytes into the model", done);
      done += got;
    }
    return tflite::modelOwning(std::move(file), "the model");
  });
}

void LiteRtDestroyModel(LiteRtModel model) { delete model; }

LiteRtStatus LiteRtGetModelMetadata(LiteRtModel model, const char* key, const void** data,
                                    size_t* size) {
  if (!model || !key || !data || !size) return kInvalid;
  const std::optional<Bytes> found = model->model->metadata(key);
  if (!found) return kLiteRtStatusErrorNotFound;
  *data = found->data();
  *size = found->size();
  return kLiteRtStatusOk;
}

LiteRtStatus LiteRtGetMainModelSubgraphIndex(LiteRtModel model, LiteRtParamIndex* index) {
  return answer(model, index, [](auto&) { return 0; });
}
LiteRtStatus LiteRtGetNumModelSubgraphs(LiteRtModel model, LiteRtParamIndex* number) {
  return count(model, &LiteRtModelT::subgraphs, number);
}
LiteRtStatus LiteRtGetModelSubgraph(LiteRtModel model, LiteRtParamIndex index,
                                    LiteRtSubgraph* subgraph) {
  return element(model, &LiteRtModelT::subgraphs, index, subgraph);
}
LiteRtStatus LiteRtGetNumModelSignatures(LiteRtModel model, LiteRtParamIndex* number) {
  return count(model, &LiteRtModelT::signatures, number);
}
LiteRtStatus LiteRtGetModelSignature(LiteRtModel model, LiteRtParamIndex index,
                                     LiteRtSignature* signature) {
  return element(model, &LiteRtModelT::signatures, index, signature);
}

LiteRtStatus LiteRtGetSignatureKey(LiteRtSignature signature, const char** key) {
  return answer(signature, key, &LiteRtSignatureT::key);
}
LiteRtStatus LiteRtGetSignatureSubgraph(LiteRtSignature signature, LiteRtSubgraph* subgraph) {
  return answer(signature, subgraph, &LiteRtSignatureT::subgraph);
}
LiteRtStatus LiteRtGetNumSignatureInputs(LiteRtSignature signature, LiteRtParamIndex* number) {
  return count(inputsOf(signature), &Ports::names, number);
}
LiteRtStatus LiteRtGetSignatureInputName(LiteRtSignature signature, LiteRtParamIndex index,
                                         const char** name) {
  return element(inputsOf(signature), &Ports::names, index, name);
}
LiteRtStatus LiteRtGetSignatureInputTensor(LiteRtSignature signature, const char* name,
                                           LiteRtTensor* tensor) {
  return named(inputsOf(signature), name, tensor);
}
LiteRtStatus LiteRtGetSignatureInputTensorByIndex(LiteRtSignature signature, LiteRtParamIndex index,
                                                  LiteRtTensor* tensor) {
  return element(inputsOf(signature), &Ports::tensors, index, tensor);
}
LiteRtStatus LiteRtGetNumSignatureOutputs(LiteRtSignature signature, LiteRtParamIndex* number) {
  return count(outputsOf(signature), &Ports::names, number);
}
LiteRtStatus LiteRtGetSignatureOutputName(LiteRtSignature signature, LiteRtParamIndex index,
                                          const char** name) {
  return element(outputsOf(signature), &Ports::names, index, name);
}
LiteRtStatus LiteRtGetSignatureOutputTensor(LiteRtSignature signature, const char* name,
                                            LiteRtTensor* tensor) {
  return named(outputsOf(signature), name, tensor);
}
LiteRtStatus LiteRtGetSignatureOutputTensorByIndex(LiteRtSignature signature,
                                                   LiteRtParamIndex index, LiteRtTensor* tensor) {
  return element(outputsOf(signature), &Ports::tensors, index, tensor);
}

LiteRtStatus LiteRtGetSubgraphName(LiteRtSubgraph subgraph, const char** name) {
  return answer(subgraph, name, &LiteRtSubgraphT::name);
}
LiteRtStatus LiteRtGetNumSubgraphInputs(LiteRtSubgraph subgraph, LiteRtParamIndex* number) {
  return count(subgraph, &LiteRtSubgraphT::inputs, number);
}
LiteRtStatus LiteRtGetSubgraphInput(LiteRtSubgraph subgraph, LiteRtParamIndex index,
                                    LiteRtTensor* tensor) {
  return element(subgraph, &LiteRtSubgraphT::inputs, index, tensor);
}
LiteRtStatus LiteRtGetNumSubgraphOutputs(LiteRtSubgraph subgraph, LiteRtParamIndex* number) {
  return count(subgraph, &LiteRtSubgraphT::outputs, number);
}
LiteRtStatus LiteRtGetSubgraphOutput(LiteRtSubgraph subgraph, LiteRtParamIndex index,
                                     LiteRtTensor* tensor) {
  return element(subgraph, &LiteRtSubgraphT::outputs, index, tensor);
}
LiteRtStatus LiteRtGetNumSubgraphOps(LiteRtSubgraph subgraph, LiteRtParamIndex* number) {
  return count(subgraph, &LiteRtSubgraphT::ops, number);
}
LiteRtStatus LiteRtGetSubgraphOp(LiteRtSubgraph subgraph, LiteRtParamIndex index, LiteRtOp* op) {
  return element(subgraph, &LiteRtSubgraphT::ops, index, op);
}

LiteRtStatus LiteRtGetNumOpInputs(LiteRtOp op, LiteRtParamIndex* number) {
  return count(op, &LiteRtOpT::inputs, number);
}
LiteRtStatus LiteRtGetOpInput(LiteRtOp op, LiteRtParamIndex index, LiteRtTensor* tensor) {
  return element(op, &LiteRtOpT::inputs, index, tensor);
}
LiteRtStatus LiteRtGetNumOpOutputs(LiteRtOp op, LiteRtParamIndex* number) {
  return count(op, &LiteRtOpT::outputs, number);
}
LiteRtStatus LiteRtGetOpOutput(LiteRtOp op, LiteRtParamIndex index, LiteRtTensor* tensor) {
  return element(op, &LiteRtOpT::outputs, index, tensor);
}
LiteRtStatus LiteRtGetOpCode(LiteRtOp op, LiteRtOpCode* code) {
  return answer(op, code, [](auto& it) { return static_cast<LiteRtOpCode>(it.info->code); });
}
LiteRtStatus LiteRtGetCustomCode(LiteRtOp op, const char** name) {
  if (op && op->info->code != kLiteRtOpCodeTflCustom) return kInvalid;
  return answer(op, name, [](auto& it) { return it.info->name.c_str(); });
}
LiteRtStatus LiteRtGetCustomOptions(LiteRtOp op, const uint8_t** options, int32_t* size) {
  if (!op || !options) return kInvalid;
  *options = reinterpret_cast<const uint8_t*>(op->customOptions.data());
  return count(op, &LiteRtOpT::customOptions, size);
}

LiteRtStatus LiteRtGetTensorName(LiteRtTensor tensor, const char** name) {
  return answer(tensor, name, [](auto& it) { return it.info->name.c_str(); });
}
LiteRtStatus LiteRtGetTensorIndex(LiteRtTensor tensor, uint32_t* index) {
  return answer(tensor, index, [](auto& it) { return it.info->index; });
}
LiteRtStatus LiteRtGetTensorTypeId(LiteRtTensor tensor, LiteRtTensorTypeId* kind) {
  return answer(tensor, kind, [](auto&) { return kLiteRtRankedTensorType; });
}
LiteRtStatus LiteRtGetUnrankedTensorType(LiteRtTensor tensor, LiteRtUnrankedTensorType*) {
  return tensor ? kLiteRtStatusErrorInvalidIrType : kInvalid;
}

LiteRtStatus LiteRtGetRankedTensorType(LiteRtTensor tensor, LiteRtRankedTensorType* type) {
  if (!tensor || !type) return kInvalid;
  return attempt(kInvalid, [&]() -> Status {
    const TensorInfo& info = *tensor->info;
    type->element_type = static_cast<LiteRtElementType>(tflite::tfliteTypeOf(info.type));
    HEDDLE_ASSIGN(type->layout, layoutOf(info.shape));
    return {};
  });
}

LiteRtStatus LiteRtGetQuantizationTypeId(LiteRtTensor tensor, LiteRtQuantizationTypeId* kind) {
  return answer(tensor, kind, quantizationOf);
}

LiteRtStatus LiteRtGetPerTensorQuantization(LiteRtTensor tensor, LiteRtQuantizationPerTensor* to) {
  return quantization(tensor, kLiteRtQuantizationPerTensor, to, [](const Quantization& q) {
    return LiteRtQuantizationPerTensor{q.scales[0], q.zeroPoints[0]};
  });
}

LiteRtStatus LiteRtGetPerChannelQuantization(LiteRtTensor tensor,
                                             LiteRtQuantizationPerChannel* to) {
  return quantization(tensor, kLiteRtQuantizationPerChannel, to, [](const Quantization& q) {
    return LiteRtQuantizationPerChannel{q.axis, q.scales.size(),
                                        const_cast<float*>(q.scales.data()),
                                        const_cast<int64_t*>(q.zeroPoints.data())};
  });
}

LiteRtStatus LiteRtGetBlockWiseQuantization(LiteRtTensor tensor, LiteRtQuantizationBlockWise* to) {
  return quantization(tensor, kLiteRtQuantizationBlockWise, to,
                      [&](const Quantization&) { return *tensor->blocks; });
}

LiteRtStatus LiteRtGetNumTensorUses(LiteRtTensor tensor, LiteRtParamIndex* number) {
  return count(tensor, &LiteRtTensorT::uses, number);
}

LiteRtStatus LiteRtGetTensorUse(LiteRtTensor tensor, LiteRtParamIndex index, LiteRtOp* user,
                                LiteRtParamIndex* input) {
  if (!tensor || !user || !input) return kInvalid;
  if (index >= tensor->uses.size()) return kLiteRtStatusErrorIndexOOB;
  std::tie(*user, *input) = tensor->uses[index];
  return kLiteRtStatusOk;
}

LiteRtStatus LiteRtGetTensorDefiningOp(LiteRtTensor tensor, bool* exists,
                                       LiteRtTensorDefiningOp* op) {
  if (!op) return kInvalid;
  if (tensor && tensor->definition) *op = *tensor->definition;
  return answer(tensor, exists, [](auto& it) { return it.definition.has_value(); });
}

LiteRtStatus LiteRtGetTensorWeights(LiteRtTensor tensor, LiteRtWeights* weights) {
  return answer(tensor, weights, [](auto& it) { return &it.weights; });
}

LiteRtStatus LiteRtGetWeightsBytes(LiteRtWeights weights, const void** data, size_t* size) {
  if (!weights || !data) return kInvalid;
  *data = weights->data.data();
  return count(weights, &LiteRtWeightsT::data, size);
}
