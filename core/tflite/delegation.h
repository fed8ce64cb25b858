// Runs of operators that a program's delegate has taken. Each becomes one user's operator.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/tflite/model.h"

namespace heddle::tflite {

/// The merged operator takes the place of the last, so none in a gap may read the run's results.
struct OperatorRun {
  int subgraph = 0;
  std::vector<int> operators;  ///< Ascending.

  /// The merged operator's, from which the compiler learns of the run.
  std::string name() const;
};

/// It takes what the run reads but for constants, and gives what is read outside the run.
Operator mergedOperator(const Model& model, const OperatorRun& run);

/// Replaces each run that one of `userOperators` names.
Status mergeDelegatedRuns(Model& model, std::span<const std::string> userOperators);

}  // namespace heddle::tflite
