// Factorizations, by the system's LAPACK. That is opened at first use, so nothing links it.
// As in NumPy, the work is done in doubles whatever the operands are.
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <vector>

#include "core/module/linalg_calls.h"
#include "runtime/calls/call_table.h"

namespace heddle::runtime {
namespace {

using calls::LinalgRoutine;
using Complex = std::complex<double>;
using Reals = std::vector<double>;

/// LAPACK counts in 32 bits, and some workspaces are eight times as large as their matrix.
constexpr int64_t kMostElements = INT32_MAX / 8;

template <typename T>
constexpr bool kIsComplex = std::is_same_v<T, Complex>;

Result<void*> routineNamed(const char* name) {
  // It may start threads, so it is never closed.
  static const Result<void*> library = []() -> Result<void*> {
    if (void* opened = ::dlopen("liblapack.so.3", RTLD_NOW | RTLD_LOCAL)) return opened;
    return failure(StatusCode::kUnavailable,
                   "factorizations need LAPACK, such as the package libopenblas0: {}", ::dlerror());
  }();
  HEDDLE_ASSIGN(void* handle, library);
  if (void* routine = ::dlsym(handle, name)) return routine;
  return failure(StatusCode::kUnavailable, "this LAPACK lacks {}", name);
}

template <typename T>
void* addressOf(const T& argument) {
  if constexpr (requires { argument.data(); }) {
    return addressOf(*argument.data());
  } else {
    return const_cast<T*>(&argument);
  }
}

/// Fortran takes everything by address, and after that the length of each string.
template <typename... Args>
Status fortran(const char* name, Args&&... args) {
  HEDDLE_ASSIGN(void* routine, routineNamed(name));
  reinterpret_cast<void (*)(decltype(addressOf(args))..., size_t, size_t)>(routine)(
      addressOf(args)..., 1, 1);
  return {};
}

/// Fails with `complaint` if the routine reports anything.
template <typename... Args>
Status lapack(const char* name, std::string_view complaint, Args&&... args) {
  int info = 0;
  HEDDLE_TRY(fortran(name, args..., info));
  return info == 0 ? Status() : invalidArgument("{}", complaint);
}

/// Calls `use` to learn the size of its workspace, and again with one.
template <typename T, typename Use>
Status withWorkspace(const Use& use) {
  std::vector<T> work(1);
  HEDDLE_TRY(use(work, -1));
  work.resize(static_cast<size_t>(std::real(work[0])));
  return use(work, static_cast<int>(work.size()));
}

/// Column-major.
template <typename T>
struct Matrix {
  Matrix(int rows, int columns)
      : rows(rows), columns(columns), elements(size_t{1} * rows * columns) {}

  T& operator()(int row, int column) { return elements[size_t{1} * column * rows + row]; }
  const T* data() const { return elements.data(); }

  int rows;
  int columns;
  std::vector<T> elements;
};

/// Runs a routine on one matrix, which is not empty, and lists the results.
template <typename T>
class Factorizer {
 public:
  Factorizer(Matrix<T> a, std::vector<Complex>& results)
      : a_(std::move(a)), m_(a_.rows), n_(a_.columns), k_(std::min(m_, n_)), results_(results) {}

  Status run(LinalgRoutine routine, Matrix<T> second) {
    using enum LinalgRoutine;
    if (routine == kCholesky || routine == kEigh || routine == kEigvalsh) {
      for (int column = 0; column < n_; ++column) std::fill_n(&a_(0, column), column, T());
    }
    // Some routines would end the process, or never end. No results stand for NaN.
    const auto isFinite = [](T x) { return std::isfinite(std::real(x) * 0 + std::imag(x) * 0); };
    if (!std::ranges::all_of(a_.elements, isFinite)) return {};
    switch (routine) {
        // clang-format off
      case kCholesky: return cholesky();
      case kDeterminant: return determinant();
      case kQr: return qr(k_);
      case kCompleteQr: return qr(m_);
      case kEigh: return eigh('V');
      case kEigvalsh: return eigh('N');
      case kEig: return eig('V');
      case kEigvals: return eig('N');
      case kSvd: return svd('S');
      case kFullSvd: return svd('A');
      case kSvdvals: return svd('N');
      case kSolve: return solve(std::move(second));
      case kPseudoinverse: return pseudoinverse(std::real(second(0, 0)));
        // clang-format on
    }
    return invalidArgument("wrong options");
  }

 private:
  static constexpr std::string_view kDiverged = "the factorization did not converge";

  struct Svd {
    Reals values;
    Matrix<T> left;
    Matrix<T> right;
  };

  static const char* either(const char* real, const char* complex) {
    return kIsComplex<T> ? complex : real;
  }

  template <typename U>
  void give(Matrix<U>& matrix, int columns) {
    for (int row = 0; row < matrix.rows; ++row) {
      for (int column = 0; column < columns; ++column) results_.emplace_back(matrix(row, column));
    }
  }
  template <typename U>
  void give(const std::vector<U>& values) {
    results_.insert(results_.end(), values.begin(), values.end());
  }

  Status cholesky() {
    HEDDLE_TRY(lapack(either("dpotrf_", "zpotrf_"), "the matrix is not positive definite", 'L', n_,
                      a_, n_));
    give(a_, n_);
    return {};
  }

  Status determinant() {
    std::vector<int> pivots(n_);
    int firstZero = 0;
    HEDDLE_TRY(fortran(either("dgetrf_", "zgetrf_"), n_, n_, a_, n_, pivots, firstZero));
    if (firstZero != 0) {
      give(Reals{0, -HUGE_VAL, 0});
      return {};
    }
    // The exponents are added apart, so that no partial product overflows.
    T sign = 1;
    double fraction = 1;
    int exponent = 0;
    for (int i = 0; i < n_; ++i) {
      int own = 0;
      int carried = 0;
      fraction = std::frexp(fraction * std::frexp(std::abs(a_(i, i)), &own), &carried);
      exponent += own + carried;
      sign *= (pivots[i] == i + 1 ? a_(i, i) : -a_(i, i)) / std::abs(a_(i, i));
    }
    give(std::vector<T>{sign, std::log(2 * fraction) + (exponent - 1) * std::numbers::ln2,
                        sign * std::ldexp(fraction, exponent)});
    return {};
  }

  Status qr(int inner) {
    std::vector<T> factors(k_);
    HEDDLE_TRY(withWorkspace<T>([&](auto& work, int size) {
      return lapack(either("dgeqrf_", "zgeqrf_"), kDiverged, m_, n_, a_, m_, factors, work, size);
    }));
    Matrix<T> r(inner, n_);
    for (int column = 0; column < n_; ++column)
      std::copy_n(&a_(0, column), std::min(column + 1, k_), &r(0, column));
    a_.elements.resize(size_t{1} * m_ * inner);
    HEDDLE_TRY(withWorkspace<T>([&](auto& work, int size) {
      return lapack(either("dorgqr_", "zungqr_"), kDiverged, m_, inner, k_, a_, m_, factors, work,
                    size);
    }));
    give(a_, inner);
    give(r, n_);
    return {};
  }

  Status eigh(char job) {
    Reals values(n_);
    std::vector<int> integers(3 + 5 * n_);
    Reals reals(!kIsComplex<T> ? 0 : 1 + 5 * n_ + (job == 'V' ? 2 * n_ * n_ : 0));
    HEDDLE_TRY(withWorkspace<T>([&](auto& work, int size) {
      const auto count = static_cast<int>(integers.size());
      if constexpr (kIsComplex<T>) {
        return lapack("zheevd_", kDiverged, job, 'L', n_, a_, n_, values, work, size, reals,
                      static_cast<int>(reals.size()), integers, count);
      } else {
        return lapack("dsyevd_", kDiverged, job, 'L', n_, a_, n_, values, work, size, integers,
                      count);
      }
    }));
    give(values);
    if (job == 'V') give(a_, n_);
    return {};
  }

  Status eig(char job) {
    std::vector<T> values(n_);
    Reals reals(2 * n_);  // For a real matrix, the imaginary parts.
    Matrix<T> vectors(n_, job == 'V' ? n_ : 1);
    HEDDLE_TRY(withWorkspace<T>([&](auto& work, int size) {
      if constexpr (kIsComplex<T>) {
        return lapack("zgeev_", kDiverged, 'N', job, n_, a_, n_, values, vectors, 1, vectors, n_,
                      work, size, reals);
      } else {
        return lapack("dgeev_", kDiverged, 'N', job, n_, a_, n_, values, reals, vectors, 1, vectors,
                      n_, work, size);
      }
    }));
    const auto imaginary = [&](int i) { return kIsComplex<T> ? 0 : reals[i]; };
    for (int i = 0; i < n_; ++i) results_.push_back(values[i] + Complex(0, imaginary(i)));
    for (int row = 0; job == 'V' && row < n_; ++row) {
      // A conjugate pair has its real parts in one column, and the imaginary ones in the next.
      for (int i = 0; i < n_; ++i) {
        results_.push_back(imaginary(i) > 0 ? vectors(row, i) + Complex(0, 1) * vectors(row, i + 1)
                           : imaginary(i) < 0 ? std::conj(results_.back())
                                              : Complex(vectors(row, i)));
      }
    }
    return {};
  }

  Result<Svd> decomposed(char job) {
    Svd svd = {Reals(k_),
               Matrix<T>(m_, job == 'A'   ? m_
                             : job == 'S' ? k_
                                          : 1),
               Matrix<T>(job == 'A'   ? n_
                         : job == 'S' ? k_
                                      : 1,
                         n_)};
    std::vector<int> integers(8 * k_);
    Reals reals(!kIsComplex<T> ? 0 : k_ * (job == 'N' ? 7 : 5 + 2 * std::max(m_, n_) + 3 * k_));
    HEDDLE_TRY(withWorkspace<T>([&](auto& work, int size) {
      if constexpr (kIsComplex<T>) {
        return lapack("zgesdd_", kDiverged, job, m_, n_, a_, m_, svd.values, svd.left, m_,
                      svd.right, svd.right.rows, work, size, reals, integers);
      } else {
        return lapack("dgesdd_", kDiverged, job, m_, n_, a_, m_, svd.values, svd.left, m_,
                      svd.right, svd.right.rows, work, size, integers);
      }
    }));
    return svd;
  }

  Status svd(char job) {
    HEDDLE_ASSIGN(Svd parts, decomposed(job));
    give(parts.values);
    if (job == 'N') return {};
    give(parts.left, parts.left.columns);
    give(parts.right, n_);
    return {};
  }

  Status solve(Matrix<T> sides) {
    std::vector<int> pivots(n_);
    HEDDLE_TRY(lapack(either("dgesv_", "zgesv_"), "the matrix is singular", n_, sides.columns, a_,
                      n_, pivots, sides, n_));
    give(sides, sides.columns);
    return {};
  }

  Status pseudoinverse(double tolerance) {
    HEDDLE_ASSIGN(Svd svd, decomposed('S'));
    for (int i = 0; i < k_; ++i) {
      const double value = svd.values[i];
      const bool counts = value > 0 && value > tolerance * svd.values[0];
      for (int row = 0; row < m_; ++row) svd.left(row, i) = counts ? svd.left(row, i) / value : T();
    }
    Matrix<T> inverse(n_, m_);
    HEDDLE_TRY(fortran(either("dgemm_", "zgemm_"), 'C', 'C', n_, m_, k_, T(1), svd.right, k_,
                       svd.left, m_, T(), inverse, n_));
    give(inverse, m_);
    return {};
  }

  Matrix<T> a_;
  const int m_;
  const int n_;
  const int k_;
  std::vector<Complex>& results_;
};

template <typename T>
Matrix<T> matrixOf(const TensorView& batch, int64_t index) {
  const ShapeView shape = batch.shape.last(3);
  Matrix<T> matrix(static_cast<int>(shape[0]), static_cast<int>(shape[1]));
  size_t at = index * matrix.elements.size() * shape[2];
  const auto next = [&] {
    return batch.type == ElementType::kFloat32 ? batch.as<float>()[at++] : batch.as<double>()[at++];
  };
  for (int row = 0; row < matrix.rows; ++row) {
    for (int column = 0; column < matrix.columns; ++column) {
      matrix(row, column) = next();
      if constexpr (kIsComplex<T>) matrix(row, column).imag(next());
    }
  }
  return matrix;
}

class Linalg final : public ExternalCall {
 public:
  explicit Linalg(LinalgRoutine routine) : routine_(routine) {}

  Status invoke(CallFrame& frame) override {
    const TensorView& first = frame.inputs().front();
    const TensorView& second = frame.inputs().back();
    const ShapeView shape = frame.expectedShape(0);
    const int64_t count = shape.end()[-2];
    const int64_t parts = shape.back();
    if (std::max(count / 2, first.shape.end()[-3] * first.shape.end()[-2]) > kMostElements)
      return unsupported("a matrix has more than {} elements", kMostElements);
    HEDDLE_ASSIGN(const TensorView output, frame.allocateOutput(0, shape));
    HEDDLE_ASSIGN(const int64_t matrices, elementCount(shape.first(shape.size() - 2)));
    std::vector<Complex> results;
    size_t at = 0;
    for (int64_t i = 0; i < matrices; ++i) {
      const auto factorize = [&]<typename T>(T) {
        return Factorizer<T>(matrixOf<T>(first, i), results)
            .run(routine_, &second == &first ? Matrix<T>(0, 0) : matrixOf<T>(second, i));
      };
      results.clear();
      HEDDLE_TRY(first.shape.back() == 2 ? factorize(Complex()) : factorize(0.0));
      results.resize(count, Complex(NAN, NAN));
      for (const Complex result : results) {
        for (int64_t part = 0; part < parts; ++part, ++at) {
          const double number = part == 0 ? result.real() : result.imag();
          if (output.type == ElementType::kFloat32) {
            output.as<float>()[at] = static_cast<float>(number);
          } else {
            output.as<double>()[at] = number;
          }
        }
      }
    }
    return {};
  }

 private:
  LinalgRoutine routine_;
};

constexpr CallRow kLinalgRows[] = {{calls::kLinalgUnary, 1, 1, makeCall<Linalg, LinalgRoutine>},
                                   {calls::kLinalgBinary, 2, 1, makeCall<Linalg, LinalgRoutine>}};

}  // namespace

std::span<const CallRow> linalgCalls() { return kLinalgRows; }

}  // namespace heddle::runtime
