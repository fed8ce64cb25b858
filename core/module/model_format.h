// What the loader needs to know of a file format. Its importer is the compiler's business.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/module/reflection.h"

namespace heddle {

/// A model as its file declares it.
struct ModelDescription {
  Reflection reflection;
  std::vector<SubgraphInfo> subgraphs;
  std::map<std::string, Bytes, std::less<>> metadata;  ///< Views of the file.
};

/// One of the files that a model is spread over.
struct ModelPart {
  std::string name;  ///< Empty for the graph's own.
  int descriptor = -1;
  uint64_t bytes = 0;
};

struct ModelFormat {
  std::string_view extension;
  bool (*recognizes)(Bytes file);
  /// `section` names one graph of a file that holds several. Gives kNotFound if weights are
  /// missing.
  Result<ModelDescription> (*describe)(Bytes file, std::string_view section);

  // These two are null unless weights may lie in other files.
  /// Their paths, from the model's folder.
  Result<std::vector<std::string>> (*weightFiles)(Bytes file) = nullptr;
  /// Maps the parts as one file, of any format.
  Result<MappedFile> (*join)(std::span<const ModelPart> parts) = nullptr;
};

}  // namespace heddle
