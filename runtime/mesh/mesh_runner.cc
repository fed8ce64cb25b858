// Each lane resumes its devices in turn, and a device gives the thread back at a collective that is
// not ready. So one thread can run any mesh, and more threads only make it faster.
#include "runtime/mesh/mesh_runner.h"

#include <algorithm>
#include <map>

#include "core/base/hash.h"
#include "core/targets/gpu_target.h"
#include "runtime/cluster/backoff.h"
#include "runtime/cluster/device_threads.h"
#include "runtime/cluster/messenger.h"
#include "runtime/collectives/host_transport.h"
#include "runtime/collectives/nccl.h"

namespace heddle::runtime {
namespace {

constexpr size_t kNoLane = SIZE_MAX;

// In nanoseconds.
/// A run that costs less is over before a second thread is of use.
constexpr int64_t kMinCostForLanes = 10'000;
/// A lane takes over the devices of one whose thread has not turned up after this long.
constexpr int64_t kTakeOverAfter = 2'000'000;

uint64_t fingerprintOf(const Program& program) {
  Hasher hasher;
  const auto addAxes = [&](const std::vector<int>& axes) {
    hasher.addField(textOf(std::as_bytes(std::span(axes))));
  };
  for (const Mesh& mesh : program.meshes) hasher.addField(mesh.str());
  for (const CollectiveSite& site : program.collectives) {
    addAxes({static_cast<int>(site.fromMesh), static_cast<int>(site.toMesh),
             static_cast<int>(site.reduction), static_cast<int>(site.type)});
    std::ranges::for_each(site.fromAxes, addAxes);
    std::ranges::for_each(site.toAxes, addAxes);
    addAxes(site.reducedAxes);
    hasher.addField(std::to_string(site.bytes));
  }
  return hasher.digest().low;
}

}  // namespace

Result<std::unique_ptr<MeshRunner>> MeshRunner::create(std::shared_ptr<World> world,
                                                       std::shared_ptr<const Module> module,
                                                       const CallResolver& resolver) {
  auto self = std::make_unique<MeshRunner>();
  self->world_ = std::move(world);
  self->module_ = std::move(module);
  const Program& program = self->module_->program();
  if (program.meshes.size() > 1) {
    // The first mesh that a world sees may decide how many devices it has.
    const auto lastId = [](const Mesh& mesh) { return std::ranges::max(mesh.ids()); };
    HEDDLE_TRY(self->world_->place(std::ranges::max(program.meshes, {}, lastId)).status());
  }
  for (const Mesh& mesh : program.meshes) {
    HEDDLE_ASSIGN(self->meshes_.emplace_back(), self->world_->place(mesh));
    for (const int32_t id : mesh.ids()) self->partners_.push_back(self->world_->rankOf(id));
  }
  if (program.meshes.empty()) self->meshes_.emplace_back();
  std::vector<int32_t>& partners = self->partners_;
  std::ranges::sort(partners);
  partners.erase(std::unique(partners.begin(), partners.end()), partners.end());
  if (std::erase(partners, self->world_->rank()) == 0) partners.clear();
  self->fingerprint_ = fingerprintOf(program);
  self->costs_.resize(program.functions.size());
  HEDDLE_TRY(self->connect(resolver));
  return self;
}

Status MeshRunner::openTransports() {
  const std::vector<CollectiveSite>& sites = module_->program().collectives;
  if (sites.empty()) return {};
  Transport* host = transports_.emplace_back(openHostTransport(*world_, meshes_, sites)).get();
  transportOfSite_.assign(sites.size(), host);
  Transport* nccl = nullptr;
  for (size_t i = 0; i < sites.size(); ++i) {
    const Mesh& mesh = meshes_[sites[i].fromMesh];
    if (mesh.driver() != kCudaDriver || mesh.size() == 1 || mesh.isRemote() ||
        !ncclCarries(sites[i]))
      continue;
    if (nccl == nullptr) {
      HEDDLE_ASSIGN(auto opened, openNcclTransport(*world_, meshes_, sites));
      nccl = transports_.emplace_back(std::move(opened)).get();
    }
    transportOfSite_[i] = nccl;
  }
  return {};
}

Status MeshRunner::connect(const CallResolver& resolver) {
  for (uint32_t mesh = 0; mesh < meshes_.size(); ++mesh) {
    size_t local = 0;
    for (const int32_t position : meshes_[mesh].localPositions()) {
      devices_.push_back({mesh, position, local++});
    }
  }
  claims_ = std::vector<Claim>(devices_.size());
  threads_ = world_->threadsFor(devices_.size());
  usesLanes_ = threads_->laneCount() > 1;
  HEDDLE_TRY(openTransports());

  const std::vector<Mesh>& compiled = module_->program().meshes;
  std::map<Device*, std::shared_ptr<const Module>> modules = {{&module_->device(), module_}};
  for (size_t i = 0; i < devices_.size(); ++i) {
    LocalDevice& device = devices_[i];
    const Mesh& mesh = meshes_[device.mesh];
    std::shared_ptr<const Module> module = module_;
    if (!compiled.empty()) {
      if (!compiled[device.mesh].localIndexOf(device.position)) {
        return invalidArgument("the module does not hold the constants of {}",
                               mesh.describeDevice(device.position));
      }
      HEDDLE_ASSIGN(const std::shared_ptr<Device> hardware,
                    world_->device(mesh.driver(), mesh.ids()[device.position]));
      std::shared_ptr<const Module>& loaded = modules[hardware.get()];
      if (!loaded || !loaded->suitsEveryPosition()) {
        HEDDLE_ASSIGN(loaded, module_->loadFor(hardware, device.mesh, device.position));
      }
      module = loaded;
    }
    // One thread keeps any number of accelerators busy.
    usesLanes_ = usesLanes_ && module->device().sharesHostMemory();
    const DeviceAssignment assignment = {device.mesh, device.position, transportOfSite_,
                                         &world_->messenger().cancelled()};
    HEDDLE_ASSIGN(
        device.vm,
        Vm::create({threads_, &threads_->poolOf(i)}, module,
                   devices_.size() > 1 ? calls_.resolverFor(module->program(), resolver) : resolver,
                   assignment));
  }
  return {};
}

std::span<const MeshRunner::LocalDevice> MeshRunner::devicesOn(const Mesh& mesh) const {
  const auto index = static_cast<uint32_t>(std::ranges::find(meshes_, mesh) - meshes_.begin());
  return std::ranges::equal_range(devices_, index, {}, &LocalDevice::mesh);
}

Status MeshRunner::resize(size_t entry, std::span<const Shape> shapes) {
  costs_[entry] = INT64_MAX;
  calls_.rewind();
  for (const LocalDevice& device : devices_) HEDDLE_TRY(device.vm->resize(entry, shapes));
  return {};
}

Status MeshRunner::run(size_t index) {
  calls_.rewind();
  for (size_t i = 0; i < devices_.size(); ++i) {
    if (const Status begun = devices_[i].vm->begin(index); !begun.ok()) fail(begun, &devices_[i]);
    claims_[i].lane.store(kNoLane, std::memory_order_relaxed);
    claims_[i].isDone = false;
  }
  unfinished_.store(devices_.size(), std::memory_order_relaxed);
  if (failure_.ok() && usesLanes_ && costs_[index] >= kMinCostForLanes) {
    threads_->run([this](size_t begin, size_t end) { runLane(begin, end); });
  } else if (failure_.ok()) {
    runLane(0, threads_->laneCount());
  }

  const Status ran = failure_;
  if (!ran.ok()) {
    for (const std::unique_ptr<Transport>& transport : transports_) transport->abandon();
  }
  int64_t cost = 0;
  for (const LocalDevice& device : devices_) {
    const Status ended = device.vm->end(ran);
    if (ran.ok() && !ended.ok()) fail(ended, &device);
    cost += device.vm->cost();
  }
  if (failure_.ok()) costs_[index] = cost;
  return std::exchange(failure_, {});
}

/// Gives how many devices of lanes [begin, end) became this lane's.
size_t MeshRunner::claim(size_t lane, size_t begin, size_t end) {
  size_t claimed = 0;
  for (size_t i = 0; i < claims_.size(); ++i) {
    size_t owner = kNoLane;
    const size_t home = threads_->laneOf(i);
    if (begin <= home && home < end && claims_[i].lane.load() == kNoLane &&
        claims_[i].lane.compare_exchange_strong(owner, lane)) {
      ++claimed;
    }
  }
  return claimed;
}

/// Also runs the devices of the lanes after it, up to `end`.
void MeshRunner::runLane(size_t lane, size_t end) {
  using Progress = Vm::Progress;
  Messenger& messenger = world_->messenger();
  // The caller stays to the end, since it may be the only thread that can use the network.
  const bool stays = lane == 0 && !partners_.empty();
  size_t left = claim(lane, lane, end);
  Backoff backoff;
  uint64_t heard = messenger.completions();
  while (left != 0 || (stays && unfinished_.load() != 0)) {
    bool hasMoved = false;
    for (size_t i = 0; i < claims_.size() && !messenger.cancelled().load(std::memory_order_relaxed);
         ++i) {
      Claim& held = claims_[i];
      if (held.lane.load(std::memory_order_relaxed) != lane || held.isDone) continue;
      const Result<Progress> progress = devices_[i].vm->resume();
      if (!progress.ok()) {
        fail(progress.status(), &devices_[i]);
        break;
      }
      hasMoved = hasMoved || *progress != Progress::kStuck;
      if (*progress != Progress::kDone) continue;
      held.isDone = true;
      --left;
      unfinished_.fetch_sub(1);
    }
    if (hasMoved) {
      backoff.reset();
      continue;
    }
    if (const Status progressed = messenger.progress(); !progressed.ok()) {
      fail(progressed);
      break;
    }
    const int64_t waited = backoff.wait();
    if (waited > kTakeOverAfter) left += claim(lane, 0, threads_->laneCount());
    if (const uint64_t now = messenger.completions(); std::exchange(heard, now) != now)
      backoff.reset();
    if (waited <= messenger.timeoutNanos()) continue;
    // This lane may be waiting for a device of its own process that is merely busy.
    const auto isBusy = [](const LocalDevice& device) { return device.vm->isComputing(); };
    if (std::ranges::any_of(devices_, isBusy)) {
      backoff.reset();
    } else {
      fail(messenger.timeOut());
    }
  }
}

void MeshRunner::fail(const Status& status, const LocalDevice* device) {
  const std::lock_guard lock(failureMutex_);
  if (failure_.ok() || failure_.code() == StatusCode::kCancelled) {
    const bool isNamed = device != nullptr && status.code() != StatusCode::kCancelled &&
                         !module_->program().meshes.empty();
    failure_ =
        isNamed ? status.within(meshes_[device->mesh].describeDevice(device->position)) : status;
  }
  world_->cancel();
}

}  // namespace heddle::runtime
