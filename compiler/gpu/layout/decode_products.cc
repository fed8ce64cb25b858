// A product of codes that the target's tensor cores lack becomes one of 16-bit floats, which hold
// every element, times its scale, exactly.

#include "compiler/dialects/graph/scalar.h"
#include "compiler/dialects/tile/formats.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/layout/products.h"
#include "compiler/transforms/named_pass.h"

namespace heddle::gpu {

using namespace mlir;
using graph::Scalar;
using tile::Format;
using tile::Formats;
using tile::shapeOf;

namespace {

bool isAsynchronous(tile::DotOp dot, const GpuTarget& target) {
  const int warps = tile::warpsOf(dot);
  return !dot.getType().getEncoding() && ((target.hasWgmma() && fitsWgmma(dot, warps)) ||
                                          (target.hasTensorMemory() && fitsTcgen05(dot, warps)));
}

class Decoder {
 public:
  Decoder(tile::DotOp dot, const Formats& formats)
      : dot_(dot), builder_(dot.getLoc(), dot), formats_(formats) {}

  void run() {
    const OperandRange scales = dot_.getScales();
    dot_.getAMutable().set(decode(dot_.getA(), formats_.a, scales.empty() ? Value() : scales[0]));
    dot_.getBMutable().set(transpose(
        decode(transpose(dot_.getB()), formats_.b, scales.empty() ? Value() : scales[1])));
    dot_.getScalesMutable().clear();
    dot_.removeFormatsAttr();
  }

 private:
  Scalar wrap(Value value) { return {builder_, value}; }

  Value transpose(Value matrix) {
    auto earlier = matrix.getDefiningOp<tile::TransposeOp>();
    if (earlier && earlier.getPermutation()[0] == 1) return earlier.getInput();
    return tile::TransposeOp::create(builder_, matrix, ArrayRef<int64_t>{1, 0});
  }

  /// Each element of a matrix, as often as it takes to fill the product's depth.
  Scalar stretch(Value matrix) {
    const ArrayRef<int64_t> shape = shapeOf(matrix.getType());
    const Value column =
        tile::ReshapeOp::create(builder_, matrix, ArrayRef<int64_t>{shape[0], shape[1], 1});
    const Value copies = tile::BroadcastOp::create(
        builder_,
        RankedTensorType::get({shape[0], shape[1], formats_.depth / shape[1]},
                              tile::elementOf(matrix.getType())),
        column);
    return wrap(
        tile::ReshapeOp::create(builder_, copies, ArrayRef<int64_t>{shape[0], formats_.depth}));
  }

  Scalar valuesOf(Value codes, Format format, Type element) {
    return wrap(tile::DecodeOp::create(builder_, tile::withElement(codes.getType(), element), codes,
                                       nameOf(format)));
  }

  /// The rows of `codes` run along K.
  Value decode(Value codes, Format format, Value scales) {
    if (format == Format::kE2m1) {
      const Scalar bytes = stretch(codes);
      const Scalar k = wrap(tile::RangeOp::create(
          builder_, tile::withElement(bytes.value().getType(), builder_.getI32Type()), 1));
      codes = select((k & 1) == 0, bytes, bytes >> 4);
    }
    // Only e8m0 has more range than f16.
    if (!scales) return valuesOf(codes, format, builder_.getF16Type());
    const bool isPower = formats_.scale() == Format::kE8m0;
    const Type element = isPower ? builder_.getF32Type() : builder_.getF16Type();
    if (!isPower) scales = wrap(scales) & 0x7f;
    const Scalar scaled =
        valuesOf(codes, format, element) * stretch(valuesOf(scales, formats_.scale(), element));
    return isPower ? scaled.to(builder_.getBF16Type()) : scaled;
  }

  tile::DotOp dot_;
  ImplicitLocOpBuilder builder_;
  Formats formats_;
};

struct DecodeProductsPass : NamedPass<DecodeProductsPass> {
  static constexpr StringLiteral kName = "tile-decode-products";
  static constexpr StringLiteral kSummary = "Widens the narrow floats that tensor cores lack";

  explicit DecodeProductsPass(const GpuTarget& target) : target(target) {}

  void runOnOperation() override {
    getOperation().walk([&](tile::DotOp dot) {
      const std::optional<Formats> formats = Formats::of(dot);
      if (formats && !isAsynchronous(dot, target)) Decoder(dot, *formats).run();
      if (!dot.getAInTensorMemory() || (target.hasTensorMemory() && isAsynchronous(dot, target)))
        return;
      if (target.hasTensorMemory())
        emitRemark(dot.getLoc(), "this product does not fit tcgen05, so uses no tensor memory");
      dot.setAInTensorMemory(false);
    });
  }

  GpuTarget target;
};

}  // namespace

std::unique_ptr<Pass> createDecodeProductsPass(const GpuTarget& target) {
  return std::make_unique<DecodeProductsPass>(target);
}

}  // namespace heddle::gpu
