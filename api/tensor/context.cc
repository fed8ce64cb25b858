#include "api/tensor/context.h"

#include "api/session/job.h"
#include "api/tensor/internal/engine.h"

namespace heddle::tensor {

Result<Context> Context::create(ContextOptions options) {
  HEDDLE_ASSIGN(loader::Options resolved, loader::Options::resolve(options.settings));
  HEDDLE_ASSIGN(loader::Job job, loader::Job::open(resolved, /*threads=*/0));
  std::shared_ptr<loader::Trace> timeline;
  if (const std::string& path = resolved.trace; !path.empty()) {
    HEDDLE_ASSIGN(timeline, loader::Trace::create(
                                job.rank() == 0 ? path : fmt::format("{}.{}", path, job.rank())));
  }
  auto engine =
      std::make_shared<internal::Engine>(std::move(options), std::move(resolved), std::move(job));
  engine->scheduler().setTimeline(std::move(timeline));
  return Context(std::move(engine));
}

Context::~Context() {
  if (engine_) engine_->close();
}

Result<Mesh> Context::mesh(const std::vector<Axis>& axes, const MeshOptions& options) {
  heddle::Mesh::Description description{.name = options.name, .ids = options.devices};
  for (const Axis& axis : axes) description.axes.push_back({axis.name, axis.size});
  description.driver = options.driver.empty() ? engine_->defaultDriver() : options.driver;
  HEDDLE_ASSIGN(const heddle::Mesh core, heddle::Mesh::create(std::move(description)));
  return engine_->place(core);
}

Result<Mesh> Context::parseMesh(std::string_view text) {
  HEDDLE_ASSIGN(const heddle::Mesh core, heddle::Mesh::parse(text));
  const bool namesDriver = text.find_first_of("/|") != std::string_view::npos;
  return engine_->place(namesDriver ? core : core.withDriver(engine_->defaultDriver()));
}

Result<Mesh> Context::configuredMesh() { return engine_->configuredMesh(); }
int Context::processIndex() const { return engine_->processIndex(); }
int Context::processCount() const { return engine_->processCount(); }
Status Context::barrier() { return engine_->barrier(); }

Status Context::wait() {
  HEDDLE_TRY(engine_->deferrals().launchAll());
  return engine_->scheduler().waitForAll();
}

void Context::cancel() { engine_->scheduler().cancel(); }
void Context::clearCache() {
  engine_->forget({});
  engine_->symbolicCache().clear();
}

Result<Stats> Context::stats() {
  HEDDLE_TRY(engine_->deferrals().launchAll());
  HEDDLE_TRY(engine_->scheduler().exclusively([] { return Status(); }));
  return engine_->stats();
}

}  // namespace heddle::tensor
