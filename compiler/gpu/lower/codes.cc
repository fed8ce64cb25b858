// Conversions to and from narrow floats. From sm_90 on, one instruction converts two of 8 bits.

#include "compiler/gpu/layout/codes.h"

#include "compiler/gpu/lower/emitter.h"

namespace heddle::gpu {

using namespace mlir;
using tile::Format;

namespace {

Values encodePair(Emitter& e, Scalar low, Scalar high, Format format) {
  const Value both =
      e.purePtx(fmt::format("cvt.rn.satfinite.{}x2.f32 $0, $1, $2;", nameOf(format).str()),
                e.getI16Type(), {high.to(e.getF32Type()), low.to(e.getF32Type())});
  return unpack(e, both, e.getI8Type(), 2);
}

Values decodePair(Emitter& e, Scalar low, Scalar high, Format format) {
  const Value both = e.purePtx(fmt::format("cvt.rn.f16x2.{}x2 $0, $1;", nameOf(format).str()),
                               e.getI32Type(), pack(e, {low, high}));
  return unpack(e, both, e.getF16Type(), 2);
}

template <typename Op, auto ConvertOne, auto ConvertPair>
void lowerConversion(Emitter& e, Op op) {
  const Format format = *tile::parseFormat(op.getFormat());
  const bool hasPairs = e.target().hasTma() && (format == Format::kE4m3 || format == Format::kE5m2);
  const Value input = op.getInput();
  const Type element = tile::elementOf(op.getType());
  const uint32_t odd = e.layoutOf(input).registerCount() > 1 ? 1 : 0;
  e.defineLazily(op, [=, &e, pairs = DenseMap<uint32_t, Values>()](uint32_t reg) mutable {
    if (!hasPairs) return ConvertOne(e.element(input, reg), format).to(element);
    Values& pair = pairs[reg / 2];
    if (pair.empty())
      pair = ConvertPair(e, e.element(input, reg & ~odd), e.element(input, reg | odd), format);
    return e.wrap(pair[reg % 2]).to(element);
  });
}

}  // namespace

void addCodeRules(Rules& rules) {
  rules.add(lowerConversion<tile::EncodeOp, encode, encodePair>);
  rules.add(lowerConversion<tile::DecodeOp, decode, decodePair>);
}

}  // namespace heddle::gpu
