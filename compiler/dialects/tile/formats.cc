#include "compiler/dialects/tile/formats.h"

namespace heddle::tile {

using namespace mlir;

namespace {

constexpr std::array<StringRef, 4> kNames = {"e4m3", "e5m2", "e2m1", "e8m0"};

}  // namespace

std::optional<Format> parseFormat(StringRef name) {
  const auto* found = llvm::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Format>(found - kNames.begin());
}

StringRef nameOf(Format format) { return kNames[static_cast<size_t>(format)]; }

std::optional<Formats> Formats::of(Operation* product) {
  const auto names = product->getAttrOfType<ArrayAttr>("formats");
  if (!names) return std::nullopt;
  const auto formatAt = [&](int side) { return *parseFormat(cast<StringAttr>(names[side])); };
  Formats formats{formatAt(0), formatAt(1)};
  formats.depth = shapeOf(product->getOperand(0).getType())[1] * packingOf(formats.a);
  const auto scalesIn = [](ValueRange scales) { return shapeOf(scales[0].getType()).back(); };
  if (auto dot = dyn_cast<DotOp>(product); dot && !dot.getScales().empty())
    formats.block = formats.depth / scalesIn(dot.getScales());
  if (auto mma = dyn_cast<Tcgen05MmaOp>(product); mma && !mma.getScales().empty())
    formats.block = formats.depth * kScaleCopies / scalesIn(mma.getScales());
  return formats;
}

}  // namespace heddle::tile
