// Layouts, tensor buffers, and what is required of them.
#include <algorithm>
#include <bit>

#include "api/litert/handles.h"

using namespace heddle;
using namespace heddle::litert;

namespace heddle::litert {

Result<LiteRtLayout> layoutOf(ShapeView shape) {
  if (shape.size() > LITERT_TENSOR_MAX_RANK) {
    return unsupported("a layout cannot hold the shape {}", formatShape(shape));
  }
  LiteRtLayout layout{.rank = static_cast<unsigned>(shape.size())};
  std::ranges::copy(shape, layout.dimensions);
  return layout;
}

Shape shapeOf(const LiteRtLayout& layout) {
  return {layout.dimensions,
          layout.dimensions + std::min<int>(layout.rank, LITERT_TENSOR_MAX_RANK)};
}

}  // namespace heddle::litert

namespace {

using Requirements = LiteRtTensorBufferRequirementsT;

constexpr LiteRtStatus kInvalid = kLiteRtStatusErrorInvalidArgument;
constexpr LiteRtStatus kFailure = kLiteRtStatusErrorRuntimeFailure;

bool isValid(const LiteRtLayout* layout) {
  return layout && layout->rank <= LITERT_TENSOR_MAX_RANK;
}

/// Strings have no size but their buffer's.
Result<size_t> packedSize(const LiteRtTensorBufferT& buffer) {
  if (buffer.type.element_type == kLiteRtElementTypeTfString) return buffer.memory.size();
  HEDDLE_ASSIGN(const ElementType type,
                tflite::elementTypeOf(static_cast<TfLiteType>(buffer.type.element_type)));
  HEDDLE_ASSIGN(const size_t bytes, byteSize(type, shapeOf(buffer.type.layout)));
  return bytes;
}

Status checkSize(const LiteRtTensorBufferT& buffer) {
  if (!isValid(&buffer.type.layout)) {
    return invalidArgument("a buffer's rank is at most {}", LITERT_TENSOR_MAX_RANK);
  }
  HEDDLE_ASSIGN(const size_t needed, packedSize(buffer));
  if (needed <= buffer.memory.size()) return {};
  return invalidArgument("a buffer of shape {} needs {} bytes, not {}",
                         formatShape(shapeOf(buffer.type.layout)), needed, buffer.memory.size());
}

}  // namespace

LiteRtStatus LiteRtGetNumLayoutElements(const LiteRtLayout* layout, size_t* number) {
  if (!isValid(layout) || !number) return kInvalid;
  const Result<int64_t> found = elementCount(shapeOf(*layout));
  return found.ok() ? answer(layout, number, [&](auto&) { return *found; }) : kInvalid;
}

LiteRtStatus LiteRtIsSameLayout(const LiteRtLayout* a, const LiteRtLayout* b, bool* same) {
  if (!isValid(a) || !isValid(b)) return kInvalid;
  return answer(a, same, [&](auto&) {
    const Shape shape = shapeOf(*a);
    return shape == shapeOf(*b) && a->has_strides == b->has_strides &&
           (!a->has_strides || std::equal(a->strides, a->strides + shape.size(), b->strides));
  });
}

LiteRtStatus LiteRtCreateTensorBufferRequirementsWithAlignment(
    int type_count, const LiteRtTensorBufferType* types, size_t size, int stride_count,
    const uint32_t* strides, size_t alignment, LiteRtTensorBufferRequirements* requirements) {
  if (type_count < 1 || !types || stride_count < 0 || (stride_count > 0 && !strides) ||
      !std::has_single_bit(alignment)) {
    return kInvalid;
  }
  return create(requirements, kInvalid, [&](Requirements& made) {
    made = {size, {types, types + type_count}, {strides, strides + stride_count}, alignment};
    return Status();
  });
}

LiteRtStatus LiteRtCreateTensorBufferRequirements(int type_count,
                                                  const LiteRtTensorBufferType* types, size_t size,
                                                  int stride_count, const uint32_t* strides,
                                                  LiteRtTensorBufferRequirements* requirements) {
  return LiteRtCreateTensorBufferRequirementsWithAlignment(
      type_count, types, size, stride_count, strides, LITERT_HOST_MEMORY_BUFFER_ALIGNMENT,
      requirements);
}

LiteRtStatus LiteRtJoinTensorBufferRequirements(LiteRtTensorBufferRequirements a,
                                                LiteRtTensorBufferRequirements b,
                                                LiteRtTensorBufferRequirements* joined) {
  if (!a || !b) return kInvalid;
  return create(joined, kInvalid, [&](Requirements& made) {
    made = {std::max(a->size, b->size), a->types, a->strides, std::max(a->alignment, b->alignment)};
    std::erase_if(made.types, [&](auto type) { return std::ranges::count(b->types, type) == 0; });
    if (!made.types.empty() && a->strides == b->strides) return Status();
    return invalidArgument("no buffer meets both requirements");
  });
}

void LiteRtDestroyTensorBufferRequirements(LiteRtTensorBufferRequirements requirements) {
  delete requirements;
}

LiteRtStatus LiteRtGetNumTensorBufferRequirementsSupportedBufferTypes(
    LiteRtTensorBufferRequirements requirements, int* number) {
  return count(requirements, &Requirements::types, number);
}
LiteRtStatus LiteRtGetTensorBufferRequirementsSupportedTensorBufferType(
    LiteRtTensorBufferRequirements requirements, int index, LiteRtTensorBufferType* type) {
  return element(requirements, &Requirements::types, index, type);
}
LiteRtStatus LiteRtGetTensorBufferRequirementsBufferSize(
    LiteRtTensorBufferRequirements requirements, size_t* size) {
  return answer(requirements, size, &Requirements::size);
}
LiteRtStatus LiteRtGetTensorBufferRequirementsAlignment(LiteRtTensorBufferRequirements requirements,
                                                        size_t* alignment) {
  return answer(requirements, alignment, &Requirements::alignment);
}
LiteRtStatus LiteRtGetTensorBufferRequirementsStrides(LiteRtTensorBufferRequirements requirements,
                                                      int* number, const uint32_t** strides) {
  if (!requirements || !strides) return kInvalid;
  *strides = requirements->strides.data();
  return count(requirements, &Requirements::strides, number);
}

LiteRtStatus LiteRtCreateTensorBufferFromHostMemory(const LiteRtRankedTensorType* type,
                                                    void* memory, size_t size,
                                                    LiteRtHostMemoryDeallocator deallocate,
                                                    LiteRtTensorBuffer* buffer) {
  if (!type || !memory) return kInvalid;
  return create(buffer, kFailure, [&](LiteRtTensorBufferT& made) -> Status {
    made.type = *type;
    made.memory = {static_cast<std::byte*>(memory), size};
    HEDDLE_TRY(checkSize(made));
    made.deallocate = deallocate;
    return {};
  });
}

LiteRtStatus LiteRtCreateManagedTensorBufferFromRequirements(
    LiteRtEnvironment, const LiteRtRankedTensorType* type,
    LiteRtTensorBufferRequirements requirements, LiteRtTensorBuffer* buffer) {
  if (!type || !requirements) return kInvalid;
  return create(buffer, kFailure, [&](LiteRtTensorBufferT& made) -> Status {
    const auto& [size, types, strides, alignment] = *requirements;
    if (std::ranges::count(types, kLiteRtTensorBufferTypeHostMemory) == 0 || !strides.empty()) {
      return unsupported("Heddle's tensor buffers are dense, and in the host's memory");
    }
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), std::max<size_t>(size, 1))) {
      return failure(StatusCode::kUnavailable, "no memory for a buffer of {} bytes", size);
    }
    made.type = *type;
    made.memory = {static_cast<std::byte*>(memory), size};
    made.deallocate = std::free;
    std::ranges::fill(made.memory, std::byte{0});
    return checkSize(made);
  });
}

LiteRtStatus LiteRtCreateManagedTensorBuffer(LiteRtEnvironment environment,
                                             LiteRtTensorBufferType kind,
                                             const LiteRtRankedTensorType* type, size_t size,
                                             LiteRtTensorBuffer* buffer) {
  Requirements requirements{size, {kind}};
  return LiteRtCreateManagedTensorBufferFromRequirements(environment, type, &requirements, buffer);
}

LiteRtStatus LiteRtDuplicateTensorBuffer(LiteRtTensorBuffer buffer) {
  if (!buffer) return kInvalid;
  ++buffer->references;
  return kLiteRtStatusOk;
}

void LiteRtDestroyTensorBuffer(LiteRtTensorBuffer buffer) {
  if (buffer && --buffer->references == 0) delete buffer;
}

LiteRtStatus LiteRtGetTensorBufferType(LiteRtTensorBuffer buffer, LiteRtTensorBufferType* kind) {
  return answer(buffer, kind, [](auto&) { return kLiteRtTensorBufferTypeHostMemory; });
}
LiteRtStatus LiteRtGetTensorBufferTensorType(LiteRtTensorBuffer buffer,
                                             LiteRtRankedTensorType* type) {
  return answer(buffer, type, &LiteRtTensorBufferT::type);
}
LiteRtStatus LiteRtGetTensorBufferSize(LiteRtTensorBuffer buffer, size_t* size) {
  return count(buffer, &LiteRtTensorBufferT::memory, size);
}
LiteRtStatus LiteRtGetTensorBufferPackedSize(LiteRtTensorBuffer buffer, size_t* size) {
  return answer(buffer, size, [](auto& it) { return *packedSize(it); });
}
LiteRtStatus LiteRtGetTensorBufferOffset(LiteRtTensorBuffer buffer, size_t* offset) {
  return answer(buffer, offset, [](auto&) { return 0; });
}
LiteRtStatus LiteRtGetTensorBufferHostMemory(LiteRtTensorBuffer buffer, void** memory) {
  return answer(buffer, memory, [](auto& it) { return it.memory.data(); });
}

// A run is complete when it returns, so no buffer has an event to wait for.
LiteRtStatus LiteRtHasTensorBufferEvent(LiteRtTensorBuffer buffer, bool* has) {
  return answer(buffer, has, [](auto&) { return false; });
}
LiteRtStatus LiteRtClearTensorBufferEvent(LiteRtTensorBuffer buffer) {
  return buffer ? kLiteRtStatusOk : kInvalid;
}

LiteRtStatus LiteRtLockTensorBuffer(LiteRtTensorBuffer buffer, void** memory,
                                    LiteRtTensorBufferLockMode) {
  if (!buffer || !memory) return kInvalid;
  *memory = buffer->memory.data();
  return attempt(kFailure, [&] {
    return std::exchange(buffer->isLocked, true) ? invalidArgument("the buffer is locked already")
                                                 : Status();
  });
}

LiteRtStatus LiteRtUnlockTensorBuffer(LiteRtTensorBuffer buffer) {
  if (!buffer) return kInvalid;
  return attempt(kFailure, [&] {
    return std::exchange(buffer->isLocked, false) ? Status()
                                                  : invalidArgument("the buffer is not locked");
  });
}

LiteRtStatus LiteRtClearTensorBuffer(LiteRtTensorBuffer buffer) {
  if (!buffer) return kInvalid;
  std::ranges::fill(buffer->memory, std::byte{0});
  return kLiteRtStatusOk;
}
