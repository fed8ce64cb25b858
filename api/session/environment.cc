#include "api/session/environment.h"

#include <algorithm>
#include <random>

#include "api/session/job.h"
#include "core/base/text.h"
#include "runtime/plugins/plugin_set.h"

namespace heddle {
namespace {

/// The mesh that has the highest device id, among those of a module or the one in the options.
Result<Mesh> meshToRunOn(const loader::Model& model, const loader::Options& options) {
  const auto lastId = [](const Mesh& mesh) { return std::ranges::max(mesh.ids()); };
  const std::vector<Mesh>& compiled = model.meshes();
  if (compiled.empty()) {
    const Mesh mesh = options.mesh.value_or(Mesh());
    if (!model.isModule() || mesh.size() == 1) return mesh;
    return invalidArgument("{} was compiled for one device, not for the mesh {}", model.name(),
                           mesh.str());
  }
  const Mesh widest = std::ranges::max(compiled, {}, lastId);
  // The stages of a pipeline are meshes of their own.
  if (!options.mesh || std::ranges::count(compiled, *options.mesh) != 0 ||
      (compiled.size() > 1 && lastId(*options.mesh) == lastId(widest))) {
    return widest;
  }
  return invalidArgument("{} was compiled for the mesh {}, not for {}", model.name(),
                         joined(compiled, " and ", std::mem_fn(&Mesh::str)), options.mesh->str());
}

Status openDevice(Environment& self, loader::Model& model, int threads, bool willRun) {
  const loader::Options& options = self.options;
  HEDDLE_ASSIGN(const auto plugins, runtime::PluginSet::load(options.plugins));
  const std::string name = !willRun && options.wantsGpu() ? "cpu" : options.device;
  HEDDLE_ASSIGN(self.device, model.device(name, plugins->drivers()));
  HEDDLE_ASSIGN(self.world,
                runtime::World::create({.threads = options.threads.value_or(threads)}, plugins));
  return {};
}

Status joinMesh(Environment& self, loader::Model& model, int threads) {
  const loader::Options& options = self.options;
  HEDDLE_ASSIGN(const Mesh mesh, meshToRunOn(model, options));
  HEDDLE_ASSIGN(self.world, loader::openWorld(options, threads));
  runtime::World& world = *self.world;
  if (world.rankCount() > 1) {
    HEDDLE_TRY(world.expectSame("meshes", mesh.str()));
    HEDDLE_ASSIGN(const Digest hash, model.contentHash());
    HEDDLE_TRY(world.expectSame("models", "hash " + hash.hex()));
    HEDDLE_TRY(world.expectSame(
        "options",
        fmt::format(
            "shard={} micro-batches={} device-memory={} exact={:d} optimize={:d} precision={}",
            joined(options.shards, ";", std::identity()), options.microBatches,
            options.deviceMemory >> 20, options.exact, options.optimize,
            nameOf(options.precision))));
    std::random_device system;
    const uint64_t own = std::uniform_int_distribution<uint64_t>(1, INT64_MAX)(system);
    HEDDLE_ASSIGN(const std::vector<std::string> draws, world.allGather(std::to_string(own)));
    self.entropy = std::strtoull(draws.front().c_str(), nullptr, 10);
  }
  HEDDLE_ASSIGN(self.mesh, world.place(mesh));
  const Result<std::shared_ptr<runtime::Device>> device = world.deviceFor(*self.mesh);
  HEDDLE_TRY(world.agree(device.status()));
  self.device = *device;
  return {};
}

}  // namespace

Result<Environment> Environment::open(loader::Model& model, loader::Options options, int threads,
                                      bool willRun) {
  Environment self = {std::move(options)};
  const bool isOnMesh = willRun && (self.options.mesh || !model.meshes().empty());
  HEDDLE_TRY(isOnMesh ? joinMesh(self, model, threads) : openDevice(self, model, threads, willRun));
  if (const std::string& path = self.options.trace; !path.empty()) {
    const int32_t rank = self.world->rank();
    HEDDLE_ASSIGN(self.trace,
                  loader::Trace::create(rank == 0 ? path : fmt::format("{}.{}", path, rank)));
  }
  return self;
}

Status Environment::traced(std::string_view name, FunctionRef<Status()> work) const {
  if (!trace) return work();
  const int64_t start = nowNanos();
  const Status status = work();
  trace->add({"api", std::string(name), std::string(status.message()), start, nowNanos()});
  const Status written = trace->flush();
  return status.ok() ? written : status;
}

}  // namespace heddle
