#include "core/module/module_file.h"

#include "tests/status_matchers.h"

namespace heddle {
namespace {

using testing::ElementsAre;

constexpr std::string_view kCode = "kernels";

std::string sampleModule(uint32_t signaturePosition = 0) {
  const TensorInfo tensor = {.name = "x",
                             .index = 3,
                             .type = ElementType::kInt8,
                             .shape = {1, 2},
                             .shapeSignature = {-1, 2},
                             .quantization = {{0.5F, 2}, {-1, 1}, 1}};
  const Reflection reflection = {.entries = {{"main", 4, {tensor}, {tensor, tensor}, 1}},
                                 .signatures = {{"key", 0, {{"in", signaturePosition}}, {}}},
                                 .notes = {"a note"}};
  const Program program = {.variables = {{"state", 8, 64, 1, 2}},
                           .calls = {{"f", std::string("a\0b", 3), {ElementType::kString}}},
                           .stepCount = 1};
  const Descriptor file = *Descriptor::inMemory("module");
  ModuleWriter writer(file.get());
  EXPECT_EQ(*writer.addConstant(bytesOf("hot")), 0);
  writer.beginColdConstants();
  EXPECT_EQ(*writer.addConstant(bytesOf("cold")), kModuleAlignment);
  EXPECT_OK(writer.finish(reflection, program, {{"cpu", "sse4", bytesOf(kCode)}},
                          {.subgraphs = {{"graph", {tensor}, {{"ADD", {0, -1}, {1}}}}},
                           .steps = {{"add", {"ADD#0"}, 0, 0, 5, 6}}}));
  return std::string(textOf(MappedFile::map(file.get())->bytes()));
}

Result<ModuleFile> read(std::string_view bytes) {
  return ModuleFile::read(*MappedFile::copyOf(bytesOf(bytes)));
}

TEST(ModuleFile, ReadsBackWhatWasWritten) {
  ASSERT_ASSIGN(const ModuleFile module, read(sampleModule()));
  const EntryPoint& entry = module.reflection.entries.at(0);
  EXPECT_EQ(entry.subgraph, 4);
  EXPECT_EQ(entry.preservedCount, 1);
  EXPECT_THAT(entry.inputs.at(0).shapeSignature, ElementsAre(-1, 2));
  EXPECT_THAT(entry.outputs.at(1).quantization.scales, ElementsAre(0.5F, 2));
  EXPECT_THAT(entry.outputs.at(1).quantization.zeroPoints, ElementsAre(-1, 1));
  EXPECT_EQ(module.reflection.signatures.at(0).inputs.at(0).name, "in");
  EXPECT_THAT(module.reflection.notes, ElementsAre("a note"));
  EXPECT_EQ(module.program.variables.at(0).tensor, 2);
  EXPECT_EQ(module.program.calls.at(0).options, std::string("a\0b", 3));
  EXPECT_EQ(textOf(module.executables.at(0).code), kCode);
  EXPECT_EQ(textOf(module.constants.subspan(kModuleAlignment, 4)), "cold");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(module.constants.data()) % kModuleAlignment, 0);
  ASSERT_ASSIGN(const ModuleDetails details, module.details());
  EXPECT_THAT(details.subgraphs.at(0).operators.at(0).inputs, ElementsAre(0, -1));
  EXPECT_EQ(details.steps.at(0).bytes, 6);
}

TEST(ModuleFile, StreamsConstantsLargerThanItsBuffer) {
  std::string large(5'000'001, '\0');
  std::iota(large.begin(), large.end(), 0);
  ASSERT_ASSIGN(const Descriptor file, Descriptor::inMemory("module"));
  ModuleWriter writer(file.get());
  ASSERT_OK(writer.addConstant(bytesOf(large)));
  writer.beginColdConstants();
  ASSERT_ASSIGN(const uint64_t second, writer.addConstant(bytesOf(large)));
  ASSERT_OK(writer.finish({.entries = {{}}}, {}, {}, {}));
  ASSERT_ASSIGN(const ModuleFile module, ModuleFile::read(*MappedFile::map(file.get())));
  EXPECT_TRUE(textOf(module.constants.subspan(second, large.size())) == large);
}

TEST(ModuleFile, NoticesEveryChangedOrMissingByte) {
  const std::string sound = sampleModule();
  for (size_t i = 0; i < sound.size(); ++i) {
    std::string changed = sound;
    changed[i] ^= 0x10;
    EXPECT_FALSE(read(changed).ok()) << "byte " << i;
    EXPECT_EQ(read(sound.substr(0, i)).status().code(), StatusCode::kDataLoss) << "length " << i;
  }
}

TEST(ModuleFile, NamesWhatIsWrong) {
  EXPECT_THAT(read("TFL3"), FailsWith("not a Heddle module"));
  EXPECT_THAT(read(sampleModule(/*signaturePosition=*/1)), FailsWith("signature"));
  std::string newer = sampleModule();
  newer[8] = 2;
  EXPECT_THAT(read(newer), FailsWith("format version 2"));
}

TEST(ModuleWriter, ReportsAFailedWrite) {
  const Status status = ModuleWriter(-1).finish({}, {}, {}, {});
  EXPECT_EQ(status.code(), StatusCode::kUnavailable);
}

}  // namespace
}  // namespace heddle
