// Minimizes a sum of costs that each depend on one or two discrete choices.
#pragma once

#include <vector>

#include "llvm/ADT/SmallVector.h"

namespace heddle::sharding {

/// Eliminates one variable after another, the one with the smallest table first. That is exact, and
/// linear in their number, on graphs as thin as neural networks are. Where a table would grow too
/// large, the variable's costs are minimized in groups, which gives a good answer rather than the
/// best. The usual cause is what every layer reads, such as a mask, so it then tries again with
/// those variables fixed.
class Solver {
 public:
  /// Adds a variable with a cost for each of its values, and gives its number.
  int addVariable(std::vector<double> costs);
  /// `costs` has a row for each value of `a`, and a column for each value of `b`.
  void addEdge(int a, int b, std::vector<double> costs);

  /// The value of each variable. Among equals, the lowest.
  std::vector<int> solve();

 private:
  /// Row-major costs over the values of some variables.
  struct Table {
    llvm::SmallVector<int, 4> scope;
    std::vector<double> costs;
  };
  struct Variable {
    std::vector<double> costs;
    llvm::SmallVector<int, 4> tables;
    bool eliminated = false;
  };

  int sizeOf(int variable) const { return static_cast<int>(variables_[variable].costs.size()); }
  void addTable(Table table);
  double lookUp(const Table& table) const;
  /// The entries of a table that joins those of a variable.
  double joinedSize(int variable) const;
  /// The problem that is left once the variables with many neighbours have these values.
  Solver withHubsAt(const std::vector<int>& values) const;
  double costOf(const std::vector<int>& values);
  std::vector<int> eliminateAll();
  void eliminate(int variable);
  void minimize(int variable, llvm::ArrayRef<int> tables, Table result, bool withOwnCosts);

  std::vector<Variable> variables_;
  std::vector<Table> tables_;
  std::vector<int> values_;
  bool isExact_ = true;
};

}  // namespace heddle::sharding
