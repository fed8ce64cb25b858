// The measurements of `heddle bench`, for other commands.
#pragma once

#include "tools/heddle/commands.h"
#include "tools/heddle/json.h"

namespace heddle::cli {

/// What `heddle bench --json` prints; null on all ranks but the first.
Result<Json> measureModel(const ModelArguments& model, const InputArguments& inputs,
                          const BenchArguments& arguments);

}  // namespace heddle::cli
