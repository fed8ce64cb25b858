// What a module says about itself. The importer fills it in, and the APIs show it to users.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/types/element_type.h"
#include "core/types/shape.h"

namespace heddle {

/// real = scale * (stored - zeroPoint). No scales: not quantized. Several: one along `axis`.
struct Quantization {
  std::vector<float> scales;
  std::vector<int64_t> zeroPoints;
  int32_t axis = 0;
};

struct TensorInfo {
  std::string name;
  int32_t index = -1;  ///< In its subgraph; -1 if it has none.
  ElementType type = ElementType::kFloat32;
  Shape shape;           ///< As declared, or as the compile request set it.
  Shape shapeSignature;  ///< As in the file: kDynamicDim where resizable, and may be empty.
  Quantization quantization;
  bool isVariable = false;
  /// Where a constant's data lies in the source model. The size is 0 for other tensors.
  uint64_t sourceOffset = 0;
  uint64_t sourceBytes = 0;
};

/// A function that users can invoke: the first subgraph, or one that a signature names.
struct EntryPoint {
  std::string name;
  int32_t subgraph = 0;
  std::vector<TensorInfo> inputs;  ///< In the subgraph's order.
  /// The subgraph's outputs, then `preservedCount` intermediate tensors.
  std::vector<TensorInfo> outputs;
  uint32_t preservedCount = 0;
};

struct SignaturePort {
  std::string name;
  uint32_t position = 0;  ///< Among the entry point's inputs or outputs.
};

/// Names for an entry point and for its inputs and outputs.
struct Signature {
  std::string key;
  uint32_t entry = 0;
  std::vector<SignaturePort> inputs;
  std::vector<SignaturePort> outputs;
};

/// The part that every load needs.
struct Reflection {
  std::vector<EntryPoint> entries;  ///< The first is the model's main function.
  std::vector<Signature> signatures;
  /// Remarks for users, such as why an entry point has no variant with symbolic shapes.
  std::vector<std::string> notes;
};

struct OperatorInfo {
  std::string name;             ///< Such as "CONV_2D".
  std::vector<int32_t> inputs;  ///< Tensor indices; -1 for an omitted one.
  std::vector<int32_t> outputs;
  int32_t code = 0;  ///< The file format's number for it.
  int32_t version = 1;
  bool hasOptions = false;  ///< Built-in ones.
};

struct SubgraphInfo {
  std::string name;
  std::vector<TensorInfo> tensors;  ///< All of them, by index.
  std::vector<OperatorInfo> operators;
};

/// Where one of a step's tensors lies; see bytecode::SlotLayout.
struct StepOperand {
  uint32_t slot = 0;
  uint64_t offset = 0;
  int64_t bytes = 0;  ///< 0 where it depends on symbolic dimensions.
};

/// One dispatch or external call in the bytecode. Steps may share a kernel.
struct StepInfo {
  std::string name;                    ///< The kernel's symbol, or the call's name.
  std::vector<std::string> operators;  ///< The source operators that it stands for.
  uint32_t entry = 0;
  uint32_t variant = 0;  ///< Among the entry point's variants.
  /// Arithmetic done and memory touched; 0 where they depend on symbolic dimensions.
  int64_t flops = 0;
  int64_t bytes = 0;
  /// Older modules do not list these.
  std::vector<StepOperand> inputs;
  std::vector<StepOperand> outputs;
};

/// One of the source model's named blocks of bytes.
struct MetadataEntry {
  std::string name;
  std::string data;
};

/// The bulky part, which is decoded only on request.
struct ModuleDetails {
  std::vector<SubgraphInfo> subgraphs;  ///< From the importer.
  std::vector<StepInfo> steps;          ///< From the emitter.
  std::vector<MetadataEntry> metadata;  ///< From the importer. Older modules have none.
};

}  // namespace heddle
