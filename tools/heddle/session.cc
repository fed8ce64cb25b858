#include "tools/heddle/session.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/base/text.h"
#include "runtime/collectives/world.h"

namespace heddle::cli {
namespace {

Result<std::shared_ptr<loader::Model>> openModel(const ModelArguments& arguments,
                                                 const loader::Options& options) {
  if (arguments.isText()) {
    HEDDLE_ASSIGN(MappedFile module,
                  loader::Model::compileText(arguments.path, {options}, EmitStage::kModule));
    HEDDLE_ASSIGN(auto model, loader::Model::ofModule(std::move(module), arguments.path));
    for (const std::string& remark : model->reflection().notes) note("{}", remark);
    return model;
  }
  // Whoever names a module knows that it is code. One that is called .tflite is a surprise.
  HEDDLE_ASSIGN(const bool allowed, loader::modulesAllowed());
  const bool isSource =
      arguments.path.ends_with(".tflite") || arguments.path.ends_with(".litertlm");
  return loader::Model::open(arguments.path, allowed || !isSource, arguments.section, &options);
}

/// Without a key, this is the signature of the first subgraph, if it has one.
Result<const Signature*> chooseSignature(const Reflection& reflection, const std::string& key) {
  std::string keys;
  for (const Signature& signature : reflection.signatures) {
    if (key.empty() ? signature.entry == 0 : signature.key == key) return &signature;
    keys += fmt::format("{}'{}'", keys.empty() ? "" : ", ", signature.key);
  }
  if (key.empty()) return nullptr;
  return invalidArgument("there is no signature '{}'; the model has {}", key,
                         keys.empty() ? "none" : keys);
}

std::vector<Port> portsOf(const Session& session, const std::vector<int>& tensors,
                          const std::vector<SignaturePort>* names) {
  const SubgraphInfo& subgraph = session.model->subgraphs()[session.entry->subgraph];
  std::vector<Port> ports;
  ports.reserve(tensors.size());
  for (const int index : tensors) {
    const TensorInfo& declared = subgraph.tensors[index];
    ports.push_back({declared.name, declared, (*session.entry->tensors)[index]});
  }
  for (size_t i = 0; names && i < names->size(); ++i) {
    ports[(*names)[i].position].name = (*names)[i].name;
  }
  return ports;
}

std::optional<Shape> parseShape(std::string_view text) {
  Shape shape;
  while (!text.empty()) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc() || (end != text.end() && *end != ',')) return std::nullopt;
    text.remove_prefix(std::min<size_t>(text.size(), end - text.begin() + 1));
  }
  return shape;
}

Status applyShapes(const Session& session, const std::vector<std::string>& arguments) {
  size_t next = 0;
  for (const std::string& argument : arguments) {
    const auto [named, text] = session.splitName(argument);
    const size_t position = named ? *named : next++;
    const std::optional<Shape> shape = parseShape(text);
    if (!shape || position >= session.inputs.size()) {
      return invalidArgument("--shape {}: expected sizes such as 1,224,224,3 for one of {}",
                             argument, session.inputNames());
    }
    HEDDLE_TRY(
        session.interpreter->resize(*session.entry, session.entry->inputs[position], *shape));
  }
  return {};
}

}  // namespace

Status ModelArguments::checkOutput(const std::string& output) const {
  std::error_code ignored;
  if (!std::filesystem::equivalent(output, path, ignored)) return {};
  return invalidArgument("{} is the model itself: name another file to write", output);
}

Shape Port::pattern() const {
  Shape pattern = shape();
  if (pattern.size() != declared.shapeSignature.size()) return pattern;
  for (size_t axis = 0; axis < pattern.size(); ++axis) {
    if (declared.shapeSignature[axis] == kDynamicDim) pattern[axis] = kDynamicDim;
  }
  return pattern;
}

files::Array Port::read() const {
  const Bytes data = tflite::dataOf(tensor);
  return {declared.type, shape(), {data.begin(), data.end()}};
}

Result<loader::Options> resolveOptions(const ModelArguments& arguments) {
  bool hasKernels = false;
  if (arguments.isText()) {
    HEDDLE_ASSIGN(const MappedFile text, MappedFile::open(arguments.path));
    hasKernels = textOf(text.bytes()).find("!tile.ptr") != std::string_view::npos;
  }
  return loader::Options::resolve(arguments.settings, hasKernels ? "cuda" : "cpu");
}

Result<Session> Session::open(const ModelArguments& arguments, bool willRun) {
  tflite::InterpreterConfig config{.threads = 0, .neverRuns = !willRun};
  HEDDLE_ASSIGN(config.options, resolveOptions(arguments));
  HEDDLE_TRY(arguments.checkOutput(config.options.trace));
  Session session;
  HEDDLE_ASSIGN(session.model, openModel(arguments, config.options));
  HEDDLE_ASSIGN(session.interpreter, tflite::Interpreter::create(session.model, std::move(config)));
  areNotesMuted = !session.isSpeaker();
  HEDDLE_ASSIGN(const Signature* signature,
                chooseSignature(session.model->reflection(), arguments.signature));
  session.entry = &session.interpreter->entries()[signature ? signature->entry : 0];
  session.inputs =
      portsOf(session, session.entry->inputs, signature ? &signature->inputs : nullptr);
  session.outputs = portsOf(session, signature ? session.entry->results : session.entry->outputs,
                            signature ? &signature->outputs : nullptr);
  HEDDLE_TRY(applyShapes(session, arguments.shapes));
  return session;
}

bool Session::isSpeaker() const {
  return interpreter->world() == nullptr || interpreter->world()->rank() == 0;
}

Result<bool> Session::decide(bool choice) const {
  runtime::World* world = interpreter->world();
  if (world == nullptr || world->rankCount() == 1) return choice;
  HEDDLE_ASSIGN(const std::vector<std::string> choices, world->allGather(choice ? "yes" : ""));
  return !choices.front().empty();
}

std::optional<size_t> Session::findInput(std::string_view name) const {
  auto found = std::ranges::find(inputs, name, &Port::name);
  if (found == inputs.end()) {
    found =
        std::ranges::find_if(inputs, [&](const Port& port) { return port.declared.name == name; });
  }
  return found == inputs.end() ? std::nullopt : std::optional<size_t>(found - inputs.begin());
}

std::pair<std::optional<size_t>, std::string> Session::splitName(
    const std::string& argument) const {
  for (size_t sign = argument.find('='); sign != std::string::npos;
       sign = argument.find('=', sign + 1)) {
    if (const auto position = findInput(argument.substr(0, sign))) {
      return {position, argument.substr(sign + 1)};
    }
  }
  return {std::nullopt, argument};
}

std::string Session::inputNames() const {
  const auto quoted = [](const Port& input) { return fmt::format("'{}'", input.name); };
  return inputs.empty() ? "no inputs" : printable(joined(inputs, ", ", quoted));
}

std::string printable(const std::string& text) {
  using nlohmann::json;
  const json valid = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
  std::string shown;
  for (const unsigned char byte : valid.get_ref<const std::string&>()) {
    // Terminals also obey U+0080 to U+009F.
    const bool endsWideControl = shown.ends_with('\xc2') && byte < 0xa0;
    if (endsWideControl) shown.pop_back();
    shown += endsWideControl || byte < ' ' || byte == 0x7f ? '?' : static_cast<char>(byte);
  }
  return shown;
}

}  // namespace heddle::cli
