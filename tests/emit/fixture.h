// Emits programs over the sample kernels, and runs them on the VM.
#pragma once

#include <regex>

#include "core/module/bytecode.h"
#include "runtime/mesh/instance.h"
#include "tests/devices/sample_kernels.h"
#include "tests/emit/support/emit_text.h"
#include "tests/status_matchers.h"

namespace heddle {

using Ints = std::vector<int32_t>;

class EmitTest : public testing::Test {
 protected:
  /// Takes these abbreviations, where N is a size:
  ///   T(N), a vector of int32;  mix(%a, %b; N);  update(%a, %b; N);  append(%a; N);
  ///   test(%a; N), an i1 for scf.
  Status load(std::string text, const runtime::CallResolver& resolver = nullptr) {
    const auto dispatch = [](int kernel, const char* sizes, const char* units,
                             const char* tie = "") {
      return fmt::format(
          R"(graph.dispatch "k{0}"($2) {{{3}kernel = {0}, sizes = #graph.dims<[{1}]>, )"
          "units = #graph.dim<{2}>, cost = #graph.dim<10>, flops = #graph.dim<2>}} : ",
          kernel, sizes, units, tie);
    };
    static const std::vector<std::pair<std::regex, std::string>> kRules = {
        {std::regex(R"((mix)\(([^;]*); ([^)]*)\))"),
         dispatch(kMix, "", "$3") + "(T($3), T($3)) -> T($3)"},
        {std::regex(R"((update)\(([^;]*); ([^)]*)\))"),
         dispatch(kUpdate, "", "$3", "tied = 0, ") + "(T($3), T($3)) -> T($3)"},
        {std::regex(R"((append)\(([^;]*); ([^)]*)\))"),
         dispatch(kAppend, "$3", "$3 + 1") + "(T($3)) -> T($3 + 1)"},
        {std::regex(R"((%\w+) = test\(([^;]*); ([^)]*)\))"),
         "$1_ = " + dispatch(kPositive, "", "1") +
             "(T($3)) -> tensor<i1>\n$1 = graph.condition $1_ : tensor<i1>"},
        {std::regex(R"(T\((\d+)\))"), "tensor<$1xi32>"},
        {std::regex(R"(T\(([^)]*)\))"), "tensor<?xi32, #graph.dims<[$1]>>"}};
    for (const auto& [pattern, expansion] : kRules) {
      text = std::regex_replace(text, pattern, expansion);
    }
    HEDDLE_ASSIGN(MappedFile file, emitText(text, sampleKernels()));
    HEDDLE_ASSIGN(module_, runtime::Module::load(runtime::openCpuDevice(), std::move(file)));
    HEDDLE_ASSIGN(instance_, runtime::Instance::create(world_, module_, resolver));
    return {};
  }

  /// Gives the outputs, and checks that the inputs survive.
  Result<std::vector<Ints>> run(const std::vector<Ints>& inputs) {
    std::vector<Shape> shapes(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) shapes[i] = {std::ssize(inputs[i])};
    HEDDLE_TRY(instance_->resize(0, shapes));
    for (size_t i = 0; i < inputs.size(); ++i) {
      std::ranges::copy(inputs[i], instance_->input(0, i).as<int32_t>().begin());
    }
    HEDDLE_TRY(instance_->invoke(0));
    for (size_t i = 0; i < inputs.size(); ++i) EXPECT_EQ(read(instance_->input(0, i)), inputs[i]);
    std::vector<Ints> outputs(module_->reflection().entries[0].outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = read(instance_->output(0, i));
    return outputs;
  }

  void expectRun(const std::vector<Ints>& inputs, const std::vector<Ints>& outputs) {
    ASSERT_ASSIGN(const std::vector<Ints> actual, run(inputs));
    EXPECT_EQ(actual, outputs);
  }

  static Ints read(const runtime::TensorView& view) {
    EXPECT_EQ(*byteSize(view.type, view.shape), view.bytes);
    return {view.as<int32_t>().begin(), view.as<int32_t>().end()};
  }

  const Variant& variant() const { return module_->program().functions[0].variants[0]; }

  int copies() const {
    const std::vector<uint32_t>& code = variant().mainCode;
    int count = 0;
    for (size_t at = 0; at < code.size(); at += bytecode::wordsOf(code[at])) {
      count += bytecode::opcodeOf(code[at]) == bytecode::Opcode::kCopy ? 1 : 0;
    }
    return count;
  }

  std::shared_ptr<runtime::World> world_ = *runtime::World::create({});
  std::shared_ptr<const runtime::Module> module_;
  std::unique_ptr<runtime::Instance> instance_;
};

}  // namespace heddle
