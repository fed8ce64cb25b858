// Chooses between a static module for a function and a symbolic one that serves its whole form.
//
// The first function of a form is compiled as it is. One that comes with other sizes is generalized
// with it (core/flat/generalization.h), and so is each later one that no generalization covers.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "api/session/session.h"
#include "api/tensor/placement.h"
#include "core/flat/generalization.h"

namespace heddle::tensor::internal {

struct ModuleChoice {
  std::shared_ptr<Session> loaded;  ///< All that run a module share it, and so its temporaries.
  std::optional<flat::Generalization::Binding> binding;  ///< If the module is symbolic.
  bool wasLoaded = false;
};

class SymbolicCache {
 public:
  /// Keeps that many forms, and drops the oldest. It keeps no module alive.
  explicit SymbolicCache(size_t capacity) : capacity_(capacity) {}

  Result<ModuleChoice> moduleFor(std::string_view name, const flat::Function& function,
                                 const Mesh& mesh);
  void clear();

 private:
  /// What users can tell of a module, besides its results.
  struct Behaviour {
    static Behaviour of(const flat::Function& function, const Session& loaded);
    bool isAsGoodAs(const Behaviour& other) const;

    std::vector<heddle::Layout> outputLayouts;
    std::vector<Alias> updatesInPlace;
    size_t collectives = 0;
  };
  struct Symbolic {
    std::shared_ptr<const flat::Generalization> generalization;
    std::weak_ptr<Session> loaded;
    Behaviour behaviour;
  };
  struct Form {
    std::vector<flat::Parameters> examples;
    Behaviour wanted;                ///< That of the latest static module.
    std::vector<Symbolic> symbolic;  ///< The most special first.
    bool staysStatic = false;        ///< A generalization has been refused.
  };
  using Key = std::pair<int64_t, Digest>;  ///< With the mesh's number.

  /// Nothing if `function` needs a static module. May change `form`.
  static std::optional<ModuleChoice> symbolicModuleFor(std::string_view name,
                                                       const flat::Function& function,
                                                       const flat::Parameters& parameters,
                                                       const Mesh& mesh, Form& form);
  Form find(const Key& key);
  void store(const Key& key, Form form);

  const size_t capacity_;
  std::mutex mutex_;  ///< Is never held while compiling.
  std::map<Key, Form> forms_;
  std::deque<Key> ages_;
};

}  // namespace heddle::tensor::internal
