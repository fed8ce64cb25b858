#include "runtime/plugins/plugin_set.h"

#include <dlfcn.h>

#include "tests/status_matchers.h"

namespace heddle::runtime {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;

std::string pathOf(std::string_view name) { return fmt::format("{}/lib{}.so", LIBRARY_DIR, name); }

Result<std::shared_ptr<PluginSet>> load(std::initializer_list<std::string_view> names) {
  std::vector<std::string> paths;
  for (std::string_view name : names) paths.push_back(pathOf(name));
  return PluginSet::load(paths);
}

/// What the probes print while `body` runs.
std::string eventsOf(const std::function<void()>& body) {
  testing::internal::CaptureStdout();
  body();
  return testing::internal::GetCapturedStdout();
}

TEST(PluginSet, ShutsDownInOrder) {
  EXPECT_EQ(eventsOf([] { EXPECT_OK(load({"probe_first", "probe_second", "probe_first"})); }),
            "first init\nsecond init\n"
            "second newer callback\nsecond older callback\n"
            "first newer callback\nfirst older callback\n"
            "second destroy\nfirst destroy\nsecond unload\nfirst unload\n");
}

TEST(PluginSet, OffersRegisteredSymbolsAndNothingGlobally) {
  ASSERT_ASSIGN(auto plugins, load({"probe_first"}));
  void* answer = plugins->findSymbol("first_answer");
  ASSERT_NE(answer, nullptr);
  EXPECT_EQ(reinterpret_cast<int32_t (*)()>(answer)(), 42);
  EXPECT_EQ(plugins->findSymbol("heddle_plugin_init"), nullptr);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "heddle_plugin_init"), nullptr);
}

TEST(PluginSet, UndoesAFailedInit) {
  const std::string events = eventsOf([] {
    PluginSet plugins;
    EXPECT_THAT(plugins.add(*Library::open(pathOf("probe_failing"))),
                FailsWith("libprobe_failing.so': no licence file"));
    EXPECT_EQ(plugins.findSymbol("failing_answer"), nullptr);
  });
  EXPECT_EQ(events, "failing init\nfailing unload\n");
}

TEST(PluginSet, RefusesASecondDefinitionEvenIfThePluginOverlooksIt) {
  const std::string events = eventsOf([] {
    EXPECT_THAT(load({"probe_first", "probe_clashing"}),
                AllOf(FailsWith("libprobe_clashing.so': symbol 'first_answer' is already"),
                      FailsWith("libprobe_first.so")));
  });
  EXPECT_EQ(events,
            "first init\nclashing init\n"
            "clashing newer callback\nclashing older callback\nclashing destroy\nclashing unload\n"
            "first newer callback\nfirst older callback\nfirst destroy\nfirst unload\n");
}

TEST(PluginSet, ChecksTheVersionBeforeCallingAnything) {
  const std::string events = eventsOf([] {
    EXPECT_THAT(load({"probe_future"}), FailsWith("libprobe_future.so' has ABI version 2"));
  });
  EXPECT_EQ(events, "future unload\n");
}

TEST(PluginSet, NamesWhatIsMissing) {
  EXPECT_THAT(load({"absent"}), FailsWith("libabsent.so"));
  EXPECT_THAT(load({"probe_unresolved"}), FailsWith("undefined symbol: defined_nowhere"));
  EXPECT_THAT(PluginSet::load(std::vector<std::string>{"libm.so.6"}),
              FailsWith("'libm.so.6' does not export heddle_plugin_init"));
  EXPECT_THAT(Library::open(""), FailsWith("empty"));
}

TEST(PluginSet, LivesAsLongAsADeviceThatItMade) {
  Buffer buffer;
  const std::string before = eventsOf([&] {
    ASSERT_ASSIGN(auto plugins, load({"deferred_driver", "probe_second"}));
    EXPECT_THAT(plugins->drivers().names(), ElementsAre("cpu", "cuda", "deferred"));
    ASSERT_ASSIGN(auto device, plugins->drivers().open("deferred"));
    ASSERT_ASSIGN(buffer, device->allocate(8));
  });
  EXPECT_EQ(before, "second init\n");
  EXPECT_THAT(eventsOf([&] { buffer.reset(); }), EndsWith("second destroy\nsecond unload\n"));
}

TEST(PluginSet, ResolvesOnlyItsOwnOperatorsAndPassesOnTheirRefusals) {
  ASSERT_ASSIGN(auto plugins, load({"example_plugin"}));
  EXPECT_THAT(plugins->operatorNames(), ElementsAre("RunningSum"));
  const CallResolver resolve = plugins->resolver();
  ASSERT_ASSIGN(auto unknown, resolve({.name = "Other"}));
  EXPECT_EQ(unknown, nullptr);
  EXPECT_THAT(resolve({"RunningSum", "", {ElementType::kInt8}, {ElementType::kInt8}}),
              FailsWith("RunningSum: needs one float32 input"));
}

}  // namespace
}  // namespace heddle::runtime
