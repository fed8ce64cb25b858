#include "runtime/module/module.h"

#include "runtime/module/own_constants.h"
#include "runtime/module/verifier.h"

namespace heddle::runtime {
namespace {

Result<std::unique_ptr<Executable>> loadFirstThatRuns(Device& device, const ModuleFile& module) {
  if (module.executables.empty()) return nullptr;
  std::string reasons;
  for (const ExecutableImage& image : module.executables) {
    Result<std::unique_ptr<Executable>> loaded =
        image.driver == device.driver()
            ? device.load(image.target, image.code)
            : unsupported("its kernels are for {}, not {}", image.driver, device.driver());
    if (loaded.status().code() != StatusCode::kUnsupported) return loaded;
    reasons += fmt::format("{}{}", reasons.empty() ? "" : "; ", loaded.status().message());
  }
  return unsupported("the module cannot run here: {}", reasons);
}

}  // namespace

Result<std::shared_ptr<const Module>> Module::load(std::shared_ptr<Device> device,
                                                   MappedFile file) {
  HEDDLE_ASSIGN(ModuleFile contents, ModuleFile::read(std::move(file)));
  return load(std::move(device), std::move(contents));
}

Result<std::shared_ptr<const Module>> Module::load(std::shared_ptr<Device> device,
                                                   ModuleFile contents) {
  HEDDLE_ASSIGN(std::shared_ptr<Module> module, loadFrom(std::move(device), std::move(contents)));
  return module;
}

Result<std::shared_ptr<const Module>> Module::loadFor(std::shared_ptr<Device> device, uint32_t mesh,
                                                      int32_t position) const {
  HEDDLE_ASSIGN(std::shared_ptr<Module> module, loadFrom(std::move(device), file_));
  if (module->suitsEveryPosition_) return module;
  module->ownConstants_ = keepOwnConstants(module->file_, module->executable(), mesh, position);
  module->file_.constants = module->ownConstants_;
  HEDDLE_TRY(module->importConstants());
  // Only calls read constants on the host.
  if (program().calls.empty()) {
    module->file_.constants = {};
    module->ownConstants_ = std::vector<std::byte>();
  }
  return module;
}

Status Module::importConstants() {
  constantBytes_ = file_.constants.size();
  HEDDLE_ASSIGN(constants_, device_->import(file_.constants));
  return {};
}

Result<std::shared_ptr<Module>> Module::loadFrom(std::shared_ptr<Device> device, ModuleFile file) {
  auto module = std::make_shared<Module>();
  module->device_ = std::move(device);
  module->file_ = std::move(file);
  HEDDLE_ASSIGN(module->executable_, loadFirstThatRuns(module->device(), module->file_));
  for (const ExecutableImage& image : module->file_.executables) {
    module->file_.file.evict(image.code);
  }
  if (const Status status =
          verifyProgram(module->file_, module->executable(), module->device().driver());
      !status.ok()) {
    return failure(StatusCode::kDataLoss, "the module's program is invalid: {}", status.message());
  }
  module->suitsEveryPosition_ =
      module->device_->sharesHostMemory() || !hasConstantsOfSeveralDevices(module->program());
  if (module->suitsEveryPosition_) HEDDLE_TRY(module->importConstants());
  if (!module->device_->sharesHostMemory()) module->file_.file.evict(module->file_.constants);
  return module;
}

}  // namespace heddle::runtime
