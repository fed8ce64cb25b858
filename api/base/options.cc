#include "api/base/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "core/base/text.h"
#include "core/targets/cpu_target.h"
#include "core/targets/gpu_target.h"

namespace heddle::loader {
namespace {

/// Empty if unset, and in a set-user-ID program, where it could name code to run.
std::string_view environment(const std::string& name) {
  const char* value = secure_getenv(name.c_str());
  return value ? value : "";
}

Result<int> parseCount(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count < 0) {
    return invalidArgument("expected a whole number from 0, not '{}'", text);
  }
  return count;
}

Result<bool> parseSwitch(std::string_view text) {
  if (text == "1" || text == "true") return true;
  if (text == "0" || text == "false") return false;
  return invalidArgument("expected 1 or 0, not '{}'", text);
}

template <std::string Options::* Field>
Status storeText(std::string_view value, Options& options) {
  options.*Field = value;
  return {};
}

Status parseThreads(std::string_view value, Options& options) {
  HEDDLE_ASSIGN(options.threads, parseCount(value));
  return {};
}

bool namesGpu(std::string_view target) { return target.starts_with("sm_"); }

Status parseTarget(std::string_view value, Options& options) {
  HEDDLE_TRY(namesGpu(value) ? parseGpuArch(value).status() : parseCpuTarget(value).status());
  options.target = value;
  return {};
}

Status parsePrecisionOption(std::string_view value, Options& options) {
  HEDDLE_ASSIGN(options.precision, parsePrecision(value));
  return {};
}

Status parseTune(std::string_view value, Options& options) {
  HEDDLE_TRY(parseGpuTuning(value).status());
  options.tune = value;
  return {};
}

Status checkFitsDevice(const Options& options) {
  if (options.target != "host" && namesGpu(options.target) != options.wantsGpu()) {
    return invalidArgument("the target {} is not for the device {}", options.target,
                           options.device);
  }
  if (options.wantsGpu()) return {};
  return options.tune.empty() ? Status() : unsupported("tune is only for the device cuda");
}

/// Gives the mesh and the device one driver.
Status settleMesh(Options& options) {
  if (!options.mesh) return {};
  const std::string& driver = options.mesh->driver();
  if (driver != "cpu" && driver != options.device) {
    return invalidArgument("the mesh {} is not for the device {}", options.mesh->str(),
                           options.device);
  }
  if (options.device.starts_with("cuda:")) {
    return invalidArgument(
        "a mesh names its GPUs by their ids, as in x=2@1,3: use the device cuda, not {}",
        options.device);
  }
  if (options.wantsGpu()) options.mesh = options.mesh->withDriver(options.device);
  return {};
}

Status parseMesh(std::string_view value, Options& options) {
  options.mesh.reset();
  if (value.empty()) return {};
  HEDDLE_ASSIGN(options.mesh, Mesh::parse(value));
  return {};
}

Status parseShards(std::string_view value, Options& options) {
  options.shards.clear();
  for (const std::string_view shard : splitAt(value, ';')) {
    if (!shard.empty()) options.shards.emplace_back(shard);
  }
  return {};
}

template <int Options::* Field>
Status storeCount(std::string_view value, Options& options) {
  HEDDLE_ASSIGN(options.*Field, parseCount(value));
  return {};
}

Status parseTimeout(std::string_view value, Options& options) {
  constexpr double kLongest = 1e9;
  double seconds = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), seconds);
  if (error != std::errc() || end != value.end() || !(seconds > 0 && seconds <= kLongest)) {
    return invalidArgument("expected a number of seconds above 0, not '{}'", value);
  }
  options.timeout = seconds;
  return {};
}

template <auto Field>
Status storeSwitch(std::string_view value, Options& options) {
  HEDDLE_ASSIGN(options.*Field, parseSwitch(value));
  return {};
}

template <uint64_t Options::* Field>
Status storeMebibytes(std::string_view value, Options& options) {
  HEDDLE_ASSIGN(uint64_t mebibytes, parseCount(value));
  options.*Field = mebibytes << 20;
  return {};
}

Status parsePlugins(std::string_view value, Options& options) {
  options.plugins.clear();
  while (!value.empty()) {
    const std::string_view path = value.substr(0, value.find(','));
    if (!path.empty()) options.plugins.emplace_back(path);
    value.remove_prefix(std::min(value.size(), path.size() + 1));
  }
  return {};
}

constexpr auto kSpecs = std::to_array<OptionSpec>({
    {"threads", "N", "Threads to run on; 0 for every core", parseThreads},
    {"device", "NAME", "The driver to run on: cpu, cuda, cuda:N or a plug-in's",
     storeText<&Options::device>},
    {"target", "NAME",
     "What to compile for: host, sse4, avx2, avx512, neon, sm_80, sm_90a or sm_100a", parseTarget},
    {"precision", "NAME",
     "The narrowest floating-point arithmetic allowed: f32, tf32, f16, bf16 or fp8",
     parsePrecisionOption},
    {"tune", "SETTINGS", "Tile sizes and stages for GPU kernels, such as tile-n=256,stages=4",
     parseTune},
    {"mesh", "AXES", "Devices to split the model over, such as x=2,y=2", parseMesh},
    {"shard", "TENSOR=LAYOUT", "How a tensor lies on the mesh, such as input=x,-; separated by ';'",
     parseShards, ';'},
    {"strict-sharding", "", "Refuse communication that the given layouts do not ask for",
     storeSwitch<&Options::strictSharding>},
    {"micro-batches", "N", "Parts of the batch that flow through a pipeline; 0 to choose",
     storeCount<&Options::microBatches>},
    {"device-memory", "MIB", "What a plan for a mesh may use on each device; 0 for the default",
     storeMebibytes<&Options::deviceMemory>},
    {"devices-per-rank", "N", "Devices that each MPI rank owns; 0 spreads the mesh evenly",
     storeCount<&Options::devicesPerRank>},
    {"timeout", "SECONDS", "How long to wait for a silent rank", parseTimeout},
    {"mpi", "0|1",
     "Whether a mesh spans MPI ranks; by default, if a launcher or the program set MPI up",
     storeSwitch<&Options::mpi>},
    {"exact", "", "Match the format's integer reference kernels bit for bit",
     storeSwitch<&Options::exact>},
    {"optimize", "0|1", "0 compiles plain, unfused loops, to check results against",
     storeSwitch<&Options::optimize>},
    {"cache-dir", "DIR", "Where compiled modules are kept", storeText<&Options::cacheDir>},
    {"cache-size", "MIB", "The most that the cache may hold; 0 turns it off",
     storeMebibytes<&Options::cacheBytes>},
    {"compiler", "FILE", "The heddle-compile program to use", storeText<&Options::compiler>},
    {"plugins", "FILES", "Plug-in libraries to load, separated by commas", parsePlugins},
    {"trace", "FILE", "Write a timeline that Perfetto opens", storeText<&Options::trace>},
});

Result<const OptionSpec*> findSpec(std::string_view name) {
  std::string dashed(name);
  std::ranges::replace(dashed, '_', '-');
  std::string known;
  for (const OptionSpec& spec : kSpecs) {
    if (spec.name == dashed) return &spec;
    known.append(known.empty() ? "" : ", ").append(spec.name);
  }
  return invalidArgument("there is no option '{}'; the options are {}", name, known);
}

}  // namespace

std::string OptionSpec::variable() const {
  std::string text = "HEDDLE_";
  for (const char letter : name) text += letter == '-' ? '_' : std::toupper(letter);
  return text;
}

std::span<const OptionSpec> optionSpecs() { return kSpecs; }

Status Options::set(std::string_view name, std::string_view value) {
  HEDDLE_ASSIGN(const OptionSpec* spec, findSpec(name));
  given.emplace(spec->name);
  return spec->parse(value, *this).within(fmt::format("option {}", spec->name));
}

Result<Options> Options::resolve(const Settings& settings, std::string_view defaultDevice) {
  Options options = {.device = ""};
  for (const OptionSpec& spec : kSpecs) {
    const bool overridden = std::ranges::any_of(settings, [&](const auto& setting) {
      const Result<const OptionSpec*> named = findSpec(setting.first);
      return named.ok() && *named == &spec;
    });
    const std::string variable = spec.variable();
    if (const std::string_view value = environment(variable); !value.empty() && !overridden) {
      options.given.emplace(spec.name);
      HEDDLE_TRY(spec.parse(value, options).within(variable));
    }
  }
  for (const auto& [name, value] : settings) HEDDLE_TRY(options.set(name, value));
  const bool impliesGpu =
      namesGpu(options.target) || (options.mesh && options.mesh->driver() == "cuda");
  if (options.device.empty()) options.device = impliesGpu ? "cuda" : defaultDevice;
  HEDDLE_TRY(settleMesh(options));
  HEDDLE_TRY(checkFitsDevice(options));
  return options;
}

Result<bool> modulesAllowed() {
  const std::string variable = "HEDDLE_ALLOW_MODULES";
  const std::string_view value = environment(variable);
  if (value.empty()) return HEDDLE_RUNTIME_ONLY != 0;
  const Result<bool> allowed = parseSwitch(value);
  return allowed.ok() ? allowed : allowed.status().within(variable);
}

}  // namespace heddle::loader
