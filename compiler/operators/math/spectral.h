// Fourier and Hadamard transforms, and the front end of speech models. All take f32.
#pragma once

#include "compiler/operators/base/context.h"

namespace heddle::ops {

/// Of the last two axes, which are cut or padded to `sizes`, a constant. Gives complex numbers.
Result<Value> rfft2d(Context& c, const Tensor& input, const Tensor& sizes);
/// Multiplies each run of `size` elements by the normalized Hadamard matrix.
Result<Value> hadamardRotation(Context& c, const Tensor& input, int64_t size);
/// With a Hann window: [samples, channels] gives [channels, frames, bins].
Result<Value> spectrogram(Context& c, const Tensor& input, int64_t window, int64_t stride,
                          bool isSquared);
/// The first `count` mel-frequency cepstral coefficients of a squared spectrogram.
Result<Value> mfcc(Context& c, const Tensor& input, const Tensor& sampleRate, double lowestHertz,
                   double highestHertz, int64_t bands, int64_t count);

}  // namespace heddle::ops
