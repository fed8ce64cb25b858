// The model that a command works on, with the entry point and shapes that the user chose.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api/session/session.h"
#include "tools/files/array.h"
#include "tools/heddle/commands.h"

namespace heddle::cli {

/// An input or an output.
struct Port {
  std::string name;  ///< The signature's name for it if there is one, and else the tensor's.
  const TensorInfo& declared;
  Shape shape;  ///< Of an input: as declared, unless the user gave another.
  bool isResized = false;

  /// The same, with kDynamicDim where the model marks a dimension as resizable.
  Shape pattern() const;
  // A quantization for each channel counts as none.
  bool isQuantized() const { return declared.quantization.scales.size() == 1 && scale() != 0; }
  float scale() const { return declared.quantization.scales.front(); }
  /// What an element of its array stands for.
  double real(const files::Array& array, size_t index) const {
    return isQuantized() ? (array.get(index) - zeroPoint()) * scale() : array.get(index);
  }
  int64_t zeroPoint() const {
    return declared.quantization.zeroPoints.empty() ? 0 : declared.quantization.zeroPoints.front();
  }
};

struct Workload {
  std::shared_ptr<loader::Model> model;
  std::unique_ptr<Session> session;
  size_t entry = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  /// One that will not run is compiled for its very shapes. `userOperators` are those of the
  /// program that it is compiled for.
  static Result<Workload> open(const ModelArguments& arguments, bool willRun = true,
                               std::vector<std::string> userOperators = {});

  /// Resizes the inputs to the arrays, and copies them in. Strings stay in theirs. Unless it
  /// `specializes` for their very shapes, it runs the code that a program would get.
  Status feed(const std::vector<files::Array>& arrays, bool specializes = false) const;
  Status invoke() const;
  files::Array read(const Port& output) const;

  /// Whether this process reports results: on a mesh over several ranks, only the first does.
  bool isRoot() const;
  /// The root's choice, on every rank.
  Result<bool> decide(bool choice) const;

  /// The position of the input with this name, by the signature or by its tensor.
  std::optional<size_t> findInput(std::string_view name) const;
  /// Splits [NAME=]VALUE, where NAME is an input's. The position is empty if there is no name.
  std::pair<std::optional<size_t>, std::string> splitName(const std::string& argument) const;
  /// For messages: "'a', 'b'".
  std::string inputNames() const;
};

/// The program in a file of text.
Result<std::shared_ptr<loader::Model>> openText(const std::string& path);

/// Text that holds tile kernels is for the GPU, unless a device is named.
Result<loader::Options> resolveOptions(const ModelArguments& arguments);

/// `text` as UTF-8 with '?' for its control characters, since a model's names may hold anything.
std::string printable(const std::string& text);

/// Set on the ranks that are not the root.
inline bool areNotesMuted = false;

/// Tells the user something, apart from the command's output.
template <typename... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  if (areNotesMuted) return;
  fmt::print(stderr, "heddle: {}\n", printable(fmt::format(format, std::forward<Args>(args)...)));
}

}  // namespace heddle::cli
