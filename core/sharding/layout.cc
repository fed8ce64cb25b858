#include "core/sharding/layout.h"

#include <algorithm>
#include <cstring>

#include "core/base/text.h"

namespace heddle {
namespace {

constexpr auto kNowhere = std::string_view::npos;

std::vector<std::string> namesIn(std::string_view text) {
  const std::vector<std::string_view> parts = splitAt(text, '+');
  return {parts.begin(), parts.end()};
}

/// Takes the mesh off the end of `text`, if there is one.
std::optional<std::string_view> takeMesh(std::string_view& text) {
  const std::string_view marker = text.starts_with("sharding_specs:") ? " mesh:" : " on ";
  const size_t at = text.find(marker);
  if (at == kNowhere) return std::nullopt;
  const std::string_view mesh = text.substr(at + marker.size());
  text = text.substr(0, at);
  return mesh;
}

Result<Layout> parseLayout(std::string_view text, std::optional<Mesh> mesh) {
  text = trimmed(text);
  if (const std::optional<std::string_view> named = takeMesh(text)) {
    HEDDLE_ASSIGN(mesh, Mesh::parse(*named));
  }
  if (!mesh) return invalidArgument("it names no mesh, as '[x,-] on x=2' does");
  text = trimmed(text);
  if (constexpr std::string_view kPrefix = "sharding_specs:"; text.starts_with(kPrefix)) {
    text.remove_prefix(kPrefix.size());
    if (text.ends_with(',')) text.remove_suffix(1);
  }
  std::vector<std::string> sumAxes;
  if (const size_t at = text.find("sum("); at != kNowhere && text.ends_with(')')) {
    sumAxes = namesIn(text.substr(at + 4, text.size() - at - 5));
    text = trimmed(text.substr(0, at));
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<std::vector<std::string>> dims;
  for (const std::string_view dim : splitAt(text, ',')) {
    if (dim.empty()) return invalidArgument("a dimension is blank: write '-' for no axis");
    dims.push_back(dim == "-" || dim == "unsharded" ? std::vector<std::string>() : namesIn(dim));
  }
  return Layout::create(*std::move(mesh), dims, sumAxes);
}

Result<Layout> quoting(std::string_view text, const Result<Layout>& layout) {
  return layout.ok() ? layout : layout.status().within(fmt::format("the layout '{}'", text));
}

struct BoxWalk {
  ShapeView extents;
  Placed to;
  Placed from;
  FunctionRef<void(int64_t, int64_t, int64_t)> visit;
  size_t last;       ///< The dimensions after this one are whole on both sides.
  int64_t elements;  ///< In one step along it.

  void run(int64_t toIndex, int64_t fromIndex, size_t dim) const {
    toIndex = toIndex * to.shape[dim] + (to.start.empty() ? 0 : to.start[dim]);
    fromIndex = fromIndex * from.shape[dim] + (from.start.empty() ? 0 : from.start[dim]);
    if (dim == last)
      return visit(toIndex * elements, fromIndex * elements, extents[dim] * elements);
    for (int64_t i = 0; i < extents[dim]; ++i) run(toIndex + i, fromIndex + i, dim + 1);
  }
};

}  // namespace

Result<Layout> Layout::create(Mesh mesh, const std::vector<std::vector<std::string>>& dims,
                              const std::vector<std::string>& sumAxes) {
  Layout layout = {.mesh = std::move(mesh)};
  const auto find = [&](const std::vector<std::string>& names) -> Result<Axes> {
    Axes axes;
    for (const std::string& name : names) {
      const std::optional<int> axis = layout.mesh.findAxis(name);
      if (!axis) return invalidArgument("the mesh {} has no axis '{}'", layout.mesh.str(), name);
      axes.push_back(*axis);
    }
    return axes;
  };
  for (const std::vector<std::string>& names : dims) {
    HEDDLE_ASSIGN(layout.dims.emplace_back(), find(names));
  }
  HEDDLE_ASSIGN(layout.sumAxes, find(sumAxes));
  std::ranges::sort(layout.sumAxes);
  HEDDLE_TRY(layout.check());
  return layout;
}

Result<Layout> Layout::parse(std::string_view text, const Mesh& mesh) {
  return quoting(text, parseLayout(text, mesh));
}

Result<Layout> Layout::parse(std::string_view text) {
  return quoting(text, parseLayout(text, std::nullopt));
}

Status Layout::check() const {
  std::vector<bool> used(mesh.axes().size());
  for (size_t dim = 0; dim <= rank(); ++dim) {
    for (const int axis : dim < rank() ? dims[dim] : sumAxes) {
      if (static_cast<size_t>(axis) >= used.size()) {
        return invalidArgument("the mesh {} has no axis {}", mesh.str(), axis);
      }
      if (used[axis]) return invalidArgument("axis '{}' is used twice", mesh.axes()[axis].name);
      used[axis] = true;
    }
  }
  return {};
}

bool Layout::isReplicated() const {
  const auto isWhole = [&](const Axes& axes) { return mesh.groupSize(axes) == 1; };
  return isWhole(sumAxes) && std::ranges::all_of(dims, isWhole);
}

Layout::Axes Layout::replicaAxes() const {
  Axes free;
  for (int axis = 0; axis < std::ssize(mesh.axes()); ++axis) {
    const auto uses = [&](const Axes& axes) { return std::ranges::count(axes, axis) != 0; };
    if (!uses(sumAxes) && std::ranges::none_of(dims, uses)) free.push_back(axis);
  }
  return free;
}

Shape Layout::blockShape(ShapeView shape) const {
  Shape block(shape.size());
  for (size_t dim = 0; dim < rank(); ++dim) block[dim] = blockExtent(shape[dim], blockCount(dim));
  return block;
}

Region Layout::shard(ShapeView shape, int32_t position) const {
  Region region = {Shape(rank()), Shape(rank())};
  for (size_t dim = 0; dim < rank(); ++dim) {
    const int64_t block = blockExtent(shape[dim], blockCount(dim));
    region.start[dim] = std::min(shape[dim], block * mesh.memberOf(position, dims[dim]));
    region.extents[dim] = std::min(block, shape[dim] - region.start[dim]);
  }
  return region;
}

std::string Layout::spec() const {
  const auto show = [&](const Axes& axes) {
    return axes.empty() ? "-" : joined(axes, "+", [&](int axis) { return mesh.axes()[axis].name; });
  };
  const std::string text = "[" + joined(dims, ",", show) + "]";
  return sumAxes.empty() ? text : text + " sum(" + show(sumAxes) + ")";
}

std::string Layout::str() const { return spec() + " on " + mesh.str(); }

size_t Layout::hash() const {
  size_t value = mesh.hash();
  const auto add = [&](const Axes& axes) {
    for (const int axis : axes) value = value * 31 + axis + 1;
    value *= 31;
  };
  for (const Axes& axes : dims) add(axes);
  add(sumAxes);
  return value;
}

void forEachRun(ShapeView extents, Placed to, Placed from,
                FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  if (std::ranges::count(extents, 0) != 0) return;
  if (extents.empty()) return visit(0, 0, 1);
  size_t last = extents.size() - 1;
  int64_t elements = 1;
  for (; last > 0 && extents[last] == to.shape[last] && extents[last] == from.shape[last]; --last) {
    elements *= extents[last];
  }
  BoxWalk{extents, to, from, visit, last, elements}.run(0, 0, 0);
}

void copyBox(ShapeView extents, size_t elementBytes, std::byte* to, Placed toPlace,
             const std::byte* from, Placed fromPlace) {
  forEachRun(extents, toPlace, fromPlace, [&](int64_t toAt, int64_t fromAt, int64_t count) {
    std::memcpy(to + toAt * elementBytes, from + fromAt * elementBytes, count * elementBytes);
  });
}

}  // namespace heddle
