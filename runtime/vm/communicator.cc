#include "runtime/vm/communicator.h"

#include <map>

namespace heddle::runtime {

Result<std::unique_ptr<Communicator>> Communicator::create(const Program& program,
                                                           const DeviceAssignment& assignment,
                                                           Device& device, Queue& queue) {
  std::unique_ptr<Communicator> self(new Communicator(program, assignment));
  self->sites_.resize(program.collectives.size());
  std::map<Transport*, Endpoint*> connected;
  for (size_t i = 0; i < program.collectives.size(); ++i) {
    const CollectiveSite& site = program.collectives[i];
    if (site.fromMesh != assignment.mesh && site.toMesh != assignment.mesh) continue;
    Endpoint*& endpoint = connected[assignment.transports[i]];
    if (endpoint == nullptr) {
      HEDDLE_ASSIGN(
          self->endpoints_.emplace_back(),
          assignment.transports[i]->connect(assignment.mesh, assignment.position, device, queue));
      endpoint = self->endpoints_.back().get();
    }
    self->sites_[i].endpoint = endpoint;
  }
  return self;
}

Status Communicator::start(const Frame& frame, const uint32_t* operands) {
  const uint32_t index = operands[0];
  Site& site = sites_[index];
  if (site.isUnfinished)
    return failure(StatusCode::kInternal, "collective {} started twice", index);
  dims_.resize(program_.collectives[index].fromAxes.size());
  const uint32_t* word = operands + 5;
  const auto next = [&] { return frame.registers[*word++]; };
  for (ExchangeDim& dim : dims_) dim = {next(), next(), next(), next(), next()};
  if (!site.plan || site.plan->dims != dims_) HEDDLE_TRY(plan(index));
  if (!site.plan) return {StatusCode::kInternal, "a collective has no plan"};

  HEDDLE_ASSIGN(const std::span<std::byte> to, frame.locate(operands + 1, site.plan->toBytes));
  HEDDLE_ASSIGN(const std::span<std::byte> from, frame.locate(operands + 3, site.plan->fromBytes));
  site.isUnfinished = true;
  ++unfinished_;
  ++exchangeCount_;
  bytesReceived_ += site.bytesReceived;
  return site.endpoint->start({index, &*site.plan, to.data(), from.data()});
}

Status Communicator::plan(uint32_t index) {
  const CollectiveSite& description = program_.collectives[index];
  HEDDLE_ASSIGN(ExchangePlan plan,
                ExchangePlan::make(description, program_.meshes, assignment_.mesh,
                                   assignment_.position, dims_));
  Site& site = sites_[index];
  site.bytesReceived = plan.elementsFromOthers * (bitsOf(description.type) / 8);
  site.plan = std::move(plan);
  return {};
}

Result<bool> Communicator::poll(uint32_t index) {
  Site& site = sites_[index];
  if (!site.isUnfinished) return true;
  HEDDLE_ASSIGN(const bool isDone, site.endpoint->poll(index));
  if (!isDone) {
    // The device that this one waits for may be waiting for it, through another transport.
    if (endpoints_.size() > 1) HEDDLE_TRY(progress());
    return false;
  }
  site.isUnfinished = false;
  --unfinished_;
  return true;
}

Status Communicator::progress() {
  for (const std::unique_ptr<Endpoint>& endpoint : endpoints_) HEDDLE_TRY(endpoint->progress());
  return {};
}

void Communicator::reset() {
  if (unfinished_ != 0) {
    for (Site& site : sites_) site.isUnfinished = false;
  }
  unfinished_ = exchangeCount_ = bytesReceived_ = 0;
}

}  // namespace heddle::runtime
