#include "runtime/calls/builtin_calls.h"

#include "runtime/calls/call_table.h"

namespace heddle::runtime {

CallResolver builtinCalls(CallResolver first, uint64_t entropy) {
  const auto shared = std::make_shared<SharedCallState>(SharedCallState{.entropy = entropy});
  return [first = std::move(first),
          shared](const CallSite& site) -> Result<std::unique_ptr<ExternalCall>> {
    if (first) {
      HEDDLE_ASSIGN(std::unique_ptr<ExternalCall> call, first(site));
      if (call != nullptr) return call;
    }
    for (const auto family : {audioCalls, boxCalls, linalgCalls, lookupCalls, randomCalls,
                              stringCalls, variableCalls}) {
      for (const CallRow& row : family()) {
        if (row.name != site.name) continue;
        if (site.inputTypes.size() == row.inputs && site.outputTypes.size() == row.outputs) {
          return row.make({site, shared});
        }
        return invalidArgument("it takes {} inputs and gives {} outputs", row.inputs, row.outputs);
      }
    }
    return nullptr;
  };
}

}  // namespace heddle::runtime
