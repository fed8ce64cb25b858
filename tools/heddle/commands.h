// The commands of `heddle`, and their arguments. docs/guide/cli.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/base/options.h"
#include "core/base/status.h"

namespace heddle::cli {

struct ModelArguments {
  std::string path;
  std::string section;  ///< Of a .litertlm file.
  std::string signature;
  std::vector<std::string> shapes;  ///< Each [NAME=]D0,D1,...
  loader::Options::Settings settings;

  /// Whether it is text in the graph dialect.
  bool isText() const { return path.ends_with(".mlir") || path.ends_with(".MLIR"); }
  /// Fails if writing `output` would destroy the model.
  Status checkOutput(const std::string& output) const;
};

struct InputArguments {
  std::vector<std::string> files;  ///< Each [NAME=]FILE.
  /// For images: none, one, or one for each channel.
  std::vector<double> mean;
  std::vector<double> scale;
  uint32_t sampleRate = 0;  ///< For audio, if not 0.
  uint64_t seed = 0;
};

struct RunArguments {
  std::string outputDir;
  std::string labels;
  int top = 0;
  std::optional<double> threshold;
  std::string draw;
  bool json = false;
};

struct CompileArguments {
  std::string output;
  std::string emit;
  std::vector<std::string> userOperators;
  bool toCache = false;
};

struct BenchArguments {
  double seconds = 1;
  int runs = 0;  ///< If not 0, counts in place of `seconds`.
  bool profile = false;
  bool json = false;
};

struct InspectArguments {
  bool json = false;
  bool html = false;
  std::string output;
};

Status run(const ModelArguments& model, const InputArguments& inputs,
           const RunArguments& arguments);
/// For heddle.compare: writes the inputs of each run as FOLDER/RUN.POSITION.npy.
Status convertInputs(const ModelArguments& model, const InputArguments& inputs,
                     const std::string& folder);
Status compile(const ModelArguments& model, const CompileArguments& arguments);
Status bench(const ModelArguments& model, const InputArguments& inputs,
             const BenchArguments& arguments);
Status inspect(const ModelArguments& model, const InspectArguments& arguments);

}  // namespace heddle::cli
