#include "compiler/sharding/solver.h"

#include <cmath>
#include <queue>

#include "llvm/ADT/SetVector.h"

namespace heddle::sharding {
namespace {

constexpr double kMaxEntries = 4096;
/// A variable in more tables than this waits until its neighbours have gone.
constexpr size_t kMaxTablesExamined = 32;
constexpr size_t kLeastTablesOfHub = 10;

}  // namespace

int Solver::addVariable(std::vector<double> costs) {
  variables_.push_back({std::move(costs)});
  values_.push_back(0);
  return static_cast<int>(variables_.size()) - 1;
}

void Solver::addEdge(int a, int b, std::vector<double> costs) {
  if (a != b) return addTable({{a, b}, std::move(costs)});
  for (int value = 0; value < sizeOf(a); ++value)
    variables_[a].costs[value] += costs[value * sizeOf(a) + value];
}

void Solver::addTable(Table table) {
  llvm::erase_if(table.scope, [&](int variable) { return sizeOf(variable) == 1; });
  if (table.scope.size() == 1) {
    for (auto [own, added] : llvm::zip_equal(variables_[table.scope[0]].costs, table.costs))
      own += added;
  } else if (!table.scope.empty()) {
    for (const int variable : table.scope)
      variables_[variable].tables.push_back(static_cast<int>(tables_.size()));
    tables_.push_back(std::move(table));
  }
}

double Solver::lookUp(const Table& table) const {
  size_t index = 0;
  for (const int variable : table.scope) index = index * sizeOf(variable) + values_[variable];
  return table.costs[index];
}

double Solver::joinedSize(int variable) const {
  const auto& tables = variables_[variable].tables;
  if (tables.size() > kMaxTablesExamined) return kMaxEntries * kMaxEntries * tables.size();
  llvm::SmallSetVector<int, 8> neighbours;
  for (const int table : tables) neighbours.insert_range(tables_[table].scope);
  double entries = 1;
  for (const int neighbour : neighbours) entries *= neighbour == variable ? 1 : sizeOf(neighbour);
  return entries;
}

void Solver::minimize(int variable, llvm::ArrayRef<int> tables, Table result, bool withOwnCosts) {
  for (const int other : result.scope) values_[other] = 0;
  for (bool more = true; more;) {
    double least = INFINITY;
    for (int& value = values_[variable] = 0; value < sizeOf(variable); ++value) {
      double sum = withOwnCosts ? variables_[variable].costs[value] : 0;
      for (const int table : tables) sum += lookUp(tables_[table]);
      least = std::min(least, sum);
    }
    result.costs.push_back(least);
    more = llvm::any_of(llvm::reverse(result.scope), [&](int other) {
      values_[other] = (values_[other] + 1) % sizeOf(other);
      return values_[other] != 0;
    });
  }
  // Keeping totals small keeps their differences exact.
  const double floor = *llvm::min_element(result.costs);
  for (double& cost : result.costs) cost -= floor;
  addTable(std::move(result));
}

void Solver::eliminate(int variable) {
  struct Group {
    llvm::SmallVector<int, 4> scope;
    llvm::SmallVector<int, 4> tables;
  };
  std::vector<Group> groups;
  variables_[variable].eliminated = true;
  for (const int table : variables_[variable].tables) {
    llvm::SmallVector<int, 4> others(tables_[table].scope);
    llvm::erase(others, variable);
    for (const int other : others) llvm::erase(variables_[other].tables, table);
    const auto isNew = [](const Group& group, int other) {
      return !llvm::is_contained(group.scope, other);
    };
    auto group = llvm::find_if(groups, [&](const Group& candidate) {
      double entries = 1;
      for (const int other : candidate.scope) entries *= sizeOf(other);
      for (const int other : others) entries *= isNew(candidate, other) ? sizeOf(other) : 1;
      return entries <= kMaxEntries;
    });
    if (group == groups.end()) group = groups.emplace(groups.end());
    group->tables.push_back(table);
    for (const int other : others) {
      if (isNew(*group, other)) group->scope.push_back(other);
    }
  }
  isExact_ &= groups.size() <= 1;
  for (const Group& group : groups)
    minimize(variable, group.tables, {group.scope}, &group == groups.data());
}

Solver Solver::withHubsAt(const std::vector<int>& values) const {
  Solver rest;
  for (const Variable& variable : variables_)
    rest.addVariable(variable.tables.size() < kLeastTablesOfHub ? variable.costs
                                                                : std::vector{0.0});
  for (const Table& table : tables_) {
    const int a = table.scope[0];
    const int b = table.scope[1];
    const auto valueOf = [&](int variable, int i) {
      return rest.sizeOf(variable) == 1 ? values[variable] : i;
    };
    std::vector<double> costs;
    for (int i = 0; i < rest.sizeOf(a); ++i) {
      for (int j = 0; j < rest.sizeOf(b); ++j)
        costs.push_back(table.costs[valueOf(a, i) * sizeOf(b) + valueOf(b, j)]);
    }
    rest.addEdge(a, b, std::move(costs));
  }
  return rest;
}

double Solver::costOf(const std::vector<int>& values) {
  values_ = values;
  double total = 0;
  for (auto [variable, value] : llvm::zip_equal(variables_, values)) total += variable.costs[value];
  for (const Table& table : tables_) total += lookUp(table);
  return total;
}

std::vector<int> Solver::solve() {
  Solver whole = *this;
  std::vector<int> best = whole.eliminateAll();
  if (whole.isExact_) return best;
  for (const std::vector<int>& hubs : {std::vector<int>(best.size()), best}) {
    Solver rest = withHubsAt(hubs);
    std::vector<int> values = rest.eliminateAll();
    for (int variable = 0; variable < std::ssize(values); ++variable) {
      if (rest.sizeOf(variable) == 1) values[variable] = hubs[variable];
    }
    if (costOf(values) < costOf(best)) best = std::move(values);
  }
  return best;
}

std::vector<int> Solver::eliminateAll() {
  using Entry = std::pair<double, int>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  for (int variable = 0; variable < std::ssize(variables_); ++variable)
    queue.emplace(joinedSize(variable), variable);
  std::vector<int> order;
  while (!queue.empty()) {
    const auto [priority, variable] = queue.top();
    queue.pop();
    if (variables_[variable].eliminated || priority != joinedSize(variable)) continue;
    eliminate(variable);
    order.push_back(variable);
    for (const int table : variables_[variable].tables) {
      for (const int other : tables_[table].scope) {
        if (other != variable) queue.emplace(joinedSize(other), other);
      }
    }
  }

  // The tables that a variable had when it went involve only those that went after it.
  for (const int variable : llvm::reverse(order)) {
    std::vector<double> totals = variables_[variable].costs;
    for (int& value = values_[variable] = 0; value < sizeOf(variable); ++value) {
      for (const int table : variables_[variable].tables) totals[value] += lookUp(tables_[table]);
    }
    values_[variable] = static_cast<int>(llvm::min_element(totals) - totals.begin());
  }
  return values_;
}

}  // namespace heddle::sharding
