// heddle._native: what heddle.fft and heddle.linalg call.
#include "api/tensor/fft.h"
#include "api/tensor/linalg.h"
#include "tensor_casters.h"

namespace nb = nanobind;

namespace heddle::python {

using namespace heddle::tensor;

void bindMath(nb::module_& m) {
  for (const auto& [name, function] : {std::pair{"fft", &fft::fft},
                                       {"ifft", &fft::ifft},
                                       {"rfft", &fft::rfft},
                                       {"irfft", &fft::irfft},
                                       {"hfft", &fft::hfft},
                                       {"ihfft", &fft::ihfft}}) {
    m.def(name, [f = function](const Tensor& x, const Integers& axes, const Integers& lengths,
                               uint8_t norm) {
      return f(x, {axes, lengths, static_cast<fft::Norm>(norm)});
    });
  }
  for (const auto& [name, function] :
       {std::pair{"fftfreq", &fft::fftFreq}, {"rfftfreq", &fft::rfftFreq}}) {
    m.def(name, [f = function](int64_t n, const Tensor& spacing, std::optional<ElementType> type,
                               const std::optional<tensor::Layout>& layout) {
      return f(n, spacing, {type, layout});
    });
  }

  m.def("cholesky", &linalg::cholesky);
  m.def("qr", &linalg::qr);
  m.def("svd", &linalg::svd);
  m.def("svdvals", &linalg::svdvals);
  m.def("eigh", &linalg::eigh);
  m.def("eigvalsh", &linalg::eigvalsh);
  m.def("eig", &linalg::eig);
  m.def("eigvals", &linalg::eigvals);
  m.def("det", &linalg::det);
  m.def("slogdet", &linalg::slogdet);
  m.def("inv", &linalg::inv);
  m.def("solve", &linalg::solve);
  m.def("pinv", &linalg::pinv);
  m.def("matrix_rank", &linalg::matrixRank);
  m.def("matrix_power", &linalg::matrixPower);
  m.def("diagonal", &linalg::diagonal);
  m.def("trace", &linalg::trace);
  m.def("cross", &linalg::cross);
  m.def("outer", &linalg::outer);
  m.def("vector_norm", [](const Tensor& x, const std::optional<Integers>& axes, bool keep,
                          double order) { return linalg::vectorNorm(x, {axes, keep}, order); });
  m.def("matrix_norm", [](const Tensor& x, std::optional<double> order, bool isNuclear, bool keep) {
    if (order) return linalg::matrixNorm(x, *order, keep);
    return isNuclear ? linalg::matrixNorm(x, linalg::Nuclear(), keep)
                     : linalg::matrixNorm(x, linalg::Frobenius(), keep);
  });
}

}  // namespace heddle::python
