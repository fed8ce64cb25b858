// Rewrites the operations that back ends need not know.

#include <complex>
#include <numbers>

#include "compiler/dialects/graph/builder.h"
#include "compiler/transforms/named_pass.h"
#include "compiler/transforms/passes.h"
#include "mlir/IR/PatternMatch.h"

namespace heddle::graph {

using namespace mlir;

namespace {

// A transform this short is one dense matrix, and a longer one splits off a factor this small.
// Both are sizes at which a matrix kernel beats butterflies.
constexpr int64_t kMaxDirectLength = 32;
constexpr int64_t kMaxRadix = 16;

/// exp(-2 pi i `turns` / `n`). Whole quarters of the circle are exact, so short sums of integers
/// are.
std::complex<double> rootOfUnity(int64_t turns, int64_t n) {
  constexpr std::complex<double> kQuarters[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  const int64_t steps = turns % n * 4;
  return kQuarters[steps / n] * std::polar(1.0, -std::numbers::pi / 2 * (steps % n) / n);
}

/// Real matrices [batch, inputs * parts, outputs * 2] that multiply input j by the `turns(batch, j,
/// k)`-th power of the n-th root of unity, and add it to output k.
Value rootMatrices(Builder& builder, Type element, std::array<int64_t, 4> sizes, int64_t n,
                   function_ref<int64_t(int64_t, int64_t, int64_t)> turns) {
  const auto [batches, inputs, parts, outputs] = sizes;
  std::vector<double> values;
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (int64_t row = 0; row < inputs * parts; ++row) {
      for (int64_t output = 0; output < outputs; ++output) {
        const std::complex<double> unit = row % parts == 0 ? 1.0 : std::complex(0.0, 1.0);
        const std::complex<double> factor =
            unit * rootOfUnity(turns(batch, row / parts, output), n);
        values.insert(values.end(), {factor.real(), factor.imag()});
      }
    }
  }
  return builder.convert(builder.constantOf<double>({batches, inputs * parts, outputs * 2},
                                                    builder.getF64Type(), values),
                         element);
}

/// Cooley-Tukey on [rows, n, parts], giving [rows, bins, 2]. The twiddles are in the matrices.
Value transform(Builder& builder, Value input, int64_t bins) {
  const Extents shape = shapeOf(input);
  const Expr& rows = shape[0];
  const int64_t n = shape[1].constant();
  const int64_t parts = shape[2].constant();
  const Type element = elementOf(input);
  int64_t radix = n <= kMaxDirectLength ? 1 : kMaxRadix;
  while (radix > 1 && (n % radix != 0 || radix * radix > n)) --radix;
  if (radix == 1) {
    const Value matrix = rootMatrices(builder, element, {1, n, parts, bins}, n,
                                      [](int64_t, int64_t j, int64_t k) { return j * k; });
    const Value result =
        builder.contract(builder.reshape(input, {1, rows, n * parts}), matrix, element);
    return builder.reshape(result, {rows, bins, 2});
  }

  const int64_t length = n / radix;
  Value x = builder.transpose(builder.reshape(input, {rows, length, radix, parts}), {0, 2, 1, 3});
  x = transform(builder, builder.reshape(x, {rows * radix, length, parts}), length);
  x = builder.transpose(builder.reshape(x, {rows, radix, length, 2}), {2, 0, 1, 3});
  const int64_t kept = llvm::divideCeil(bins, length);
  const Value matrices =
      rootMatrices(builder, element, {length, radix, 2, kept}, n,
                   [&](int64_t low, int64_t j, int64_t high) { return j * (low + high * length); });
  x = builder.contract(builder.reshape(x, {length, rows, radix * 2}), matrices, element);
  x = builder.transpose(builder.reshape(x, {length, rows, kept, 2}), {1, 2, 0, 3});
  return builder.sliceAxis(builder.reshape(x, {rows, kept * length, 2}), 1, 0, bins);
}

void decompose(IRRewriter& rewriter, FftOp op) {
  Builder builder(rewriter, op);
  const Extents shape = shapeOf(op.getInput());
  const Extents result = shapeOf(op.getType());
  const size_t axis = shape.size() - 2;
  const Value rows = builder.reshape(
      op.getInput(), {product(ArrayRef(shape).take_front(axis)), shape[axis], shape.back()});
  rewriter.replaceOp(op,
                     builder.reshape(transform(builder, rows, result[axis].constant()), result));
}

void decompose(IRRewriter& rewriter, CompositeOp op) {
  Operation* yield = op.getBody().front().getTerminator();
  rewriter.inlineBlockBefore(&op.getBody().front(), op, op.getInputs());
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
}

struct DecomposePass : NamedPass<DecomposePass> {
  static constexpr StringRef kName = "graph-decompose";
  static constexpr StringRef kSummary = "Rewrite composites and transforms as simpler primitives";

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation().walk([&](CompositeOp op) { decompose(rewriter, op); });
    getOperation().walk([&](FftOp op) { decompose(rewriter, op); });
  }
};

}  // namespace

std::unique_ptr<Pass> createDecomposePass() { return std::make_unique<DecomposePass>(); }

}  // namespace heddle::graph
