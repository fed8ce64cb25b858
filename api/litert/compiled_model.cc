// A compiled model: the interpreter, run on the program's buffers.
#include <algorithm>
#include <cstring>

#include "api/litert/handles.h"
#include "api/tflite/operator_context.h"

using namespace heddle;
using namespace heddle::litert;
using tflite::Interpreter;

namespace {

constexpr LiteRtStatus kInvalid = kLiteRtStatusErrorInvalidArgument;
constexpr LiteRtStatus kFailure = kLiteRtStatusErrorRuntimeFailure;

/// What follows "key = " in the lines that LiteRT's option builders write, or else nothing.
std::string settingOf(LiteRtOpaqueOptions list, const char* identifier, std::string_view key) {
  void* payload = nullptr;
  if (LiteRtFindOpaqueOptionsData(list, identifier, &payload) != kLiteRtStatusOk) return {};
  const std::string text = fmt::format("\n{}\n", static_cast<const char*>(payload));
  const std::string prefix = fmt::format("\n{} = ", key);
  const size_t line = text.find(prefix);
  if (line == text.npos) return {};
  const size_t start = line + prefix.size();
  return text.substr(start, text.find('\n', start) - start);
}

Result<tflite::InterpreterConfig> configOf(const LiteRtEnvironmentT& environment,
                                           const LiteRtOptionsT& options) {
  const auto& values = environment.options.values;
  if (values.contains(kLiteRtEnvOptionTagMagicNumberConfigs)) {
    return unsupported("Heddle does not replace a model's magic numbers");
  }
  if (!(options.accelerators & (kLiteRtHwAcceleratorCpu | kLiteRtHwAcceleratorGpu))) {
    return unsupported("Heddle has no back end for an NPU: allow the CPU too");
  }
  loader::Options::Settings settings;
  if (const auto folder = values.find(kLiteRtEnvOptionTagCompilerCacheDir);
      folder != values.end() && folder->second.type == kLiteRtAnyTypeString) {
    settings.emplace_back("cache-dir", folder->second.str_value);
  }
  if (settingOf(options.opaque, "xnnpack", "kernel_mode") == "\"reference\"") {
    settings.emplace_back("exact", "1");
  }
  settings.insert(settings.end(), options.settings.begin(), options.settings.end());
  const std::string threads = settingOf(options.opaque, "xnnpack", "num_threads");
  tflite::InterpreterConfig config{
      .threads = static_cast<int>(std::max(std::strtol(threads.c_str(), nullptr, 10), 1L))};
  HEDDLE_ASSIGN(config.options,
                loader::Options::resolve(
                    settings, options.accelerators & kLiteRtHwAcceleratorCpu ? "cpu" : "cuda"));
  return config;
}

Result<std::span<std::byte>> memoryOf(const LiteRtTensorBufferT& buffer) {
  const LiteRtLayout& layout = buffer.type.layout;
  int64_t dense = 1;
  for (int axis = layout.rank - 1; layout.has_strides && axis >= 0; --axis) {
    if (layout.dimensions[axis] != 1 && layout.strides[axis] != dense) {
      return unsupported("a buffer has strides that leave gaps");
    }
    dense *= layout.dimensions[axis];
  }
  return buffer.memory;
}

}  // namespace

struct LiteRtCompiledModelT {
  struct Signature {
    Interpreter::Entry* entry;
    /// The positions of its ports among the entry's.
    std::vector<uint32_t> inputs;
    std::vector<uint32_t> outputs;
    std::map<uint32_t, std::span<std::byte>> boundInputs;
    std::map<std::pair<bool, size_t>, LiteRtTensorBufferRequirementsT> requirements;

    TfLiteTensor& tensor(bool isInput, size_t port) const {
      return (
          *entry->tensors)[isInput ? entry->inputs[inputs[port]] : entry->results[outputs[port]]];
    }
  };

  Status compile(const LiteRtModelT& model, const LiteRtOptionsT& options) {
    HEDDLE_ASSIGN(tflite::InterpreterConfig config, configOf(*environment, options));
    isOnGpu = config.options.wantsGpu();
    kernels = options.kernels;
    for (CustomKernel& kernel : kernels) {
      const TfLiteOperator& op = operators.emplace_back(kernel.asOperator());
      config.operators.add(op.code, op.name, tflite::OperatorRegistry::registrationOf(&op),
                           op.version, op.version);
    }
    HEDDLE_ASSIGN(interpreter, Interpreter::create(model.model, std::move(config)));
    for (const LiteRtSignatureT& from : model.signatures) {
      signatures.push_back(
          {&interpreter->entries()[from.entry], from.inputs.positions, from.outputs.positions});
    }
    for (const LiteRtOptionsT::Binding& binding : options.bindings)
      HEDDLE_TRY(bind(model, binding));
    if (settingOf(options.opaque, "runtime_options_string", "error_reporter_mode") == "2") {
      reporter = {
          [](void* kept, const char* format, va_list arguments) {
            static_cast<std::string*>(kept)->append(tflite::formatted(format, arguments) + "\n");
          },
          &errors};
    }
    return interpreter->load();
  }

  Status bind(const LiteRtModelT& model, const LiteRtOptionsT::Binding& binding) {
    for (size_t i = 0; i < signatures.size(); ++i) {
      if (!binding.signature.empty() && binding.signature != model.signatures[i].key) continue;
      const std::vector<const char*>& names = model.signatures[i].inputs.names;
      const size_t port = std::ranges::find(names, binding.input) - names.begin();
      if (port == names.size()) continue;
      signatures[i].boundInputs[signatures[i].inputs[port]] = binding.memory;
      return {};
    }
    return invalidArgument("the signature '{}' has no input '{}' to bind", binding.signature,
                           binding.input);
  }

  Status run(const Signature& signature, std::span<LiteRtTensorBuffer> inputs,
             std::span<LiteRtTensorBuffer> outputs) const {
    if (inputs.size() != signature.inputs.size() || outputs.size() != signature.outputs.size()) {
      return invalidArgument("the signature takes {} input and {} output buffers, not {} and {}",
                             signature.inputs.size(), signature.outputs.size(), inputs.size(),
                             outputs.size());
    }
    Interpreter::Entry& entry = *signature.entry;
    std::vector<std::span<std::byte>> from(entry.inputs.size());
    std::vector<std::span<std::byte>> to(entry.results.size());
    for (const auto& [position, memory] : signature.boundInputs) from[position] = memory;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      HEDDLE_ASSIGN(from[signature.inputs[i]], memoryOf(*inputs[i]));
      HEDDLE_TRY(interpreter->follow(entry, entry.inputs[signature.inputs[i]],
                                     shapeOf(inputs[i]->type.layout)));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) return invalidArgument("the buffer for output {} is null", i);
      HEDDLE_ASSIGN(to[signature.outputs[i]], memoryOf(*outputs[i]));
    }
    HEDDLE_TRY(interpreter->allocate(entry));
    if (isCancelled && isCancelled(cancellationData)) {
      return failure(StatusCode::kCancelled, "the run was cancelled");
    }
    HEDDLE_TRY(interpreter->invokeOn(entry, from, to));
    // Two names may stand for one output.
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i]->memory.data() == to[signature.outputs[i]].data()) continue;
      const Bytes value = tflite::dataOf(signature.tensor(/*isInput=*/false, i));
      if (outputs[i]->memory.size() < value.size()) {
        return invalidArgument("the buffer for output {} is too small", i);
      }
      std::ranges::copy(value, outputs[i]->memory.begin());
    }
    return {};
  }

  LiteRtEnvironment environment = nullptr;
  std::vector<CustomKernel> kernels;
  std::deque<TfLiteOperator> operators;
  std::unique_ptr<Interpreter> interpreter;
  std::vector<Signature> signatures;
  bool isOnGpu = false;
  tflite::Reporter reporter;
  std::string errors;
  bool (*isCancelled)(void*) = nullptr;
  void* cancellationData = nullptr;
};

namespace {

using Compiled = LiteRtCompiledModelT;

template <typename Work>
LiteRtStatus onSignature(LiteRtCompiledModel model, size_t index, const Work& work) {
  if (!model) return kInvalid;
  if (index >= model->signatures.size()) return kLiteRtStatusErrorIndexOOB;
  return attempt(kFailure, [&] { return work(model->signatures[index]); }, model->reporter);
}

template <typename Work>
LiteRtStatus onPort(LiteRtCompiledModel model, size_t index, bool isInput, size_t port,
                    const Work& work) {
  if (model && index < model->signatures.size() &&
      port >=
          (isInput ? model->signatures[index].inputs : model->signatures[index].outputs).size()) {
    return kLiteRtStatusErrorIndexOOB;
  }
  return onSignature(model, index, work);
}

LiteRtStatus require(LiteRtCompiledModel model, size_t index, bool isInput, size_t port,
                     LiteRtTensorBufferRequirements* requirements) {
  if (!requirements) return kInvalid;
  return onPort(model, index, isInput, port, [&](Compiled::Signature& signature) -> Status {
    if (!isInput) HEDDLE_TRY(model->interpreter->allocate(*signature.entry));
    *requirements = &signature.requirements[{isInput, port}];
    (*requirements)->size = signature.tensor(isInput, port).bytes;
    return {};
  });
}

LiteRtStatus resize(LiteRtCompiledModel model, size_t index, size_t input, const int* dims,
                    size_t rank, bool strict) {
  if (rank > 0 && !dims) return kInvalid;
  const LiteRtStatus status =
      onPort(model, index, true, input, [&](Compiled::Signature& signature) {
        Interpreter::Entry& entry = *signature.entry;
        return model->interpreter->resize(entry, entry.inputs[signature.inputs[input]],
                                          Shape(dims, dims + rank), strict);
      });
  return status == kFailure ? kInvalid : status;
}

}  // namespace

LiteRtStatus LiteRtCreateCompiledModel(LiteRtEnvironment environment, LiteRtModel model,
                                       LiteRtOptions options, LiteRtCompiledModel* compiled) {
  if (!environment || !model || !options || options->accelerators == kLiteRtHwAcceleratorNone) {
    return attempt(kInvalid, [] {
      return invalidArgument(
          "compiling takes an environment, a model, and options with an accelerator");
    });
  }
  return create(compiled, kLiteRtStatusErrorCompilation, [&](Compiled& made) {
    made.environment = environment;
    return made.compile(*model, *options);
  });
}

void LiteRtDestroyCompiledModel(LiteRtCompiledModel model) { delete model; }

LiteRtStatus LiteRtGetCompiledModelEnvironment(LiteRtCompiledModel model,
                                               LiteRtEnvironment* environment) {
  return answer(model, environment, &Compiled::environment);
}
LiteRtStatus LiteRtCompiledModelIsFullyAccelerated(LiteRtCompiledModel model, bool* is) {
  return answer(model, is, [](auto&) { return true; });
}
LiteRtStatus LiteRtCompiledModelIsNonCpuFullyAccelerated(LiteRtCompiledModel model, bool* is) {
  return answer(model, is, &Compiled::isOnGpu);
}

LiteRtStatus LiteRtGetCompiledModelInputBufferRequirements(
    LiteRtCompiledModel model, LiteRtParamIndex signature, LiteRtParamIndex input,
    LiteRtTensorBufferRequirements* requirements) {
  return require(model, signature, /*isInput=*/true, input, requirements);
}

LiteRtStatus LiteRtGetCompiledModelOutputBufferRequirements(
    LiteRtCompiledModel model, LiteRtParamIndex signature, LiteRtParamIndex output,
    LiteRtTensorBufferRequirements* requirements) {
  return require(model, signature, /*isInput=*/false, output, requirements);
}

LiteRtStatus LiteRtGetCompiledModelInputTensorLayout(LiteRtCompiledModel model,
                                                     LiteRtParamIndex signature,
                                                     LiteRtParamIndex input, LiteRtLayout* layout) {
  if (!layout) return kInvalid;
  return onPort(model, signature, true, input, [&](Compiled::Signature& ports) -> Status {
    HEDDLE_ASSIGN(*layout, layoutOf(tflite::shapeOf(ports.tensor(true, input).dims)));
    return {};
  });
}

LiteRtStatus LiteRtGetCompiledModelOutputTensorLayouts(LiteRtCompiledModel model,
                                                       LiteRtParamIndex signature, size_t number,
                                                       LiteRtLayout* layouts, bool) {
  if (number > 0 && !layouts) return kInvalid;
  return onSignature(model, signature, [&](Compiled::Signature& ports) -> Status {
    if (number != ports.outputs.size()) {
      return invalidArgument("the signature has {} outputs, not {}", ports.outputs.size(), number);
    }
    HEDDLE_TRY(model->interpreter->allocate(*ports.entry));
    for (size_t i = 0; i < number; ++i) {
      HEDDLE_ASSIGN(layouts[i], layoutOf(tflite::shapeOf(ports.tensor(false, i).dims)));
    }
    return {};
  });
}

LiteRtStatus LiteRtCompiledModelResizeInputTensor(LiteRtCompiledModel model,
                                                  LiteRtParamIndex signature,
                                                  LiteRtParamIndex input, const int* dims,
                                                  size_t rank) {
  return resize(model, signature, input, dims, rank, /*strict=*/true);
}

LiteRtStatus LiteRtCompiledModelResizeInputTensorNonStrict(LiteRtCompiledModel model,
                                                           LiteRtParamIndex signature,
                                                           LiteRtParamIndex input, const int* dims,
                                                           size_t rank) {
  return resize(model, signature, input, dims, rank, /*strict=*/false);
}

LiteRtStatus LiteRtRunCompiledModel(LiteRtCompiledModel model, LiteRtParamIndex signature,
                                    size_t input_count, LiteRtTensorBuffer* inputs,
                                    size_t output_count, LiteRtTensorBuffer* outputs) {
  if ((input_count > 0 && !inputs) || (output_count > 0 && !outputs)) return kInvalid;
  return onSignature(model, signature, [&](Compiled::Signature& ports) {
    return model->run(ports, {inputs, input_count}, {outputs, output_count});
  });
}

// As on LiteRT's CPU, these runs end before they return, and options and scheduling have no effect.

LiteRtStatus LiteRtRunCompiledModelWithOptions(LiteRtCompiledModel model,
                                               LiteRtParamIndex signature, size_t input_count,
                                               LiteRtTensorBuffer* inputs, size_t output_count,
                                               LiteRtTensorBuffer* outputs, LiteRtOptions) {
  return LiteRtRunCompiledModel(model, signature, input_count, inputs, output_count, outputs);
}

LiteRtStatus LiteRtRunCompiledModelWithSchedulingInfo(
    LiteRtCompiledModel model, LiteRtParamIndex signature, size_t input_count,
    LiteRtTensorBuffer* inputs, size_t output_count, LiteRtTensorBuffer* outputs,
    const LiteRtSchedulingInfo*) {
  return LiteRtRunCompiledModel(model, signature, input_count, inputs, output_count, outputs);
}

LiteRtStatus LiteRtRunCompiledModelAsync(LiteRtCompiledModel model, LiteRtParamIndex signature,
                                         size_t input_count, LiteRtTensorBuffer* inputs,
                                         size_t output_count, LiteRtTensorBuffer* outputs,
                                         bool* async) {
  if (async) *async = false;
  return LiteRtRunCompiledModel(model, signature, input_count, inputs, output_count, outputs);
}

LiteRtStatus LiteRtRunCompiledModelAsyncWithOptions(LiteRtCompiledModel model,
                                                    LiteRtParamIndex signature, size_t input_count,
                                                    LiteRtTensorBuffer* inputs, size_t output_count,
                                                    LiteRtTensorBuffer* outputs, bool* async,
                                                    LiteRtOptions) {
  return LiteRtRunCompiledModelAsync(model, signature, input_count, inputs, output_count, outputs,
                                     async);
}

LiteRtStatus LiteRtRunCompiledModelAsyncWithSchedulingInfo(
    LiteRtCompiledModel model, LiteRtParamIndex signature, size_t input_count,
    LiteRtTensorBuffer* inputs, size_t output_count, LiteRtTensorBuffer* outputs, bool* async,
    const LiteRtSchedulingInfo*) {
  return LiteRtRunCompiledModelAsync(model, signature, input_count, inputs, output_count, outputs,
                                     async);
}

LiteRtStatus LiteRtCompiledModelSetSchedulingInfo(LiteRtCompiledModel model,
                                                  const LiteRtSchedulingInfo*) {
  return model ? kLiteRtStatusOk : kInvalid;
}

LiteRtStatus LiteRtSetCompiledModelCancellationFunction(LiteRtCompiledModel model, void* data,
                                                        bool (*is_cancelled)(void*)) {
  if (!model || !is_cancelled) return kInvalid;
  model->isCancelled = is_cancelled;
  model->cancellationData = data;
  return attempt(kFailure, [&] {
    return model->interpreter->setStepListener([=](auto&&...) {
      if (is_cancelled(data)) model->interpreter->cancel();
    });
  });
}

LiteRtStatus LiteRtCompiledModelReportError(LiteRtCompiledModel model, const char* format, ...) {
  if (!model || !format) return kInvalid;
  va_list arguments;
  va_start(arguments, format);
  model->reporter.error(tflite::formatted(format, arguments));
  va_end(arguments);
  return kLiteRtStatusOk;
}

LiteRtStatus LiteRtCompiledModelGetErrorMessages(LiteRtCompiledModel model, char** messages) {
  if (model && !model->reporter.function) return kLiteRtStatusErrorUnsupported;
  return answer(model, messages, [](auto& it) { return strdup(it.errors.c_str()); });
}

LiteRtStatus LiteRtCompiledModelClearErrors(LiteRtCompiledModel model) {
  if (!model) return kInvalid;
  model->errors.clear();
  return model->reporter.function ? kLiteRtStatusOk : kLiteRtStatusErrorUnsupported;
}
