#include "api/tflite/delegate_host.h"

#include <algorithm>
#include <set>

#include "core/litertlm/container.h"

namespace heddle::tflite {
namespace {

TfLiteIntArray* keep(std::vector<OwnedIntArray>& owner, const auto& values) {
  return owner.emplace_back(intArray(Shape(values.begin(), values.end()))).get();
}

int subgraphOf(TfLiteContext* context) { return OperatorContext::of(context).index(); }

bool changesState(const Subgraph& subgraph, const Operator& op) {
  using enum schema::BuiltinOperator;
  constexpr std::array kRecurrent = {
      BIDIRECTIONAL_SEQUENCE_LSTM,  BIDIRECTIONAL_SEQUENCE_RNN, CUSTOM, LSTM, RNN, SVDF,
      UNIDIRECTIONAL_SEQUENCE_LSTM, UNIDIRECTIONAL_SEQUENCE_RNN};
  const auto has = [&](const std::vector<int32_t>& indices, bool areWritten) {
    return std::ranges::any_of(indices, [&](int index) {
      return index != kOmitted && ((areWritten && subgraph.tensors[index].isVariable) ||
                                   subgraph.tensors[index].type == ElementType::kResource);
    });
  };
  return op.builtin() == CALL_ONCE || has(op.outputs, /*areWritten=*/true) ||
         has(op.inputs, std::ranges::count(kRecurrent, op.builtin()) != 0);
}

bool decodesWeights(const Subgraph& subgraph, const Operator& op) {
  using enum schema::BuiltinOperator;
  return (op.builtin() == DEQUANTIZE || op.builtin() == DENSIFY) &&
         std::ranges::all_of(op.inputs, [&](int index) {
           return index != kOmitted && subgraph.tensors[index].isConstant();
         });
}

}  // namespace

Result<std::unique_ptr<DelegateHost>> DelegateHost::create(const loader::Model& model,
                                                           UserOperators& operators) {
  if (model.isModule()) return unsupported("a module has no nodes to show or to delegate");
  HEDDLE_TRY(model.checkUnchanged());
  HEDDLE_ASSIGN(Model file, litertlm::readGraph(model.bytes()));
  return std::unique_ptr<DelegateHost>(new DelegateHost(operators, std::move(file)));
}

DelegateHost::DelegateHost(UserOperators& operators, Model file)
    : operators_(operators), file_(std::move(file)), subgraphs_(file_.subgraphs.size()) {
  for (size_t subgraph = 0; subgraph < subgraphs_.size(); ++subgraph) {
    for (const Operator& op : file_.subgraphs[subgraph].operators) {
      Node& shown = subgraphs_[subgraph].nodes.emplace_back();
      shown.options = readOptions(op);
      shown.node = {.inputs = keep(shown.lists, op.inputs),
                    .outputs = keep(shown.lists, op.outputs),
                    .intermediates = keep(shown.lists, op.intermediates),
                    .temporaries = keep(shown.lists, Shape()),
                    .builtin_data = op.isCustom() ? nullptr : shown.options.data(),
                    .custom_initial_data = op.customOptions.data(),
                    .custom_initial_data_size = static_cast<int>(op.customOptions.size())};
      shown.handle = {static_cast<TfLiteBuiltinOperator>(op.code),
                      op.isCustom() ? op.name.c_str() : nullptr, op.version};
      shown.registration = OperatorRegistry::registrationOf(&shown.handle);
    }
  }
}

DelegateHost::Node* DelegateHost::node(int subgraph, int index) {
  if (static_cast<size_t>(subgraph) >= subgraphs_.size()) return nullptr;
  if (static_cast<size_t>(index) >= nodeCount(subgraph)) return nullptr;
  std::deque<Node>& nodes = subgraphs_[subgraph].nodes;
  const int kernel = index - std::ssize(nodes);
  return kernel < 0 ? &nodes[index] : &*std::next(subgraphs_[subgraph].kernels.begin(), kernel);
}

size_t DelegateHost::nodeCount(int subgraph) const {
  return subgraphs_[subgraph].nodes.size() + subgraphs_[subgraph].kernels.size();
}

TfLiteStatus DelegateHost::skip(int subgraph) {
  if (subgraph < 1 || subgraph >= std::ssize(subgraphs_)) return kTfLiteError;
  subgraphs_[subgraph].isSkipped = true;
  return kTfLiteOk;
}

/// The nodes that no delegate has yet.
void DelegateHost::plan(int subgraph) {
  Shape free;
  for (int i = 0; const Node* shown = node(subgraph, i); ++i) {
    if (!shown->node.delegate) free.push_back(i);
  }
  subgraphs_[subgraph].plan.reset(intArray(free));
}

TfLiteContext* DelegateHost::open(int subgraph) {
  OperatorContext& owner = operators_.context(subgraph);
  if (owner.host) return owner.get();
  owner.host = this;
  plan(subgraph);
  TfLiteContext& c = *owner.enter();
  c.GetExecutionPlan = [](TfLiteContext* context, TfLiteIntArray** plan) {
    *plan = of(context).subgraphs_[subgraphOf(context)].plan.get();
    return kTfLiteOk;
  };
  c.GetNodeAndRegistration = [](TfLiteContext* context, int index, TfLiteNode** node,
                                TfLiteRegistration** registration) {
    Node* shown = of(context).node(subgraphOf(context), index);
    TF_LITE_ENSURE_MSG(context, shown, "there is no node %d", index);
    *node = &shown->node;
    *registration = &shown->registration;
    return kTfLiteOk;
  };
  c.PreviewDelegatePartitioning = [](TfLiteContext* context, const TfLiteIntArray* nodes,
                                     TfLiteDelegateParams** partitions, int* count) {
    DelegateHost& self = of(context);
    const Result<std::vector<Partition>> found = self.partition(subgraphOf(context), nodes);
    if (!found.ok()) return OperatorContext::of(context).report(found.status());
    self.preview_.clear();
    for (const Partition& each : *found) self.preview_.push_back(each.params);
    *partitions = self.preview_.data();
    *count = self.preview_.size();
    return kTfLiteOk;
  };
  c.ReplaceNodeSubsetsWithDelegateKernels = [](TfLiteContext* context, TfLiteRegistration kernel,
                                               const TfLiteIntArray* nodes,
                                               TfLiteDelegate* delegate) {
    return OperatorContext::of(context).report(
        of(context).replace(subgraphOf(context), kernel, nodes, *delegate));
  };
  c.AcquireSubgraphContext = [](TfLiteContext* context, int index, TfLiteContext** acquired) {
    TF_LITE_ENSURE_MSG(context, static_cast<size_t>(index) < of(context).subgraphs_.size(),
                       "there is no subgraph %d", index);
    *acquired = of(context).open(index);
    return kTfLiteOk;
  };
  c.ReleaseSubgraphContext = [](TfLiteContext*, int) { return kTfLiteOk; };
  return &c;
}

bool DelegateHost::canJoin(const OperatorRun& run, int index) {
  const tflite::Subgraph& graph = file_.subgraphs[run.subgraph];
  for (int i = run.operators.back() + 1; i < index; ++i) {
    if (node(run.subgraph, i)->node.delegate || !decodesWeights(graph, graph.operators[i]))
      return false;
  }
  return true;
}

Result<std::vector<DelegateHost::Partition>> DelegateHost::partition(int subgraph,
                                                                     const TfLiteIntArray* nodes) {
  const tflite::Subgraph& graph = file_.subgraphs[subgraph];
  std::vector<Partition> partitions;
  for (const int index : std::set(valuesOf(nodes).begin(), valuesOf(nodes).end())) {
    const Node* shown = node(subgraph, index);
    if (!shown || shown->node.delegate) return invalidArgument("node {} is not in the plan", index);
    if (changesState(graph, graph.operators[index])) continue;
    if (partitions.empty() || !canJoin(partitions.back().run, index)) {
      partitions.push_back({{subgraph}});
    }
    partitions.back().run.operators.push_back(index);
  }
  for (auto& [run, params] : partitions) {
    const Operator merged = mergedOperator(file_, run);
    std::set inputs(merged.inputs.begin(), merged.inputs.end());
    for (const int index : run.operators) {
      for (const int input : graph.operators[index].inputs) {
        if (input != kOmitted && graph.tensors[input].isConstant()) inputs.insert(input);
      }
    }
    params = {nullptr, keep(lists_, run.operators), keep(lists_, inputs),
              keep(lists_, merged.outputs)};
  }
  return partitions;
}

Status DelegateHost::replace(int subgraph, const TfLiteRegistration& registration,
                             const TfLiteIntArray* nodes, TfLiteDelegate& delegate) {
  if (delegate.opaque_delegate_builder) operators_.adopt(registration.registration_external);
  HEDDLE_ASSIGN(std::vector<Partition> partitions, partition(subgraph, nodes));
  for (auto& [run, params] : partitions) {
    params.delegate = &delegate;
    for (const int index : valuesOf(params.nodes_to_replace)) {
      node(subgraph, index)->node.delegate = &delegate;
    }
    Node& shown = subgraphs_[subgraph].kernels.emplace_back();
    shown.node = {.inputs = params.input_tensors,
                  .outputs = params.output_tensors,
                  .intermediates = keep(shown.lists, Shape()),
                  .temporaries = keep(shown.lists, Shape()),
                  .builtin_data = new (shown.options.data()) TfLiteDelegateParams(params),
                  .delegate = &delegate};
    shown.registration = registration;
    shown.registration.builtin_code = kTfLiteBuiltinDelegate;
    HEDDLE_TRY(operators_.addKernel(subgraph, mergedOperator(file_, run), registration, params));
  }
  return {};
}

Status DelegateHost::apply(TfLiteDelegate& delegate) {
  const TfLiteOpaqueDelegateBuilder* builder = delegate.opaque_delegate_builder;
  if (builder ? !builder->Prepare : !delegate.Prepare) {
    return invalidArgument("the delegate has no Prepare function");
  }
  Status status;
  for (int subgraph = 0; subgraph < std::ssize(subgraphs_) && status.ok(); ++subgraph) {
    if (subgraphs_[subgraph].isSkipped) continue;
    TfLiteContext* context = open(subgraph);
    if ((builder ? builder->Prepare(reinterpret_cast<TfLiteOpaqueContext*>(context), &delegate,
                                    builder->data)
                 : delegate.Prepare(context, &delegate)) != kTfLiteOk) {
      status = operators_.context(subgraph).failureIn("Prepare").within("the delegate");
    }
  }
  close();
  if (!status.ok()) withdraw(&delegate);
  return status;
}

void DelegateHost::close() {
  for (int subgraph = 0; subgraph < std::ssize(subgraphs_); ++subgraph) {
    operators_.context(subgraph).closeToDelegates();
  }
}

void DelegateHost::withdraw(const TfLiteDelegate* delegate) {
  const auto isTaken = [&](const Node& shown) {
    return !delegate || shown.node.delegate == delegate;
  };
  for (Subgraph& subgraph : subgraphs_) {
    subgraph.kernels.remove_if(isTaken);
    for (Node& shown : subgraph.nodes) {
      if (isTaken(shown)) shown.node.delegate = nullptr;
    }
  }
  operators_.dropKernels(delegate);
}

Status DelegateHost::reshape(int subgraph, const std::map<int, Shape>& shapes) {
  TensorTable& tensors = operators_.context(subgraph).tensors();
  for (const auto& [index, shape] : shapes) {
    TfLiteTensor& tensor = tensors[index];
    if (tensor.allocation_type != kTfLiteArenaRw) continue;
    HEDDLE_TRY(setDims(tensor, shape));
    HEDDLE_ASSIGN(tensor.bytes, denseBytes(tensor));
  }
  open(subgraph);
  const Status status = operators_.restartKernels(subgraph);
  close();
  return status;
}

}  // namespace heddle::tflite
