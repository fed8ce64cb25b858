#include "core/sharding/mesh.h"

#include <algorithm>
#include <array>
#include <random>

#include "api/session/job.h"
#include "core/sharding/layout.h"
#include "runtime/collectives/host_transport.h"
#include "tests/scoped.h"
#include "tests/status_matchers.h"

namespace heddle {
namespace {

using ::testing::ElementsAre;

template <typename T>
std::vector<T> listOf(std::span<const T> items) {
  return {items.begin(), items.end()};
}

TEST(Mesh, PrintsWhatItParses) {
  for (const char* text : {"x=2", "x=2,y=3", "host:x=2@5,1", "x=2,y=1/cuda", "@3"}) {
    ASSERT_ASSIGN(const Mesh mesh, Mesh::parse(text));
    EXPECT_EQ(mesh.str(), text);
  }
  EXPECT_EQ(*Mesh::parse(" x = 2 , y=2 @ 0,1,2,3"), *Mesh::parse("x=2,y=2"));
  EXPECT_NE(*Mesh::parse("x=2@1,0"), *Mesh::parse("x=2"));
}

TEST(Mesh, ParsesDTensorsForm) {
  ASSERT_ASSIGN(const Mesh mesh, Mesh::parse("train|x=2,y=2|4,5,6,7|6,7|/job:w/task:1/device:GPU:0,"
                                             "/job:w/task:1/device:GPU:1"));
  EXPECT_EQ(mesh.str(), "train:x=2,y=2@4,5,6,7/cuda");
  EXPECT_THAT(listOf(mesh.localPositions()), ElementsAre(2, 3));
  EXPECT_EQ(mesh.hostMesh().str(), "train:x=2,y=2@4,5,6,7");
  EXPECT_TRUE(Mesh::parse("|x=2|0,1||")->isRemote());
  EXPECT_EQ(Layout::parse("sharding_specs:x,unsharded, mesh:|x=2|0,1|0|CPU:0")->str(),
            "[x,-] on x=2");
  EXPECT_EQ(Layout::parse("sharding_specs: mesh:|x=2|0,1|0|CPU:0")->rank(), 0);
}

TEST(Mesh, RefusesWhatIsNoMesh) {
  for (const auto& [text, reason] : {std::pair{"x", "AXIS=SIZE"},
                                     {"x=2,", "AXIS=SIZE"},
                                     {"x=0", "no devices"},
                                     {"x=-1", "whole number"},
                                     {"x=99999999999", "whole number"},
                                     {"x=2,x=2", "two axes"},
                                     {"x y=2", "cannot name an axis"},
                                     {"x=65536,y=65536", "at most"},
                                     {"x=2@0", "need 2 device ids"},
                                     {"x=2@1,1", "twice"},
                                     {"x=2@", "no device ids"},
                                     {"x=2/", "driver"},
                                     {":/x:/", "cannot name a driver"},
                                     {"a|x=2|0,1", "expected NAME"},
                                     {"a|x=2|0,1|2|CPU:0", "not in the mesh"},
                                     {"a|x=2|0,1|0,1|CPU:0", "2 local ids but 1"},
                                     {"a|x=2|0,1|0,1|CPU:0,GPU:0", "mixes"},
                                     {"a|x=1|0|0|TPU:0", "neither"}}) {
    EXPECT_THAT(Mesh::parse(text), FailsWith(reason)) << text;
  }
}

TEST(Mesh, NumbersGroupsInTheOrderOfTheirAxes) {
  ASSERT_ASSIGN(const Mesh mesh, Mesh::parse("x=2,y=3"));
  const std::vector<int> yThenX = {1, 0};
  EXPECT_EQ(mesh.memberOf(4, yThenX), 3);
  EXPECT_EQ(mesh.peerOf(0, yThenX, 3), 4);
  EXPECT_EQ(mesh.slice(1, 2).str(), "x=2@2,5");
  EXPECT_EQ(mesh.describeDevice(4), "device 4 (x=1, y=1)");
}

TEST(Layout, PrintsWhatItParses) {
  ASSERT_ASSIGN(const Mesh mesh, Mesh::parse("x=2,y=3,z=2"));
  for (const char* text : {"[]", "[-]", "[y+x,-] sum(z)", "[] sum(x+z)"}) {
    ASSERT_ASSIGN(const Layout layout, Layout::parse(text, mesh));
    EXPECT_EQ(layout.spec(), text);
    EXPECT_EQ(*Layout::parse(layout.str()), layout);
  }
  EXPECT_EQ(Layout::parse("x, -", mesh)->spec(), "[x,-]");
  EXPECT_THAT(Layout::parse("w", mesh), FailsWith("no axis 'w'"));
  EXPECT_THAT(Layout::parse("x,- sum(x)", mesh), FailsWith("used twice"));
  EXPECT_THAT(Layout::parse("x,,y", mesh), FailsWith("blank"));
  EXPECT_THAT(Layout::parse("x,-"), FailsWith("names no mesh"));
}

TEST(Layout, HasUnevenAndEmptyShards) {
  ASSERT_ASSIGN(const Layout layout, Layout::parse("y+x,- on x=2,y=2"));
  const Shape shape = {5, 3};
  EXPECT_THAT(layout.blockShape(shape), ElementsAre(2, 3));
  EXPECT_EQ(layout.shard(shape, 2), (Region{{2, 0}, {2, 3}}));
  EXPECT_EQ(layout.shard(shape, 1), (Region{{4, 0}, {1, 3}}));
  EXPECT_EQ(layout.shard(shape, 3), (Region{{5, 0}, {0, 3}}));
}

TEST(World, LocatesDevicesAndFindsThemAgain) {
  const ScopedVariable machine("HWLOC_SYNTHETIC", "package:2 numa:2 core:2 pu:2");
  ASSERT_ASSIGN(const auto world, loader::openWorld({}, 1));
  ASSERT_ASSIGN(const Mesh mesh, world->place(*Mesh::parse("x=2,y=2")));
  if (world->locate(mesh, 0).core < 0) GTEST_SKIP() << "the hwloc plug-in is not built";
  for (int32_t id = 0; id < 4; ++id) {
    const runtime::Location at = world->locate(mesh, id);
    EXPECT_EQ(std::tuple(at.package, at.numaNode, at.core), std::tuple(id / 2, id, 2 * id));
    EXPECT_THAT(world->devicesAt(mesh, at), ElementsAre(id));
  }
  EXPECT_THAT(world->devicesAt(mesh, {.package = 1}), ElementsAre(2, 3));
}

TEST(World, NumbersCoresAsTheWholeHostDoes) {
  // A cpuset that leaves this process the third of three cores.
  const ScopedVariable machine("HWLOC_XMLFILE", HEDDLE_CPUSET_XML);
  ASSERT_ASSIGN(const auto world, loader::openWorld({}, 1));
  ASSERT_ASSIGN(const Mesh mesh, world->place(*Mesh::parse("x=1")));
  if (world->locate(mesh, 0).core < 0) GTEST_SKIP() << "the hwloc plug-in is not built";
  EXPECT_EQ(world->locate(mesh, 0).core, 2);
}

/// A random exchange of a matrix of integers, and what each device must get, element by element.
class RandomExchange {
 public:
  static constexpr int32_t kFill = -7;

  explicit RandomExchange(uint32_t seed) : random_(seed) {
    constexpr std::array kMeshes = {"x=2", "x=3", "x=2,y=3", "x=2,y=2,z=2", "x=11,y=2"};
    for (int i = number(0, 3) == 0 ? 2 : 1; i > 0; --i) {
      meshes.push_back(*Mesh::parse(fmt::format("m{}:{}", i, kMeshes[number(0, 4)])));
    }
    site = {.toMesh = static_cast<uint32_t>(meshes.size() - 1),
            .type = ElementType::kInt32,
            .fill = static_cast<uint32_t>(kFill)};
    site.fromAxes = scatterAxes(meshes.front(), site.reducedAxes);
    std::vector<int> unused;
    const bool keepsBlocks = meshes.size() == 1 && number(0, 1) == 0;
    site.toAxes = keepsBlocks ? site.fromAxes : scatterAxes(meshes.back(), unused);
    // Large boxes take other paths than small ones.
    const int64_t largest = number(0, 3) == 0 ? 300 : 7;
    for (const std::vector<int>& axes : site.fromAxes) {
      const int64_t size = number(0, largest);
      const int64_t block = blockExtent(size, meshes.front().groupSize(axes));
      dims.push_back(keepsBlocks ? ExchangeDim{size, block, block, 0, block}
                                 : ExchangeDim{size, block, number(-1, block + 1), number(-2, 2),
                                               number(0, size + 2)});
    }
  }

  std::vector<int32_t> blockOf(int32_t position) const {
    const Mesh& mesh = meshes.front();
    std::vector<int32_t> block;
    for (int64_t i = 0; i < dims[0].fromBlock * dims[1].fromBlock; ++i) {
      block.push_back(term(
          mesh.memberOf(position, site.fromAxes[0]) * dims[0].fromBlock + i / dims[1].fromBlock,
          mesh.memberOf(position, site.fromAxes[1]) * dims[1].fromBlock + i % dims[1].fromBlock,
          mesh.memberOf(position, site.reducedAxes)));
    }
    return block;
  }

  std::vector<int32_t> expectedAt(int32_t position) const {
    const auto start = [&](int d) {
      return meshes.back().memberOf(position, site.toAxes[d]) * dims[d].toStep + dims[d].toOffset;
    };
    std::vector<int32_t> box;
    for (int64_t i = 0; i < dims[0].toLength * dims[1].toLength; ++i) {
      const int64_t row = start(0) + i / dims[1].toLength;
      const int64_t column = start(1) + i % dims[1].toLength;
      int32_t sum = 0;
      for (int32_t k = 0; k < meshes.front().groupSize(site.reducedAxes); ++k)
        sum += term(row, column, k);
      box.push_back(row >= 0 && row < dims[0].size && column >= 0 && column < dims[1].size ? sum
                                                                                           : kFill);
    }
    return box;
  }

  int64_t number(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }

  std::vector<Mesh> meshes;
  CollectiveSite site;
  std::vector<ExchangeDim> dims;

 private:
  static int32_t term(int64_t row, int64_t column, int32_t k) {
    return static_cast<int32_t>((row * 1000 + column + 1) * (k + 1));
  }

  std::vector<std::vector<int>> scatterAxes(const Mesh& mesh, std::vector<int>& reduced) {
    std::vector<std::vector<int>> places(4);
    for (int axis = 0; axis < std::ssize(mesh.axes()); ++axis) {
      std::vector<int>& place = places[number(0, 3)];
      place.insert(number(0, 1) == 0 ? place.begin() : place.end(), axis);
    }
    reduced = places[2];
    return {places[0], places[1]};
  }

  std::mt19937 random_;
};

TEST(HostTransport, GivesEachDeviceItsBoxWhateverTheOrderOfTheirTurns) {
  struct Party {
    std::unique_ptr<runtime::Endpoint> endpoint;
    runtime::ExchangePlan plan;
    std::vector<int32_t> from, to, expected;
    bool hasStarted = false;
    bool isDone = false;
  };
  ASSERT_ASSIGN(const auto world, runtime::World::create({}));
  ASSERT_ASSIGN(const auto device, world->device("cpu", 0));
  runtime::ThreadPool pool(1);
  ASSERT_ASSIGN(const auto queue, device->createQueue(pool));
  for (uint32_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    RandomExchange test(seed);
    const auto transport = runtime::openHostTransport(*world, test.meshes, {&test.site, 1});
    std::vector<Party> parties;
    for (uint32_t mesh = 0; mesh < test.meshes.size(); ++mesh) {
      for (int32_t position = 0; position < test.meshes[mesh].size(); ++position) {
        Party& party = parties.emplace_back();
        ASSERT_ASSIGN(party.endpoint, transport->connect(mesh, position, *device, *queue));
        ASSERT_ASSIGN(party.plan, runtime::ExchangePlan::make(test.site, test.meshes, mesh,
                                                              position, test.dims));
        if (mesh == test.site.fromMesh) party.from = test.blockOf(position);
        if (mesh == test.site.toMesh) party.expected = test.expectedAt(position);
        party.to.assign(party.expected.size(), INT32_MIN);
      }
    }
    for (int turn = 0; !std::ranges::all_of(parties, &Party::isDone); ++turn) {
      ASSERT_LT(turn, 100'000);
      Party& party = parties[test.number(0, std::ssize(parties) - 1)];
      if (!std::exchange(party.hasStarted, true)) {
        ASSERT_OK(
            party.endpoint->start({0, &party.plan, reinterpret_cast<std::byte*>(party.to.data()),
                                   reinterpret_cast<std::byte*>(party.from.data())}));
      } else if (!party.isDone) {
        ASSERT_ASSIGN(party.isDone, party.endpoint->poll(0));
        if (!party.isDone) continue;
        ASSERT_TRUE(party.to == party.expected);
        // The program may reuse both buffers now.
        std::ranges::fill(party.from, 0);
        std::ranges::fill(party.to, 0);
      }
    }
  }
}

}  // namespace
}  // namespace heddle
