// A borrowed callable: two words, and no allocation.
#pragma once

#include <type_traits>
#include <utility>

namespace heddle {

template <typename Signature>
class FunctionRef;

/// Valid only while the callable that it was made from lives, so use it for parameters.
template <typename R, typename... Args>
class FunctionRef<R(Args...)> {
 public:
  template <typename F>
    requires(!std::is_same_v<F, FunctionRef> && std::is_invocable_r_v<R, const F&, Args...>)
  FunctionRef(const F& callable)
      : callable_(static_cast<const void*>(&callable)),
        call_([](const void* erased, Args... args) -> R {
          return (*static_cast<const F*>(erased))(std::forward<Args>(args)...);
        }) {}

  R operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  R (*call_)(const void*, Args...);
};

}  // namespace heddle
