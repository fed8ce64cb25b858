// What the C++ classes need of an interpreter beyond LiteRT's C API.
#include <charconv>

#include "api/tflite/c/handles.h"
#include "api/tflite/delegate_host.h"
#include "api/tflite/graph_writer.h"
#include "core/litertlm/container.h"
#include "heddle/tflite.h"

using namespace heddle;

namespace {

/// The subgraph and node in a name such as "ADD#3" or "ADD#1.3". The node is -1 in any other.
std::pair<int, int> placeOf(std::string_view name) {
  const size_t mark = name.rfind('#');
  if (mark == name.npos) return {0, -1};
  int first = -1;
  int second = -1;
  const char* end = name.data() + name.size();
  const char* rest = std::from_chars(name.data() + mark + 1, end, first).ptr;
  if (rest == end) return {0, first};
  std::from_chars(rest + 1, end, second);
  return {first, second};
}

}  // namespace

TfLiteModel* HeddleModelCreateFromGraph(const HeddleGraph* given,
                                        const TfLiteInterpreterOptions* options) {
  TfLiteModel* handle = nullptr;
  (options ? options->reporter : tflite::Reporter()).run([&]() -> Status {
    tflite::Graph graph{.tensors = {given->tensors, given->tensor_count},
                        .inputs = {given->inputs, given->inputs + given->input_count},
                        .outputs = {given->outputs, given->outputs + given->output_count},
                        .name = given->name,
                        .keepsUnused = true};
    for (size_t i = 0; i < given->node_count; ++i) {
      graph.nodes.push_back({&given->nodes[i], &given->registrations[i]});
    }
    HEDDLE_ASSIGN(auto model, tflite::modelOf(graph, "the graph"));
    std::vector<int> blanks;
    for (int i = 0; i < std::ssize(graph.tensors); ++i) {
      if (graph.tensors[i].type == kTfLiteNoType) blanks.push_back(i);
    }
    handle = new TfLiteModel{std::move(model), std::move(blanks)};
    return {};
  });
  return handle;
}

const void* HeddleModelGetData(const TfLiteModel* model, size_t* size) {
  *size = model->model->bytes().size();
  return model->model->bytes().data();
}

TfLiteStatus HeddleModelVisitMetadata(const TfLiteModel* model, HeddleMetadataVisitor visit,
                                      void* user_data) {
  return tflite::Reporter().run([&]() -> Status {
    HEDDLE_TRY(model->model->checkUnchanged());
    HEDDLE_ASSIGN(const tflite::Model file, litertlm::readGraph(model->model->bytes()));
    for (const auto& [name, data] : file.metadata) {
      visit(user_data, name.c_str(), reinterpret_cast<const char*>(data.data()), data.size());
    }
    return {};
  });
}

void HeddleInterpreterOptionsPreserveAllTensors(TfLiteInterpreterOptions* options, bool preserve) {
  options->preserveAllTensors = preserve;
}

TfLiteStatus HeddleInterpreterSetNumThreads(TfLiteInterpreter* interpreter, int threads) {
  return interpreter->reporter.run(
      [&] { return interpreter->impl->suggestThreads(std::max(threads, 1)); });
}

TfLiteStatus HeddleInterpreterResizeTensor(TfLiteInterpreter* interpreter, int tensor,
                                           const int* dims, size_t rank, bool strict) {
  return interpreter->resize(*interpreter->main, tensor, dims, rank, strict);
}

size_t HeddleInterpreterGetSubgraphCount(const TfLiteInterpreter* interpreter) {
  return interpreter->impl->model().subgraphs().size();
}

bool HeddleInterpreterGetNode(const TfLiteInterpreter* interpreter, int subgraph, int index,
                              const TfLiteNode** node, const TfLiteRegistration** registration) {
  if (!interpreter) return false;
  const tflite::DelegateHost::Node* found = nullptr;
  interpreter->reporter.run([&]() -> Status {
    HEDDLE_ASSIGN(tflite::DelegateHost * nodes, interpreter->impl->nodes());
    found = nodes->node(subgraph, index);
    return {};
  });
  if (!found) return false;
  *node = &found->node;
  *registration = &found->registration;
  return true;
}

TfLiteStatus HeddleInterpreterSetKernelListener(TfLiteInterpreter* interpreter,
                                                HeddleKernelListener listener, void* user_data) {
  const auto tell = [=](uint32_t, const StepInfo& step, const runtime::StepTiming& timing) {
    const auto [subgraph, node] = placeOf(step.operators.empty() ? "" : step.operators.front());
    listener(user_data, step.name.c_str(), (timing.end - timing.start) / 1000, subgraph, node);
  };
  return interpreter->reporter.run(
      [&] { return interpreter->impl->setStepListener(listener ? tell : StepListener()); });
}
