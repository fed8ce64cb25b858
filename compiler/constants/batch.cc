#include "compiler/constants/batch.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace heddle::graph {

using namespace mlir;

namespace {

/// The compiler's own type needs routines that older libgcc lacks.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value) {
    const auto single = std::bit_cast<uint32_t>(static_cast<float>(value));
    if (std::bit_cast<float>(single) == value) {
      bits = (single + 0x7fff + (single >> 16 & 1)) >> 16;
      return;
    }
    APFloat rounded(value);
    bool inexact = false;
    rounded.convert(APFloat::BFloat(), APFloat::rmNearestTiesToEven, &inexact);
    bits = rounded.bitcastToAPInt().getZExtValue();
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename Stored, typename Wide>
void widen(const char* bytes, size_t count, std::vector<Wide>& values) {
  values.resize(count);
  for (Wide& value : values) {
    Stored stored;
    std::memcpy(&stored, bytes, sizeof(Stored));
    bytes += sizeof(Stored);
    value = static_cast<Wide>(stored);  // NOLINT(bugprone-signed-char-misuse): a number.
  }
}

template <typename Stored, typename Wide>
void narrow(const std::vector<Wide>& values, char* bytes) {
  for (const Wide value : values) {
    const auto stored = static_cast<Stored>(value);
    std::memcpy(bytes, &stored, sizeof(Stored));
    bytes += sizeof(Stored);
  }
}

/// Calls `use` with a value of the C++ type that stores `element`.
template <typename Use>
void withStoredType(Type element, Use use) {
  if (element.isF16()) return use(_Float16{});
  if (element.isBF16()) return use(BFloat16{});
  if (element.isF32()) return use(float{});
  if (element.isF64()) return use(double{});
  if (element.isInteger(16)) return use(int16_t{});
  if (element.isInteger(32)) return use(int32_t{});
  if (element.isInteger(64)) return use(int64_t{});
  use(int8_t{});
}

/// Rounds or wraps wide results to what `element` can hold.
void normalize(Type element, Batch& batch) {
  if (element.isInteger()) {
    // Without a signed shift of 64 bits, which x86 has no vector instruction for.
    const uint64_t sign = uint64_t{1} << (element.getIntOrFloatBitWidth() - 1);
    for (int64_t& value : batch.integers)
      value = static_cast<int64_t>(((value & (2 * sign - 1)) ^ sign) - sign);
    return;
  }
  withStoredType(element, [&]<typename Stored>(Stored) {
    for (double& value : batch.reals) value = static_cast<double>(static_cast<Stored>(value));
  });
}

using Step = std::function<void(ArrayRef<const Batch*> operands, Batch& result)>;

template <typename T>
auto& lanes(auto& batch) {
  if constexpr (std::is_floating_point_v<T>) {
    return batch.reals;
  } else {
    return batch.integers;
  }
}

/// A step that applies `function` to each element's operands, read as `In`.
template <typename In, typename Function>
Step each(Function function) {
  return [function](ArrayRef<const Batch*> operands, Batch& result) {
    const auto& a = lanes<In>(*operands.front());
    const auto& b = lanes<In>(*operands.back());
    auto& out = lanes<std::invoke_result_t<Function, In, In>>(result);
    out.resize(a.size());
    for (size_t i = 0; i < a.size(); ++i)
      out[i] = function(static_cast<In>(a[i]), static_cast<In>(b[i]));
  };
}

Step real(double (*function)(double)) {
  return each<double>([function](double x, double) { return function(x); });
}

Step selectStep() {
  return [](ArrayRef<const Batch*> operands, Batch& result) {
    result = *operands[2];
    for (auto [i, condition] : llvm::enumerate(operands[0]->integers)) {
      if (condition == 0) continue;
      if (result.reals.empty()) {
        result.integers[i] = operands[1]->integers[i];
      } else {
        result.reals[i] = operands[1]->reals[i];
      }
    }
  };
}

Step toIntegerStep(unsigned bits, bool isUnsigned) {
  return each<double>([=](double x, double) {
    llvm::APSInt result(bits, isUnsigned);
    bool exact = false;
    APFloat(x).convertToInteger(result, APFloat::rmTowardZero, &exact);
    return result.getZExtValue();
  });
}

Step quantizeStep(QuantizeOp op) {
  return each<double>([zero = op.getZeroPoint(), low = double(op.getLow()),
                       high = double(op.getHigh())](double x, double) {
    return static_cast<int64_t>(std::min(std::max(low, __builtin_roundeven(x) + zero), high));
  });
}

/// `normalize` rounds to the nearest.
Step narrowingStep(arith::TruncFOp op) {
  if (!op.getRoundingmode()) return each<double>([](double a, double) { return a; });
  if (op.getRoundingmode() != arith::RoundingMode::toward_zero || !op.getIn().getType().isF32() ||
      !op.getType().isBF16())
    return {};
  return each<double>([](double a, double) -> double {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(a)) & 0xffff0000);
  });
}

Step bitcastStep(arith::BitcastOp op) {
  // On its own it must keep a signaling NaN, which a double would not.
  if (isa<BlockArgument>(op.getIn()) && op->getNextNode() == op->getBlock()->getTerminator())
    return {};
  if (op.getType().isF32())
    return each<int64_t>([](int32_t a, int32_t) -> double { return std::bit_cast<float>(a); });
  if (!op.getIn().getType().isF32()) return {};
  return each<double>([](float a, float) -> int64_t { return std::bit_cast<int32_t>(a); });
}

/// Null for an operation that is left to run time.
Step stepFor(Operation* op) {
  using U = uint64_t;
  using S = int64_t;
  const unsigned bits = op->getOperand(0).getType().getIntOrFloatBitWidth();
  const U mask = llvm::maskTrailingOnes<U>(bits);
  return llvm::TypeSwitch<Operation*, Step>(op)
      .Case([](arith::AddIOp) { return each<U>(std::plus()); })
      .Case([](arith::SubIOp) { return each<U>(std::minus()); })
      .Case([](arith::MulIOp) { return each<U>(std::multiplies()); })
      .Case([](arith::AndIOp) { return each<U>(std::bit_and()); })
      .Case([](arith::OrIOp) { return each<U>(std::bit_or()); })
      .Case([](arith::XOrIOp) { return each<U>(std::bit_xor()); })
      .Case([](arith::DivSIOp) {
        return each<S>([](S a, S b) { return b == 0 ? 0 : S(__int128{a} / b); });
      })
      .Case([](arith::RemSIOp) {
        return each<S>([](S a, S b) { return b == 0 ? 0 : S(__int128{a} % b); });
      })
      .Case([](arith::FloorDivSIOp) {
        return each<S>([](S a, S b) {
          return b == 0 || b == -1 ? S(U(a) * b) : llvm::divideFloorSigned(a, b);
        });
      })
      .Case([](arith::ShLIOp) { return each<U>([](U a, U b) { return a << (b & 63); }); })
      .Case([](arith::ShRSIOp) { return each<S>([](S a, S b) { return a >> (b & 63); }); })
      .Case(
          [=](arith::ShRUIOp) { return each<U>([=](U a, U b) { return (a & mask) >> (b & 63); }); })
      .Case([](arith::MinSIOp) { return each<S>([](S a, S b) { return std::min(a, b); }); })
      .Case([](arith::MaxSIOp) { return each<S>([](S a, S b) { return std::max(a, b); }); })
      .Case([](math::AbsIOp) { return each<S>([](S a, S) { return a < 0 ? -U(a) : U(a); }); })
      .Case<arith::ExtSIOp, arith::TruncIOp>([](auto) { return each<S>([](S a, S) { return a; }); })
      .Case([=](arith::ExtUIOp) { return each<U>([=](U a, U) { return a & mask; }); })
      .Case([](arith::SIToFPOp) { return each<S>([](S a, S) { return double(a); }); })
      .Case([=](arith::UIToFPOp) { return each<U>([=](U a, U) { return double(a & mask); }); })
      .Case<arith::FPToSIOp, arith::FPToUIOp>([&](auto cast) {
        return toIntegerStep(cast.getType().getIntOrFloatBitWidth(), isa<arith::FPToUIOp>(op));
      })
      .Case([](arith::CmpIOp compare) {
        return each<S>([predicate = compare.getPredicate()](S a, S b) {
          return arith::applyCmpPredicate(predicate, APInt(64, a), APInt(64, b));
        });
      })
      .Case([](arith::CmpFOp compare) {
        return each<double>([predicate = compare.getPredicate()](double a, double b) {
          return arith::applyCmpPredicate(predicate, APFloat(a), APFloat(b));
        });
      })
      .Case([](arith::SelectOp) { return selectStep(); })
      .Case([](arith::AddFOp) { return each<double>(std::plus()); })
      .Case([](arith::SubFOp) { return each<double>(std::minus()); })
      .Case([](arith::MulFOp) { return each<double>(std::multiplies()); })
      .Case([](arith::DivFOp) { return each<double>(std::divides()); })
      .Case([](arith::NegFOp) { return real([](double x) { return -x; }); })
      .Case([](arith::MinNumFOp) {
        return each<double>([](double a, double b) { return std::fmin(a, b); });
      })
      .Case([](arith::MaxNumFOp) {
        return each<double>([](double a, double b) { return std::fmax(a, b); });
      })
      .Case([](arith::ExtFOp) { return each<double>([](double a, double) { return a; }); })
      .Case(narrowingStep)
      .Case(bitcastStep)
      .Case(
          [](math::AbsFOp) { return each<double>([](double a, double) { return std::fabs(a); }); })
      .Case([](math::FloorOp) { return real(std::floor); })
      .Case([](math::CeilOp) { return real(std::ceil); })
      .Case([](math::RoundOp) { return real(std::round); })
      .Case([](math::RoundEvenOp) { return real(std::nearbyint); })
      .Case([](math::SqrtOp) { return real(std::sqrt); })
      .Case([](math::RsqrtOp) { return real([](double x) { return 1 / std::sqrt(x); }); })
      .Case([](math::ExpOp) { return real(std::exp); })
      .Case([](math::LogOp) { return real(std::log); })
      .Case([](math::SinOp) { return real(std::sin); })
      .Case([](math::CosOp) { return real(std::cos); })
      .Case([](math::TanhOp) { return real(std::tanh); })
      .Case([](math::ErfOp) { return real(std::erf); })
      .Case([](math::PowFOp) {
        return each<double>([](double a, double b) { return std::pow(a, b); });
      })
      .Case(quantizeStep)
      .Default(Step());
}

}  // namespace

void loadBatch(Type element, const char* bytes, size_t count, Batch& batch) {
  withStoredType(element, [&]<typename Stored>(Stored) {
    if constexpr (std::is_integral_v<Stored>) {
      widen<Stored>(bytes, count, batch.integers);
    } else {
      widen<Stored>(bytes, count, batch.reals);
    }
  });
  if (element.isInteger(1)) {
    for (int64_t& value : batch.integers) value = value != 0 ? -1 : 0;
  }
}

void storeBatch(Type element, const Batch& batch, char* bytes) {
  withStoredType(element, [&]<typename Stored>(Stored) {
    if constexpr (std::is_integral_v<Stored>) {
      narrow<Stored>(batch.integers, bytes);
    } else {
      narrow<Stored>(batch.reals, bytes);
    }
  });
  if (element.isInteger(1)) {
    for (size_t i = 0; i < batch.integers.size(); ++i) bytes[i] &= 1;
  }
}

void fillBatch(TypedAttr element, size_t count, Batch& batch) {
  if (auto real = dyn_cast<FloatAttr>(element)) {
    batch.reals.assign(count, real.getValueAsDouble());
  } else {
    batch.integers.assign(count, cast<IntegerAttr>(element).getValue().getSExtValue());
  }
}

bool canApply(MapOp map) {
  return llvm::all_of(map.getBody().front().without_terminator(), [](Operation& op) {
    return op.getResult(0).getType().getIntOrFloatBitWidth() <= 64 &&
           (isa<arith::ConstantOp>(op) || stepFor(&op));
  });
}

void applyMap(MapOp map, ArrayRef<const char*> operands, size_t count, char* result) {
  // Small enough that a body's batches stay in the cache.
  constexpr size_t kBatchSize = 1024;
  Block& body = map.getBody().front();
  DenseMap<Value, Batch> batches;
  SmallVector<Step> steps;
  for (const Value argument : body.getArguments()) batches[argument];
  for (Operation& op : body.without_terminator()) {
    batches[op.getResult(0)];
    steps.push_back(isa<arith::ConstantOp>(op) ? Step() : stepFor(&op));
  }

  for (size_t done = 0; done < count; done += kBatchSize) {
    const size_t size = std::min(kBatchSize, count - done);
    for (auto [argument, bytes] : llvm::zip_equal(body.getArguments(), operands)) {
      loadBatch(argument.getType(), bytes + done * bytesOf(argument.getType()), size,
                batches[argument]);
    }
    for (auto [op, step] : llvm::zip_equal(body.without_terminator(), steps)) {
      Batch& batch = batches[op.getResult(0)];
      if (!step) {
        if (done == 0 || size < kBatchSize)
          fillBatch(cast<arith::ConstantOp>(op).getValue(), size, batch);
        continue;
      }
      step(llvm::map_to_vector(op.getOperands(),
                               [&](Value value) -> const Batch* { return &batches[value]; }),
           batch);
      normalize(op.getResult(0).getType(), batch);
    }
    const Value yielded = body.getTerminator()->getOperand(0);
    storeBatch(yielded.getType(), batches[yielded], result + done * bytesOf(yielded.getType()));
  }
}

}  // namespace heddle::graph
