#include "core/request/compile_request.h"

#include <sys/socket.h>

#include "core/base/hash.h"
#include "tests/status_matchers.h"

namespace heddle {
namespace {

class Channel : public testing::Test {
 protected:
  void SetUp() override {
    std::array<int, 2> ends = {};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    loader_ = Descriptor(ends[0]);
    compiler_ = Descriptor(ends[1]);
  }

  Descriptor loader_;
  Descriptor compiler_;
};

TEST_F(Channel, CarriesARequestWithItsFiles) {
  const CompileRequest sent = {SourceKind::kMlir,
                               "a.mlir",
                               {.target = "neon",
                                .exact = true,
                                .shapes = {{1, 2, {3, 4}}},
                                .userOperators = {"Mine"},
                                .emit = EmitStage::kAsm,
                                .optimize = false}};
  const Descriptor source = *Descriptor::inMemory("source", bytesOf("text"));
  const Descriptor output = *Descriptor::inMemory("output");
  ASSERT_OK(sendRequest(loader_.get(), sent, source.get(), output.get()));
  ASSERT_ASSIGN(const std::optional<ReceivedRequest> received, receiveRequest(compiler_.get()));
  ASSERT_TRUE(received);
  EXPECT_EQ(received->request.kind, SourceKind::kMlir);
  EXPECT_EQ(encodeOptions(received->request.options), encodeOptions(sent.options));
  EXPECT_NE(encodeOptions(received->request.options), encodeOptions({}));
  ASSERT_OK(writeAll(received->output.get(), MappedFile::map(received->source.get())->bytes()));
  EXPECT_EQ(textOf(MappedFile::map(output.get())->bytes()), "text");
}

TEST_F(Channel, CarriesAReplyLongerThanTheSocketsBuffer) {
  const std::string message(3'000'000, 'x');
  const std::jthread sender([&] {
    EXPECT_OK(sendReply(compiler_.get(), {unsupported("{}", message), {{"import", 1, 2}}}));
  });
  ASSERT_ASSIGN(const CompileReply reply, receiveReply(loader_.get()));
  EXPECT_EQ(reply.status.code(), StatusCode::kUnsupported);
  EXPECT_TRUE(reply.status.message() == message);
  EXPECT_EQ(reply.phases.at(0).end, 2);
}

TEST_F(Channel, ReportsAPeerThatIsGoneOrForeign) {
  ASSERT_OK(writeAll(compiler_.get(), bytesOf("usage: a")));
  EXPECT_THAT(receiveReply(loader_.get()), FailsWith("do not match"));
  compiler_ = {};
  EXPECT_THAT(receiveReply(loader_.get()), FailsWith("without a reply"));
  EXPECT_THAT(sendReply(loader_.get(), {}), FailsWith("cannot send"));
  EXPECT_FALSE(receiveRequest(loader_.get())->has_value());
}

TEST(BuildId, IsTheElfNoteOrElseAHash) {
  const Descriptor script = *Descriptor::inMemory("script", bytesOf("#!/bin/sh"));
  EXPECT_EQ(*buildIdOf(fmt::format("/proc/self/fd/{}", script.get())),
            hashOf(bytesOf("#!/bin/sh")).hex());
  EXPECT_THAT(*buildIdOf("/bin/sh"), testing::MatchesRegex("[0-9a-f]{40}"));
  EXPECT_EQ(buildIdOf("/no/such/file").status().code(), StatusCode::kNotFound);
}

}  // namespace
}  // namespace heddle
