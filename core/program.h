// The executable part of a module: bytecode, and the tables that it indexes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/element_type.h"
#include "core/shape.h"

namespace heddle {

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
};

/// An entry point's variants. The first that accepts the input shapes runs.
struct Function {
  std::vector<Variant> variants;
};

/// State that lasts from one invocation to the next, shared by all entry points.
struct Variable {
  std::string name;
  uint64_t bytes = 0;
  int64_t initialOffset = -1;  ///< Of its first value, among the constants; -1 for zeros.
  /// Which TFLite variable tensor it is; -1 for a resource variable or other hidden state.
  int32_t subgraph = -1;
  int32_t tensor = -1;
};

/// A place where the bytecode calls out of the module.
struct CallSite {
  std::string name;
  std::string options;  ///< Bytes whose meaning the callee defines.
  std::vector<ElementType> inputTypes;
  std::vector<ElementType> outputTypes;
  /// The TFLite operator that it stands for, an index into ModuleDetails; -1 if there is none.
  int32_t subgraph = -1;
  int32_t operatorIndex = -1;
};

struct Program {
  std::vector<Function> functions;  ///< One for each entry point.
  std::vector<Variable> variables;
  std::vector<CallSite> calls;
  std::vector<std::string> messages;  ///< Of failed checks.
  uint32_t stepCount = 0;
};

}  // namespace heddle
