// Calls that hold the variables whose shapes change.
#include <algorithm>

#include "runtime/calls/call_table.h"

namespace heddle::runtime {
namespace {

class VariableCall : public ExternalCall {
 public:
  explicit VariableCall(const CallContext& context)
      : site_(context.site), shared_(context.shared) {}

  void reset() override { shared_->variables.clear(); }

 protected:
  const CallSite& site_;
  std::shared_ptr<SharedCallState> shared_;
};

class Write final : public VariableCall {
 public:
  using VariableCall::VariableCall;

  Status invoke(CallFrame& frame) override {
    const TensorView& value = frame.inputs()[0];
    auto& [type, shape, data] = shared_->variables[site_.options];
    type = value.type;
    shape.assign(value.shape.begin(), value.shape.end());
    data.assign(value.data, value.data + value.bytes);
    return {};
  }
};

class Read final : public VariableCall {
 public:
  using VariableCall::VariableCall;

  Status invoke(CallFrame& frame) override {
    const auto found = shared_->variables.find(site_.options);
    if (found == shared_->variables.end()) {
      return invalidArgument("the variable '{}' is read before it is assigned", site_.options);
    }
    const auto& [type, shape, data] = found->second;
    const size_t rank = frame.expectedShape(0).size();
    if (type != site_.outputTypes[0] || shape.size() > rank) {
      return invalidArgument("the variable '{}' holds {}{}", site_.options, nameOf(type),
                             formatShape(shape));
    }
    Shape padded = shape;
    padded.insert(padded.begin(), rank - shape.size(), 1);
    HEDDLE_ASSIGN(const TensorView value, frame.allocateOutput(0, padded));
    std::copy_n(data.begin(), value.bytes, value.data);
    HEDDLE_ASSIGN(const std::span<int32_t> ownRank, fixedOutput<int32_t>(frame, 1));
    std::ranges::fill(ownRank, shape.size());
    return {};
  }
};

constexpr CallRow kRows[] = {{calls::kVariableRead, 0, 2, makeCall<Read>},
                             {calls::kVariableWrite, 1, 0, makeCall<Write>}};

}  // namespace

std::span<const CallRow> variableCalls() { return kRows; }

}  // namespace heddle::runtime
