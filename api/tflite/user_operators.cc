#include "api/tflite/user_operators.h"

#include <algorithm>
#include <set>

#include "api/tflite/builtin_options.h"

namespace heddle::tflite {
namespace {

TfLiteIntArray* arrayOf(std::span<const int32_t> indices) {
  return intArray(Shape(indices.begin(), indices.end()));
}

bool ownsData(const TfLiteTensor& tensor) {
  return TfLiteTensorGetAllocationStrategy(&tensor) == kTfLiteAllocationStrategyMalloc;
}

}  // namespace

class UserOperators::Node {
 public:
  Node(UserOperators& owner, OperatorContext& context, int subgraph, OperatorInfo info,
       const TfLiteRegistration& registration)
      : owner_(owner),
        context_(context),
        subgraph_(subgraph),
        info_(std::move(info)),
        registration_(registration),
        external_(registration.registration_external) {
    node_.inputs = arrayOf(info_.inputs);
    node_.outputs = arrayOf(info_.outputs);
    node_.intermediates = arrayOf({});
    node_.temporaries = arrayOf({});
    if (info_.code != kTfLiteBuiltinCustom) node_.builtin_data = builtinData_.data();
  }
  Node(const Node&) = delete;

  ~Node() {
    release();
    for (TfLiteIntArray* array :
         {node_.inputs, node_.outputs, node_.intermediates, node_.temporaries}) {
      TfLiteIntArrayFree(array);
    }
  }

  const std::string& name() const { return info_.name; }

  const TfLiteDelegate* delegate() const { return node_.delegate; }

  Status start(const Operator& op) {
    options_ = textOf(op.customOptions);
    builtinData_ = readOptions(op);
    return initialize().within(name());
  }

  Status startKernel(const TfLiteDelegateParams& partition) {
    TfLiteIntArrayFree(std::exchange(node_.inputs, arrayOf(valuesOf(partition.input_tensors))));
    node_.delegate = partition.delegate;
    node_.builtin_data = builtinData_.data();
    if (const auto* builder = partition.delegate->opaque_delegate_builder) {
      new (node_.builtin_data)
          TfLiteOpaqueDelegateParams{partition.delegate, builder->data, partition.nodes_to_replace,
                                     partition.input_tensors, partition.output_tensors};
    } else {
      new (node_.builtin_data) TfLiteDelegateParams(partition);
    }
    return restart();
  }

  int subgraph() const { return subgraph_; }
  bool needsShapes() const { return node_.delegate && !worksOutShapes(*node_.delegate); }

  Status restart() {
    release();
    startingShapes_ = inputShapes();
    return initialize().within(name());
  }

  Status attach(const CallSite& site) {
    const size_t present =
        std::ranges::count_if(info_.inputs, [](int index) { return index >= 0; });
    if (site.inputTypes.size() != present || site.outputTypes.size() != info_.outputs.size()) {
      return failure(StatusCode::kInternal, "the call of {} has other operands", name());
    }
    if (!initialized_) options_ = site.options;
    return {};
  }

  Status prepare(runtime::CallFrame& frame) {
    const Loan loan(*this);
    HEDDLE_TRY(bindInputs(frame));
    HEDDLE_TRY(prepareIfStale(frame));
    for (const int output : info_.outputs) {
      if (tensor(output).allocation_type == kTfLiteDynamic) return {};
    }
    for (size_t i = 0; i < info_.outputs.size(); ++i) HEDDLE_TRY(publish(frame, i).status());
    return {};
  }

  Status invoke(runtime::CallFrame& frame) {
    const Loan loan(*this);
    HEDDLE_TRY(bindInputs(frame));
    HEDDLE_TRY(prepareIfStale(frame));
    for (size_t i = 0; i < info_.outputs.size(); ++i) {
      if (ownsData(tensor(info_.outputs[i]))) continue;
      HEDDLE_ASSIGN(const runtime::TensorView view, publish(frame, i));
      lend(info_.outputs[i], view, kTfLiteArenaRw);
    }
    if (call(&TfLiteOperator::invoke, registration_.invoke, kTfLiteError) != kTfLiteOk) {
      return context_.failureIn("invoke");
    }
    for (const int output : info_.outputs) {
      HEDDLE_TRY(fetchFromDelegate(context_.get(), tensor(output)));
    }
    for (size_t i = 0; i < info_.outputs.size(); ++i) {
      if (!ownsData(tensor(info_.outputs[i]))) continue;
      HEDDLE_ASSIGN(const runtime::TensorView view, publish(frame, i));
      const Bytes data = dataOf(tensor(info_.outputs[i]));
      if (data.size() != view.bytes) return invalidArgument("it left output {} without data", i);
      std::ranges::copy(data, view.data);
    }
    return {};
  }

  /// A delegate's kernel can be initialized only while its context is open to delegates.
  void reset() {
    if (!node_.delegate) release();
  }

  void release() {
    if (!std::exchange(initialized_, false)) return;
    if (external_ && external_->free) {
      external_->free(external_->userData, context_.enter(), node_.user_data);
    } else if (registration_.free) {
      registration_.free(context_.enter(), node_.user_data);
    }
    node_.user_data = nullptr;
    preparedShapes_.reset();
  }

 private:
  /// Takes the call's memory back from the tensors, one of which may be another node's result.
  class Loan {
   public:
    explicit Loan(Node& node) : node_(node) {}
    Loan(const Loan&) = delete;
    ~Loan() {
      for (; !node_.lent_.empty(); node_.lent_.pop_back()) {
        const Lent& lent = node_.lent_.back();
        TfLiteTensor& tensor = node_.tensor(lent.index);
        // An operator that made a result dynamic in invoke has replaced the memory with its own.
        if (ownsData(tensor)) continue;
        tensor.data.data = lent.data;
        tensor.allocation_type = lent.allocation;
        if (ownsData(tensor)) tensor.bytes = lent.bytes;
      }
    }

   private:
    Node& node_;
  };

  struct Lent {
    int index;
    void* data;
    size_t bytes;
    TfLiteAllocationType allocation;
  };

  TfLiteTensor& tensor(int index) { return context_.tensors()[index]; }

  std::vector<Shape> inputShapes() {
    std::vector<Shape> shapes;
    shapes.reserve(info_.inputs.size());
    for (const int index : info_.inputs) shapes.push_back(shapeOf(tensor(index).dims));
    return shapes;
  }

  void lend(int index, const runtime::TensorView& view, TfLiteAllocationType allocation) {
    TfLiteTensor& target = tensor(index);
    lent_.push_back({index, target.data.data, target.bytes, target.allocation_type});
    target.data.data = view.data;
    target.bytes = view.bytes;
    target.allocation_type = allocation;
  }

  Status bindInputs(const runtime::CallFrame& frame) {
    auto view = frame.inputs().begin();
    for (const int index : info_.inputs) {
      if (index < 0) continue;
      runtime::TensorView input = *view++;
      if (tensor(index).allocation_type == kTfLiteMmapRo) continue;
      HEDDLE_TRY(setDims(tensor(index), input.shape));
      if (!input.data) {
        HEDDLE_ASSIGN(input.bytes, denseBytes(tensor(index)));
      }
      const bool constant = context_.subgraph().tensors[index].sourceBytes > 0;
      lend(index, input, constant ? kTfLiteMmapRo : kTfLiteArenaRw);
    }
    return {};
  }

  template <typename Step, typename Function>
  TfLiteStatus call(Step TfLiteOperator::* step, Function function, TfLiteStatus ifAbsent) {
    TfLiteContext* context = context_.enter();
    if (external_ && external_->*step) {
      return (external_->*step)(external_->userData, context,
                                reinterpret_cast<TfLiteOpaqueNode*>(&node_));
    }
    return function ? function(context, &node_) : ifAbsent;
  }

  Status initialize() {
    if (initialized_) return {};
    const bool custom = !node_.builtin_data;
    const char* options = options_.empty() ? nullptr : options_.data();
    if (custom) {
      node_.custom_initial_data = options;
      node_.custom_initial_data_size = options_.size();
    } else {
      options = static_cast<const char*>(node_.builtin_data);
    }
    const size_t length = node_.custom_initial_data_size;
    if (external_ && external_->init) {
      node_.user_data = external_->init(external_->userData, context_.enter(), options, length);
    } else if (registration_.init) {
      node_.user_data = registration_.init(context_.enter(), options, length);
    }
    initialized_ = node_.user_data != TfLiteKernelInitFailed();
    return initialized_ ? Status() : context_.failureIn("init");
  }

  Status prepareIfStale(const runtime::CallFrame& frame) {
    const auto sameShape = [](const Shape& shape, const runtime::TensorView& input) {
      return std::ranges::equal(shape, input.shape);
    };
    if (preparedShapes_ && std::ranges::equal(*preparedShapes_, frame.inputs(), sameShape)) {
      return {};
    }
    preparedShapes_.reset();
    HEDDLE_TRY(initialize());
    if (needsShapes() && inputShapes() != startingShapes_) {
      return unsupported("its delegate cannot follow shapes that depend on data");
    }
    for (const int index : valuesOf(node_.temporaries)) {
      if (TfLiteTensor* temporary = context_.tensors().find(index)) TfLiteTensorDataFree(temporary);
    }
    if (call(&TfLiteOperator::prepare, registration_.prepare, kTfLiteOk) != kTfLiteOk) {
      return context_.failureIn("prepare");
    }
    for (const int index : valuesOf(node_.temporaries)) {
      const TfLiteTensor* temporary = context_.tensors().find(index);
      if (!temporary) return invalidArgument("its temporary {} does not exist", index);
      if (!ownsData(*temporary)) HEDDLE_TRY(context_.tensors().allocate(index));
    }
    preparedShapes_.emplace();
    for (const runtime::TensorView& input : frame.inputs()) {
      preparedShapes_->emplace_back(input.shape.begin(), input.shape.end());
    }
    return {};
  }

  /// Tells the module what shape the operator has given a result.
  Result<runtime::TensorView> publish(runtime::CallFrame& frame, size_t output) {
    const int index = info_.outputs[output];
    const TfLiteTensor& result = tensor(index);
    if (result.type != tfliteTypeOf(context_.subgraph().tensors[index].type)) {
      return invalidArgument("it made output {} {}, which is not the type that the model declares",
                             output, TfLiteTypeGetName(result.type));
    }
    const Shape shape = shapeOf(result.dims);
    if (shape.size() != frame.expectedShape(output).size()) {
      std::erase_if(owner_.rankOverrides_, [&](const ShapeOverride& earlier) {
        return earlier.subgraph == subgraph_ && earlier.tensor == index;
      });
      owner_.rankOverrides_.push_back({subgraph_, index, Shape(shape.size(), kDynamicDim)});
    }
    return frame.allocateOutput(output, shape, result.bytes);
  }

  UserOperators& owner_;
  OperatorContext& context_;
  int subgraph_;
  OperatorInfo info_;
  TfLiteRegistration registration_;
  const TfLiteOperator* external_;
  TfLiteNode node_{};
  std::string options_;
  BuiltinData builtinData_{};
  bool initialized_ = false;
  std::optional<std::vector<Shape>> preparedShapes_;
  std::vector<Shape> startingShapes_;  ///< Of a kernel.
  std::vector<Lent> lent_;
};

class UserOperators::Call final : public runtime::ExternalCall {
 public:
  explicit Call(Node& node) : node_(node) {}

  Status prepare(runtime::CallFrame& frame) override { return node_.prepare(frame); }
  Status invoke(runtime::CallFrame& frame) override { return node_.invoke(frame); }
  void reset() override { node_.reset(); }

 private:
  Node& node_;
};

UserOperators::UserOperators(const loader::Model& model, int threads)
    : model_(model), threads_(threads) {}
UserOperators::~UserOperators() = default;

Result<std::unique_ptr<UserOperators>> UserOperators::create(const loader::Model& model,
                                                             const OperatorRegistry& registry,
                                                             int threads) {
  std::unique_ptr<UserOperators> operators(new UserOperators(model, threads));
  std::optional<Model> file;
  for (int subgraph = 0; subgraph < std::ssize(model.subgraphs()); ++subgraph) {
    const std::vector<OperatorInfo>& infos = model.subgraphs()[subgraph].operators;
    for (int index = 0; index < std::ssize(infos); ++index) {
      const OperatorInfo& info = infos[index];
      const std::optional<TfLiteRegistration> registration = registry.find(info);
      if (!registration) continue;
      if (info.code != kTfLiteBuiltinCustom && info.hasOptions && model.isModule()) {
        return unsupported("a module does not keep the options that a replacement of {} needs",
                           info.name);
      }
      OperatorContext& context = operators->context(subgraph);
      auto& node = operators->nodes_[{subgraph, index}];
      node = std::make_unique<Node>(*operators, context, subgraph, info, *registration);
      // LiteRT calls init now. A module gives the options only when it is loaded.
      if (model.isModule()) continue;
      HEDDLE_TRY(context.tensors().detach(model, info.inputs));
      if (!file) {
        HEDDLE_TRY(model.checkUnchanged());
        HEDDLE_ASSIGN(file, Model::read(model.bytes()));
      }
      HEDDLE_TRY(node->start(file->subgraphs[subgraph].operators[index]));
    }
  }
  return operators;
}

OperatorContext& UserOperators::context(int subgraph) {
  return contexts_.try_emplace(subgraph, model_, subgraph, threads_).first->second;
}

Status UserOperators::addKernel(int subgraph, OperatorInfo merged,
                                const TfLiteRegistration& registration,
                                const TfLiteDelegateParams& partition) {
  std::unique_ptr<Node>& kernel = kernels_[merged.name];
  kernel =
      std::make_unique<Node>(*this, context(subgraph), subgraph, std::move(merged), registration);
  return kernel->startKernel(partition);
}

void UserOperators::dropKernels(const TfLiteDelegate* delegate) {
  std::erase_if(kernels_, [&](const auto& named) {
    return !delegate || named.second->delegate() == delegate;
  });
}

bool UserOperators::needsShapes(int subgraph) const {
  return std::ranges::any_of(kernels_, [&](const auto& named) {
    return named.second->subgraph() == subgraph && named.second->needsShapes();
  });
}

Status UserOperators::restartKernels(int subgraph) {
  for (const auto& [name, kernel] : kernels_) {
    if (kernel->subgraph() == subgraph && kernel->needsShapes()) HEDDLE_TRY(kernel->restart());
  }
  return {};
}

std::vector<std::string> UserOperators::kernelNames() const {
  std::vector<std::string> names;
  names.reserve(kernels_.size());
  for (const auto& [name, kernel] : kernels_) names.push_back(name);
  return names;
}

void UserOperators::adopt(TfLiteOperator* op) { adopted_.try_emplace(op, op); }

std::vector<std::string> UserOperators::names() const {
  std::set<std::string> names;
  for (const auto& [place, node] : nodes_) names.insert(node->name());
  return {names.begin(), names.end()};
}

runtime::CallResolver UserOperators::resolver() {
  return [this](const CallSite& site) -> Result<std::unique_ptr<runtime::ExternalCall>> {
    Node* node = find(site);
    if (!node) return nullptr;
    HEDDLE_TRY(node->attach(site));
    return std::make_unique<Call>(*node);
  };
}

UserOperators::Node* UserOperators::find(const CallSite& site) const {
  if (const auto kernel = kernels_.find(site.name); kernel != kernels_.end()) {
    return kernel->second.get();
  }
  const auto found = nodes_.find({site.subgraph, site.operatorIndex});
  return found != nodes_.end() && found->second->name() == site.name ? found->second.get()
                                                                     : nullptr;
}

}  // namespace heddle::tflite
