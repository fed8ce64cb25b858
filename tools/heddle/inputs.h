// Turns users' files into a model's inputs.
#pragma once

#include <vector>

#include "tools/heddle/workload.h"

namespace heddle::cli {

/// What one run gets.
struct Inputs {
  /// One for each input, of its type, and of a shape that the model admits. An input that no file
  /// gives gets seeded random values.
  std::vector<files::Array> arrays;
  std::vector<std::string> files;  ///< Those with no name come first.
  bool isOneOfMany = false;
  /// The first image's file, if there is one, and its size as the model sees it.
  std::string image;
  int64_t height = 0;
  int64_t width = 0;
};

/// Files that have a name serve every run. The others fill the remaining inputs, run after run.
Status forEachRun(const Workload& workload, const InputArguments& arguments,
                  FunctionRef<Status(Inputs&)> use);

}  // namespace heddle::cli
