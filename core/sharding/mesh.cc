#include "core/sharding/mesh.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

#include "core/base/text.h"

namespace heddle {
namespace {

bool isName(std::string_view text) {
  const auto isLetter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !text.empty() && std::ranges::all_of(text, isLetter);
}

Result<int32_t> parseNumber(std::string_view text) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0) {
    return invalidArgument("expected a whole number, not '{}'", text);
  }
  return number;
}

Result<std::vector<int32_t>> parseIds(std::string_view text) {
  std::vector<int32_t> ids;
  for (const std::string_view part : splitAt(text, ',')) {
    HEDDLE_ASSIGN(ids.emplace_back(), parseNumber(part));
  }
  return ids;
}

Result<std::vector<MeshAxis>> parseAxes(std::string_view text) {
  std::vector<MeshAxis> axes;
  for (const std::string_view part : splitAt(text, ',')) {
    const std::vector<std::string_view> sides = splitAt(part, '=');
    if (sides.size() != 2) return invalidArgument("expected AXIS=SIZE, not '{}'", part);
    HEDDLE_ASSIGN(const int32_t size, parseNumber(sides[1]));
    axes.push_back({std::string(sides[0]), size});
  }
  return axes;
}

/// From a name such as "/job:localhost/replica:0/task:0/device:GPU:1".
Result<std::string> driverOfDevice(std::string_view device) {
  const std::vector<std::string_view> parts = splitAt(device, ':');
  const std::string_view type = parts.size() >= 2 ? parts[parts.size() - 2] : device;
  if (type.ends_with("CPU")) return "cpu";
  if (type.ends_with("GPU")) return "cuda";
  return invalidArgument("the device '{}' is neither a CPU nor a GPU", device);
}

/// NAME|AXES|IDS|LOCAL IDS|LOCAL DEVICES, then perhaps the global devices and a flag.
Result<Mesh> parseDTensorForm(std::string_view text) {
  const std::vector<std::string_view> fields = splitAt(text, '|');
  if (fields.size() < 5) return invalidArgument("expected NAME|AXES|IDS|LOCAL_IDS|DEVICES");
  Mesh::Description mesh = {.name = std::string(fields[0])};
  HEDDLE_ASSIGN(mesh.axes, parseAxes(fields[1]));
  HEDDLE_ASSIGN(mesh.ids, parseIds(fields[2]));
  HEDDLE_ASSIGN(const std::vector<int32_t> local, parseIds(fields[3]));
  mesh.localIds = local;
  std::vector<std::string_view> devices = splitAt(fields[4], ',');
  if (devices.size() != local.size()) {
    return invalidArgument("it has {} local ids but {} local devices", local.size(),
                           devices.size());
  }
  if (devices.empty() && fields.size() > 5 && fields[5].find(':') != std::string_view::npos) {
    devices = splitAt(fields[5], ',');
  }
  for (size_t i = 0; i < devices.size(); ++i) {
    HEDDLE_ASSIGN(std::string driver, driverOfDevice(devices[i]));
    if (i > 0 && driver != mesh.driver) return invalidArgument("it mixes CPUs and GPUs");
    mesh.driver = std::move(driver);
  }
  return Mesh::create(std::move(mesh));
}

Result<Mesh> parseShortForm(std::string_view text) {
  Mesh::Description mesh;
  if (const size_t at = text.find(':'); at != std::string_view::npos) {
    mesh.name = trimmed(text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  if (const size_t at = text.find('/'); at != std::string_view::npos) {
    mesh.driver = trimmed(text.substr(at + 1));
    text = text.substr(0, at);
  }
  if (const size_t at = text.find('@'); at != std::string_view::npos) {
    HEDDLE_ASSIGN(mesh.ids, parseIds(text.substr(at + 1)));
    if (mesh.ids.empty()) return invalidArgument("no device ids follow the '@'");
    text = text.substr(0, at);
  }
  HEDDLE_ASSIGN(mesh.axes, parseAxes(text));
  return Mesh::create(std::move(mesh));
}

Result<int32_t> countDevices(std::span<const MeshAxis> axes) {
  if (axes.size() > kMaxMeshAxes) {
    return invalidArgument("a mesh has at most {} axes, not {}", kMaxMeshAxes, axes.size());
  }
  int64_t count = 1;
  for (const MeshAxis& axis : axes) {
    if (!isName(axis.name) || axis.name == "unsharded") {
      return invalidArgument("'{}' cannot name an axis: use letters, digits and '_'", axis.name);
    }
    if (std::ranges::count(axes, axis.name, &MeshAxis::name) > 1) {
      return invalidArgument("two axes are named '{}'", axis.name);
    }
    if (axis.size < 1) return invalidArgument("axis '{}' has no devices", axis.name);
    count *= axis.size;
    if (count > kMaxMeshDevices) {
      return invalidArgument("a mesh has at most {} devices", kMaxMeshDevices);
    }
  }
  return static_cast<int32_t>(count);
}

}  // namespace

Mesh::Mesh(State state) {
  state.strides.assign(state.axes.size(), 1);
  for (size_t i = state.axes.size(); i > 1; --i) {
    state.strides[i - 2] = state.strides[i - 1] * state.axes[i - 1].size;
  }
  auto shared = std::make_shared<State>(std::move(state));
  state_ = shared;
  shared->hash = std::hash<std::string>()(str());
}

Mesh::Mesh() {
  static const Mesh kSingle(State{.driver = "cpu", .ids = {0}, .localPositions = {0}});
  state_ = kSingle.state_;
}

Result<Mesh> Mesh::create(Description description) {
  auto& [name, axes, ids, localIds, driver] = description;
  if (name.find_first_of(":|@/=;") != std::string::npos || trimmed(name) != name) {
    return invalidArgument("'{}' cannot name a mesh: it holds one of :|@/=; or ends in a space",
                           name);
  }
  if (driver.empty()) return invalidArgument("a mesh needs a driver");
  if (driver.find_first_of(":|@/=; ") != std::string::npos) {
    return invalidArgument("'{}' cannot name a driver: it holds a space or one of :|@/=;", driver);
  }
  HEDDLE_ASSIGN(const int32_t count, countDevices(axes));
  std::vector<int32_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  if (ids.empty()) ids = positions;
  if (std::ssize(ids) != count) {
    return invalidArgument("the axes need {} device ids, not {}", count, ids.size());
  }
  std::vector<int32_t> sorted = ids;
  std::ranges::sort(sorted);
  if (sorted.front() < 0 || sorted.back() >= kMaxMeshDevices) {
    return invalidArgument("device ids lie between 0 and {}", kMaxMeshDevices - 1);
  }
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    return invalidArgument("device {} is listed twice", *twice);
  }
  Mesh mesh(State{name, driver, axes, ids, positions});
  if (!localIds) return mesh;
  for (const int32_t id : *localIds) {
    if (!std::ranges::binary_search(sorted, id)) {
      return invalidArgument("the local device {} is not in the mesh", id);
    }
  }
  return mesh.withLocalIds(*localIds);
}

Result<Mesh> Mesh::parse(std::string_view text) {
  const bool isDTensor = text.find('|') != std::string_view::npos;
  Result<Mesh> mesh = isDTensor ? parseDTensorForm(text) : parseShortForm(text);
  return mesh.ok() ? mesh : mesh.status().within(fmt::format("the mesh '{}'", text));
}

std::optional<int> Mesh::findAxis(std::string_view name) const {
  const auto found = std::ranges::find(axes(), name, &MeshAxis::name);
  if (found == axes().end()) return std::nullopt;
  return static_cast<int>(found - axes().begin());
}

std::optional<int32_t> Mesh::positionOf(int32_t id) const {
  const auto found = std::ranges::find(ids(), id);
  if (found == ids().end()) return std::nullopt;
  return static_cast<int32_t>(found - ids().begin());
}

std::optional<size_t> Mesh::localIndexOf(int32_t position) const {
  const auto found = std::ranges::lower_bound(localPositions(), position);
  if (found == localPositions().end() || *found != position) return std::nullopt;
  return found - localPositions().begin();
}

int32_t Mesh::groupSize(std::span<const int> axes) const {
  int32_t count = 1;
  for (const int axis : axes) count *= state_->axes[axis].size;
  return count;
}

int32_t Mesh::memberOf(int32_t position, std::span<const int> axes) const {
  int32_t member = 0;
  for (const int axis : axes)
    member = member * state_->axes[axis].size + coordinate(position, axis);
  return member;
}

int32_t Mesh::peerOf(int32_t position, std::span<const int> axes, int32_t member) const {
  for (size_t i = axes.size(); i-- > 0;) {
    const int32_t size = state_->axes[axes[i]].size;
    position += (member % size - coordinate(position, axes[i])) * stride(axes[i]);
    member /= size;
  }
  return position;
}

Mesh Mesh::withLocalIds(std::span<const int32_t> ids) const {
  std::vector<int32_t> sorted(ids.begin(), ids.end());
  std::ranges::sort(sorted);
  State state = *state_;
  state.localPositions.clear();
  for (int32_t position = 0; position < size(); ++position) {
    if (std::ranges::binary_search(sorted, state.ids[position])) {
      state.localPositions.push_back(position);
    }
  }
  return Mesh(std::move(state));
}

Mesh Mesh::withDriver(std::string driver) const {
  State state = *state_;
  state.driver = std::move(driver);
  return Mesh(std::move(state));
}

Mesh Mesh::slice(int axis, int32_t index) const {
  State state = {.name = name(), .driver = driver(), .axes = state_->axes};
  state.axes.erase(state.axes.begin() + axis);
  for (int32_t position = 0; position < size(); ++position) {
    if (coordinate(position, axis) != index) continue;
    if (localIndexOf(position))
      state.localPositions.push_back(static_cast<int32_t>(state.ids.size()));
    state.ids.push_back(ids()[position]);
  }
  return Mesh(std::move(state));
}

std::string Mesh::str() const {
  std::string text = name().empty() ? "" : name() + ":";
  text +=
      joined(axes(), ",", [](const MeshAxis& a) { return fmt::format("{}={}", a.name, a.size); });
  if (axes().empty() || !std::ranges::is_sorted(ids()) || ids().back() != size() - 1) {
    text += "@" + joined(ids(), ",", [](int32_t id) { return std::to_string(id); });
  }
  return driver() == "cpu" ? text : text + "/" + driver();
}

std::string Mesh::describeDevice(int32_t position) const {
  std::string text =
      fmt::format("{}device {}", driver() == "cpu" ? "" : driver() + " ", ids()[position]);
  if (axes().empty()) return text;
  int index = 0;
  return fmt::format("{} ({})", text, joined(axes(), ", ", [&](const MeshAxis& axis) {
                       return fmt::format("{}={}", axis.name, coordinate(position, index++));
                     }));
}

bool Mesh::operator==(const Mesh& other) const {
  const State& a = *state_;
  const State& b = *other.state_;
  return &a == &b || (a.hash == b.hash && a.name == b.name && a.driver == b.driver &&
                      a.axes == b.axes && a.ids == b.ids);
}

}  // namespace heddle
