// Tensors as text, and as a drawing.
#include <algorithm>
#include <cstring>
#include <map>

#include "api/tensor/internal/state.h"
#include "api/tensor/tensor.h"
#include "core/flat/complex.h"
#include "core/types/storage_types.h"

namespace heddle::tensor {
namespace {

constexpr int64_t kMostElementsInFull = 200;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kMostPiecesShown = 16;

std::string formatElement(const Array& scalar) {
  if (flat::isComplex(scalar.type)) {
    const ElementType type = flat::realTypeOf(scalar.type);
    const std::string imaginary = formatElement(
        {type, {}, static_cast<const std::byte*>(scalar.data) + internal::elementBytes(type)});
    return fmt::format("{}{}{}j", formatElement({type, {}, scalar.data}),
                       imaginary.starts_with('-') ? "" : "+", imaginary);
  }
  std::string text;
  withStorage(scalar.type, [&](auto value) {
    std::memcpy(&value, scalar.data, sizeof(value));
    if constexpr (std::is_integral_v<decltype(value)>) {
      text = scalar.type != ElementType::kBool ? std::to_string(value)
             : value != 0                      ? "true"
                                               : "false";
    } else {
      text = fmt::format("{:.{}g}", static_cast<double>(value), sizeof(value) == 2 ? 4 : 7);
    }
  });
  return text;
}

/// Nested brackets, as NumPy prints them.
class ArrayPrinter {
 public:
  static std::string print(const Array& array, size_t indent) {
    if (array.size() == 0) return "[]";
    ArrayPrinter printer(array.size() > kMostElementsInFull);
    printer.format(array, indent);  // Finds the widest element.
    return printer.format(array, indent);
  }

 private:
  explicit ArrayPrinter(bool shortens) : shortens_(shortens) {}

  std::string format(const Array& array, size_t indent) {
    if (array.shape.empty()) {
      const std::string text = formatElement(array);
      width_ = std::max(width_, text.size());
      return fmt::format("{:>{}}", text, width_);
    }
    const std::string gap = array.shape.size() == 1 ? " " : "\n" + std::string(indent + 1, ' ');
    const int64_t count = array.shape[0];
    std::string text = "[";
    for (int64_t i = 0; i < count; ++i) {
      if (i != 0) text += gap;
      if (shortens_ && i == kEdgeItems && count > 2 * kEdgeItems) {
        text += "..." + gap;
        i = count - kEdgeItems;
      }
      Array row = internal::viewOf(array, Shape{i}, array.shape);
      row.shape.erase(row.shape.begin());
      row.strides.erase(row.strides.begin());
      text += format(row, indent + 1);
    }
    return text + "]";
  }

  bool shortens_;
  size_t width_ = 0;
};

/// Devices that hold the same part of a tensor.
struct Replicas {
  std::vector<int32_t> devices;
  Box box;
  std::optional<Array> local;
};

/// In the order of the devices.
Result<std::vector<Replicas>> replicasOf(const Tensor& x) {
  HEDDLE_ASSIGN(const std::vector<Piece> pieces, unpack(x));
  const heddle::Layout& layout = internal::coreOf(*internal::specOf(x).layout);
  const heddle::Layout::Axes replicaAxes = layout.replicaAxes();
  std::map<int32_t, Replicas> groups;
  for (int32_t position = 0; position < layout.mesh.size(); ++position) {
    Replicas& group = groups[layout.mesh.peerOf(position, replicaAxes, 0)];
    const Region region = layout.shard(x.shape(), position);
    group.box = {region.start, region.extents};
    group.devices.push_back(layout.mesh.ids()[position]);
    const std::optional<size_t> local = layout.mesh.localIndexOf(position);
    if (local && !group.local) group.local = pieces[*local].array;
  }
  std::vector<Replicas> all;
  all.reserve(groups.size());
  for (auto& [first, group] : groups) all.push_back(std::move(group));
  return all;
}

std::string captionOf(const Replicas& replicas) {
  constexpr size_t kMostDevicesShown = 8;
  std::string text = replicas.devices.size() == 1 ? "device " : "devices ";
  for (size_t i = 0; i < std::min(replicas.devices.size(), kMostDevicesShown); ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : ", ", replicas.devices[i]);
  }
  if (replicas.devices.size() > kMostDevicesShown) text += ", ...";
  const auto& [offset, shape] = replicas.box;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    text += fmt::format("{}{}:{}", dim == 0 ? " [" : ", ", offset[dim], offset[dim] + shape[dim]);
  }
  return shape.empty() ? text : text + "]";
}

Result<std::string> valuesOf(const Replicas& replicas, size_t indent) {
  if (!replicas.local) return "in another process";
  HEDDLE_ASSIGN(const Array host, internal::onHost(*replicas.local));
  return ArrayPrinter::print(host, indent);
}

std::string headingOf(const Tensor& x) {
  std::string text = flat::toString(internal::specOf(x).type);
  if (x.layout()) text += ", " + x.layout()->str();
  return fmt::format("Tensor({}{})", text, x.isSymbolic() ? ", symbolic" : "");
}

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text) {
    html += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return html;
}

}  // namespace

Result<std::string> toString(const Tensor& x) {
  HEDDLE_TRY(x.status());
  std::string text = headingOf(x);
  if (x.isSymbolic()) return text;
  if (!x.mesh()) return text + " " + ArrayPrinter::print(*toHost(x), text.size() + 1);
  HEDDLE_ASSIGN(const std::vector<Replicas> all, replicasOf(x));
  size_t shown = 0;
  for (const Replicas& replicas : all) {
    if (shown == kMostPiecesShown || (!replicas.local && all.size() > kMostPiecesShown)) continue;
    HEDDLE_ASSIGN(const std::string values, valuesOf(replicas, 4));
    text += fmt::format("\n  {}:{}{}", captionOf(replicas), x.rank() < 2 ? " " : "\n    ", values);
    ++shown;
  }
  return shown == all.size() ? text
                             : fmt::format("{}\n  and {} more pieces", text, all.size() - shown);
}

Result<std::string> toHtml(const Tensor& x) {
  constexpr size_t kMostPiecesDrawn = 64;
  if (x.isSymbolic() || !x.mesh()) {
    HEDDLE_ASSIGN(const std::string text, toString(x));
    return "<pre>" + escaped(text) + "</pre>";
  }
  HEDDLE_ASSIGN(const std::vector<Replicas> all, replicasOf(x));
  // The last dimension's blocks lie side by side, and all others one below the other.
  const heddle::Layout& layout = internal::coreOf(*internal::specOf(x).layout);
  heddle::Layout::Axes down = layout.sumAxes;
  for (size_t dim = 0; dim + 1 < layout.rank(); ++dim) {
    down.insert(down.end(), layout.dims[dim].begin(), layout.dims[dim].end());
  }
  const heddle::Layout::Axes across =
      layout.rank() == 0 ? heddle::Layout::Axes() : layout.dims.back();

  std::string html = fmt::format(
      "<div style=\"font-family:monospace\"><div>{}</div>"
      "<div style=\"display:inline-grid;gap:4px;margin-top:4px\">",
      escaped(headingOf(x)));
  for (size_t i = 0; i < std::min(all.size(), kMostPiecesDrawn); ++i) {
    const int32_t position = *layout.mesh.positionOf(all[i].devices[0]);
    HEDDLE_ASSIGN(const std::string values, valuesOf(all[i], 0));
    // Steps of the golden angle keep the hues of neighbours apart.
    html += fmt::format(
        "<div style=\"grid-area:{}/{};padding:6px;border-radius:4px;"
        "background:hsla({},70%,55%,0.25)\"><b>{}</b>"
        "<pre style=\"margin:4px 0 0;background:none\">{}</pre></div>",
        layout.mesh.memberOf(position, down) + 1, layout.mesh.memberOf(position, across) + 1,
        (210 + i * 137) % 360, captionOf(all[i]), values);
  }
  html += "</div>";
  if (all.size() > kMostPiecesDrawn) {
    html += fmt::format("<div>and {} more pieces</div>", all.size() - kMostPiecesDrawn);
  }
  return html + "</div>";
}

}  // namespace heddle::tensor
