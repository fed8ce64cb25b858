// The memory plan removes copies and shares memory. Random programs of branches, loops and
// variables must still give what evaluating them by value does.
#include <random>

#include "tests/emit/fixture.h"

namespace heddle {
namespace {

/// Writes a program's text, together with a closure that has its meaning.
class RandomProgram {
 public:
  explicit RandomProgram(int seed) : random_(seed) {
    // With a size that is symbolic but always 1, temporaries take the growable buffers.
    size_ = seed % 2 == 0 ? "1" : "s0";
    type_ = "T(" + size_ + ")";
    text = fmt::format(
        "graph.variable @v0 : T(1)\ngraph.variable @v1 : T(1)\n"
        "func.func @main(%v0: {0}, %v1: {0}, %trips: T(1)) -> ({1}) {{\n"
        "%step = graph.constant dense<-1> : T(1)\n",
        type_, types());
    Ids visible = {fresh(), fresh()};
    body_ = block(visible, 0);
    results_ = pick(visible);
    text += fmt::format("return {} : {} }}", names(results_), types());
  }

  std::vector<Ints> evaluate(int32_t a, int32_t b, int trips) {
    values_[0] = a;
    values_[1] = b;
    trips_ = trips;
    body_();
    std::vector<Ints> outputs;
    for (int id : results_) outputs.push_back({static_cast<int32_t>(values_[id])});
    return outputs;
  }

  std::string text;

 private:
  using Ids = std::vector<int>;
  using Action = std::function<void()>;

  int fresh() {
    values_.push_back(0);
    return static_cast<int>(values_.size()) - 1;
  }
  Ids freshThree(Ids& visible) {
    Ids ids = {fresh(), fresh(), fresh()};
    visible.insert(visible.end(), ids.begin(), ids.end());
    return ids;
  }
  int pickOne(const Ids& visible) {
    const size_t among = random_() % 3 == 0 ? visible.size() : std::min<size_t>(4, visible.size());
    return visible[visible.size() - 1 - random_() % among];
  }
  Ids pick(const Ids& visible) { return {pickOne(visible), pickOne(visible), pickOne(visible)}; }
  static std::string names(const Ids& ids) {
    return fmt::format("%v{}, %v{}, %v{}", ids[0], ids[1], ids[2]);
  }
  std::string types() const { return fmt::format("{0}, {0}, {0}", type_); }

  void pass(const Ids& from, const Ids& to) {
    const std::array passed = {values_[from[0]], values_[from[1]], values_[from[2]]};
    for (size_t i = 0; i < passed.size(); ++i) values_[to[i]] = passed[i];
  }

  Action block(Ids& visible, int depth) {
    std::vector<Action> actions(random_() % (depth == 0 ? 9 : 6));
    for (Action& action : actions) {
      const unsigned kind = random_() % (depth < 2 ? 8 : 6);
      action = kind < 4    ? combine(visible, /*inPlace=*/kind < 2)
               : kind == 4 ? readVariable(visible)
               : kind == 5 ? writeVariable(visible)
               : kind == 6 ? branch(visible, depth + 1)
                           : loop(visible, depth + 1);
    }
    return [actions] {
      for (const Action& action : actions) action();
    };
  }

  Action combine(Ids& visible, bool inPlace) {
    const Ids operands = pick(visible);
    const int id = visible.emplace_back(fresh());
    text += fmt::format("%v{} = {}(%v{}, %v{}; {})\n", id, inPlace ? "update" : "mix", operands[0],
                        operands[1], size_);
    return [=, this] {
      values_[id] =
          (inPlace ? 5 : 1) * values_[operands[0]] + (inPlace ? 1 : 3) * values_[operands[1]];
    };
  }

  Action readVariable(Ids& visible) {
    const size_t which = random_() % variables_.size();
    const int id = visible.emplace_back(fresh());
    text += fmt::format(
        "%r{0} = graph.read @v{1} : T(1)\n%v{0} = graph.reshape %r{0} : (T(1)) -> {2}\n", id, which,
        type_);
    return [=, this] { values_[id] = variables_[which]; };
  }

  Action writeVariable(const Ids& visible) {
    const size_t which = random_() % variables_.size();
    const int id = pickOne(visible);
    text += fmt::format(
        "%w{0} = graph.reshape %v{1} : ({2}) -> T(1)\ngraph.write @v{3}, %w{0} : T(1)\n", fresh(),
        id, type_, which);
    return [=, this] { variables_[which] = values_[id]; };
  }

  Action branch(Ids& visible, int depth) {
    const int condition = pickOne(visible);
    const Ids outer = visible;
    const Ids results = freshThree(visible);
    text += fmt::format("%c{0} = test(%v{1}; {2})\n{3} = scf.if %c{0} -> ({4}) {{\n", results[0],
                        condition, size_, names(results), types());
    std::array<Action, 2> bodies;
    std::array<Ids, 2> yielded;
    for (int side : {0, 1}) {
      Ids inner = outer;
      bodies[side] = block(inner, depth);
      yielded[side] = pick(inner);
      text += fmt::format("scf.yield {} : {} }} {}\n", names(yielded[side]), types(),
                          side == 0 ? "else {" : "");
    }
    return [=, this] {
      const int side = static_cast<int32_t>(values_[condition]) > 0 ? 0 : 1;
      bodies[side]();
      pass(yielded[side], results);
    };
  }

  Action loop(Ids& visible, int depth) {
    const Ids inits = pick(visible);
    Ids inBefore = visible;
    Ids inAfter = visible;
    const Ids carried = freshThree(inBefore);
    const Ids forwarded = freshThree(inAfter);
    const Ids results = freshThree(visible);
    const int id = results[0];
    text += fmt::format(
        "%e{0}, {1} = scf.while (%i{0} = %trips, %v{2} = %v{3}, %v{4} = %v{5}, %v{6} = %v{7}) : "
        "(T(1), {8}) -> (T(1), {8}) {{\n",
        id, names(results), carried[0], inits[0], carried[1], inits[1], carried[2], inits[2],
        types());
    const Action before = block(inBefore, depth);
    const Ids passed = random_() % 2 == 0 ? carried : pick(inBefore);
    text += fmt::format(
        "%c{0} = test(%i{0}; 1)\nscf.condition(%c{0}) %i{0}, {1} : T(1), {2} }} do {{\n"
        "^bb0(%j{0}: T(1), %v{4}: {3}, %v{5}: {3}, %v{6}: {3}):\n",
        id, names(passed), types(), type_, forwarded[0], forwarded[1], forwarded[2]);
    const Action after = block(inAfter, depth);
    const Ids yielded = pick(inAfter);
    text += fmt::format("%k{0} = mix(%j{0}, %step; 1)\nscf.yield %k{0}, {1} : T(1), {2} }}\n", id,
                        names(yielded), types());
    return [=, this] {
      pass(inits, carried);
      before();
      for (int trip = 0; trip < trips_; ++trip) {
        pass(passed, forwarded);
        after();
        pass(yielded, carried);
        before();
      }
      pass(passed, results);
    };
  }

  std::mt19937 random_;
  std::string size_;
  std::string type_;
  Action body_;
  Ids results_;
  std::vector<uint32_t> values_;
  std::array<uint32_t, 2> variables_ = {};
  int trips_ = 0;
};

TEST_F(EmitTest, RandomProgramsKeepValueSemantics) {
  // Each --gtest_repeat tries new programs.
  static int seed = 0;
  for (const int end = seed + 400; seed < end; ++seed) {
    RandomProgram program(seed);
    SCOPED_TRACE(program.text);
    ASSERT_OK(load(program.text));
    std::mt19937 random(seed);
    for (int trips : {2, 0, 3, 1}) {
      const auto a = static_cast<int32_t>(random());
      const auto b = static_cast<int32_t>(random());
      ASSERT_ASSIGN(const std::vector<Ints> actual, run({{a}, {b}, {3 * trips}}));
      ASSERT_EQ(actual, program.evaluate(a, b, trips)) << "seed " << seed;
    }
    // Once more, with each output that the module allows in its input's memory.
    std::vector<Ints> memory = {{7}, {-9}, {6}};
    for (const Alias& alias : variant().aliases) {
      const auto bytes = std::as_writable_bytes(std::span(memory[alias.input]));
      instance_->bindInput(0, alias.input, bytes);
      instance_->bindOutput(0, alias.output, bytes);
    }
    for (size_t i = 0; i < memory.size(); ++i)
      instance_->input(0, i).as<int32_t>()[0] = memory[i][0];
    ASSERT_OK(instance_->invoke(0));
    const std::vector<Ints> wanted = program.evaluate(7, -9, 2);
    for (size_t i = 0; i < wanted.size(); ++i)
      ASSERT_EQ(read(instance_->output(0, i)), wanted[i]) << "seed " << seed;
  }
}

}  // namespace
}  // namespace heddle
