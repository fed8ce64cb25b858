#include <utility>
#include <vector>

#include "runtime/plugins/adapters.h"

namespace heddle::runtime {
namespace {

// Types cross the boundary by number.
static_assert(HEDDLE_TYPE_FLOAT32 == static_cast<int>(ElementType::kFloat32));
static_assert(HEDDLE_TYPE_FLOAT8_E5M2 == kElementTypeCount - 1, "name new types in plugin.h");

HeddleTensor toPlugin(const TensorView& view) {
  return {static_cast<uint32_t>(view.type), static_cast<uint32_t>(view.shape.size()),
          view.shape.data(), view.data, view.bytes};
}

std::vector<uint32_t> toPlugin(const std::vector<ElementType>& types) {
  std::vector<uint32_t> numbers;
  for (ElementType type : types) numbers.push_back(static_cast<uint32_t>(type));
  return numbers;
}

class PluginCall final : public ExternalCall, private HeddleCall {
 public:
  PluginCall(PluginLease lease, const HeddleOperator& op, void* state, size_t outputCount)
      : HeddleCall{sizeof(HeddleCall), nullptr, allocateOutput},
        lease_(std::move(lease)),
        op_(op),
        state_(state),
        outputCount_(outputCount) {}

  ~PluginCall() override {
    if (op_.destroy != nullptr) op_.destroy(state_);
  }

  Status prepare(CallFrame& frame) override {
    return op_.prepare != nullptr ? call(op_.prepare, frame) : Status();
  }

  Status invoke(CallFrame& frame) override { return call(op_.invoke, frame); }

  void reset() override {
    if (op_.reset != nullptr) op_.reset(state_);
  }

 private:
  Status call(HeddleError (*function)(void*, HeddleCall*), CallFrame& frame) {
    inputs_.clear();
    for (const TensorView& input : frame.inputs()) inputs_.push_back(toPlugin(input));
    inputs = inputs_.data();
    frame_ = &frame;
    refusal_ = {};
    const HeddleError error = function(state_, this);
    // The runtime's own failure keeps its code, and counts even if the plug-in overlooked it.
    return refusal_.ok() ? fromPluginError(error, StatusCode::kInvalidArgument) : refusal_;
  }

  static HeddleError allocateOutput(HeddleCall* call, uint32_t index, const int64_t* shape,
                                    uint32_t rank, size_t stringBytes, HeddleTensor* output) {
    auto& self = *static_cast<PluginCall*>(call);
    const Result<TensorView> view =
        index < self.outputCount_
            ? self.frame_->allocateOutput(index, {shape, rank}, stringBytes)
            : invalidArgument("the plug-in asked for output {} of {}", index, self.outputCount_);
    if (view.ok()) {
      *output = toPlugin(*view);
      return nullptr;
    }
    self.refusal_ = view.status();
    self.refusalText_ = self.refusal_.message();
    return self.refusalText_.c_str();
  }

  PluginLease lease_;
  const HeddleOperator& op_;
  void* state_;
  size_t outputCount_;
  std::vector<HeddleTensor> inputs_;
  CallFrame* frame_ = nullptr;
  Status refusal_;
  std::string refusalText_;
};

}  // namespace

Result<std::unique_ptr<ExternalCall>> createPluginCall(PluginLease lease, const HeddleOperator& op,
                                                       const CallSite& site) {
  void* state = op.data;
  if (op.create != nullptr) {
    const std::vector<uint32_t> inputs = toPlugin(site.inputTypes);
    const std::vector<uint32_t> outputs = toPlugin(site.outputTypes);
    const HeddleCallSite described = {sizeof(HeddleCallSite),
                                      site.options.data(),
                                      site.options.size(),
                                      static_cast<uint32_t>(inputs.size()),
                                      static_cast<uint32_t>(outputs.size()),
                                      inputs.data(),
                                      outputs.data()};
    HEDDLE_TRY(fromPluginError(op.create(op.data, &described, &state), StatusCode::kInvalidArgument)
                   .within(op.name));
  }
  return std::make_unique<PluginCall>(std::move(lease), op, state, site.outputTypes.size());
}

}  // namespace heddle::runtime
