// The executable part of a module: bytecode, and the tables that it indexes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/sharding/collective.h"
#include "core/sharding/layout.h"
#include "core/types/element_type.h"
#include "core/types/shape.h"

namespace heddle {

/// A constant that differs between devices.
struct DeviceConstant {
  /// Starts as this device's offset among the constants, and serves for nothing else.
  uint32_t offsetRegister = 0;
  uint64_t bytes = 0;
  std::vector<int64_t> offsets;  ///< For each of the mesh's local positions.
};

/// An output that may be given the very memory of an input, which it then updates in place.
struct Alias {
  uint32_t output = 0;
  uint32_t input = 0;
  /// Whether every check comes before the first write, so that one that fails leaves the input
  /// whole.
  bool checksFirst = false;
};

/// One compilation of an entry point, for fixed or for symbolic shapes.
struct Variant {
  /// The shapes that it accepts and yields, with kDynamicDim where they vary.
  std::vector<Shape> inputShapes;
  std::vector<Shape> outputShapes;
  /// Checks the constraints on shapes, and sets the output dimensions that need no data.
  std::vector<uint32_t> shapeCode;
  std::vector<uint32_t> mainCode;
  /// The registers' first values. The inputs' dimensions, in order, overwrite the leading ones.
  std::vector<int64_t> registers;
  uint64_t arenaBytes = 0;   ///< Holds every temporary whose size is fixed.
  uint32_t bufferCount = 0;  ///< Growable buffers, for the other temporaries.
  std::vector<Alias> aliases;

  // On a mesh, the shapes above, the leading registers and kSetDim describe whole tensors, and the
  // slots hold blocks. The slot of a port whose layout is on another mesh is empty.
  uint32_t mesh = 0;  ///< Among Program::meshes: its devices run this variant.
  std::vector<Layout> inputLayouts;
  std::vector<Layout> outputLayouts;
  std::vector<DeviceConstant> deviceConstants;
};

/// An entry point's variants. The first that accepts the input shapes runs; if there are
/// several meshes, the first of each.
struct Function {
  std::vector<Variant> variants;
  std::string refusal;  ///< If there are none, why it could not be compiled.
};

/// State that lasts from one invocation to the next, shared by all entry points.
struct Variable {
  std::string name;
  uint64_t bytes = 0;
  int64_t initialOffset = -1;  ///< Of its first value, among the constants; -1 for zeros.
  /// Which of the model's tensors it is, if programs can see it; -1 for hidden state.
  int32_t subgraph = -1;
  int32_t tensor = -1;

  /// Unset if every device keeps all of it. Otherwise `bytes` is the size of a block.
  std::optional<Layout> layout;
  Shape shape;  ///< Of the whole, if there is a layout.
  ElementType type = ElementType::kUInt8;
  /// Unless empty, these replace `initialOffset`: one for each of the mesh's local positions.
  std::vector<int64_t> deviceOffsets;
};

/// A place where the bytecode calls out of the module.
struct CallSite {
  std::string name;
  std::string options;  ///< Bytes whose meaning the callee defines.
  std::vector<ElementType> inputTypes;
  std::vector<ElementType> outputTypes;
  /// The model's operator that it stands for, an index into ModuleDetails; -1 if there is none.
  int32_t subgraph = -1;
  int32_t operatorIndex = -1;
};

struct Program {
  std::vector<Function> functions;  ///< One for each entry point.
  std::vector<Variable> variables;
  std::vector<CallSite> calls;
  std::vector<std::string> messages;  ///< Of failed checks.
  uint32_t stepCount = 0;

  /// Empty for one device. The module holds the constants of their local devices.
  std::vector<Mesh> meshes;
  std::vector<CollectiveSite> collectives;
  std::vector<DeviceLoad> deviceLoads;  ///< For each position of each mesh, in order.

  std::vector<std::string> options;  ///< See recordOf. Empty in a module from before it.
};

}  // namespace heddle
