// Public. Checkpoints: named tensors in one safetensors file.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "api/tensor/context.h"
#include "api/tensor/tensor.h"

namespace heddle::tensor {

/// Text that is stored beside the tensors. Keys that start with "heddle." are reserved.
using Metadata = std::map<std::string, std::string>;

/// Writes whole tensors, so the file says nothing of the mesh. Under `mpirun` every process calls
/// it with a path on a file system that they share, and writes its own pieces into that file. If no
/// tensor is on a mesh of the job, a process saves for itself.
///
/// The data goes to `path` + ".partial", which takes the place of `path` once all of it is on disk.
/// A save that fails or is killed therefore leaves the previous checkpoint. A symbolic link is
/// followed, and a file that is replaced hands on its permissions.
Status saveCheckpoint(Context& context, const std::string& path,
                      const std::map<std::string, Tensor>& tensors, const Metadata& metadata = {});

/// An open safetensors file, from Heddle or from anywhere else. Nothing in it is trusted.
class Checkpoint {
 public:
  struct Entry {
    ElementType type = ElementType::kFloat32;
    Shape shape;
    /// The file's name for a type that Heddle does not know. Such a tensor cannot be loaded.
    std::string unknownType;
  };

  /// Checks the header against the file. A later save to `path` does not disturb the result.
  static Result<Checkpoint> open(const std::string& path);

  const std::map<std::string, Entry>& entries() const;
  const Metadata& metadata() const;
  /// Reads and verifies only what the local devices hold. Without a layout, Defaults choose one.
  Tensor load(const std::string& name, const std::optional<Layout>& layout = std::nullopt) const;

 private:
  struct State;
  explicit Checkpoint(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace heddle::tensor
