// Public. Meshes of devices, the layouts of tensors on them, and the scopes that choose defaults.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/types/shape.h"

namespace heddle::tensor {

namespace internal {
struct Access;
struct MeshState;
struct LayoutState;
struct ShapeHistory;
}  // namespace internal

struct Axis {
  std::string name;
  int32_t size = 1;
};

/// Devices along named axes, made by a Context. Immutable, and cheap to copy.
class Mesh {
 public:
  const std::string& name() const;
  /// "cpu" or "cuda".
  const std::string& driver() const;
  std::vector<Axis> axes() const;
  int32_t size() const;
  /// Global ids, in the row-major order of the axes.
  std::vector<int32_t> devices() const;
  /// Those that this process owns, in the same order. Without any, the mesh is remote: its tensors
  /// have a shape and a layout here, but no data.
  std::vector<int32_t> localDevices() const;

  /// Where the device with this global id is on each of the axes.
  Result<std::vector<int32_t>> coordinatesOf(int32_t device) const;

  /// The CPUs that feed these devices, in the same arrangement.
  Result<Mesh> hostMesh() const;
  /// The devices at `index` on `axis`, without that axis.
  Result<Mesh> slice(std::string_view axis, int32_t index) const;

  /// The short form, such as "x=2,y=2".
  std::string str() const;
  bool operator==(const Mesh& other) const = default;

 private:
  friend struct internal::Access;
  explicit Mesh(std::shared_ptr<internal::MeshState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::MeshState> state_;
};

/// A box within a tensor.
struct Box {
  Shape offset;
  Shape shape;
};

/// Which axes of a mesh split each dimension of a tensor. Immutable, and cheap to copy.
class Layout {
 public:
  using Axes = std::vector<std::string>;

  /// `dims` has the axes of each dimension, the slowest first. Along `sumAxes`, the tensor is the
  /// sum of the devices' pieces.
  static Result<Layout> create(const Mesh& mesh, const std::vector<Axes>& dims,
                               const Axes& sumAxes = {});
  /// Takes the short form, such as "x+y,-", or TensorFlow DTensor's.
  static Result<Layout> parse(const Mesh& mesh, std::string_view text);
  static Layout replicated(const Mesh& mesh, size_t rank);

  const Mesh& mesh() const;
  size_t rank() const;
  std::vector<Axes> dims() const;
  Axes sumAxes() const;
  /// Whether every device holds the whole tensor.
  bool isReplicated() const;
  /// The part of a tensor of `shape` that the device with this id holds.
  Result<Box> boxOf(ShapeView shape, int32_t device) const;

  /// Such as "[x+y,-] on x=2,y=2".
  std::string str() const;
  bool operator==(const Layout& other) const;

 private:
  friend struct internal::Access;
  explicit Layout(std::shared_ptr<const internal::LayoutState> state) : state_(std::move(state)) {}

  std::shared_ptr<const internal::LayoutState> state_;
};

/// Decides where a tensor goes that has no operand on a mesh, and was given no layout. The first
/// of these that applies wins: the default layout, the shape policy, replicated on the default
/// mesh. Each thread has its own defaults. A scope changes one of them while it lives.
class Defaults {
 public:
  /// Also suspends a default layout on another mesh.
  [[nodiscard]] static Defaults useMesh(const Mesh& mesh);
  /// For tensors of its rank. Its mesh becomes the default mesh.
  [[nodiscard]] static Defaults useLayout(const Layout& layout);
  /// A tensor gets the layout of the earlier tensors of its shape that were made in this scope, if
  /// they all agreed and are on the default mesh (on any, where there is no default).
  [[nodiscard]] static Defaults useShapePolicy();

  static std::optional<Mesh> mesh();
  static std::optional<Layout> layout();

  Defaults(const Defaults&) = delete;
  Defaults& operator=(const Defaults&) = delete;
  /// Scopes end on the thread that began them, in the opposite order.
  ~Defaults();

 private:
  friend struct internal::Access;
  struct Choices {
    std::optional<Mesh> mesh;
    std::optional<Layout> layout;
    std::shared_ptr<internal::ShapeHistory> history;
  };

  explicit Defaults(Choices choices);
  static Choices& current();

  Choices outer_;
};

}  // namespace heddle::tensor
