// Takes the place of compiler/sharding/solver.cc, and draws each choice. RANDOM_PLAN_SEED seeds it.

#include <bit>
#include <cstdlib>
#include <random>

#include "compiler/sharding/solver.h"

namespace heddle::sharding {

int Solver::addVariable(std::vector<double> costs) {
  variables_.push_back({.costs = std::move(costs)});
  return static_cast<int>(variables_.size() - 1);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static,performance-unnecessary-value-param)
void Solver::addEdge(int, int, std::vector<double>) {}

std::vector<int> Solver::solve() {
  const char* seed = std::getenv("RANDOM_PLAN_SEED");
  std::mt19937_64 random(seed != nullptr ? std::strtoull(seed, nullptr, 10) : 0);
  // Every rank must draw the same plan, but each axis another one.
  for (const Variable& variable : variables_) {
    for (const double cost : variable.costs) random.seed(random() ^ std::bit_cast<uint64_t>(cost));
  }
  for (const Variable& variable : variables_)
    values_.push_back(static_cast<int>(random() % variable.costs.size()));
  return values_;
}

}  // namespace heddle::sharding
