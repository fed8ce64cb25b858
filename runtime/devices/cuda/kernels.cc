#include "runtime/devices/cuda/kernels.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/base/align.h"
#include "core/targets/gpu_target.h"
#include "core/types/shape.h"

namespace heddle::runtime::cuda {
namespace {

constexpr size_t kMaxRank = 5;
/// Scratch starts with this much for each tensor map, which it describes if its tensor is empty.
constexpr size_t kStandInBytes = 256;

int dataTypeOf(ElementType type) {
  switch (type) {
    case ElementType::kInt32:
      return abi::kTensorMapDataTypeInt32;
    case ElementType::kInt64:
      return abi::kTensorMapDataTypeInt64;
    case ElementType::kFloat16:
      return abi::kTensorMapDataTypeFloat16;
    case ElementType::kBFloat16:
      return abi::kTensorMapDataTypeBfloat16;
    case ElementType::kFloat32:
      return abi::kTensorMapDataTypeFloat32;
    case ElementType::kFloat64:
      return abi::kTensorMapDataTypeFloat64;
    default:
      break;
  }
  const int bits = bitsOf(type);
  return bits <= 8    ? abi::kTensorMapDataTypeUint8
         : bits == 16 ? abi::kTensorMapDataTypeUint16
         : bits == 32 ? abi::kTensorMapDataTypeUint32
                      : abi::kTensorMapDataTypeUint64;
}

int swizzleOf(uint32_t bytes) {
  return bytes == 0    ? abi::kTensorMapSwizzleNone
         : bytes == 32 ? abi::kTensorMapSwizzle32B
         : bytes == 64 ? abi::kTensorMapSwizzle64B
                       : abi::kTensorMapSwizzle128B;
}

Status encode(CommandWriter& writer, const TensorMapRecord& record, abi::Address base,
              std::span<const int64_t> sizes, abi::Address standIn, abi::TensorMap& map) {
  constexpr int64_t kAlignment = 16;
  const Gpu& gpu = writer.gpu();
  const size_t rank = record.dims.size();
  std::array<int64_t, kMaxRank> dims = {};
  std::array<int64_t, kMaxRank> strides = {};
  HEDDLE_ASSIGN(const int64_t offset, record.byteOffset.evaluate(sizes));
  base += offset;
  bool isEmpty = false;
  for (size_t i = 0; i < rank; ++i) {
    HEDDLE_ASSIGN(dims[i], record.dims[i].evaluate(sizes));
    isEmpty = isEmpty || dims[i] <= 0;
    if (i == 0) continue;
    HEDDLE_ASSIGN(strides[i - 1], record.byteStrides[i - 1].evaluate(sizes));
  }
  // The hardware has no empty tensors. One zero that nothing else reads behaves the same.
  if (isEmpty) {
    base = standIn;
    dims.fill(1);
    strides.fill(kAlignment);
    HEDDLE_TRY(writer.zero(standIn, kStandInBytes));
  }
  const auto isAligned = [](int64_t bytes) { return bytes >= 0 && bytes % kAlignment == 0; };
  if (base % kAlignment != 0 || !std::ranges::all_of(strides, isAligned)) {
    return invalidArgument(
        "a descriptor needs a start and strides that are multiples of {} bytes, but it has offset "
        "{} and strides {}",
        kAlignment, offset, formatShape(ShapeView(strides).first(rank - 1)));
  }
  constexpr std::array<uint32_t, kMaxRank> kEveryElement = {1, 1, 1, 1, 1};
  HEDDLE_TRY(HEDDLE_CUDA(gpu, cuTensorMapEncodeTiled, &map, dataTypeOf(record.type), rank,
                         abi::pointerTo(base), reinterpret_cast<const uint64_t*>(dims.data()),
                         reinterpret_cast<const uint64_t*>(strides.data()), record.box.data(),
                         kEveryElement.data(), abi::kTensorMapInterleaveNone,
                         swizzleOf(record.swizzleBytes), abi::kTensorMapL2PromotionL2128B,
                         abi::kTensorMapFloatOobFillNone));

  // Drivers up to this one set a bit that must be clear for a small tensor. CUTLASS clears it too.
  constexpr int kLastFaultyDriver = 13010;
  constexpr int64_t kSmallBytes = 128 << 10;
  constexpr uint64_t kFaultyBit = uint64_t{1} << 21;
  int64_t lastByte = (dims[0] - 1) * bitsOf(record.type) / 8;
  for (size_t i = 1; i < rank; ++i) lastByte += (dims[i] - 1) * strides[i - 1];
  if (gpu.driverVersion() <= kLastFaultyDriver && lastByte + 1 < kSmallBytes) {
    map.opaque[1] &= ~kFaultyBit;
  }
  return {};
}

Result<int64_t> countResidentBlocks(const Gpu& gpu, const Kernel& kernel) {
  const LaunchRecord& record = kernel.record;
  int count = 0;
  int64_t blocks = 0;
  if (record.clusterBlocks > 1) {
    const Configuration one(record, record.clusterBlocks, nullptr, /*overlaps=*/false);
    HEDDLE_TRY(
        HEDDLE_CUDA(gpu, cuOccupancyMaxActiveClusters, &count, kernel.function, &one.config));
    blocks = int64_t{count} * record.clusterBlocks;
  } else {
    HEDDLE_TRY(HEDDLE_CUDA(gpu, cuOccupancyMaxActiveBlocksPerMultiprocessor, &count,
                           kernel.function, record.threads, record.sharedBytes));
    blocks = int64_t{count} * gpu.multiprocessors();
  }
  if (record.maxResidentBlocks != 0) {
    blocks = std::min(blocks, int64_t{record.maxResidentBlocks} * gpu.multiprocessors());
  }
  blocks -= blocks % record.clusterBlocks;
  if (blocks > 0) return blocks;
  return unsupported("a block of {} threads and {} bytes of shared memory does not fit {}",
                     record.threads, record.sharedBytes, gpu.name());
}

Status prepare(const Gpu& gpu, Kernel& kernel) {
  HEDDLE_TRY(HEDDLE_CUDA(gpu, cuModuleGetFunction, &kernel.function, kernel.module.get(),
                         kernel.record.name.c_str()));
  if (kernel.record.sharedBytes != 0) {
    HEDDLE_TRY(HEDDLE_CUDA(gpu, cuFuncSetAttribute, kernel.function,
                           abi::kFuncAttributeMaxDynamicSharedSizeBytes,
                           kernel.record.sharedBytes));
  }
  if (kernel.record.persistent) {
    HEDDLE_ASSIGN(kernel.residentBlocks, countResidentBlocks(gpu, kernel));
  }
  return {};
}

Result<Owned<abi::Module>> compile(Gpu& gpu, GpuArch arch, const GpuExecutable& image) {
  abi::Module module = nullptr;
  const Status assembled =
      image.cubin.empty()
          ? Status()
          : HEDDLE_CUDA(gpu, cuModuleLoadDataEx, &module, image.cubin.data(), 0, nullptr, nullptr);
  if (assembled.ok() && module != nullptr)
    return gpu.own(module, "cuModuleUnload", gpu.api().cuModuleUnload);

  std::array<char, 2048> log = {};
  std::array options = {abi::kJitErrorLogBuffer, abi::kJitErrorLogBufferSizeBytes};
  std::array<void*, 2> values = {log.data(), abi::pointerTo(log.size() - 1)};
  const abi::Code code = gpu.api().cuModuleLoadDataEx(&module, image.ptx.c_str(), options.size(),
                                                      options.data(), values.data());
  if (code == abi::kSuccess) {
    gpu.warn(
        [&] { return assembled.within("the driver assembled the PTX in place of the cubin"); });
    return gpu.own(module, "cuModuleUnload", gpu.api().cuModuleUnload);
  }
  HEDDLE_TRY(checkGpuRuns(arch, gpu.capabilityMajor(), gpu.capabilityMinor()).within(gpu.name()));
  if (code == abi::kErrorUnsupportedPtxVersion) {
    return unsupported("the NVIDIA driver is too old for this PTX: update it. {}", log.data());
  }
  const Status status = gpu.check("cuModuleLoadDataEx", code);
  return log[0] == '\0' ? status : failure(status.code(), "{}: {}", status.message(), log.data());
}

}  // namespace

Result<uint32_t> Kernel::blocksFor(int64_t units) const {
  const uint64_t blocks =
      alignUp(record.persistent ? std::min(units, residentBlocks) : units, record.clusterBlocks);
  if (blocks <= INT32_MAX) return blocks;
  return invalidArgument("kernel {} needs {} blocks, which is more than a grid holds", record.name,
                         blocks);
}

size_t Kernel::scratchBytes(uint32_t blocks) const {
  return kStandInBytes * record.tensorMaps.size() + size_t{blocks} * record.scratchBytesPerBlock;
}

Status Kernel::launch(CommandWriter& writer, uint32_t blocks, std::span<const uint64_t> arguments,
                      abi::Address scratch) const {
  const std::span sizes(reinterpret_cast<const int64_t*>(arguments.data()) + record.bindings,
                        record.sizes);
  std::vector<void*> parameters;
  parameters.reserve(arguments.size() + 1 + record.tensorMaps.size());
  for (const uint64_t& argument : arguments) parameters.push_back(const_cast<uint64_t*>(&argument));
  abi::Address blockScratch = scratch + scratchBytes(0);
  if (record.scratchBytesPerBlock != 0) parameters.push_back(&blockScratch);
  std::vector<abi::TensorMap> maps(record.tensorMaps.size());
  for (size_t i = 0; i < maps.size(); ++i) {
    const TensorMapRecord& map = record.tensorMaps[i];
    HEDDLE_TRY(
        encode(writer, map, arguments[map.binding], sizes, scratch + i * kStandInBytes, maps[i]));
    parameters.push_back(&maps[i]);
  }
  return writer.launch(function, record, blocks, parameters.data());
}

Result<std::unique_ptr<Executable>> CudaExecutable::load(Gpu& gpu, std::string_view target,
                                                         Bytes code) {
  const Result<GpuArch> arch = parseGpuArch(target);
  if (!arch.ok()) return unsupported("{}", arch.status().message());
  HEDDLE_ASSIGN(GpuExecutable image, GpuExecutable::decode(code));
  auto executable = std::make_unique<CudaExecutable>();
  HEDDLE_TRY(gpu.inContext([&]() -> Status {
    HEDDLE_ASSIGN(const Owned<abi::Module> module, compile(gpu, *arch, image));
    for (LaunchRecord& record : image.kernels) {
      auto kernel = std::make_shared<Kernel>(Kernel{.record = std::move(record), .module = module});
      HEDDLE_TRY(prepare(gpu, *kernel).within("kernel " + kernel->record.name));
      executable->kernels_.push_back(std::move(kernel));
    }
    return {};
  }));
  return executable;
}

}  // namespace heddle::runtime::cuda
