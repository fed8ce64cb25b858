#include "runtime/mesh/shared_calls.h"

#include <algorithm>
#include <vector>

namespace heddle::runtime {
namespace {

/// What one call did.
struct Record {
  struct Output {
    bool isAllocated = false;
    Shape shape;
    std::span<const std::byte> original;
    std::vector<std::byte> bytes;
  };
  Status status;
  std::vector<Output> outputs;
};

class Recorder final : public CallFrame {
 public:
  Recorder(CallFrame& frame, Record& record) : frame_(frame), record_(record) {}

  std::span<const TensorView> inputs() const override { return frame_.inputs(); }
  ShapeView expectedShape(size_t output) const override { return frame_.expectedShape(output); }

  Result<TensorView> allocateOutput(size_t output, ShapeView shape, size_t stringBytes) override {
    HEDDLE_ASSIGN(const TensorView view, frame_.allocateOutput(output, shape, stringBytes));
    Record::Output& noted = record_.outputs[output];
    noted.isAllocated = true;
    noted.shape.assign(view.shape.begin(), view.shape.end());
    noted.original = {view.data, view.data != nullptr ? view.bytes : 0};
    return view;
  }

 private:
  CallFrame& frame_;
  Record& record_;
};

}  // namespace

struct SharedCalls::Site {
  std::unique_ptr<ExternalCall> callee;
  size_t outputCount = 0;
  /// The first `recordCount` are this run's calls. The others keep their memory.
  std::vector<Record> records;
  size_t recordCount = 0;
  std::vector<size_t> cursors;  ///< For each device, how many of them it has had.

  void rewind() {
    recordCount = 0;
    std::ranges::fill(cursors, 0);
  }
};

class SharedCalls::Replica final : public ExternalCall {
 public:
  Replica(std::mutex& mutex, Site& site) : mutex_(mutex), site_(site), index_(site.cursors.size()) {
    site.cursors.push_back(0);
  }

  Status prepare(CallFrame& frame) override { return call(&ExternalCall::prepare, frame); }
  Status invoke(CallFrame& frame) override { return call(&ExternalCall::invoke, frame); }
  void reset() override {
    if (index_ == 0) site_.callee->reset();
  }

 private:
  using Method = Status (ExternalCall::*)(CallFrame&);

  Status call(Method method, CallFrame& frame) {
    const std::lock_guard lock(mutex_);
    const size_t turn = site_.cursors[index_]++;
    Status status =
        turn == site_.recordCount ? record(method, frame) : replay(site_.records[turn], frame);
    // A long loop keeps only the calls that some device has yet to reach.
    if (std::ranges::min(site_.cursors) == site_.recordCount) site_.rewind();
    return status;
  }

  Status record(Method method, CallFrame& frame) {
    if (site_.records.size() == site_.recordCount) site_.records.emplace_back();
    Record& record = site_.records[site_.recordCount++];
    record.outputs.resize(site_.outputCount);
    for (Record::Output& output : record.outputs) output.isAllocated = false;
    Recorder recorder(frame, record);
    record.status = (*site_.callee.*method)(recorder);
    for (Record::Output& output : record.outputs) {
      if (output.isAllocated) output.bytes.assign(output.original.begin(), output.original.end());
    }
    return record.status;
  }

  static Status replay(const Record& record, CallFrame& frame) {
    HEDDLE_TRY(record.status);
    for (size_t i = 0; i < record.outputs.size(); ++i) {
      const Record::Output& output = record.outputs[i];
      if (!output.isAllocated) continue;
      HEDDLE_ASSIGN(const TensorView view,
                    frame.allocateOutput(i, output.shape, output.bytes.size()));
      std::copy_n(output.bytes.begin(), std::min(output.bytes.size(), view.bytes), view.data);
    }
    return {};
  }

  std::mutex& mutex_;
  Site& site_;
  size_t index_;
};

SharedCalls::SharedCalls() = default;
SharedCalls::~SharedCalls() = default;

CallResolver SharedCalls::resolverFor(const Program& program, const CallResolver& resolver) {
  return
      [this, &program, &resolver](const CallSite& call) -> Result<std::unique_ptr<ExternalCall>> {
        std::unique_ptr<Site>& site = sites_[&call - program.calls.data()];
        if (!site) {
          site = std::make_unique<Site>();
          site->outputCount = call.outputTypes.size();
          if (resolver) {
            HEDDLE_ASSIGN(site->callee, resolver(call));
          }
        }
        if (!site->callee) return nullptr;
        return std::make_unique<Replica>(mutex_, *site);
      };
}

void SharedCalls::rewind() {
  for (const auto& [index, site] : sites_) site->rewind();
}

}  // namespace heddle::runtime
