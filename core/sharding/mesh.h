// Devices arranged along named axes. docs/guide/meshes.md describes the text forms.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace heddle {

struct MeshAxis {
  std::string name;
  int32_t size = 1;

  bool operator==(const MeshAxis&) const = default;
};

inline constexpr int32_t kMaxMeshDevices = 1 << 20;
inline constexpr int kMaxMeshAxes = 8;

/// Immutable, and cheap to copy. A device has a *position*, its row-major index in this mesh, and
/// a global *id*, which names it among all the devices of its driver. Axes are given by index.
class Mesh {
 public:
  struct Description {
    std::string name;
    std::vector<MeshAxis> axes;
    std::vector<int32_t> ids;  ///< By position. Empty stands for 0, 1, 2...
    /// The ids that this process owns; unset for all.
    std::optional<std::vector<int32_t>> localIds;
    std::string driver = "cpu";
  };

  /// One CPU device, and no axes.
  Mesh();
  static Result<Mesh> create(Description description);
  /// Takes "[NAME:]x=2,y=2[@ID,...][/DRIVER]", or TensorFlow DTensor's form.
  static Result<Mesh> parse(std::string_view text);

  const std::string& name() const { return state_->name; }
  const std::string& driver() const { return state_->driver; }
  std::span<const MeshAxis> axes() const { return state_->axes; }
  std::optional<int> findAxis(std::string_view name) const;
  int32_t size() const { return static_cast<int32_t>(state_->ids.size()); }
  std::span<const int32_t> ids() const { return state_->ids; }
  std::optional<int32_t> positionOf(int32_t id) const;

  /// The positions that this process owns, in rising order.
  std::span<const int32_t> localPositions() const { return state_->localPositions; }
  /// Where `position` is among those.
  std::optional<size_t> localIndexOf(int32_t position) const;
  bool isRemote() const { return localPositions().empty(); }

  /// How far apart the positions of neighbours on `axis` are.
  int32_t stride(int axis) const { return state_->strides[axis]; }
  int32_t coordinate(int32_t position, int axis) const {
    return position / stride(axis) % state_->axes[axis].size;
  }

  /// A *group* is the devices that differ only along `axes`. Its members are numbered row-major,
  /// in the order of `axes`.
  int32_t groupSize(std::span<const int> axes) const;
  int32_t memberOf(int32_t position, std::span<const int> axes) const;
  /// The position of `member` of the group that holds `position`.
  int32_t peerOf(int32_t position, std::span<const int> axes, int32_t member) const;

  /// The same devices, of which this process owns those in `ids`. Other ids are ignored.
  Mesh withLocalIds(std::span<const int32_t> ids) const;
  Mesh withDriver(std::string driver) const;
  /// The CPUs that feed these devices: one for each, in the same arrangement.
  Mesh hostMesh() const { return withDriver("cpu"); }
  /// The devices whose coordinate on `axis` is `index`, without that axis.
  Mesh slice(int axis, int32_t index) const;

  /// The short form. It does not say which devices are local, so it is the same on every rank.
  std::string str() const;
  /// Such as "device 3 (x=1, y=1)", for messages.
  std::string describeDevice(int32_t position) const;

  /// Ignores which devices are local.
  bool operator==(const Mesh& other) const;
  size_t hash() const { return state_->hash; }

 private:
  struct State {
    std::string name;
    std::string driver;
    std::vector<MeshAxis> axes;
    std::vector<int32_t> ids;
    std::vector<int32_t> localPositions;
    std::vector<int32_t> strides;
    size_t hash = 0;
  };

  explicit Mesh(State state);

  std::shared_ptr<const State> state_;
};

}  // namespace heddle
