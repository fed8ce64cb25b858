#include "tools/heddle/workload.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "api/loader/formats.h"
#include "core/base/text.h"

namespace heddle::cli {
namespace {

Result<std::shared_ptr<loader::Model>> openModel(const ModelArguments& arguments,
                                                 const loader::Options& options) {
  if (arguments.isText()) {
    HEDDLE_ASSIGN(const auto text, openText(arguments.path));
    HEDDLE_ASSIGN(const MappedFile module, text->emit({options}, EmitStage::kModule));
    HEDDLE_ASSIGN(auto model,
                  loader::Model::borrow(module.bytes(), /*allowModule=*/true, arguments.path));
    for (const std::string& remark : model->reflection().notes) note("{}", remark);
    return model;
  }
  // Whoever names a module knows that it is code. One that is named like a model is a surprise.
  HEDDLE_ASSIGN(const bool allowed, loader::modulesAllowed());
  const bool isSource = std::ranges::any_of(loader::modelFormats(), [&](const ModelFormat& format) {
    return arguments.path.ends_with(format.extension);
  });
  return loader::Model::open(arguments.path, allowed || !isSource, arguments.section, &options);
}

std::vector<Port> portsOf(std::span<const TensorInfo> tensors,
                          const std::vector<SignaturePort>* names) {
  std::vector<Port> ports;
  ports.reserve(tensors.size());
  for (const TensorInfo& declared : tensors)
    ports.push_back({declared.name, declared, declared.shape});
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

/// Sizes may be kDynamicDim unless the model will run.
Status applyShapes(Workload& workload, const std::vector<std::string>& arguments, bool willRun) {
  size_t next = 0;
  for (const std::string& argument : arguments) {
    const auto [named, text] = workload.splitName(argument);
    const size_t position = named ? *named : next++;
    const std::optional<Shape> shape = parseShape(text);
    if (!shape || position >= workload.inputs.size()) {
      return invalidArgument("--shape {}: expected sizes such as 1,224,224,3 for one of {}",
                             argument, workload.inputNames());
    }
    Port& input = workload.inputs[position];
    Shape sizes = *shape;
    if (!willRun) std::ranges::replace(sizes, kDynamicDim, 1);
    HEDDLE_TRY(byteSize(input.declared.type, sizes)
                   .status()
                   .within(fmt::format("cannot resize '{}'", input.declared.name)));
    if (std::ranges::any_of(*shape, [](int64_t size) { return size > INT32_MAX; })) {
      return invalidArgument("tensor '{}' cannot have the shape {}", input.declared.name,
                             formatShape(*shape));
    }
    input.shape = *shape;
    input.isResized = true;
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
  Shape pattern = shape;
  if (pattern.size() != declared.shapeSignature.size()) return pattern;
  for (size_t axis = 0; axis < pattern.size(); ++axis) {
    if (declared.shapeSignature[axis] == kDynamicDim) pattern[axis] = kDynamicDim;
  }
  return pattern;
}

Result<std::shared_ptr<loader::Model>> openText(const std::string& path) {
  HEDDLE_ASSIGN(const MappedFile text, MappedFile::open(path));
  return loader::Model::ofProgram(SourceKind::kMlir, std::string(textOf(text.bytes())), path);
}

Result<loader::Options> resolveOptions(const ModelArguments& arguments) {
  bool hasKernels = false;
  if (arguments.isText()) {
    HEDDLE_ASSIGN(const MappedFile text, MappedFile::open(arguments.path));
    hasKernels = textOf(text.bytes()).find("!tile.ptr") != std::string_view::npos;
  }
  return loader::Options::resolve(arguments.settings, hasKernels ? "cuda" : "cpu");
}

Result<Workload> Workload::open(const ModelArguments& arguments, bool willRun,
                                std::vector<std::string> userOperators) {
  HEDDLE_ASSIGN(loader::Options options, resolveOptions(arguments));
  HEDDLE_TRY(arguments.checkOutput(options.trace));
  Workload self;
  HEDDLE_ASSIGN(self.model, openModel(arguments, options));
  HEDDLE_ASSIGN(Environment environment,
                Environment::open(*self.model, std::move(options), /*threads=*/0, willRun));
  self.session = std::make_unique<Session>(self.model, std::move(environment),
                                           SessionConfig{.calls = {std::move(userOperators)}});
  areNotesMuted = !self.isRoot();
  HEDDLE_ASSIGN(const Signature* signature, self.model->signature(arguments.signature));
  if (signature) self.entry = signature->entry;
  const EntryPoint& ports = self.model->reflection().entries[self.entry];
  self.inputs = portsOf(ports.inputs, signature ? &signature->inputs : nullptr);
  self.outputs =
      signature
          ? portsOf(ports.outputs, &signature->outputs)
          : portsOf({ports.outputs.begin(), ports.outputs.end() - ports.preservedCount}, nullptr);
  HEDDLE_TRY(applyShapes(self, arguments.shapes, willRun));
  if (willRun) return self;
  std::vector<Shape> shapes;
  shapes.reserve(self.inputs.size());
  const bool isOpened = std::ranges::any_of(self.inputs, [](const Port& input) {
    return std::ranges::count(input.shape, kDynamicDim) != 0;
  });
  for (const Port& input : self.inputs) shapes.push_back(isOpened ? input.pattern() : input.shape);
  self.session->fixShapes(self.entry, shapes);
  return self;
}

Status Workload::feed(const std::vector<files::Array>& arrays, bool specializes) const {
  std::vector<Shape> shapes;
  for (const files::Array& array : arrays) shapes.push_back(array.shape);
  if (specializes) session->fixShapes(entry, shapes, /*evenIfDeclared=*/true);
  HEDDLE_TRY(session->environment().traced("AllocateTensors",
                                           [&] { return session->resize(entry, shapes); }));
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::vector<std::byte>& data = arrays[i].data;
    if (arrays[i].type == ElementType::kString) {
      session->bindInput(entry, i, {const_cast<std::byte*>(data.data()), data.size()});
    } else {
      std::ranges::copy(data, session->input(entry, i).data);
    }
  }
  return {};
}

Status Workload::invoke() const {
  return session->environment().traced("Invoke", [&] { return session->invoke(entry); });
}

files::Array Workload::read(const Port& output) const {
  const runtime::TensorView view = session->output(entry, &output - outputs.data());
  return {view.type, {view.shape.begin(), view.shape.end()}, {view.data, view.data + view.bytes}};
}

bool Workload::isRoot() const { return session->environment().world->rank() == 0; }

Result<bool> Workload::decide(bool choice) const {
  runtime::World* world = session->environment().world.get();
  if (world->rankCount() == 1) return choice;
  HEDDLE_ASSIGN(const std::vector<std::string> choices, world->allGather(choice ? "yes" : ""));
  return !choices.front().empty();
}

std::optional<size_t> Workload::findInput(std::string_view name) const {
  auto found = std::ranges::find(inputs, name, &Port::name);
  if (found == inputs.end()) {
    found =
        std::ranges::find_if(inputs, [&](const Port& port) { return port.declared.name == name; });
  }
  return found == inputs.end() ? std::nullopt : std::optional<size_t>(found - inputs.begin());
}

std::pair<std::optional<size_t>, std::string> Workload::splitName(
    const std::string& argument) const {
  for (size_t sign = argument.find('='); sign != std::string::npos;
       sign = argument.find('=', sign + 1)) {
    if (const auto position = findInput(argument.substr(0, sign))) {
      return {position, argument.substr(sign + 1)};
    }
  }
  return {std::nullopt, argument};
}

std::string Workload::inputNames() const {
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
