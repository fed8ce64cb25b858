// The model that a command works on, with the entry point and shapes that the user chose.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api/tflite/interpreter.h"
#include "tools/files/array.h"
#include "tools/heddle/commands.h"

namespace heddle::cli {

/// An input or an output.
struct Port {
  std::string name;  ///< The signature's name for it if there is one, and else the tensor's.
  const TensorInfo& declared;
  TfLiteTensor& tensor;

  Shape shape() const { return tflite::shapeOf(tensor.dims); }
  /// The present shape, with kDynamicDim where the model marks a dimension as resizable.
  Shape pattern() const;
  bool isQuantized() const { return tensor.params.scale != 0; }
  files::Array read() const;
};

struct Session {
  std::shared_ptr<loader::Model> model;
  std::unique_ptr<tflite::Interpreter> interpreter;
  tflite::Interpreter::Entry* entry = nullptr;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  static Result<Session> open(const ModelArguments& arguments, bool willRun = true);

  /// Whether this process reports results: on a mesh over several ranks, only the first does.
  bool isSpeaker() const;
  /// The speaker's choice, on every rank.
  Result<bool> decide(bool choice) const;

  /// The position of the input with this name, by the signature or by its tensor.
  std::optional<size_t> findInput(std::string_view name) const;
  /// Splits [NAME=]VALUE, where NAME is an input's. The position is empty if there is no name.
  std::pair<std::optional<size_t>, std::string> splitName(const std::string& argument) const;
  /// For messages: "'a', 'b'".
  std::string inputNames() const;
};

/// Text that holds tile kernels is for the GPU, unless a device is named.
Result<loader::Options> resolveOptions(const ModelArguments& arguments);

/// `text` as UTF-8 with '?' for its control characters, since a model's names may hold anything.
std::string printable(const std::string& text);

/// Set on the ranks that are not the speaker.
inline bool areNotesMuted = false;

/// Tells the user something, apart from the command's output.
template <typename... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  if (areNotesMuted) return;
  fmt::print(stderr, "heddle: {}\n", printable(fmt::format(format, std::forward<Args>(args)...)));
}

}  // namespace heddle::cli
