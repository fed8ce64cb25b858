#include "runtime/devices/cuda/box_copier.h"

#include <algorithm>
#include <bit>

namespace heddle::runtime::cuda {
namespace {

constexpr size_t kKernelAxes = 4;
constexpr uint32_t kCopyThreads = 256;
/// Kernel i moves 2^i bytes a thread.
constexpr std::array<std::string_view, 5> kAccesses = {"u8", "u16", "u32", "u64", "v2.u64"};

/// Each thread splits its number into coordinates, and moves the piece that they name. The sizes
/// are the number of pieces, then each axis's extent and two strides.
std::string writeCopyKernel(size_t number) {
  std::string parameters;
  std::string steps;
  for (size_t axis = 0; axis < kKernelAxes; ++axis) {
    parameters +=
        fmt::format(", .param .u64 extent{0}, .param .u64 to{0}, .param .u64 from{0}", axis);
    steps += fmt::format(R"(
  ld.param.u64 %size, [extent{0}];
  div.u64 %outer, %index, %size;
  mul.lo.u64 %size, %outer, %size;
  sub.u64 %index, %index, %size;
  ld.param.u64 %size, [to{0}];
  mad.lo.u64 %to, %index, %size, %to;
  ld.param.u64 %size, [from{0}];
  mad.lo.u64 %from, %index, %size, %from;
  mov.u64 %index, %outer;)",
                         axis);
  }
  return fmt::format(R"(
.visible .entry copy{0}(.param .u64 to, .param .u64 from, .param .u64 pieces{1}) {{
  .reg .pred %past;
  .reg .b32 %block, %thread;
  .reg .b64 %index, %outer, %size, %to, %from, %low, %high;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, {2}, %index;
  ld.param.u64 %size, [pieces];
  setp.ge.u64 %past, %index, %size;
  @%past ret;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];{3}
  ld.global.{4} {5}, [%from];
  st.global.{4} [%to], {5};
  ret;
}}
)",
                     number, parameters, kCopyThreads, steps, kAccesses[number],
                     number + 1 == kAccesses.size() ? "{%low, %high}" : "%low");
}

}  // namespace

Result<BoxCopier> BoxCopier::create(std::shared_ptr<Gpu> gpu) {
  GpuExecutable image = {.ptx = ".version 7.8\n.target sm_80\n.address_size 64\n"};
  for (size_t number = 0; number < kAccesses.size(); ++number) {
    image.ptx += writeCopyKernel(number);
    image.kernels.push_back({.name = fmt::format("copy{}", number),
                             .bindings = 2,
                             .sizes = 1 + 3 * kKernelAxes,
                             .threads = kCopyThreads});
  }
  BoxCopier copier;
  HEDDLE_ASSIGN(copier.kernels_, CudaExecutable::load(*gpu, "sm_80", bytesOf(image.encode())));
  copier.gpu_ = std::move(gpu);
  return copier;
}

Status BoxCopier::copy(abi::Stream stream, ShapeView extents, size_t elementBytes, std::byte* to,
                       Placed toPlace, const std::byte* from, Placed fromPlace) const {
  std::vector<Axis> axes = {{elementBytes, 1, 1}};
  uint64_t toStride = elementBytes;
  uint64_t fromStride = fromPlace.shape.empty() ? 0 : elementBytes;
  for (size_t d = extents.size(); d-- > 0;) {
    if (!toPlace.start.empty()) to += toPlace.start[d] * toStride;
    if (!fromPlace.start.empty()) from += fromPlace.start[d] * fromStride;
    Axis& inner = axes.back();
    if (inner.extent * inner.toStride == toStride &&
        inner.extent * inner.fromStride == fromStride) {
      inner.extent *= extents[d];
    } else if (extents[d] != 1) {
      axes.push_back({static_cast<uint64_t>(extents[d]), toStride, fromStride});
    }
    toStride *= toPlace.shape[d];
    if (fromStride != 0) fromStride *= fromPlace.shape[d];
  }
  return launch(stream, axes, abi::addressOf(to), abi::addressOf(from));
}

Status BoxCopier::launch(abi::Stream stream, std::span<const Axis> axes, abi::Address to,
                         abi::Address from) const {
  if (axes.size() > kKernelAxes) {
    const Axis& outer = axes.back();
    for (uint64_t i = 0; i < outer.extent; ++i) {
      HEDDLE_TRY(launch(stream, axes.first(axes.size() - 1), to + i * outer.toStride,
                        from + i * outer.fromStride));
    }
    return {};
  }
  uint64_t bits = to | from | axes[0].extent | uint64_t{1} << (kAccesses.size() - 1);
  for (const Axis& axis : axes.subspan(1)) bits |= axis.toStride | axis.fromStride;
  const int number = std::countr_zero(bits);
  const uint64_t width = uint64_t{1} << number;

  std::array<uint64_t, 3 + 3 * kKernelAxes> arguments = {to, from, 1};
  uint64_t& pieces = arguments[2];
  for (size_t i = 0; i < kKernelAxes; ++i) {
    const Axis axis = i == 0            ? Axis{axes[0].extent / width, width, width}
                      : i < axes.size() ? axes[i]
                                        : Axis{1, 0, 0};
    std::ranges::copy(std::array{axis.extent, axis.toStride, axis.fromStride},
                      arguments.begin() + 3 + 3 * i);
    pieces *= axis.extent;
  }
  if (pieces == 0) return {};
  const Kernel& kernel = *static_cast<const CudaExecutable&>(*kernels_).kernel(number);
  HEDDLE_ASSIGN(const uint32_t blocks, kernel.blocksFor((pieces - 1) / kCopyThreads + 1));
  StreamWriter writer(*gpu_, stream);
  return kernel.launch(writer, blocks, arguments, 0);
}

}  // namespace heddle::runtime::cuda
