#include "runtime/calls/builtin_calls.h"

#include <algorithm>

#include "core/file.h"

namespace heddle::runtime {
namespace {

class StringConstant final : public ExternalCall {
 public:
  explicit StringConstant(const CallSite& site) : packed_(bytesOf(site.options)) {}

  Status invoke(CallFrame& frame) override {
    HEDDLE_ASSIGN(const TensorView output,
                  frame.allocateOutput(0, frame.expectedShape(0), packed_.size()));
    std::ranges::copy(packed_, output.data);
    return {};
  }

 private:
  Bytes packed_;
};

}  // namespace

CallResolver builtinCalls(CallResolver first) {
  return [first = std::move(first)](const CallSite& site) -> Result<std::unique_ptr<ExternalCall>> {
    if (first) {
      HEDDLE_ASSIGN(std::unique_ptr<ExternalCall> call, first(site));
      if (call != nullptr) return call;
    }
    if (site.name == "string_constant") return std::make_unique<StringConstant>(site);
    return nullptr;
  };
}

}  // namespace heddle::runtime
