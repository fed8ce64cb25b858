// The parts of the loader that need no compiler. tests/cli runs them together.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/base/options.h"
#include "api/base/programs.h"
#include "api/cache/module_cache.h"
#include "api/loader/compiler_process.h"
#include "tests/scoped.h"
#include "tests/status_matchers.h"

namespace heddle::loader {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

TEST(Options, SettingsOverrideVariablesWhichOverrideDefaults) {
  const ScopedVariable threads("HEDDLE_THREADS", "3");
  const ScopedVariable folder("HEDDLE_CACHE_DIR", "/from/variable");
  const ScopedVariable empty("HEDDLE_TARGET", "");
  ASSERT_ASSIGN(const Options options,
                Options::resolve({{"cache_dir", "/set"}, {"plugins", "a,,b"}}));
  EXPECT_EQ(options.threads, 3);
  EXPECT_EQ(options.cacheDir, "/set");
  EXPECT_EQ(options.target, "host");
  EXPECT_THAT(options.plugins, ElementsAre("a", "b"));
}

TEST(Options, ABadVariableIsNamedUnlessItIsOverridden) {
  const ScopedVariable exact("HEDDLE_EXACT", "maybe");
  EXPECT_THAT(Options::resolve(), FailsWith("HEDDLE_EXACT: expected 1 or 0, not 'maybe'"));
  EXPECT_OK(Options::resolve({{"exact", "1"}}));
}

TEST(Options, RefuseWhatCannotBeHonoured) {
  Options options;
  EXPECT_THAT(options.set("thread", "2"), FailsWith("the options are threads, "));
  for (const char* count : {"-1", "2x", "", "99999999999"}) {
    EXPECT_THAT(options.set("threads", count), FailsWith("expected a whole number"));
  }
  EXPECT_THAT(options.set("mesh", "x"), FailsWith("expected AXIS=SIZE"));
  EXPECT_THAT(options.set("target", "sm_75"), FailsWith("expected sm_80, sm_90a or sm_100a"));
  EXPECT_THAT(options.set("tune", "tile-m=48"), FailsWith("power of two from 16 to 256"));
  EXPECT_THAT(options.set("tune", "stages=2,tiles=4"), FailsWith("no setting 'tiles'"));
}

TEST(Options, MustFitTheDevice) {
  EXPECT_EQ(Options::resolve({{"target", "sm_90a"}, {"precision", "bf16"}})->device, "cuda");
  EXPECT_THAT(Options::resolve({{"tune", "stages=2"}}), FailsWith("only for the device cuda"));
  EXPECT_THAT(Options::resolve({{"device", "cpu"}, {"target", "sm_80"}}), FailsWith("not for"));
  EXPECT_THAT(Options::resolve({{"device", "cuda:1"}, {"target", "neon"}}), FailsWith("not for"));
}

class Cache : public testing::Test {
 protected:
  /// Stores `bytes` bytes, as if last used `age` seconds ago.
  void store(const ModuleCache& cache, uint64_t key, size_t bytes, time_t age = 0) {
    ASSERT_ASSIGN(ModuleCache::Draft draft, cache.draft({0, key}));
    ASSERT_OK(writeAll(draft.descriptor(), bytesOf(std::string(bytes, 'x'))));
    const std::array<timespec, 2> times = {{{0, UTIME_OMIT}, {time(nullptr) - age, 0}}};
    ASSERT_EQ(futimens(draft.descriptor(), times.data()), 0);
    ASSERT_OK(cache.commit(std::move(draft), {0, key}));
  }

  static std::optional<MappedFile> find(const ModuleCache& cache, uint64_t key) {
    return cache.find({0, key}, [](const MappedFile&, bool) { return true; });
  }

  TemporaryFolder folder_;
};

TEST_F(Cache, LivesInAPrivateFolderUnderXdgCacheHome) {
  const ScopedVariable home("XDG_CACHE_HOME", (folder_ / "new/deep").c_str());
  ASSERT_ASSIGN(const ModuleCache cache, ModuleCache::open("", 100));
  store(cache, 1, 10);
  const fs::directory_entry entry = *fs::directory_iterator(folder_ / "new/deep/heddle");
  EXPECT_EQ(fs::status(entry.path().parent_path()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(entry.status().permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(find(cache, 1)->bytes().size(), 10);

  fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  EXPECT_FALSE(find(cache, 1));
}

TEST_F(Cache, TrustsOnlyAFolderOfItsOwnInsideOneThatOthersCanWriteTo) {
  const auto open = [&] { return ModuleCache::open(folder_.path(), 100); };
  const fs::path inner = folder_ / fmt::format("heddle-{}", geteuid());
  store(*open(), 1, 10);
  fs::permissions(folder_.path(), fs::perms::all);
  EXPECT_FALSE(find(*open(), 1));
  store(*open(), 2, 10);
  EXPECT_TRUE(find(*open(), 2));
  EXPECT_EQ(fs::status(inner).permissions(), fs::perms::owner_all);

  fs::permissions(inner, fs::perms::all);
  EXPECT_FALSE(find(*open(), 2));
  EXPECT_EQ(fs::status(inner).permissions(), fs::perms::owner_all);

  fs::rename(inner, folder_ / "moved");
  fs::create_directory_symlink("moved", inner);
  EXPECT_THAT(open(), FailsWith("other users can write"));
}

TEST_F(Cache, ADraftIsNeverFoundAndLeavesNothingBehind) {
  ASSERT_ASSIGN(const ModuleCache cache, ModuleCache::open(folder_.path(), 100));
  {
    ASSERT_ASSIGN(const ModuleCache::Draft draft, cache.draft({0, 1}));
    ASSERT_OK(writeAll(draft.descriptor(), bytesOf("half")));
    EXPECT_FALSE(find(cache, 1));
  }
  EXPECT_TRUE(fs::is_empty(folder_.path()));
}

TEST_F(Cache, DropsTheLeastRecentlyUsedAndNothingThatIsNotItsOwn) {
  ASSERT_ASSIGN(const ModuleCache cache, ModuleCache::open(folder_.path(), 100));
  const std::string abandoned = folder_ / (Digest{0, 9}.hex() + ".draft-killed");
  for (const std::string& path : {folder_ / "mine.heddle", abandoned}) {
    std::ofstream(path) << std::string(500, 'x');
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  store(cache, 1, 40, 30);
  store(cache, 2, 40, 20);
  EXPECT_TRUE(find(cache, 1));
  store(cache, 3, 40, 10);
  ASSERT_ASSIGN(ModuleCache::Draft large, cache.draft({0, 4}));
  ASSERT_OK(writeAll(large.descriptor(), bytesOf(std::string(101, 'x'))));
  EXPECT_THAT(cache.commit(std::move(large), {0, 4}), FailsWith("cache-size"));
  EXPECT_TRUE(find(cache, 1) && find(cache, 3));
  EXPECT_FALSE(find(cache, 2) || find(cache, 4));
  EXPECT_TRUE(fs::exists(folder_ / "mine.heddle"));
  EXPECT_FALSE(fs::exists(abandoned));
}

TEST_F(Cache, GrowsForALargeEntryUnlessItsSizeWasSet) {
  ASSERT_ASSIGN(const ModuleCache cache,
                ModuleCache::open(Options{.cacheDir = folder_.path(), .cacheBytes = 100}));
  store(cache, 1, 90, 30);
  store(cache, 2, 150, 20);
  store(cache, 3, 90, 10);
  EXPECT_FALSE(find(cache, 1));
  EXPECT_TRUE(find(cache, 2) && find(cache, 3));
}

TEST_F(Cache, TrustsALargeEntryUntilItIsWrittenTo) {
  ASSERT_ASSIGN(const ModuleCache cache, ModuleCache::open(folder_.path(), 1 << 30));
  store(cache, 1, ModuleCache::kSlowToHash);
  const auto isTrusted = [&](bool passes) {
    bool trusted = false;
    cache.find({0, 1}, [&](const MappedFile&, bool wasSound) {
      trusted = wasSound;
      return passes;
    });
    return trusted;
  };
  EXPECT_TRUE(isTrusted(true));
  std::fstream(fs::directory_iterator(folder_.path())->path()) << 'y';
  EXPECT_FALSE(isTrusted(false));
  EXPECT_FALSE(isTrusted(true));
  EXPECT_TRUE(isTrusted(true));
}

class FakeCompiler : public testing::Test {
 protected:
  Status compileWith(const std::string& script) {
    const std::string path = folder_ / "compiler";
    std::ofstream(path) << "#!/bin/sh\n" << script << "\n";
    fs::permissions(path, fs::perms::owner_all);
    HEDDLE_ASSIGN(const Descriptor file, Descriptor::inMemory("file"));
    return CompilerProcess()
        .compile(path, {.sourceName = "m.tflite"}, file.get(), file.get())
        .status;
  }

  TemporaryFolder folder_;
};

TEST_F(FakeCompiler, ItsEndBecomesAnError) {
  EXPECT_THAT(compileWith("kill -TERM $$"), FailsWith("died of signal 15"));
  EXPECT_THAT(compileWith("exit 7"), FailsWith("exited with status 7 while compiling m.tflite"));
  EXPECT_THAT(CompilerProcess().compile(folder_ / "none", {}, 0, 1).status,
              FailsWith("cannot start the compiler"));
}

TEST_F(FakeCompiler, InheritsNoneOfTheHostsDescriptors) {
  const Descriptor inheritable(fcntl(STDERR_FILENO, F_DUPFD, 100));
  EXPECT_THAT(
      compileWith(fmt::format("test -e /proc/self/fd/{} && exit 1; exit 2", inheritable.get())),
      FailsWith("status 2"));
}

TEST(Programs, AreFoundBesideThisCodeAndNotOnThePath) {
  ASSERT_ASSIGN(const std::string self, findProgram("loader_test"));
  EXPECT_TRUE(fs::equivalent(self, "/proc/self/exe"));
  EXPECT_THAT(findProgram("sh"),
              FailsWith("sh is not in " + fs::path(self).parent_path().string()));
}

}  // namespace
}  // namespace heddle::loader
