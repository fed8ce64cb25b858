// `heddle bench`
#include "tools/heddle/bench.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/clock.h"
#include "tools/heddle/inputs.h"
#include "tools/heddle/kernel_tensors.h"
#include "tools/heddle/roofline.h"

namespace heddle::cli {
namespace {

constexpr size_t kFewestRuns = 3;
constexpr size_t kMostRuns = 10'000'000;
constexpr size_t kMostProfiledRuns = 2000;
constexpr int64_t kMainMemory = int64_t{1} << 30;

double quantile(std::vector<int64_t>& samples, double fraction) {
  const auto chosen = samples.begin() + static_cast<size_t>(fraction * (samples.size() - 1));
  std::ranges::nth_element(samples, chosen);
  return *chosen;
}

/// Invokes at least `fewest` times, then until the time is up or it has done `most`.
Result<std::vector<int64_t>> measure(const Workload& workload, double seconds, size_t fewest,
                                     size_t most) {
  std::vector<int64_t> samples;
  const int64_t begin = nowNanos();
  for (int64_t end = begin; samples.size() < most;) {
    HEDDLE_ASSIGN(const bool goesOn,
                  workload.decide(samples.size() < fewest || end - begin < seconds * 1e9));
    if (!goesOn) break;
    const int64_t start = nowNanos();
    HEDDLE_TRY(workload.invoke());
    end = nowNanos();
    samples.push_back(end - start);
  }
  return samples;
}

/// How many of this process's devices run a step.
int64_t devicesRunning(const Session& session, const StepInfo& step) {
  const Program& program = session.module().program();
  const std::optional<Mesh>& placed = session.environment().mesh;
  if (!placed || program.meshes.empty()) return 1;
  const Mesh& mesh = program.meshes[program.functions[step.entry].variants[step.variant].mesh];
  return std::max<int64_t>(1,
                           std::ranges::count_if(placed->localPositions(), [&](int32_t position) {
                             return std::ranges::count(mesh.ids(), placed->ids()[position]) != 0;
                           }));
}

/// Each kernel's median time in a run, on the average device, with the longest first.
Result<Json> profile(const Workload& workload, size_t runs, std::optional<Roofline>& roofline) {
  struct Timing {
    uint32_t id;
    StepInfo step;
    int64_t calls = 0;
    int64_t parts = 0;
    /// For each run, since a loop calls a kernel many times.
    std::vector<int64_t> nanoseconds, waiting;
  };
  std::vector<Timing> timings;
  std::vector<int> positions(workload.session->module().program().stepCount, -1);
  size_t run = 0;
  HEDDLE_TRY(workload.session->setStepListener([&](uint32_t id, const StepInfo& step,
                                                   const runtime::StepTiming& call) {
    if (positions[id] < 0) {
      positions[id] = timings.size();
      timings.push_back({id, step, 0, 0, std::vector<int64_t>(runs), std::vector<int64_t>(runs)});
    }
    Timing& timing = timings[positions[id]];
    ++timing.calls;
    timing.parts = std::max(timing.parts, call.parts);
    timing.nanoseconds[run] += call.end - call.start;
    timing.waiting[run] += call.waiting;
  }));
  Status status;
  for (; run < runs && status.ok(); ++run) status = workload.invoke();
  HEDDLE_TRY(workload.session->setStepListener(nullptr));
  HEDDLE_TRY(status);

  Json kernels = Json::array();
  for (Timing& timing : timings) {
    const StepInfo& step = timing.step;
    const double devices = devicesRunning(*workload.session, step);
    const double total = quantile(timing.nanoseconds, 0.5) / devices;
    const double calls = timing.calls / devices / runs;
    const double perNanosecond = total > 0 ? calls / total : 0;
    kernels.push_back({{"step", timing.id},
                       {"name", step.name},
                       {"operators", step.operators},
                       {"calls", calls},
                       {"time_us", total / 1e3},
                       {"parts", timing.parts},
                       {"waiting_us", quantile(timing.waiting, 0.5) / devices / 1e3},
                       {"flops", step.flops},
                       {"bytes", step.bytes},
                       {"gflops", step.flops * perNanosecond},
                       {"gbytes_per_s", step.bytes * perNanosecond}});
    if (!roofline) continue;
    kernels.back()["roofline"] = roofline->leastNanoseconds(step.flops, step.bytes) * perNanosecond;
  }
  std::ranges::sort(kernels.get_ref<Json::array_t&>(), {},
                    [](const Json& kernel) { return -kernel["time_us"].get<double>(); });
  HEDDLE_ASSIGN(const ModuleDetails details, workload.session->module().file().details());
  addTensors(details, kernels);
  return kernels;
}

void printProfile(const Json& report) {
  const Json& kernels = report["kernels"];
  double total = 0;
  double waiting = 0;
  double flops = 0;
  size_t nameWidth = 6;
  for (const Json& kernel : kernels) {
    total += kernel["time_us"].get<double>();
    waiting += kernel["waiting_us"].get<double>();
    flops += kernel["flops"].get<double>() * kernel["calls"].get<double>();
    nameWidth = std::max(nameWidth, kernel["name"].get<std::string>().size());
  }
  const bool hasRoofline = report.contains("peak_gflops");
  if (hasRoofline) {
    fmt::print("peak     {:.1f} GFLOP/s in f32, {:.1f} GB/s from main memory\n",
               report["peak_gflops"].get<double>(), report["memory_gbytes_per_s"].get<double>());
  }
  fmt::print("\n{:>10} {:>6} {:>5} {:>6} {:>7} {:>9} {:>8} {:>7} {:>8}  {:{}}  {}\n", "time (us)",
             "share", "calls", "parts", "waiting", "MFLOP", "GFLOP/s", "GB/s", "roofline", "kernel",
             nameWidth, "operators -> tensor");
  for (const Json& kernel : kernels) {
    const auto number = [&](const char* key) { return kernel[key].get<double>(); };
    const bool isShared = number("parts") > 0;
    fmt::print(
        "{:10.2f} {:5.1f}% {:5.0f} {:>6} {:>7} {:9.3f} {:8.1f} {:7.1f} {:>8}  {:{}}  {}{}\n",
        number("time_us"), 100 * number("time_us") / total, number("calls"),
        isShared ? kernel["parts"].dump() : "-",
        isShared ? fmt::format("{:.0f}%", 100 * number("waiting_us") / number("time_us")) : "-",
        number("flops") * number("calls") / 1e6, number("gflops"), number("gbytes_per_s"),
        hasRoofline ? fmt::format("{:.0f}%", 100 * number("roofline")) : "-",
        printable(kernel["name"]), nameWidth,
        printable(
            fmt::to_string(fmt::join(kernel["operators"].get<std::vector<std::string>>(), " "))),
        kernel.contains("tensor") ? " -> " + printable(tensorOf(kernel)) : "");
  }
  fmt::print("{:10.2f} in {} kernels of {:.3f} MFLOP{}\n", total, kernels.size(), flops / 1e6,
             waiting > 0 ? fmt::format(", {:.1f}% of it waiting", 100 * waiting / total) : "");
}

void printReport(const Json& report) {
  const auto number = [&](const char* key) { return report[key].get<double>(); };
  for (const Json& input : report["inputs"])
    fmt::print("input    {}: {}\n", printable(input["name"]),
               formatShape(input["shape"].get<Shape>()));
  fmt::print("threads  {}\n", report["threads"].get<int>());
  fmt::print("load     {:.2f} ms, then {:.3f} ms for the first run\n", number("load_ms"),
             number("first_run_ms"));
  fmt::print("latency  {:.5g} ms median, {:.5g} least, {:.5g} at the 90th percentile, of {} runs\n",
             number("median_ms"), number("min_ms"), number("p90_ms"), report["runs"].get<size_t>());
  if (report.contains("kernels")) printProfile(report);
}

}  // namespace

Result<Json> measureModel(const ModelArguments& model, const InputArguments& inputs,
                          const BenchArguments& arguments) {
  int64_t loading = -nowNanos();
  HEDDLE_ASSIGN(const Workload workload, Workload::open(model));
  loading += nowNanos();
  std::vector<files::Array> arrays;
  HEDDLE_TRY(forEachRun(workload, inputs, [&](Inputs& run) -> Status {
    if (run.isOneOfMany)
      return invalidArgument("there are more files than inputs: the model has {}",
                             workload.inputNames());
    arrays = std::move(run.arrays);
    return {};
  }));
  Json shapes = Json::array();
  for (size_t i = 0; i < arrays.size(); ++i)
    shapes.push_back({{"name", workload.inputs[i].name}, {"shape", arrays[i].shape}});
  loading -= nowNanos();
  // A kernel of symbolic size does not state its work.
  HEDDLE_TRY(workload.feed(arrays, /*specializes=*/arguments.profile));
  loading += nowNanos();

  const bool counted = arguments.runs > 0;
  HEDDLE_ASSIGN(const std::vector<int64_t> warmUp,
                measure(workload, counted ? 0 : arguments.seconds / 10, 1, kMostRuns));
  HEDDLE_ASSIGN(std::vector<int64_t> samples,
                measure(workload, arguments.seconds, counted ? arguments.runs : kFewestRuns,
                        counted ? arguments.runs : kMostRuns));
  const int threads = workload.session->threadCount();
  Json report = {{"inputs", shapes},
                 {"threads", threads},
                 {"load_ms", loading / 1e6},
                 {"first_run_ms", warmUp.front() / 1e6},
                 {"runs", samples.size()},
                 {"median_ms", quantile(samples, 0.5) / 1e6},
                 {"min_ms", quantile(samples, 0) / 1e6},
                 {"p90_ms", quantile(samples, 0.9) / 1e6}};
  if (arguments.profile) {
    // It measures the CPU, which says nothing of another device.
    std::optional<Roofline> roofline;
    if (workload.session->module().device().sharesHostMemory()) {
      report["peak_gflops"] = roofline.emplace(threads).flopsPerNanosecond();
      report["memory_gbytes_per_s"] = roofline->bytesPerNanosecond(kMainMemory);
    }
    HEDDLE_ASSIGN(report["kernels"],
                  profile(workload, std::min(samples.size(), kMostProfiledRuns), roofline));
  }
  return workload.isRoot() ? report : Json();
}

Status bench(const ModelArguments& model, const InputArguments& inputs,
             const BenchArguments& arguments) {
  HEDDLE_ASSIGN(const Json report, measureModel(model, inputs, arguments));
  if (!report.is_null()) arguments.json ? printJson(report) : printReport(report);
  return {};
}

}  // namespace heddle::cli
