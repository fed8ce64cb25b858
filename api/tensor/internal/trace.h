// The primitives that a Function's body, or the body of an eager gradient, has asked for.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/tensor/internal/engine.h"
#include "core/flat/builder.h"

namespace heddle::tensor::internal {

/// Is current on its thread while it lives. A function's trace gives symbolic tensors. A tape lets
/// operations run, and only notes those that depend on what it watches.
class Trace {
 public:
  enum class Kind : uint8_t { kFunction, kTape };

  /// Where the value of one of the builder's arguments comes from.
  struct Source {
    Tensor tensor;  ///< Gives the spec. Unless a field below is set, it is the value too.
    int32_t argument = -1;
    std::shared_ptr<VariableState> variable;
    bool isGraphBreak = false;
  };

  /// A step that no module can take: a copy to another mesh, or a model. Its outputs are arguments
  /// of the builder, so the graph falls into parts that are each on one mesh.
  struct GraphBreak {
    std::vector<int32_t> inputs;
    std::vector<int32_t> outputs;
    Mesh mesh;  ///< Of the inputs.
    std::optional<Layout> destination;
    std::shared_ptr<ModelState> model;
    bool hasEffects = false;  ///< It is made even if nothing needs its outputs.
  };

  struct Assignment {
    std::shared_ptr<VariableState> variable;
    Tensor value;
  };

  /// Lets operations run eagerly, unrecorded, while it lives.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    ~Pause();

   private:
    Trace* paused_;
    bool wasPaused_;
  };

  explicit Trace(Kind kind);
  Trace(const Trace&) = delete;
  ~Trace();

  static Trace* current();
  /// The current trace, if it is a function's.
  static Trace* staging();
  /// The current trace, if it is a tape and has one of `operands`, which are about to be used.
  static Trace* tapeOf(const Tensors& operands);
  /// Whether a tape that is still recording, on any thread, has `x`.
  static bool isTaped(const Tensor& x);
  /// Whether another thread has used one of this tape's tensors.
  bool hasMissedWork() const;
  bool isInRegion() const { return !builder_.mark().open.empty(); }

  flat::Builder& builder() { return builder_; }
  const flat::Function& function() const { return builder_.function(); }
  const std::unordered_map<int32_t, Source>& sources() const { return sources_; }
  const std::vector<GraphBreak>& graphBreaks() const { return graphBreaks_; }
  const std::vector<Mesh>& meshes() const { return meshes_; }
  void noteMesh(const Mesh& mesh);

  /// The line of the user's program that the nodes since the last call come from.
  void noteLine(std::string line);
  std::string lineOf(size_t node) const;

  /// Stands for the function's next argument, which is like `example`.
  Tensor addArgument(const Tensor& example);
  /// Takes in a tensor from outside, if need be.
  Result<flat::Value> valueOf(const Tensor& x);
  Result<flat::Values> valuesOf(const Tensors& tensors);
  Tensor symbolic(flat::Value value, const std::optional<Mesh>& mesh,
                  const std::optional<Layout>& layout = std::nullopt);
  /// `x`, standing for `value` in this trace.
  Tensor linked(const Tensor& x, flat::Value value) const;

  /// Notes that `function` has given `results`, and links the floats among them.
  Result<Tensors> record(const flat::Function& function, const Tensors& operands,
                         const Tensors& results, const Mesh& mesh);
  /// Fills in the values of `graphBreak`, and gives symbolic outputs.
  Result<Tensors> breakGraph(GraphBreak graphBreak, const Tensors& inputs, const Specs& outputs);

  Tensor read(const std::shared_ptr<VariableState>& variable);
  void assign(const std::shared_ptr<VariableState>& variable, const Tensor& value);
  std::vector<Assignment>& assignments() { return assignments_; }

  struct Mark {
    flat::Builder::Mark builder;
    size_t graphBreaks;
    std::vector<Assignment> assignments;
  };
  Mark mark() const { return {builder_.mark(), graphBreaks_.size(), assignments_}; }
  void rewind(const Mark& mark);

  /// Which values `roots` depend on, and which nodes compute them. Regions count as a whole.
  /// The search ends at the values that are `given`.
  struct Reach {
    std::vector<bool> values;
    std::vector<bool> nodes;
  };
  enum Through : uint8_t { kGraphBreaks = 1, kOnlyDifferentiable = 2 };
  Reach reach(const std::vector<int32_t>& roots, const std::vector<size_t>& rootNodes = {},
              int through = 0, const std::vector<bool>& given = {}) const;

  /// The gradients of the scalar `output`, as symbolic tensors. `inputs` are identities.
  /// See flat::Builder::gradients for `isLinear`.
  Result<Tensors> gradients(const Tensor& output, const Tensors& inputs, bool isLinear = false);

 private:
  /// A tensor from outside, or a stand-in for an argument or a variable.
  struct Input {
    Source source;
    int32_t value = -1;  ///< Until it is first used.
  };

  struct Line {
    size_t end;  ///< Of its nodes.
    std::string text;
  };

  Tensor addInput(const Tensor& example, Source source);
  Result<flat::Value> argumentFor(Source source);
  bool isLive(const TraceLink& link) const;

  const Kind kind_;
  const uint64_t id_;
  Trace* const outer_;
  flat::Builder builder_;
  std::unordered_map<const TensorState*, Input> inputs_;
  std::unordered_map<int32_t, Source> sources_;
  std::unordered_map<const VariableState*, Tensor> firstReads_;
  std::vector<Assignment> assignments_;
  std::vector<GraphBreak> graphBreaks_;
  std::vector<Mesh> meshes_;
  std::vector<Line> lines_;
  int32_t argumentCount_ = 0;
  std::vector<int32_t> rewoundTo_;  ///< How many values each rewind has left.
};

Status noGradientThrough(std::string_view model);

/// Where tensors meet: the mesh of the first that is not small, or else of any that has one.
std::optional<Mesh> commonMesh(const Tensors& operands);
/// The layout on `mesh` that keeps each split of `layout` whose axes `mesh` has too.
Layout similarLayout(const std::optional<Layout>& layout, const Mesh& mesh, size_t rank);

}  // namespace heddle::tensor::internal
