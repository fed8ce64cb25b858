// Public. Discrete Fourier transforms of any length, as in the array API standard. Each works along
// any number of axes, so fft() is its `fftn` too.
#pragma once

#include "api/tensor/operations.h"

namespace heddle::tensor::fft {

/// Which direction divides by the length. With kOrtho, both divide by its root.
enum class Norm : uint8_t { kBackward, kOrtho, kForward };

struct Options {
  Integers axes = {-1};
  /// The signal's length along each axis, to which it is cut or padded. -1 or none keeps it.
  Integers lengths;
  Norm norm = Norm::kBackward;
};

Tensor fft(const Tensor& x, const Options& options = {});
Tensor ifft(const Tensor& x, const Options& options = {});
/// Of a real signal. Along the last of the axes, only the n / 2 + 1 distinct bins.
Tensor rfft(const Tensor& x, const Options& options = {});
/// Its inverse. Without a length, the signal's is even.
Tensor irfft(const Tensor& x, const Options& options = {});
/// The real spectrum of a Hermitian signal, of which `x` is half; and its inverse.
Tensor hfft(const Tensor& x, const Options& options = {});
Tensor ihfft(const Tensor& x, const Options& options = {});

/// The frequency of each bin of fft() and of rfft(), for samples that are `spacing` apart.
Tensor fftFreq(int64_t length, const Tensor& spacing = 1, const CreateOptions& options = {});
Tensor rfftFreq(int64_t length, const Tensor& spacing = 1, const CreateOptions& options = {});

}  // namespace heddle::tensor::fft
