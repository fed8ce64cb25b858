// One symbolic function for many static ones that differ only in sizes and literals.
//
// It is found from examples, by anti-unification, so programs are written and traced with plain
// integers. Guesses about how sizes relate cannot make it wrong: it stands for a static function
// only if putting that one's sizes in gives back exactly that function.
#pragma once

#include <span>

#include "core/base/hash.h"
#include "core/flat/function.h"

namespace heddle::flat {

/// What may differ between functions of one form, in the order of their nodes.
struct Parameters {
  Integers sizes;                     ///< Each node's own, and then the extents of its values.
  std::vector<std::string> literals;  ///< Numbers, constants' elements, and checks' messages.
};

/// A static function, taken apart.
struct Instantiation {
  static Instantiation of(const Function& function);

  /// A hash of all but the parameters, and of which extents are 0 and which 1, since those decide
  /// what is empty and what is broadcast.
  Digest form;
  Parameters parameters;
};

class Generalization {
 public:
  /// `examples` belong to functions of the form of `model`, whose layouts are on `mesh`. Sizes that
  /// differ among them become symbolic, and numbers that do become further arguments.
  static Result<Generalization> of(const Function& model, std::span<const Parameters> examples,
                                   const Mesh& mesh);

  const Function& function() const { return function_; }

  /// What makes function() behave as one static function.
  struct Binding {
    struct Argument {
      Type type;
      std::string elements;
    };
    /// They follow the static function's own, and are replicated.
    std::vector<Argument> arguments;
    /// Each stand-in for the message of a check, with that message.
    std::vector<std::pair<std::string, std::string>> messages;

    /// A failure of function(), as the static one would have it.
    Status reworded(const Status& failure) const;
  };

  /// For a function of this form. Nothing if it is no special case of function().
  std::optional<Binding> bind(const Parameters& parameters) const;

 private:
  friend class Generalizer;

  /// The same in all examples, or else the same as the literal at an earlier position or its own.
  using Literal = std::variant<std::string, size_t>;
  /// It holds a literal, or else it is empty and only carries a symbol.
  struct Argument {
    SymbolicType type;
    std::optional<size_t> literal;
  };

  Function function_;
  Sizes sizes_;                  ///< What each of Parameters::sizes must be.
  std::vector<size_t> symbols_;  ///< For each, a position in `sizes_` where it stands alone.
  std::vector<Literal> literals_;
  std::vector<Argument> arguments_;
  std::vector<size_t> messages_;  ///< The positions of the literals that have stand-ins.
};

}  // namespace heddle::flat
