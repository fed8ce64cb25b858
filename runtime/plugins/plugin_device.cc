#include <algorithm>
#include <utility>

#include "runtime/plugins/adapters.h"

namespace heddle::runtime {
namespace {

/// Owns something that the plug-in made, and keeps alive what it was made from.
using Handle = std::shared_ptr<void>;

Handle own(void* object, void (*destroy)(void*), PluginLease parent) {
  return {object, [destroy, parent = std::move(parent)](void* self) { destroy(self); }};
}

Status check(const HeddleDriver& driver, HeddleError error,
             StatusCode code = StatusCode::kUnavailable) {
  if (error == nullptr) return {};
  return failure(code, "driver '{}': {}", driver.name, error);
}

class PluginExecutable final : public Executable {
 public:
  PluginExecutable(const HeddleDriver& driver, Handle handle, uint32_t kernelCount)
      : driver_(driver), handle_(std::move(handle)), kernelCount_(kernelCount) {}

  void* handle() const { return handle_.get(); }
  uint32_t kernelCount() const override { return kernelCount_; }

  Arity arity(uint32_t kernel) const override {
    Arity arity{};
    driver_.describe_kernel(handle(), kernel, &arity.bindings, &arity.sizes);
    return arity;
  }

 private:
  const HeddleDriver& driver_;
  Handle handle_;
  uint32_t kernelCount_;
};

class PluginQueue final : public Queue {
 public:
  PluginQueue(const HeddleDriver& driver, Handle handle)
      : driver_(driver), handle_(std::move(handle)) {}

  Status dispatch(const Dispatch& dispatch) override {
    if (dispatch.units <= 0) return {};
    const HeddleDispatch launch = {
        sizeof(HeddleDispatch), static_cast<const PluginExecutable*>(dispatch.executable)->handle(),
        dispatch.kernel,        dispatch.bindings,
        dispatch.sizes,         dispatch.units,
        dispatch.cost};
    return check(driver_, driver_.dispatch(handle_.get(), &launch));
  }

  Status copy(void* to, const void* from, size_t bytes) override {
    if (to == from || bytes == 0) return {};
    return check(driver_, driver_.copy(handle_.get(), to, from, bytes));
  }

  Status zero(void* to, size_t bytes) override {
    return bytes == 0 ? Status() : check(driver_, driver_.zero(handle_.get(), to, bytes));
  }

  /// Plug-ins have no events, so recording one finishes the queue.
  Result<std::unique_ptr<Event>> record() override {
    HEDDLE_TRY(finish());
    return std::make_unique<ReachedEvent>();
  }

  Status waitFor(Event& event) override { return event.wait(); }
  Status finish() override { return check(driver_, driver_.finish(handle_.get())); }

 private:
  const HeddleDriver& driver_;
  Handle handle_;
};

class PluginDevice final : public Device {
 public:
  PluginDevice(const HeddleDriver& driver, Handle handle)
      : driver_(driver), handle_(std::move(handle)) {}

  std::string_view driver() const override { return driver_.executable_kind; }

  Result<Buffer> allocate(size_t bytes) override {
    void* memory = nullptr;
    HEDDLE_TRY(
        check(driver_, driver_.allocate(handle_.get(), std::max<size_t>(bytes, 1), &memory)));
    return Buffer(static_cast<std::byte*>(memory),
                  [release = driver_.release, device = handle_](std::byte* self) {
                    release(device.get(), self);
                  });
  }

  Result<Buffer> import(Bytes bytes) override {
    HEDDLE_ASSIGN(Buffer buffer, allocate(bytes.size()));
    std::ranges::copy(bytes, buffer.get());
    return buffer;
  }

  Result<std::unique_ptr<Executable>> load(std::string_view target, Bytes code) override {
    void* executable = nullptr;
    uint32_t kernelCount = 0;
    HEDDLE_TRY(check(driver_,
                     driver_.load(handle_.get(), std::string(target).c_str(), code.data(),
                                  code.size(), &executable, &kernelCount),
                     StatusCode::kUnsupported));
    return std::make_unique<PluginExecutable>(driver_, own(executable, driver_.unload, handle_),
                                              kernelCount);
  }

  Result<std::unique_ptr<Queue>> createQueue(ThreadPool&) override {
    void* queue = nullptr;
    HEDDLE_TRY(check(driver_, driver_.create_queue(handle_.get(), &queue)));
    return std::make_unique<PluginQueue>(driver_, own(queue, driver_.destroy_queue, handle_));
  }

 private:
  const HeddleDriver& driver_;
  Handle handle_;
};

}  // namespace

Result<std::shared_ptr<Device>> openPluginDevice(PluginLease lease, const HeddleDriver& driver) {
  void* device = nullptr;
  HEDDLE_TRY(check(driver, driver.open(driver.data, &device)));
  return std::make_shared<PluginDevice>(driver, own(device, driver.close, std::move(lease)));
}

}  // namespace heddle::runtime
