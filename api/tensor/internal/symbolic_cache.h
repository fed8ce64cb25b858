// Chooses between a static module for a function and a symbolic one that serves its whole form.
//
// The first function of a form is compiled as it is. One that comes with other sizes is generalized
// with it (core/flat/generalization.h), and so is each later one that no generalization covers.
//
// Ranks must run the same code. They meet the functions that communicate in one order, but each may
// forget a module and ask again. So on a mesh that spans ranks, a choice is kept for good.
#pragma once

#include <atomic>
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
  /// With a symbolic module: the calls that are left until a static one has been repaid.
  std::shared_ptr<std::atomic<int64_t>> callsUntilStatic;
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
    static Behaviour of(const flat::Function& function, const Session& loaded, const Mesh& mesh);
    bool isAsGoodAs(const Behaviour& other) const;

    std::vector<heddle::Layout> outputLayouts;
    std::vector<Alias> updatesInPlace;
    size_t collectives = 0;
    bool meetsRanks = false;
    /// Ranks may run it in any order, and so choose differently, and yet must get the same bits.
    bool repeatsSums = false;
  };
  struct Symbolic {
    std::shared_ptr<const flat::Generalization> generalization;
    std::weak_ptr<Session> loaded;
    Behaviour behaviour;
  };
  struct Verdict {
    std::optional<size_t> symbolic;  ///< Among its form's.
    std::shared_ptr<std::atomic<int64_t>> callsUntilStatic;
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
                                                       const Mesh& mesh, Form& form,
                                                       Verdict& verdict);
  static std::shared_ptr<Session> load(std::string_view name, const flat::Function& function,
                                       const Mesh& mesh, Symbolic& symbolic);
  Form find(const Key& key);
  void store(const Key& key, Form form, bool isKept);
  std::optional<Verdict> verdictOn(uint64_t function);

  const size_t capacity_;
  std::mutex mutex_;  ///< Is never held while compiling.
  std::map<Key, Form> forms_;
  std::deque<Key> ages_;                  ///< Of the forms that may be dropped.
  std::map<uint64_t, Verdict> verdicts_;  ///< On meshes that span ranks, by function.
};

}  // namespace heddle::tensor::internal
