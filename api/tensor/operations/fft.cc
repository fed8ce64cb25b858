#include "api/tensor/fft.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "api/tensor/internal/operation.h"
#include "core/flat/complex.h"

namespace heddle::tensor::fft {
namespace {

using flat::Builder;
using flat::conjugate;
using flat::Value;
using flat::Values;
using internal::Composed;

/// The compiler splits small primes off a length, and what is left is one dense matrix.
bool splitsWell(int64_t length) {
  constexpr int64_t kLargestDense = 128;
  for (const int64_t prime : {2, 3, 5, 7, 11, 13}) {
    while (length % prime == 0) length /= prime;
  }
  return length <= kLargestDense;
}

// These work along the last axis.

Value resized(Value x, int64_t length) {
  const int64_t last = x.rank() - 1;
  if (length <= x.extent(last)) return x.builder().sliceAxis(x, last, 0, length);
  Integers after(x.rank());
  after[last] = length - x.extent(last);
  return x.builder().pad(x, Integers(x.rank()), after);
}

/// exp(2 pi i `steps` / `period`), as complex128.
Value rootsOfUnity(Value steps, int64_t period) {
  const auto whole = static_cast<double>(period);
  const Value angle = (steps % whole).to(ElementType::kFloat64) * (2 * std::numbers::pi / whole);
  const Value cosine = flat::apply(flat::Scalar::kCos, angle);
  return flat::complexOf(cosine, flat::apply(flat::Scalar::kSin, angle));
}

Value forward(Value x, int64_t bins);

/// Bluestein's algorithm: a convolution with a chirp, by transforms of a power of two.
Value byChirp(Value x, int64_t bins) {
  const int64_t n = x.extent(-1);
  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n - 1));
  const ElementType type = flat::complexTypeOf(x.element());
  const Value place = x.builder().iota({size}, 0).to(ElementType::kInt64);
  const Value distance = flat::minimum(place, static_cast<double>(size) - place);
  const Value chirp = rootsOfUnity(distance * distance, 2 * n).to(type);
  const Value filter = forward(chirp, size) * (1 / static_cast<double>(size));
  const Value signal = resized(x.to(type) * conjugate(resized(chirp, n)), size);
  return conjugate(forward(conjugate(forward(signal, size) * filter), bins) * resized(chirp, bins));
}

/// The four-step algorithm: transforms along both sides of a nearly square matrix.
Value bySides(Value x, int64_t bins) {
  Builder& b = x.builder();
  const int64_t n = x.extent(-1);
  auto rows = static_cast<int64_t>(std::sqrt(n));
  while (n % rows != 0) --rows;
  const int64_t columns = n / rows;
  Shape shape = x.shape();
  shape.back() = rows;
  shape.push_back(columns);
  const auto turned = [](Value m) { return internal::moved(m, m.rank() - 1, m.rank() - 2); };
  const Value first = turned(forward(turned(b.reshape(x, shape)), rows));
  const Value row = b.iota({rows, 1}, 0);
  const Value twiddles = conjugate(rootsOfUnity(row * b.iota({1, columns}, 1), n));
  const Value second = forward(first * twiddles.to(first.element()), columns);
  return resized(b.reshape(turned(second), x.shape()), bins);
}

Value forward(Value x, int64_t bins) {
  // The compiler's own matrices hold 64 numbers for each element of the signal.
  constexpr int64_t kLongest = 4096;
  const int64_t n = x.extent(-1);
  if (!splitsWell(n)) return byChirp(x, bins);
  if (n > kLongest) return bySides(x, bins);
  return flat::fromParts(
      x.builder().callOperator("fft", {flat::withParts(x)}, {Integers{n}, Integers{bins}}));
}

/// The transform of the Hermitian signal that starts with `half`.
Value hermitian(Value half, int64_t length) {
  Builder& b = half.builder();
  const Value x = resized(half, length / 2 + 1);
  // The bins that have a mirror image count twice, and the others have no imaginary part.
  const Value place = b.iota({x.extent(-1)}, 0);
  const Value isAlone = flat::equal(place, 0) | flat::equal(2 * place, static_cast<double>(length));
  const Value weighted = select(isAlone, flat::realPart(x).to(x.element()), x + x);
  return flat::realPart(forward(resized(weighted, length), length));
}

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  if (!flat::isComplex(x.element())) return x * factor;
  const Value real = flat::realPart(x) * factor;
  return flat::complexOf(real, flat::imaginaryPart(x) * factor);
}

enum class Real : uint8_t { kNeither, kInput, kOutput };

Composed transformed(Value x, const Options& options, bool isInverse, Real real) {
  HEDDLE_ASSIGN(const Integers axes, internal::checkedAxes(options.axes, x.rank()));
  if (!options.lengths.empty() && options.lengths.size() != axes.size())
    return invalidArgument("there are {} lengths for {} axes", options.lengths.size(), axes.size());
  if (real != Real::kNeither && axes.empty()) return invalidArgument("there is no axis");
  if (real == Real::kInput && flat::isComplex(x.element()))
    return invalidArgument("expected real numbers, not {}", toString(x.type()));

  x = internal::widened(x);
  if (isInverse) x = conjugate(x);
  double count = 1;
  for (size_t step = 0; step < axes.size(); ++step) {
    // The real side meets the last of the axes.
    const size_t i = real == Real::kOutput ? step : axes.size() - 1 - step;
    const Real side = i + 1 == axes.size() ? real : Real::kNeither;
    int64_t length = options.lengths.empty() ? -1 : options.lengths[i];
    if (length == -1)
      length = side == Real::kOutput ? 2 * x.extent(axes[i]) - 2 : x.extent(axes[i]);
    if (length < 1 || length > INT32_MAX / 4)
      return invalidArgument("a signal cannot have a length of {}", length);
    count *= static_cast<double>(length);
    x = internal::moved(x, axes[i], x.rank() - 1);
    x = side == Real::kOutput
            ? hermitian(x, length)
            : forward(resized(x, length), side == Real::kInput ? length / 2 + 1 : length);
    HEDDLE_TRY(x.builder().status());
    x = internal::moved(x, x.rank() - 1, axes[i]);
  }
  if (axes.empty()) x = x.to(flat::complexTypeOf(x.element()));
  const bool divides = (options.norm == Norm::kBackward) == isInverse;
  return scaled(isInverse ? conjugate(x) : x, options.norm == Norm::kOrtho ? 1 / std::sqrt(count)
                                              : divides                    ? 1 / count
                                                                           : 1);
}

Tensor transform(std::string_view name, const Tensor& x, const Options& options, bool isInverse,
                 Real real) {
  Integers attributes = {static_cast<int64_t>(options.norm), std::ssize(options.axes)};
  for (const Integers* list : {&options.axes, &options.lengths})
    attributes.insert(attributes.end(), list->begin(), list->end());
  return internal::apply(
      {.name = name,
       .operands = {x},
       .attributes = attributes,
       .types = internal::Types::kFloating},
      [&](Builder&, const Values& in) { return transformed(in[0], options, isInverse, real); });
}

Tensor frequencies(std::string_view name, int64_t length, const Tensor& spacing,
                   const CreateOptions& options, bool isHalf) {
  if (length < 1) return invalidArgument("{}: a signal cannot have a length of {}", name, length);
  const ElementType type = options.type.value_or(internal::kDefaultFloat);
  const Shape shape = {isHalf ? length / 2 + 1 : length};
  return internal::create({.name = name,
                           .operands = {spacing},
                           .attributes = {length, static_cast<int64_t>(type)},
                           .exempt = 1,
                           .layout = options.layout},
                          shape, [&](Builder& b, const Values& in) -> Composed {
                            if (!flat::isFloat(type))
                              return invalidArgument("{} is no float type", nameOf(type));
                            const auto n = static_cast<double>(length);
                            Value bin = b.iota(shape, 0).to(ElementType::kFloat64);
                            if (!isHalf) bin = select(2 * bin < n, bin, bin - n);
                            return (bin / (n * in[0].to(ElementType::kFloat64))).to(type);
                          });
}

}  // namespace

Tensor fft(const Tensor& x, const Options& options) {
  return transform("fft", x, options, /*isInverse=*/false, Real::kNeither);
}

Tensor ifft(const Tensor& x, const Options& options) {
  return transform("ifft", x, options, /*isInverse=*/true, Real::kNeither);
}

Tensor rfft(const Tensor& x, const Options& options) {
  return transform("rfft", x, options, /*isInverse=*/false, Real::kInput);
}

Tensor irfft(const Tensor& x, const Options& options) {
  return transform("irfft", x, options, /*isInverse=*/true, Real::kOutput);
}

Tensor hfft(const Tensor& x, const Options& options) {
  return transform("hfft", x, options, /*isInverse=*/false, Real::kOutput);
}

Tensor ihfft(const Tensor& x, const Options& options) {
  return transform("ihfft", x, options, /*isInverse=*/true, Real::kInput);
}

Tensor fftFreq(int64_t length, const Tensor& spacing, const CreateOptions& options) {
  return frequencies("fftfreq", length, spacing, options, /*isHalf=*/false);
}

Tensor rfftFreq(int64_t length, const Tensor& spacing, const CreateOptions& options) {
  return frequencies("rfftfreq", length, spacing, options, /*isHalf=*/true);
}

}  // namespace heddle::tensor::fft
