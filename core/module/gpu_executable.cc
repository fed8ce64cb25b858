#include "core/module/gpu_executable.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/base/flatbuffer_fields.h"
#include "core/module/gpu_executable_generated.h"
#include "core/targets/gpu_target.h"

namespace heddle {
namespace {

using fields::Builder;
using fields::get;
using fields::put;
using Op = LaunchValue::Op;

constexpr uint32_t kVersion = 1;

std::optional<int64_t> compute(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  const bool divides = b != 0 && (a != INT64_MIN || b != -1);
  switch (op) {
    case Op::kAdd:
      return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Op::kSubtract:
      return __builtin_sub_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Op::kMultiply:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Op::kDivide:
      return divides ? std::optional(a / b) : std::nullopt;
    case Op::kRemainder:
      return divides ? std::optional(a % b) : std::nullopt;
    case Op::kFloorDivide:
      if (!divides) return std::nullopt;
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case Op::kMin:
      return std::min(a, b);
    case Op::kMax:
      return std::max(a, b);
    default:
      return std::nullopt;
  }
}

auto packValue(Builder& b, const LaunchValue& value) {
  std::vector<uint8_t> ops;
  std::vector<int64_t> operands;
  for (const LaunchValue::Term& term : value.terms) {
    ops.push_back(static_cast<uint8_t>(term.op));
    operands.push_back(term.operand);
  }
  return schema::CreateLaunchValue(b, put(b, ops), put(b, operands));
}

auto packMap(Builder& b, const TensorMapRecord& map) {
  return schema::CreateTensorMapRecord(b, map.binding, packValue(b, map.byteOffset),
                                       static_cast<uint8_t>(map.type), put(b, map.dims, packValue),
                                       put(b, map.byteStrides, packValue), put(b, map.box),
                                       map.swizzleBytes);
}

auto packKernel(Builder& b, const LaunchRecord& kernel) {
  return schema::CreateLaunchRecord(
      b, put(b, kernel.name), kernel.bindings, kernel.sizes, kernel.threads, kernel.sharedBytes,
      kernel.clusterBlocks, kernel.persistent, kernel.maxResidentBlocks,
      kernel.scratchBytesPerBlock, put(b, kernel.tensorMaps, packMap), kernel.overlaps);
}

LaunchValue unpackValue(const schema::LaunchValue& table) {
  const std::vector<uint8_t> ops = get(table.ops());
  const std::vector<int64_t> operands = get(table.operands());
  LaunchValue value = {.terms = {}};
  for (size_t i = 0; i < ops.size() && ops.size() == operands.size(); ++i) {
    value.terms.push_back({static_cast<Op>(ops[i]), operands[i]});
  }
  return value;
}

TensorMapRecord unpackMap(const schema::TensorMapRecord& map) {
  return {.binding = map.binding(),
          .byteOffset = unpackValue(*map.byte_offset()),
          .type = static_cast<ElementType>(map.type()),
          .dims = get(map.dims(), unpackValue),
          .byteStrides = get(map.byte_strides(), unpackValue),
          .box = get(map.box()),
          .swizzleBytes = map.swizzle_bytes()};
}

LaunchRecord unpackKernel(const schema::LaunchRecord& kernel) {
  return {.name = get(kernel.name()),
          .bindings = kernel.bindings(),
          .sizes = kernel.sizes(),
          .threads = kernel.threads(),
          .sharedBytes = kernel.shared_bytes(),
          .clusterBlocks = kernel.cluster_blocks(),
          .persistent = kernel.persistent(),
          .maxResidentBlocks = kernel.max_resident_blocks(),
          .scratchBytesPerBlock = kernel.scratch_bytes_per_block(),
          .tensorMaps = get(kernel.tensor_maps(), unpackMap),
          .overlaps = kernel.overlaps()};
}

bool isSound(const LaunchRecord& kernel) {
  const auto isSoundMap = [&](const TensorMapRecord& map) {
    constexpr size_t kMaxRank = 5;
    const size_t rank = map.dims.size();
    const uint32_t swizzle = map.swizzleBytes;
    return map.binding < kernel.bindings && static_cast<int>(map.type) < kElementTypeCount &&
           rank <= kMaxRank && map.byteStrides.size() + 1 == rank && map.box.size() == rank &&
           (swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128);
  };
  return kernel.threads > 0 && kernel.threads <= GpuTarget::kMaxBlockThreads &&
         kernel.clusterBlocks > 0 && std::ranges::all_of(kernel.tensorMaps, isSoundMap);
}

}  // namespace

LaunchValue LaunchValue::combine(Op op, LaunchValue left, const LaunchValue& right) {
  left.terms.insert(left.terms.end(), right.terms.begin(), right.terms.end());
  left.terms.push_back({op});
  if (const Result<int64_t> known = left.evaluate({}); known.ok()) return constant(*known);
  return left;
}

Result<int64_t> LaunchValue::evaluate(std::span<const int64_t> sizes) const {
  constexpr size_t kMaxDepth = 64;
  std::array<int64_t, kMaxDepth> stack;
  size_t depth = 0;
  const auto malformed = [] { return failure(StatusCode::kDataLoss, "a size is malformed"); };
  for (const auto [op, operand] : terms) {
    if (op == Op::kConstant || op == Op::kSize) {
      if (depth == kMaxDepth || (op == Op::kSize && static_cast<size_t>(operand) >= sizes.size())) {
        return malformed();
      }
      stack[depth++] = op == Op::kSize ? sizes[operand] : operand;
      continue;
    }
    if (depth < 2) return malformed();
    const std::optional<int64_t> result = compute(op, stack[depth - 2], stack[depth - 1]);
    if (!result) return invalidArgument("a size overflows 64 bits or is divided by zero");
    stack[--depth - 1] = *result;
  }
  if (depth != 1) return malformed();
  return stack[0];
}

std::string GpuExecutable::encode() const {
  Builder b;
  b.Finish(schema::CreateGpuExecutable(b, kVersion, put(b, ptx), put(b, kernels, packKernel),
                                       put(b, cubin)));
  return std::string(textOf(fields::finished(b)));
}

Result<GpuExecutable> GpuExecutable::decode(Bytes code) {
  const auto* table = fields::verified<schema::GpuExecutable>(code);
  if (table == nullptr) return failure(StatusCode::kDataLoss, "the GPU kernels are malformed");
  if (table->version() != kVersion) {
    return unsupported("the GPU kernels have version {}, and this Heddle runs version {}",
                       table->version(), kVersion);
  }
  GpuExecutable executable = {get(table->ptx()), get(table->kernels(), unpackKernel),
                              get(table->cubin())};
  for (const LaunchRecord& kernel : executable.kernels) {
    if (isSound(kernel)) continue;
    return failure(StatusCode::kDataLoss, "the launch record of {} is malformed", kernel.name);
  }
  return executable;
}

}  // namespace heddle
