#include "compiler/cpu/vector/dot_instructions.h"

#include "compiler/nests/byte_products.h"
#include "compiler/nests/value_range.h"

namespace heddle::cpu {

using namespace mlir;
using namespace graph;

namespace {

bool anywhere(const Target&) { return true; }
bool onX86(const Target& target) { return target.isX86(); }
bool withVnni(const Target& target) {
  return target.isX86() &&
         target.has(target.family == CpuFamily::kAvx512 ? "avx512vnni" : "avxvnni");
}
bool withDotProduct(const Target& target) { return !target.isX86() && target.has("dotprod"); }

bool withByteMatrices(const Target& target) { return target.has("i8mm"); }
bool withBfloatMatrices(const Target& target) {
  return target.has("bf16") && target.precision == Precision::kBf16;
}

using enum DotInstruction::Kind;

// The fastest come first.
// clang-format off
constexpr DotInstruction kInstructions[] = {
  // name        where          operands kind   depth rows sums weights accumulates rate latency
  {"smmla",      withByteMatrices,   8,  kSigned,   8,  2,  32,  8,      true,       16,  4,
   {"llvm.aarch64.neon.smmla"}},
  {"vpdpbusd",   withVnni,           8,  kUnsigned, 4,  1,  32,  8,      true,       8,   4,
   {"llvm.x86.avx512.vpdpbusd.128", "llvm.x86.avx512.vpdpbusd.256", "llvm.x86.avx512.vpdpbusd.512"}},
  {"sdot",       withDotProduct,     8,  kSigned,   4,  1,  32,  8,      true,       8,   4,
   {"llvm.aarch64.neon.sdot"}},
  {"bfmmla",     withBfloatMatrices, 16, kBfloat,   4,  2,  32,  16,     true,       8,   5,
   {"llvm.aarch64.neon.bfmmla"}},
  {"pmaddubsw",  onX86,              8,  kUnsigned, 4,  1,  16,  4,      false,      5,   1,
   {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx512.pmaddubs.w.512"}},
  {"vpdpwssd",   withVnni,           16, kSigned,   2,  1,  32,  16,     true,       4,   4,
   {"llvm.x86.avx512.vpdpwssd.128", "llvm.x86.avx512.vpdpwssd.256", "llvm.x86.avx512.vpdpwssd.512"}},
  {"pmaddubsw+pmaddwd", onX86,       8,  kUnsigned, 4,  1,  32,  7,      false,      3.75, 1,
   {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx512.pmaddubs.w.512"}},
  {"pmaddwd",    onX86,              16, kSigned,   2,  1,  32,  16,     false,      3,   1,
   {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx512.pmaddw.d.512"}},
  {"fma",        anywhere,           0,  kSigned,   1,  1,  0,   64,     true,       2,   4, {}},
};
// clang-format on

// Weights with a zero point need each row of the input summed, which fewer than this do not repay.
constexpr int64_t kWeightsWorthRowSums = 64 * 64;

const DotInstruction& fastest(const Target& target, Type accumulator,
                              function_ref<bool(const DotInstruction&)> suits) {
  return *llvm::find_if(kInstructions, [&](const DotInstruction& dot) {
    const bool sums = dot.kind == kBfloat ? accumulator.isF32() : accumulator.isInteger(32);
    return dot.operandBits == 0 || (sums && dot.isOn(target) && suits(dot));
  });
}

}  // namespace

const DotInstruction& DotInstruction::named(StringRef name) {
  const auto* found = llvm::find_if(kInstructions, [&](auto& dot) { return dot.name == name; });
  if (found == std::end(kInstructions)) llvm::report_fatal_error("no dot instruction " + name);
  return *found;
}

const DotInstruction& DotInstruction::choose(const Target& target, Type accumulator,
                                             unsigned bits) {
  return fastest(target, accumulator,
                 [&](auto& dot) { return dot.kind != kBfloat && dot.weightBits >= bits; });
}

const DotInstruction& DotInstruction::choose(const Target& target, Type accumulator, Value input,
                                             Value weights, int64_t rows) {
  const Extents filter = shapeOf(weights);
  const Expr& channels = filter.end()[-2];
  return fastest(target, accumulator, [&](const DotInstruction& dot) {
    if (dot.kind == kBfloat) return true;
    if (dot.rows > rows || (dot.rows > 1 && likelySize(channels) <= dot.depth / 2)) return false;
    if (dot.operandBits == 16)
      return bytesOf(elementOf(input)) <= 2 && bytesOf(elementOf(weights)) <= 2;
    if (likelySize(channels) <= (target.isX86() ? 2 : 1) || !fitsBytes(input) ||
        !fitsBytes(weights))
      return false;
    if (dot.widensEachStep())
      return fitsSignedBytes(weights) && staysWithin(weights, int64_t{1} << (dot.weightBits - 1));
    if (dot.safeSteps() == 0)
      return fitsSignedBytes(weights) ||
             (toSizes(filter) && product(filter).constant() >= kWeightsWorthRowSums);
    const Interval range = rangeOf(weights);
    return llvm::isIntN(dot.weightBits, range.low) && llvm::isIntN(dot.weightBits, range.high) &&
           fitsSignedBytes(weights) && channels.isConstant() &&
           mod(channels, dot.depth * dot.safeSteps() / 2) == 0;
  });
}

bool DotInstruction::servesPrecision(const Target& target) {
  return target.precision == Precision::kF32 || llvm::any_of(kInstructions, [&](auto& dot) {
           return dot.kind == kBfloat && dot.isOn(target);
         });
}

int64_t DotInstruction::safeSteps() const {
  if (sumBits != 16) return 0;
  return INT16_MAX / (depth / 2 * llvm::maxUIntN(operandBits) * -llvm::minIntN(weightBits));
}

Scalar DotInstruction::accumulate(CodeBuilder& code, Scalar input, Scalar weights,
                                  Scalar sums) const {
  if (operandBits == 0) return multiplyAdd(input, weights, sums);
  const StringRef intrinsic = intrinsics[llvm::Log2_64(code.target().vectorBytes() / 16)];
  const Type type = sums.value().getType();
  if (widensEachStep()) {
    const Type pairs = VectorType::get({code.lanesOf(code.getI16Type())}, code.getI16Type());
    const Scalar narrow = code.intrinsic(intrinsic, pairs, {input, weights});
    return named("pmaddwd").accumulate(code, narrow, narrow.like(1), sums);
  }
  return accumulates ? code.intrinsic(intrinsic, type, {sums, input, weights})
                     : sums + code.intrinsic(intrinsic, type, {input, weights});
}

void DotInstruction::swapHalves(CodeBuilder& code, CodeBuilder::Values& tile,
                                size_t vectors) const {
  if (rows == 1) return;
  const int64_t lanes = code.target().lanes();
  const auto halves = [&](int64_t first) {
    return llvm::map_to_vector(
        llvm::seq(lanes), [&](int64_t i) { return first + i + (i < lanes / 2 ? 0 : lanes / 2); });
  };
  for (size_t upper = 0; upper < tile.size(); ++upper) {
    if (upper / vectors % 2 != 0) continue;
    const Value a = tile[upper];
    const Value b = tile[upper + vectors];
    tile[upper] = code.shuffle(a, b, halves(0));
    tile[upper + vectors] = code.shuffle(a, b, halves(lanes / 2));
  }
}

Scalar DotInstruction::widen(CodeBuilder& code, Scalar sums) const {
  if (sumBits != 16) return sums;
  const Scalar zeros = code.constant(code.getI32IntegerAttr(0), code.target().lanes());
  return named("pmaddwd").accumulate(code, sums, sums.like(1), zeros);
}

}  // namespace heddle::cpu
