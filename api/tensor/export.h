// Public. A function of tensors as a compiled module, which runs with no compiler.
#pragma once

#include <string>
#include <vector>

#include "api/tensor/function.h"

namespace heddle::tensor {

struct ExportOptions {
  /// By default input0, input1 and so on. The outputs' are read only after the body has run.
  std::vector<std::string> inputNames;
  std::vector<std::string> outputNames;
  /// The module takes any number of examples, along a further first dimension of every port.
  bool batched = false;
  /// The options of docs/guide/options.md by name, over their HEDDLE_* variables. Layouts on the
  /// mesh that they name are kept. With none, the module is for one device.
  std::vector<std::pair<std::string, std::string>> settings;
};

/// The contents of a module file that computes `body` for arguments like `examples`. The variables
/// and tensors that the body reaches become constants, with their present values.
Result<std::string> exportModule(Body body, const Tensors& examples,
                                 const ExportOptions& options = {});

}  // namespace heddle::tensor
