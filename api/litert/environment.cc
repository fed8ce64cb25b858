// Environments and options, which only hold what a compiled model is later made with.
#include "api/litert/handles.h"

using namespace heddle;
using namespace heddle::litert;

namespace {

constexpr LiteRtStatus kInvalid = kLiteRtStatusErrorInvalidArgument;

template <typename Change>
LiteRtStatus change(bool isValid, const Change& apply) {
  if (!isValid) return kInvalid;
  return attempt(kLiteRtStatusErrorMemoryAllocationFailure, [&] {
    apply();
    return Status();
  });
}

LiteRtStatus no(LiteRtEnvironment environment, bool* to) {
  return answer(environment, to, [](auto&) { return false; });
}

}  // namespace

const char* LiteRtGetStatusString(LiteRtStatus status) {
  switch (status) {
#define HEDDLE_NAME(name)   \
  case kLiteRtStatus##name: \
    return "kLiteRtStatus" #name
    HEDDLE_NAME(Ok);
    HEDDLE_NAME(Cancelled);
    HEDDLE_NAME(ErrorAlreadyExists);
    HEDDLE_NAME(ErrorCompilation);
    HEDDLE_NAME(ErrorFileIO);
    HEDDLE_NAME(ErrorIndexOOB);
    HEDDLE_NAME(ErrorInvalidArgument);
    HEDDLE_NAME(ErrorInvalidFlatbuffer);
    HEDDLE_NAME(ErrorInvalidIrType);
    HEDDLE_NAME(ErrorMemoryAllocationFailure);
    HEDDLE_NAME(ErrorNotFound);
    HEDDLE_NAME(ErrorRuntimeFailure);
    HEDDLE_NAME(ErrorUnsupported);
#undef HEDDLE_NAME
    default:
      return "kLiteRtStatusErrorUnknown";
  }
}

LiteRtStatus LiteRtCreateEnvironment(int count, const LiteRtEnvOption* options,
                                     LiteRtEnvironment* environment) {
  return create(environment, kInvalid, [&](LiteRtEnvironmentT& made) {
    return LiteRtAddEnvironmentOptions(&made, count, options, /*overwrite=*/true) == kLiteRtStatusOk
               ? Status()
               : invalidArgument("the environment's options are missing");
  });
}

void LiteRtDestroyEnvironment(LiteRtEnvironment environment) { delete environment; }

LiteRtStatus LiteRtAddEnvironmentOptions(LiteRtEnvironment environment, int count,
                                         const LiteRtEnvOption* options, bool overwrite) {
  if (!environment || count < 0 || (count > 0 && !options)) return kInvalid;
  auto& [values, strings] = environment->options;
  for (const LiteRtEnvOption& option : std::span(options, count)) {
    if (!overwrite && values.contains(option.tag)) return kLiteRtStatusErrorAlreadyExists;
  }
  return change(true, [&] {
    for (const LiteRtEnvOption& option : std::span(options, count)) {
      LiteRtAny& value = values[option.tag] = option.value;
      if (value.type != kLiteRtAnyTypeString) continue;
      value.str_value = strings.emplace_back(value.str_value ? value.str_value : "").c_str();
    }
  });
}

LiteRtStatus LiteRtGetEnvironmentOptions(LiteRtEnvironment environment,
                                         LiteRtEnvironmentOptions* options) {
  return answer(environment, options, [](auto& owner) { return &owner.options; });
}

LiteRtStatus LiteRtGetEnvironmentOptionsValue(LiteRtEnvironmentOptions options,
                                              LiteRtEnvOptionTag tag, LiteRtAny* value) {
  if (options && !options->values.contains(tag)) return kLiteRtStatusErrorNotFound;
  return answer(options, value, [&](auto& owner) { return owner.values[tag]; });
}

// These ask about LiteRT's own GPU back ends.
void LiteRtEnvironmentHasGpuEnvironment(LiteRtEnvironment environment, bool* has) {
  no(environment, has);
}
LiteRtStatus LiteRtEnvironmentSupportsAhwbClInterop(LiteRtEnvironment environment, bool* does) {
  return no(environment, does);
}
LiteRtStatus LiteRtEnvironmentSupportsAhwbGlInterop(LiteRtEnvironment environment, bool* does) {
  return no(environment, does);
}
LiteRtStatus LiteRtEnvironmentSupportsClGlInterop(LiteRtEnvironment environment, bool* does) {
  return no(environment, does);
}
LiteRtStatus LiteRtEnvironmentSupportsFP16(LiteRtEnvironment environment, bool* does) {
  return no(environment, does);
}

LiteRtStatus LiteRtGetNumAccelerators(LiteRtEnvironment environment, LiteRtParamIndex* number) {
  return count(environment, &LiteRtEnvironmentT::accelerators, number);
}
LiteRtStatus LiteRtGetAccelerator(LiteRtEnvironment environment, LiteRtParamIndex index,
                                  LiteRtAccelerator* accelerator) {
  return element(environment, &LiteRtEnvironmentT::accelerators, index, accelerator);
}
LiteRtStatus LiteRtGetAcceleratorName(LiteRtAccelerator accelerator, const char** name) {
  return answer(accelerator, name, [](auto&) { return "Heddle"; });
}
LiteRtStatus LiteRtGetAcceleratorHardwareSupport(LiteRtAccelerator accelerator,
                                                 LiteRtHwAcceleratorSet* hardware) {
  return answer(accelerator, hardware, [](auto&) { return kLiteRtHwAcceleratorCpu; });
}

LiteRtStatus LiteRtCreateOptions(LiteRtOptions* options) {
  return create(options, kInvalid, [](auto&) { return Status(); });
}

void LiteRtDestroyOptions(LiteRtOptions options) { delete options; }

LiteRtStatus HeddleLiteRtOptionsSet(LiteRtOptions options, const char* name, const char* value) {
  if (!options || !name || !value) return kInvalid;
  return attempt(kInvalid, [&]() -> Status {
    HEDDLE_TRY(loader::Options().set(name, value));
    options->settings.emplace_back(name, value);
    return {};
  });
}

LiteRtStatus LiteRtSetOptionsHardwareAccelerators(LiteRtOptions options,
                                                  LiteRtHwAcceleratorSet accelerators) {
  constexpr int kAll = kLiteRtHwAcceleratorCpu | kLiteRtHwAcceleratorGpu | kLiteRtHwAcceleratorNpu;
  return change(options && !(accelerators & ~kAll), [&] { options->accelerators = accelerators; });
}

LiteRtStatus LiteRtGetOptionsHardwareAccelerators(LiteRtOptions options,
                                                  LiteRtHwAcceleratorSet* accelerators) {
  return answer(options, accelerators, &LiteRtOptionsT::accelerators);
}

LiteRtStatus LiteRtAddOpaqueOptions(LiteRtOptions options, LiteRtOpaqueOptions taken) {
  return options ? LiteRtAppendOpaqueOptions(&options->opaque, taken) : kInvalid;
}

LiteRtStatus LiteRtGetOpaqueOptions(LiteRtOptions options, LiteRtOpaqueOptions* list) {
  return answer(options, list, &LiteRtOptionsT::opaque);
}

LiteRtStatus LiteRtAddCustomOpKernelOption(LiteRtOptions options, const char* name, int version,
                                           const LiteRtCustomOpKernel* kernel, void* user_data) {
  return change(options && name && kernel && kernel->GetOutputLayouts && kernel->Run,
                [&] { options->kernels.push_back({name, version, *kernel, user_data}); });
}

LiteRtStatus LiteRtAddExternalTensorBinding(LiteRtOptions options, const char* signature,
                                            const char* input, void* data, int size) {
  return change(options && signature && input && data && size >= 0, [&] {
    options->bindings.push_back({signature, input, std::span(static_cast<std::byte*>(data), size)});
  });
}

LiteRtStatus LiteRtCreateOpaqueOptions(const char* identifier, void* payload,
                                       void (*destroy)(void*), LiteRtOpaqueOptions* list) {
  if (!identifier || !payload || !destroy) return kInvalid;
  return create(list, kInvalid, [&](LiteRtOpaqueOptionsT& made) {
    made = {identifier, {payload, destroy}};
    return Status();
  });
}

void LiteRtDestroyOpaqueOptions(LiteRtOpaqueOptions list) {
  while (list) delete std::exchange(list, list->next);
}

LiteRtStatus LiteRtGetOpaqueOptionsIdentifier(LiteRtOpaqueOptions list, const char** identifier) {
  return answer(list, identifier, [](auto& first) { return first.identifier.c_str(); });
}

LiteRtStatus LiteRtGetOpaqueOptionsData(LiteRtOpaqueOptions list, void** payload) {
  return answer(list, payload, [](auto& first) { return first.payload.get(); });
}

LiteRtStatus LiteRtFindOpaqueOptionsData(LiteRtOpaqueOptions list, const char* identifier,
                                         void** payload) {
  if (!list || !identifier) return kInvalid;
  while (list && list->identifier != identifier) list = list->next;
  return list ? LiteRtGetOpaqueOptionsData(list, payload) : kLiteRtStatusErrorNotFound;
}

LiteRtStatus LiteRtGetNextOpaqueOptions(LiteRtOpaqueOptions* list) {
  return answer(list ? *list : nullptr, list, &LiteRtOpaqueOptionsT::next);
}

LiteRtStatus LiteRtAppendOpaqueOptions(LiteRtOpaqueOptions* list, LiteRtOpaqueOptions taken) {
  return change(list && taken, [&] {
    while (*list) list = &(*list)->next;
    *list = taken;
  });
}

LiteRtStatus LiteRtPopOpaqueOptions(LiteRtOpaqueOptions* list) {
  return change(list && *list, [&] {
    while ((*list)->next) list = &(*list)->next;
    delete std::exchange(*list, nullptr);
  });
}

LiteRtStatus LiteRtSetOpaqueOptionsHash(LiteRtOpaqueOptions list,
                                        LiteRtOpaqueOptionsHashFunc function) {
  return change(list != nullptr, [&] { list->hash = function; });
}

LiteRtStatus LiteRtGetOpaqueOptionsHash(LiteRtOpaqueOptions list, uint64_t* hash) {
  if (list && !list->hash) return kLiteRtStatusErrorUnsupported;
  return answer(list, hash, [](auto& first) { return first.hash(first.payload.get()); });
}
