// Heddle as a delegate of LiteRT. It reaches its host only through the TfLiteContext.
//
// The host keeps all state and control flow, since a context does not show a subgraph's inputs. It
// offers each branch and body as a graph of its own.
#include <algorithm>
#include <map>

#include "api/tflite/c/handles.h"
#include "api/tflite/graph_writer.h"
#include "api/tflite/operator_context.h"
#include "heddle/tflite.h"

namespace heddle::tflite {
namespace {

struct Delegate {
  TfLiteDelegate delegate;
  loader::Options options;
};

Reporter reporterOf(TfLiteContext* context) {
  const auto report = [](void* data, const char* format, va_list arguments) {
    auto* host = static_cast<TfLiteContext*>(data);
    host->ReportError(host, "Heddle: %s", formatted(format, arguments).c_str());
  };
  return {report, context};
}

/// One partition of the host's graph.
class Kernel {
 public:
  Kernel(TfLiteContext& context, const TfLiteDelegateParams& partition) {
    for (const int index : valuesOf(partition.nodes_to_replace)) {
      TfLiteNode* node = nullptr;
      TfLiteRegistration* registration = nullptr;
      context.GetNodeAndRegistration(&context, index, &node, &registration);
      graph_.nodes.push_back({node, registration});
    }
    graph_.tensors = {context.tensors, context.tensors_size};
    for (const int index : valuesOf(partition.input_tensors)) {
      if (index == kTfLiteOptionalTensor) continue;
      const TfLiteTensor& tensor = context.tensors[index];
      if (tensor.allocation_type == kTfLiteMmapRo || tensor.is_variable) continue;
      graph_.inputs.push_back(index);
    }
    for (const int index : valuesOf(partition.output_tensors)) graph_.outputs.push_back(index);
    inputs_.resize(graph_.inputs.size());
    outputs_.resize(graph_.outputs.size());
  }

  /// Compiles for the declared shapes, which shows whether Heddle can run the nodes.
  Status load(const loader::Options& options, int threads) {
    HEDDLE_ASSIGN(auto model, modelOf(graph_, "a delegated graph"));
    HEDDLE_ASSIGN(interpreter_, Interpreter::create(std::move(model), {options, threads}));
    return interpreter_->load();
  }

  /// The positions of the nodes that a failure to load names.
  std::vector<size_t> blamed(std::string_view message) const {
    std::vector<size_t> positions;
    if (!interpreter_) return positions;
    const std::vector<OperatorInfo>& operators = interpreter_->model().subgraphs()[0].operators;
    const std::string text = fmt::format(" {},", message);
    const auto says = [&](const std::string& part) { return text.find(part) != text.npos; };
    const bool listsKinds = says("has unsupported operators");
    for (size_t i = 0; i < operators.size(); ++i) {
      const std::string& name = operators[i].name;
      if (listsKinds
              ? says(fmt::format(" {},", name)) || says(fmt::format(" {} (", name)) ||
                    says(fmt::format(" {} version {} ", name, operators[i].version))
              : says(fmt::format(" {}#{}(", name, i)) || says(fmt::format(" {}#{}:", name, i))) {
        positions.push_back(i);
      }
    }
    return positions;
  }

  Status prepare(TfLiteContext& context) {
    HEDDLE_TRY(interpreter_->suggestThreads(std::max(context.recommended_num_threads, 1)));
    HEDDLE_TRY(fit(context));
    // Writing strings changes an input's shape, with no further call of this.
    const bool readsStrings = std::ranges::any_of(
        graph_.inputs, [&](int index) { return context.tensors[index].type == kTfLiteString; });
    for (const int index : graph_.outputs) {
      TfLiteTensor& output = context.tensors[index];
      if (!readsStrings && own(index).allocation_type != kTfLiteDynamic) {
        HEDDLE_TRY(resize(context, output, shapeOf(own(index).dims)));
      } else if (output.allocation_type != kTfLiteDynamic) {
        output.allocation_type = kTfLiteDynamic;
        output.data.data = nullptr;
      }
    }
    return {};
  }

  Status invoke(TfLiteContext& context) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const TfLiteTensor& input = context.tensors[graph_.inputs[i]];
      if (!TfLiteIntArrayEqual(input.dims, own(graph_.inputs[i]).dims)) HEDDLE_TRY(fit(context));
      inputs_[i] = dataOf(input);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TfLiteTensor& output = context.tensors[graph_.outputs[i]];
      outputs_[i] = isDynamic(output) ? std::span<std::byte>() : dataOf(output);
    }
    for (const int index : entry().variables) copy(context.tensors[index], own(index));
    HEDDLE_TRY(interpreter_->invokeOn(entry(), inputs_, outputs_));
    for (const int index : entry().variables) copy(own(index), context.tensors[index]);
    for (const int index : graph_.outputs) {
      if (isDynamic(context.tensors[index])) HEDDLE_TRY(deliver(context, index));
    }
    return {};
  }

 private:
  static bool isDynamic(const TfLiteTensor& tensor) {
    return tensor.allocation_type == kTfLiteDynamic;
  }

  static void copy(const TfLiteTensor& from, TfLiteTensor& to) {
    std::copy_n(dataOf(from).begin(), std::min(dataOf(from).size(), dataOf(to).size()),
                dataOf(to).begin());
  }

  static Status resize(TfLiteContext& context, TfLiteTensor& tensor, ShapeView shape) {
    if (context.ResizeTensor(&context, &tensor, intArray(shape)) == kTfLiteOk) return {};
    return invalidArgument("the interpreter cannot give an output the shape {}",
                           formatShape(shape));
  }

  Interpreter::Entry& entry() { return interpreter_->main(); }
  TfLiteTensor& own(int index) { return (*entry().tensors)[index]; }

  Status fit(TfLiteContext& context) {
    for (const std::vector<int>* indices : {&graph_.inputs, &entry().variables}) {
      for (const int index : *indices) {
        HEDDLE_TRY(interpreter_->resize(entry(), index, shapeOf(context.tensors[index].dims)));
      }
    }
    return interpreter_->allocate(entry());
  }

  Status deliver(TfLiteContext& context, int index) {
    TfLiteTensor& output = context.tensors[index];
    if (output.type == kTfLiteString) {
      // The host sizes no strings, but the memory has to be from its allocator.
      output.type = kTfLiteUInt8;
      const Status status = resize(context, output, Shape{std::ssize(dataOf(own(index)))});
      output.type = kTfLiteString;
      HEDDLE_TRY(status);
      HEDDLE_TRY(setDims(output, shapeOf(own(index).dims)));
    } else {
      HEDDLE_TRY(resize(context, output, shapeOf(own(index).dims)));
    }
    copy(own(index), output);
    return {};
  }

  Graph graph_;  ///< Its tensors and nodes are valid only until the host's graph changes.
  std::unique_ptr<Interpreter> interpreter_;
  std::vector<std::span<std::byte>> inputs_;
  std::vector<std::span<std::byte>> outputs_;
};

bool isHostsOwn(const TfLiteContext& context, const TfLiteNode& node, int code) {
  constexpr std::array kCallers = {
      kTfLiteBuiltinCall,           kTfLiteBuiltinCallOnce,
      kTfLiteBuiltinDelegate,       kTfLiteBuiltinIf,
      kTfLiteBuiltinStablehloCase,  kTfLiteBuiltinStablehloComposite,
      kTfLiteBuiltinWhile,          kTfLiteBuiltinStablehloReduceWindow,
      kTfLiteBuiltinStablehloWhile, kTfLiteBuiltinStablehloScatter,
      kTfLiteBuiltinReadVariable,   kTfLiteBuiltinAssignVariable};
  const auto isOpaque = [&](int index) {
    if (index == kTfLiteOptionalTensor) return false;
    const TfLiteTensor& tensor = context.tensors[index];
    return tensor.type == kTfLiteResource || tensor.type == kTfLiteVariant ||
           !elementTypeOf(tensor.type).ok() ||
           tensor.quantization.type > kTfLiteBlockwiseQuantization;
  };
  return std::ranges::count(kCallers, code) != 0 ||
         std::ranges::any_of(valuesOf(node.inputs), isOpaque) ||
         std::ranges::any_of(valuesOf(node.outputs), isOpaque);
}

/// Such as a loop's condition, which would cost more to hand over than to compute.
bool isBookkeeping(const TfLiteContext& context, const TfLiteDelegateParams& partition) {
  const auto isCounter = [&](int index) {
    if (index == kTfLiteOptionalTensor) return true;
    const TfLiteTensor& tensor = context.tensors[index];
    return (tensor.type == kTfLiteInt32 || tensor.type == kTfLiteBool) &&
           tensor.bytes <= sizeof(int32_t) && valuesOf(tensor.dims_signature).empty();
  };
  return std::ranges::all_of(valuesOf(partition.input_tensors), isCounter) &&
         std::ranges::all_of(valuesOf(partition.output_tensors), isCounter);
}

/// The division of one subgraph between Heddle and the host.
class Division {
 public:
  Division(TfLiteContext& context, Delegate& delegate) : context_(context), delegate_(delegate) {}

  Status apply() {
    TfLiteIntArray* plan = nullptr;
    HEDDLE_TRY(check(context_.GetExecutionPlan(&context_, &plan)));
    for (const int index : valuesOf(plan)) {
      TfLiteNode* node = nullptr;
      TfLiteRegistration* registration = nullptr;
      HEDDLE_TRY(check(context_.GetNodeAndRegistration(&context_, index, &node, &registration)));
      if (!isHostsOwn(context_, *node, registration->builtin_code)) nodes_.push_back(index);
    }
    for (size_t before = 0; before != nodes_.size();) {
      before = nodes_.size();
      HEDDLE_TRY(loadPartitions());
    }
    if (nodes_.empty()) return {};
    // The host passes a kernel's init nothing but the shared delegate.
    current = this;
    return check(context_.ReplaceNodeSubsetsWithDelegateKernels(
        &context_, kRegistration, OwnedIntArray(intArray(nodes_)).get(), &delegate_.delegate));
  }

 private:
  /// A partition's nodes, inputs and outputs.
  using Key = std::array<Shape, 3>;

  static Key keyOf(const TfLiteDelegateParams& partition) {
    return {shapeOf(partition.nodes_to_replace), shapeOf(partition.input_tensors),
            shapeOf(partition.output_tensors)};
  }

  static Status check(TfLiteStatus status) {
    return status == kTfLiteOk ? Status() : invalidArgument("the interpreter refused the delegate");
  }

  /// Gives the host back the nodes that the compiler refuses.
  Status loadPartitions() {
    TfLiteDelegateParams* partitions = nullptr;
    int count = 0;
    HEDDLE_TRY(check(context_.PreviewDelegatePartitioning(
        &context_, OwnedIntArray(intArray(nodes_)).get(), &partitions, &count)));
    for (const TfLiteDelegateParams& partition : std::span(partitions, count)) {
      if (kernels_.contains(keyOf(partition))) continue;
      const std::span<const int> nodes = valuesOf(partition.nodes_to_replace);
      std::vector<size_t> refused;
      if (!isBookkeeping(context_, partition)) {
        auto kernel = std::make_unique<Kernel>(context_, partition);
        const Status status =
            kernel->load(delegate_.options, std::max(context_.recommended_num_threads, 1));
        if (status.ok()) {
          kernels_[keyOf(partition)] = std::move(kernel);
          continue;
        }
        refused = kernel->blamed(status.message());
        if (refused.empty()) return status;
      }
      for (const size_t position : refused) std::erase(nodes_, nodes[position]);
      if (!refused.empty()) continue;
      for (const int node : nodes) std::erase(nodes_, node);
    }
    return {};
  }

  static void* init(TfLiteContext* context, const char* buffer, size_t) {
    const auto& partition = *reinterpret_cast<const TfLiteDelegateParams*>(buffer);
    const auto found = current->kernels_.find(keyOf(partition));
    return found == current->kernels_.end() ? nullptr : found->second.release();
  }

  template <Status (Kernel::*kStep)(TfLiteContext&)>
  static TfLiteStatus step(TfLiteContext* context, TfLiteNode* node) {
    return reporterOf(context).run([&] {
      auto* kernel = static_cast<Kernel*>(node->user_data);
      return kernel ? (kernel->*kStep)(*context)
                    : invalidArgument("the interpreter divided its graph in two different ways");
    });
  }

  static const TfLiteRegistration kRegistration;
  static inline thread_local Division* current = nullptr;

  TfLiteContext& context_;
  Delegate& delegate_;
  Shape nodes_;
  std::map<Key, std::unique_ptr<Kernel>> kernels_;
};

const TfLiteRegistration Division::kRegistration = {
    .init = init,
    .free = [](TfLiteContext*, void* kernel) { delete static_cast<Kernel*>(kernel); },
    .prepare = step<&Kernel::prepare>,
    .invoke = step<&Kernel::invoke>,
    .builtin_code = kTfLiteBuiltinDelegate,
    .custom_name = "Heddle",
    .version = 1};

TfLiteStatus prepareDelegate(TfLiteContext* context, TfLiteDelegate* delegate) {
  return reporterOf(context).run(
      [&] { return Division(*context, *static_cast<Delegate*>(delegate->data_)).apply(); });
}

}  // namespace
}  // namespace heddle::tflite

TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values,
                                              size_t count, void (*report_error)(const char*)) {
  using namespace heddle;
  const auto report = [](void* data, const char* format, va_list arguments) {
    (*static_cast<decltype(report_error)*>(data))(tflite::formatted(format, arguments).c_str());
  };
  TfLiteDelegate* created = nullptr;
  (report_error ? tflite::Reporter{report, static_cast<void*>(&report_error)} : tflite::Reporter())
      .run([&]() -> Status {
        loader::Options::Settings settings;
        for (size_t i = 0; i < count; ++i) settings.emplace_back(keys[i], values[i]);
        HEDDLE_ASSIGN(loader::Options options, loader::Options::resolve(settings));
        auto* delegate = new tflite::Delegate{
            {.Prepare = tflite::prepareDelegate, .flags = kTfLiteDelegateFlagsAllowDynamicTensors},
            std::move(options)};
        delegate->delegate.data_ = delegate;
        created = &delegate->delegate;
        return {};
      });
  return created;
}

void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate) {
  if (delegate) delete static_cast<heddle::tflite::Delegate*>(delegate->data_);
}
