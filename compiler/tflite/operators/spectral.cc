// Fourier and Hadamard transforms.
#include "compiler/tflite/custom_options.h"
#include "compiler/tflite/movement.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using namespace mlir;

namespace {

Status rfft2d(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectRank(0, 2, tflite::kMaxRank));
  HEDDLE_ASSIGN(const Integers lengths, node.constant(1));
  const auto isValid = [](int64_t n) { return n > 0 && n <= 1 << 24 && llvm::isPowerOf2_64(n); };
  if (lengths.size() != 2 || !llvm::all_of(lengths, isValid)) {
    return invalidArgument("it needs two lengths, which are powers of two up to 2^24");
  }
  Value x = node.input(0);
  const int64_t rows = rankOf(x) - 2;
  for (auto [i, length] : llvm::enumerate(lengths)) {
    const Expr kept = min(shapeOf(x)[rows + i], length);
    x = b.padAxis(b.sliceAxis(x, rows + i, 0, kept), rows + i, 0, length - kept);
  }
  x = b.fft(withUnitAxis(b, x, rankOf(x)), lengths[1] / 2 + 1);
  if (lengths[0] == 1) return node.setOutput(x);
  auto swap = llvm::to_vector(llvm::seq<int64_t>(rankOf(x)));
  std::swap(swap[rows], swap[rows + 1]);
  return node.setOutput(b.transpose(b.fft(b.transpose(x, swap), lengths[0]), swap));
}

/// Multiplies each run of elements by the normalized Hadamard matrix of its size.
Status hadamardRotation(Node& node) {
  Builder& b = node.b;
  HEDDLE_ASSIGN(const flexbuffers::Map options, namedOptions(node));
  const int64_t size = options["hadamard_size"].AsInt32();
  if (size < 1 || !llvm::isPowerOf2_64(size)) return invalidArgument("its size is {}", size);
  const Extents shape = node.input(0).shape();
  HEDDLE_ASSIGN(Value x, node.reshape(node.input(0), {floorDiv(product(shape), size), size}));
  const Expr runs = shapeOf(x).front();

  // The matrix is a Kronecker product of small ones. Each round applies one to the last factor of
  // the index, and moves that factor to the front.
  constexpr int64_t kRadix = 32;
  for (int64_t left = size; left > 1; left /= kRadix) {
    const int64_t radix = std::min(left, kRadix);
    std::vector<float> matrix(radix * radix);
    for (auto [i, entry] : llvm::enumerate(matrix)) {
      entry = (llvm::popcount((i / radix) & (i % radix)) % 2 == 0 ? 1 : -1) / std::sqrt(radix);
    }
    x = b.contract(b.reshape(x, {runs, size / radix, radix}),
                   b.constantOf<float>({radix, radix}, b.getF32Type(), matrix), b.getF32Type());
    x = b.transpose(x, {0, 2, 1});
  }
  return node.setOutput(b.reshape(x, shape));
}

constexpr OperatorRow kSpectralRows[] = {
    {"RFFT2D", rfft2d, 2, kFloat32, 1, 0, "The lengths must be constant."},
    {"aeq.hadamard_rotation", hadamardRotation, 1, kFloat32},
};

}  // namespace

OperatorRows spectralOperators() { return kSpectralRows; }

}  // namespace heddle::import
