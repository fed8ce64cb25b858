// What the loader asks of `heddle-compile`, and how the two talk.
//
// The compiler is started as `heddle-compile --serve FD`, where FD is its end of a
// socketpair(AF_UNIX, SOCK_STREAM). It answers one request at a time, and exits when the socket
// closes. Models and modules travel as descriptors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"
#include "core/types/precision.h"
#include "core/types/shape.h"

namespace heddle {

// The values of these enumerations cross process boundaries: never renumber them.
/// A model is a file of any format that has an importer, which its contents tell.
enum class SourceKind : uint8_t { kModel = 0, kMlir = 1, kPrimitives = 2 };
/// What to write: a module, or the program's text after a stage.
enum class EmitStage : uint8_t {
  kModule = 0,
  kGraph = 1,
  kDispatch = 2,
  kLlvm = 3,
  kAsm = 4,
  kSharded = 5,
  kTile = 6,
  kPtx = 7,
};

/// The names that users write: "f32", "graph".
std::string_view nameOf(Precision precision);
std::string_view nameOf(EmitStage stage);
Result<Precision> parsePrecision(std::string_view name);
Result<EmitStage> parseEmitStage(std::string_view name);

/// Replaces the declared shape of an input, a variable, or a user operator's result.
struct ShapeOverride {
  int32_t subgraph = 0;
  int32_t tensor = 0;  ///< Its TensorInfo::index.
  Shape shape;

  bool operator==(const ShapeOverride&) const = default;
};

struct CompileOptions {
  std::string target = "host";  ///< See parseCpuTarget and parseGpuArch.
  bool exact = false;
  Precision precision = Precision::kF32;
  std::vector<ShapeOverride> shapes;
  bool preserveAllTensors = false;
  /// Operators that the program has registered, which become external calls of the same name:
  /// a custom operator's name, or a built-in's such as "ADD".
  std::vector<std::string> userOperators;
  EmitStage emit = EmitStage::kModule;
  /// Off gives the plain, unfused lowering that optimizations are tested against.
  bool optimize = true;

  std::string device = "cpu";  ///< The driver that the kernels are for: "cpu" or "cuda".
  std::string tuning;          ///< See parseGpuTuning.

  std::string mesh;  ///< Its text; empty for one device.
  /// Layouts that the user gives, each as TENSOR=LAYOUT.
  std::vector<std::string> shards;
  /// The devices whose constants the module holds; empty for all, and {-1} for none.
  std::vector<int64_t> localDevices;
  /// Refuses communication that was not asked for.
  bool strictSharding = false;
  /// How many parts of the batch flow through a pipeline; 0 lets the compiler choose.
  int32_t microBatches = 0;
  /// The bytes that a plan may use on one device; 0 for the default.
  uint64_t deviceMemory = 0;

  /// Which graph of a file that holds several; empty for the main one.
  std::string section;
  /// The signatures' names for inputs and outputs whose memory is opaque to their user. The
  /// compiler may make these float16, with their positions along the second axis from the end.
  std::vector<std::string> caches;
  /// Of a language model, the signature that takes one token. On a CPU, no sum's order then depends
  /// on how many rows a step has.
  std::string decode;
  /// Each adds a signature that runs `decode` for this many sequences: see batch_names.h.
  std::vector<int64_t> batches;
};

/// Equal options give equal bytes, for cache keys. Replace a target of "host" by its name first.
std::string encodeOptions(const CompileOptions& options);

struct CompileRequest {
  SourceKind kind = SourceKind::kModel;
  std::string sourceName;  ///< For messages.
  CompileOptions options;
};

/// A stretch of the compiler's work, in nanoseconds of std::chrono::steady_clock.
struct CompilePhase {
  std::string name;
  int64_t start = 0;
  int64_t end = 0;
};

struct CompileReply {
  Status status;
  std::vector<CompilePhase> phases;
};

/// `source` is a mappable file. The module or text is written at `output`'s position.
Status sendRequest(int socket, const CompileRequest& request, int source, int output);
/// Fails with kUnavailable if the compiler went away; its own errors are in the reply.
Result<CompileReply> receiveReply(int socket);

struct ReceivedRequest {
  CompileRequest request;
  Descriptor source;
  Descriptor output;
};

/// Gives nothing once the peer has closed the socket.
Result<std::optional<ReceivedRequest>> receiveRequest(int socket);
Status sendReply(int socket, const CompileReply& reply);

/// Tells builds of the program at `path` apart without running it: its ELF build id in
/// hexadecimal, or a hash of the file if it has none.
Result<std::string> buildIdOf(const std::string& path);

}  // namespace heddle
