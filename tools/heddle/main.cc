// The `heddle` command line.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "api/base/programs.h"
#include "core/base/file.h"
#include "tools/files/output.h"
#include "tools/heddle/commands.h"
#include "tools/heddle/with.h"
#include "tools/heddle/workload.h"

namespace heddle::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

int exitCodeOf(const Status& status) {
  if (status.ok()) return 0;
  // A message may quote a model's names, and may have several lines.
  std::istringstream message(fmt::format("heddle: error: {}", status.message()));
  for (std::string line; std::getline(message, line);) {
    if (line.ends_with('\r')) line.pop_back();
    std::fprintf(stderr, "%s\n", printable(line).c_str());
  }
  return kExitFailure;
}

/// Becomes heddle-exec, which holds MLIR and reads its own flags. Returns only on failure.
Status handOverToExec(char** arguments) {
  Result<std::string> program = loader::findProgram("heddle-exec");
  HEDDLE_TRY(program.status().within("`heddle exec` needs a build with the compiler"));
  arguments[0] = program->data();
  execv(arguments[0], arguments);
  return systemFailure("cannot run " + *program);
}

/// Becomes the Python package's command, which has the libraries for text. Returns only on failure.
Status handOverToPython(char** arguments) {
  // A build with the package has a script that starts its interpreter.
  const Result<std::string> script = loader::findProgram("heddle-python");
  std::vector<const char*> command = {script.ok() ? script->c_str() : "python3", "-P", "-c", R"(
import importlib.util, runpy, sys
if not importlib.util.find_spec("heddle"):
    sys.exit("heddle: error: this command needs the Python package: pip install 'heddle-ml[llm]'")
runpy.run_module("heddle", run_name="__main__"))"};
  for (; *arguments != nullptr; ++arguments) command.push_back(*arguments);
  command.push_back(nullptr);
  execvp(command[0], const_cast<char**>(command.data()));
  return systemFailure("this command needs Python, but cannot run python3");
}

CLI::App* addCommand(CLI::App& app, const char* name, const char* summary, const char* examples,
                     ModelArguments& model) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->footer(fmt::format("Examples:\n{}", examples));
  command
      ->add_option("MODEL", model.path,
                   "A .tflite, .onnx or .litertlm model, a .heddle module, or .mlir text")
      ->required()
      ->type_name("");
  command->add_option("--section", model.section, "The graph of a .litertlm file, such as embedder")
      ->type_name("ROLE");
  command
      ->add_option("--signature", model.signature,
                   "The signature to use, in place of the first subgraph")
      ->type_name("KEY");
  command->add_option("--shape", model.shapes, "Resize an input")
      ->type_name("[NAME=]D0,D1")
      ->allow_extra_args(false);
  for (const loader::OptionSpec& spec : loader::optionSpecs()) {
    const std::string flag = fmt::format("--{}", spec.name);
    const auto set = [&model, &spec](const std::string& value) {
      model.settings.emplace_back(spec.name, value);
    };
    const std::string help(spec.help);
    CLI::Option* option = spec.placeholder.empty()
                              ? command->add_flag_function(
                                    flag, [set](int64_t on) { set(on > 0 ? "1" : "0"); }, help)
                              : command->add_option_function<std::string>(flag, set, help)
                                    ->type_name(std::string(spec.placeholder));
    if (spec.separator != 0) option->join(spec.separator);
    option->group("Options that are also HEDDLE_* variables");
  }
  return command;
}

std::string positive(const std::string& text) {
  return std::strtod(text.c_str(), nullptr) > 0 ? "" : "expected a number above 0";
}

void addInputFlags(CLI::App* command, InputArguments& inputs) {
  command
      ->add_option("--input", inputs.files,
                   "A .npy, .npz, PNG, JPEG, BMP, WAV, FLAC, text, .raw or .bin file")
      ->type_name("[NAME=]FILE");
  command->add_option("--mean", inputs.mean, "Subtracted from an image's pixels")
      ->type_name("X[,X,X]")
      ->delimiter(',');
  command->add_option("--scale", inputs.scale, "Then divides them; 255 for a float input")
      ->type_name("X[,X,X]")
      ->delimiter(',');
  for (const char* repeated : {"--input", "--mean", "--scale"}) {
    command->get_option(repeated)->allow_extra_args(false);
  }
  command
      ->add_option("--sample-rate", inputs.sampleRate,
                   "The rate that the model takes audio at, if its metadata does not say")
      ->type_name("HZ")
      ->check(positive);
  command->add_option("--seed", inputs.seed, "For inputs that no file gives")->type_name("N");
}

int parseAndRun(int argc, char** argv) {
  CLI::App app("Compiles machine-learning models to native code, and runs them.", "heddle");
  app.set_version_flag("--version", "heddle " HEDDLE_VERSION);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n"
      "  heddle run classifier.tflite --input cat.png --top 5\n"
      "  heddle bench model.tflite --profile\n"
      "  heddle compile --help\n\n"
      "The exit status is 0 for success, 1 for a failure, and 2 for flags that cannot be parsed.");
  ModelArguments model;
  InputArguments inputs;

  RunArguments runArguments;
  CLI::App* runCommand =
      addCommand(app, "run", "Run a model, and show what it finds",
                 "  heddle run classifier.tflite --input cat.png --top 5 --labels labels.txt\n"
                 "  heddle run detector.tflite photos/*.jpg --draw marked --json\n"
                 "  heddle run model.tflite --input ids=ids.npy --output-dir results\n"
                 "  mpirun -n 4 heddle run model.tflite --mesh x=2,y=2",
                 model);
  addInputFlags(runCommand, inputs);
  std::vector<std::string> moreFiles;
  runCommand->add_option("FILES", moreFiles, "More inputs: the model runs once for each set")
      ->type_name("");
  runCommand->add_option("--output-dir", runArguments.outputDir, "Write each output as NAME.npy")
      ->type_name("DIR");
  runCommand->add_option("--top", runArguments.top, "Print this many of the best classes or boxes")
      ->type_name("K")
      ->check(positive);
  runCommand->add_option("--labels", runArguments.labels, "Class names, one on each line")
      ->type_name("FILE");
  runCommand
      ->add_option("--threshold", runArguments.threshold,
                   "The lowest score to show; 0.3 for boxes and key points")
      ->type_name("SCORE");
  runCommand
      ->add_option("--draw", runArguments.draw,
                   "Draw boxes, masks or key points on the image, in a .png file or a folder")
      ->type_name("PATH");
  runCommand->add_flag("--json", runArguments.json, "Print JSON");

  std::string inputFolder;
  CLI::App* inputsCommand = addCommand(app, "inputs", "", "", model)->group("");
  addInputFlags(inputsCommand, inputs);
  inputsCommand->add_option("--output-dir", inputFolder)->required();

  CompileArguments compileArguments;
  CLI::App* compileCommand =
      addCommand(app, "compile", "Write a module that runs with no compiler",
                 "  heddle compile model.tflite -o model.heddle --target neon\n"
                 "  heddle compile model.tflite --to-cache --cache-dir cache --target avx512,avx2\n"
                 "  heddle compile model.tflite --emit asm",
                 model);
  compileCommand
      ->add_option("-o,--output", compileArguments.output,
                   "Where to write; text goes to standard output by default")
      ->type_name("FILE");
  compileCommand
      ->add_option(
          "--emit", compileArguments.emit,
          "Write the program as text after a stage: graph, sharded, dispatch, llvm or asm; for a "
          "GPU, graph, sharded, tile or ptx")
      ->type_name("STAGE");
  compileCommand
      ->add_option("--custom-op", compileArguments.userOperators,
                   "An operator that the program which loads the module will register")
      ->type_name("NAME")
      ->allow_extra_args(false);

  compileCommand
      ->add_flag("--to-cache", compileArguments.toCache,
                 "Store the module in the cache folder, where it spares the compiler")
      ->excludes("--output", "--emit");

  BenchArguments benchArguments;
  CLI::App* benchCommand = addCommand(app, "bench", "Time a model",
                                      "  heddle bench model.tflite --threads 1\n"
                                      "  heddle bench model.tflite --profile",
                                      model);
  addInputFlags(benchCommand, inputs);
  benchCommand->add_option("--seconds", benchArguments.seconds, "How long to measure; 1 by default")
      ->type_name("S")
      ->check(positive);
  benchCommand->add_option("--runs", benchArguments.runs, "Measure this many runs instead")
      ->type_name("N")
      ->check(positive);
  benchCommand->add_flag("--profile", benchArguments.profile, "Also time each kernel");
  benchCommand->add_flag("--json", benchArguments.json, "Print JSON");

  InspectArguments inspectArguments;
  CLI::App* inspectCommand = addCommand(app, "inspect", "Describe a model and its kernels",
                                        "  heddle inspect model.tflite --json\n"
                                        "  heddle inspect model.tflite --html -o model.html\n"
                                        "  heddle inspect model.tflite --mesh x=4",
                                        model);
  inspectCommand->add_flag("--json", inspectArguments.json, "Print JSON");
  inspectCommand
      ->add_flag("--html", inspectArguments.html, "Also time the kernels, and write a web page")
      ->excludes("--json");
  inspectCommand->add_option("-o,--output", inspectArguments.output, "Where to write the page")
      ->type_name("FILE")
      ->needs("--html");
  app.add_subcommand("with", "Run an unchanged LiteRT or ONNX Runtime program on Heddle");
  app.add_subcommand("generate", "Continue a text with a language model");
  app.add_subcommand("chat", "Talk with a language model");
  app.add_subcommand("serve", "Serve a language model through OpenAI's interface");
  app.add_subcommand("exec", "Compile and run an .mlir program");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0 && app.get_subcommands().empty()) {
      fmt::print(stderr, "heddle: error: expected a command first\n\n{}", app.help());
      return kExitUsage;
    }
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  inputs.files.insert(inputs.files.end(), moreFiles.begin(), moreFiles.end());
  if (*inputsCommand) return exitCodeOf(convertInputs(model, inputs, inputFolder));
  if (*runCommand) return exitCodeOf(run(model, inputs, runArguments));
  if (*compileCommand) return exitCodeOf(compile(model, compileArguments));
  if (*benchCommand) return exitCodeOf(bench(model, inputs, benchArguments));
  return exitCodeOf(inspect(model, inspectArguments));
}

}  // namespace
}  // namespace heddle::cli

int main(int argc, char** argv) {
  using namespace heddle;
  using cli::exitCodeOf;
  try {
    const std::string_view command = argc > 1 ? argv[1] : "";
    if (command == "with") return cli::runWith(argv + 2);
    if (command == "exec") return exitCodeOf(cli::handOverToExec(argv + 1));
    if (command == "generate" || command == "chat" || command == "serve") {
      return exitCodeOf(cli::handOverToPython(argv + 1));
    }
    // The compiler's process inherits the terminal, and draws on it.
    if (isatty(STDERR_FILENO) != 0) setenv("HEDDLE_PROGRESS", "1", /*replace=*/0);
    const int code = cli::parseAndRun(argc, argv);
    return code != 0 ? code : exitCodeOf(files::flushStandardOutput());
  } catch (const std::bad_alloc&) {
    return exitCodeOf({StatusCode::kUnavailable, "out of memory"});
  } catch (const std::exception& exception) {
    return exitCodeOf({StatusCode::kUnavailable, exception.what()});
  }
}
