// What only the C++ interface has. The Python tests cover the operations behind it.
#include "api/tensor/tensor.h"

#include <gmock/gmock.h>

#include <fstream>

#include "api/tensor/collectives.h"
#include "api/tensor/export.h"
#include "api/tensor/fft.h"
#include "api/tensor/function.h"
#include "api/tensor/linalg.h"
#include "api/tensor/operations.h"
#include "api/tensor/transforms.h"
#include "tests/status_matchers.h"

namespace heddle::tensor {
namespace {

using ::testing::ElementsAre;

Tensor sixNumbers(const Mesh& mesh) {
  return distribute(*Array::of<float>({0, 1, 2, 3, 4, 5}, {3, 2}), *Layout::parse(mesh, "x,-"));
}

std::vector<float> valuesOf(const Tensor& x) {
  const Result<Array> array = toHost(x);
  EXPECT_OK(array);
  return array.ok() ? *array->toVector<float>() : std::vector<float>();
}

TEST(TensorTest, AFailureFlowsThroughExpressions) {
  ASSERT_ASSIGN(Context context, Context::create());
  ASSERT_ASSIGN(const Mesh mesh, context.mesh({{"x", 2}}));
  const Tensor x = sixNumbers(mesh);
  EXPECT_THAT(valuesOf(sum(2 * x - 1, {{{0}}})), ElementsAre(9, 15));

  const Tensor failed = index(sum(matmul(x, x) + 1), {NewAxis()});
  EXPECT_THAT(failed.status(), FailsWith("matmul: the summed dimensions"));
  EXPECT_THAT(toHost(failed), FailsWith("matmul"));
  EXPECT_THAT(Tensor().wait(), FailsWith("no value"));
  EXPECT_THAT(zeros({2}).status(), FailsWith("set a default mesh"));
  EXPECT_THAT(Array::of<float>({1, 2}, {3}), FailsWith("2 elements"));
  EXPECT_THAT(toHost(x)->toVector<double>(), FailsWith("holds float32"));
}

TEST(TensorTest, HoldsComplexNumbers) {
  using Complex = std::complex<float>;
  ASSERT_ASSIGN(Context context, Context::create());
  ASSERT_ASSIGN(const Mesh mesh, context.parseMesh("x=2"));
  const Tensor z =
      distribute(*Array::of<Complex>({1, {0, 1}, 0, 2}, {2, 2}), *Layout::parse(mesh, "x,-"));
  const Tensor turned = linalg::det(fft::fft(z)) * std::complex(0.0, 1.0);
  EXPECT_THAT(*toHost(turned)->toVector<Complex>(), ElementsAre(Complex(0, -4)));
  EXPECT_THAT(toDouble(turned), FailsWith("complex"));
}

TEST(TensorTest, AnExportedFunctionRunsWithNoCompiler) {
  const std::string path = ::testing::TempDir() + "shares.heddle";
  const Array numbers = *Array::of<float>({0, 1, 1, 1, 3, 6}, {3, 2});
  {
    ASSERT_ASSIGN(Context context, Context::create());
    const Defaults scope = Defaults::useMesh(*context.configuredMesh());
    const auto share = [](const Tensors& in) {
      return Tensors{in[0] / collectives::psum(in[0], "rows")};
    };
    const auto shares = [&](const Tensors& in) { return vmap(share, in, {.axisName = "rows"}); };
    ASSERT_ASSIGN(const std::string module, exportModule(shares, {distribute(numbers)}));
    std::ofstream(path, std::ios::binary) << module;
  }
  ASSERT_ASSIGN(Context context, Context::create({.settings = {{"compiler", "/dev/null"}}}));
  const Defaults scope = Defaults::useMesh(*context.configuredMesh());
  ASSERT_ASSIGN(const Model model, Model::load(context, path));
  ASSERT_ASSIGN(const Tensors results, model({distribute(numbers)}));
  EXPECT_THAT(valuesOf(results[0]), ElementsAre(0, 0.125, 0.25, 0.125, 0.75, 0.75));
  std::remove(path.c_str());
}

TEST(TensorTest, AFunctionTrainsAVariable) {
  ASSERT_ASSIGN(Context context, Context::create());
  ASSERT_ASSIGN(const Mesh mesh, context.parseMesh("x=2"));
  const Defaults scope = Defaults::useMesh(mesh);
  ASSERT_ASSIGN(const Variable weight, Variable::create(1.0));
  const Function step(context, "step", [&](const Tensors& in) -> Result<Tensors> {
    const auto loss = [&](const Tensors& at) { return Tensors{sum(at[0] * at[0] * in[0])}; };
    HEDDLE_ASSIGN(const Differentiated result, valueAndGrad(loss, {weight}));
    HEDDLE_TRY(weight.assign(weight.read() - in[1] * result.gradients[0]));
    return result.values;
  });

  ASSERT_OK(step({sixNumbers(mesh), 0.1}));
  ASSERT_ASSIGN(const Stats before, context.stats());
  ASSERT_ASSIGN(const Tensors second, step({sixNumbers(mesh), 0.05}));
  EXPECT_EQ(context.stats()->misses, before.misses);
  EXPECT_THAT(valuesOf(second[0]), ElementsAre(::testing::FloatNear(60, 1e-4)));
  EXPECT_THAT(valuesOf(weight), ElementsAre(::testing::FloatNear(1, 1e-5)));
}

TEST(TensorTest, ATensorOutlivesItsContext) {
  Tensor x;
  {
    ASSERT_ASSIGN(Context context, Context::create());
    ASSERT_ASSIGN(Context other, Context::create());
    x = -sixNumbers(*context.parseMesh("x=2"));
    EXPECT_THAT(copyToMesh(x, *other.parseMesh("x=2")).status(), FailsWith("different contexts"));
  }
  EXPECT_THAT(valuesOf(x), ElementsAre(0, -1, -2, -3, -4, -5));
  EXPECT_THAT((-x).status(), FailsWith("closed"));
}

TEST(TensorTest, GenerateWritesEachDistinctPieceOnce) {
  ASSERT_ASSIGN(Context context, Context::create());
  ASSERT_ASSIGN(const Layout layout, Layout::parse(*context.parseMesh("x=2,y=3"), "x"));
  int calls = 0;
  const Tensor x =
      generate(ElementType::kUInt8, {3}, layout, [&](const Box& box, std::span<std::byte> out) {
        std::ranges::fill(out, static_cast<std::byte>(++calls + box.offset[0]));
        return Status();
      });
  EXPECT_THAT(*toHost(x)->toDoubles(), ElementsAre(1, 1, 4));
}

}  // namespace
}  // namespace heddle::tensor
