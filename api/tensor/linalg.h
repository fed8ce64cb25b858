// Public. Linear algebra as in the array API standard, on matrices that are the last two axes.
//
// Factorizations run on the host, in the system's LAPACK, and each device of a mesh does all of
// one. A matrix that is singular, or not positive definite, fails the result when it is computed.
#pragma once

#include <variant>

#include "api/tensor/operations.h"

namespace heddle::tensor::linalg {

/// Reads only the triangle that it gives.
Tensor cholesky(const Tensor& x, bool upper = false);
/// Q and R. Unless `complete`, Q has no more columns than `x`.
Result<Tensors> qr(const Tensor& x, bool complete = false);
/// U, the descending singular values, and the adjoint of V.
Result<Tensors> svd(const Tensor& x, bool fullMatrices = true);
Tensor svdvals(const Tensor& x);
/// The ascending eigenvalues of a Hermitian matrix, of which this reads the lower triangle, and the
/// eigenvectors as columns.
Result<Tensors> eigh(const Tensor& x);
Tensor eigvalsh(const Tensor& x);
/// The same for any square matrix, in no order. Both are complex.
Result<Tensors> eig(const Tensor& x);
Tensor eigvals(const Tensor& x);

Tensor det(const Tensor& x);
/// The determinant's sign, and the logarithm of its magnitude.
Result<Tensors> slogdet(const Tensor& x);
Tensor inv(const Tensor& x);
/// `b` is one vector, or matrices of right-hand sides. The batches are broadcast.
Tensor solve(const Tensor& a, const Tensor& b);
/// Singular values up to `tolerance` times the largest count as zero. By default that is the
/// type's epsilon times the longer side.
Tensor pinv(const Tensor& x, const std::optional<Tensor>& tolerance = {});
Tensor matrixRank(const Tensor& x, const std::optional<Tensor>& tolerance = {});
Tensor matrixPower(const Tensor& x, int64_t exponent);

Tensor diagonal(const Tensor& x, int64_t offset = 0);
Tensor trace(const Tensor& x, int64_t offset = 0, std::optional<ElementType> type = {});
/// `axis` counts in the broadcast shape.
Tensor cross(const Tensor& a, const Tensor& b, int64_t axis = -1);
Tensor outer(const Tensor& a, const Tensor& b);

/// `order` may be any number or infinity. 0 counts the elements that are not zero.
Tensor vectorNorm(const Tensor& x, const Along& along = {}, double order = 2);
struct Frobenius {};
struct Nuclear {};
/// A number is 1, 2 or infinity, or the negative of one.
using MatrixOrder = std::variant<Frobenius, Nuclear, double>;
Tensor matrixNorm(const Tensor& x, const MatrixOrder& order = {}, bool keepDims = false);

}  // namespace heddle::tensor::linalg
