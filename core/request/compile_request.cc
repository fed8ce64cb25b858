#include "core/request/compile_request.h"

#include <elf.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/base/align.h"
#include "core/base/flatbuffer_fields.h"
#include "core/base/hash.h"
#include "core/request/compile_request_generated.h"

namespace heddle {
namespace {

using fields::Builder;
using fields::get;
using fields::put;

constexpr std::array<std::string_view, 5> kPrecisionNames = {"f32", "tf32", "f16", "bf16", "fp8"};
constexpr std::array<std::string_view, 8> kStageNames = {"module", "graph",   "dispatch", "llvm",
                                                         "asm",    "sharded", "tile",     "ptx"};

template <typename Enum>
Result<Enum> parseName(std::string_view what, std::span<const std::string_view> names,
                       std::string_view name) {
  std::string choices;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
    choices += fmt::format("{}{}", i == 0 ? "" : i + 1 < names.size() ? ", " : " or ", names[i]);
  }
  return invalidArgument("unknown {} '{}': expected {}", what, name, choices);
}

auto packOptions(Builder& b, const CompileOptions& options) {
  const auto packShape = [](Builder& builder, const ShapeOverride& item) {
    return schema::CreateShapeOverride(builder, item.subgraph, item.tensor,
                                       put(builder, item.shape));
  };
  // One at a time: the order of arguments differs between compilers, and these bytes are a key.
  const auto target = put(b, options.target);
  const auto shapes = put(b, options.shapes, packShape);
  const auto userOperators = put(b, options.userOperators);
  const auto device = put(b, options.device);
  const auto tuning = put(b, options.tuning);
  const auto mesh = put(b, options.mesh);
  const auto shards = put(b, options.shards);
  const auto localDevices = put(b, options.localDevices);
  const auto section = options.section.empty() ? 0 : put(b, options.section);
  const auto caches = options.caches.empty() ? 0 : put(b, options.caches);
  const auto decode = options.decode.empty() ? 0 : put(b, options.decode);
  const auto batches = options.batches.empty() ? 0 : put(b, options.batches);
  return schema::CreateCompileOptions(
      b, target, options.exact, static_cast<uint8_t>(options.precision), shapes,
      options.preserveAllTensors, userOperators, static_cast<uint8_t>(options.emit),
      options.optimize, device, tuning, mesh, shards, localDevices, options.strictSharding,
      options.microBatches, options.deviceMemory, section, caches, decode, batches);
}

CompileOptions unpackOptions(const schema::CompileOptions& options) {
  const auto unpackShape = [](const schema::ShapeOverride& item) {
    return ShapeOverride{item.subgraph(), item.tensor(), get(item.shape())};
  };
  return {.target = get(options.target()),
          .exact = options.exact(),
          .precision = static_cast<Precision>(options.precision()),
          .shapes = get(options.shapes(), unpackShape),
          .preserveAllTensors = options.preserve_all_tensors(),
          .userOperators = get(options.user_operators()),
          .emit = static_cast<EmitStage>(options.emit()),
          .optimize = options.optimize(),
          .device = get(options.device()),
          .tuning = get(options.tuning()),
          .mesh = get(options.mesh()),
          .shards = get(options.shards()),
          .localDevices = get(options.local_devices()),
          .strictSharding = options.strict_sharding(),
          .microBatches = options.micro_batches(),
          .deviceMemory = options.device_memory(),
          .section = get(options.section()),
          .caches = get(options.caches()),
          .decode = get(options.decode()),
          .batches = get(options.batches())};
}

// A frame is this header, then a FlatBuffer. Descriptors ride on its first byte.
struct FrameHeader {
  uint32_t protocol = 0x31524448;  // "HDR1"
  uint32_t bytes = 0;
};
constexpr uint32_t kMaxFrameBytes = uint32_t{64} << 20;
constexpr size_t kMaxDescriptors = 2;

/// A msghdr for one range of bytes, with room for descriptors.
struct Envelope {
  iovec range;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control = {};
  msghdr message = {};

  explicit Envelope(std::span<std::byte> bytes) : range{bytes.data(), bytes.size()} {
    message.msg_iov = &range;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
};

Status sendFrame(int socket, Bytes payload, std::span<const int> descriptors) {
  if (payload.size() > kMaxFrameBytes) return invalidArgument("the message is too long to send");
  const FrameHeader header = {.bytes = static_cast<uint32_t>(payload.size())};
  std::vector<std::byte> frame(sizeof(header) + payload.size());
  std::memcpy(frame.data(), &header, sizeof(header));
  std::ranges::copy(payload, frame.begin() + sizeof(header));
  for (std::span<std::byte> rest = frame; !rest.empty();) {
    Envelope envelope(rest);
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
    envelope.message.msg_controllen = 0;
    if (rest.size() == frame.size() && !descriptors.empty()) {
      envelope.message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
      std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
    }
    const ssize_t sent = ::sendmsg(socket, &envelope.message, MSG_NOSIGNAL);
    if (sent >= 0) {
      rest = rest.subspan(sent);
    } else if (errno != EINTR) {
      return systemFailure("cannot send on the compiler's socket");
    }
  }
  return {};
}

struct Frame {
  std::vector<std::byte> payload;
  std::vector<Descriptor> descriptors;
};

/// Fills `bytes`. Gives false if the peer closed the socket first.
Result<bool> receiveAll(int socket, std::span<std::byte> bytes, Frame& frame) {
  while (!bytes.empty()) {
    Envelope envelope(bytes);
    const ssize_t received = ::recvmsg(socket, &envelope.message, MSG_CMSG_CLOEXEC);
    if (received < 0 && errno == EINTR) continue;
    if (received == 0 || (received < 0 && errno == ECONNRESET)) return false;
    if (received < 0) return systemFailure("cannot receive on the compiler's socket");
    bytes = bytes.subspan(received);
    const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof(fd));
      frame.descriptors.emplace_back(fd);
    }
  }
  return true;
}

Status malformed() {
  return failure(StatusCode::kUnavailable,
                 "malformed message: the library and heddle-compile do not match");
}

Result<std::optional<Frame>> receiveFrame(int socket) {
  Frame frame;
  FrameHeader header;
  HEDDLE_ASSIGN(bool open,
                receiveAll(socket, std::as_writable_bytes(std::span(&header, 1)), frame));
  if (!open) return std::nullopt;
  if (header.protocol != FrameHeader().protocol || header.bytes > kMaxFrameBytes) {
    return malformed();
  }
  frame.payload.resize(header.bytes);
  HEDDLE_ASSIGN(open, receiveAll(socket, frame.payload, frame));
  if (!open) return std::nullopt;
  return frame;
}

template <typename T>
bool readAt(Bytes bytes, uint64_t offset, T& object) {
  if (offset > bytes.size() || sizeof(T) > bytes.size() - offset) return false;
  std::memcpy(&object, bytes.data() + offset, sizeof(T));
  return true;
}

/// Empty if `elf` is not an ELF file with such a note.
Bytes findBuildIdNote(Bytes elf) {
  Elf64_Ehdr header;
  if (!textOf(elf).starts_with(ELFMAG) || !readAt(elf, 0, header)) return {};
  for (size_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment;
    if (!readAt(elf, header.e_phoff + i * sizeof(segment), segment)) return {};
    if (segment.p_type != PT_NOTE) continue;
    Elf64_Nhdr note;
    for (uint64_t at = segment.p_offset;
         at - segment.p_offset < segment.p_filesz && readAt(elf, at, note);) {
      const uint64_t description = at + sizeof(note) + alignUp(note.n_namesz, 4);
      at = description + alignUp(note.n_descsz, 4);
      if (note.n_type == NT_GNU_BUILD_ID && at <= elf.size()) {
        return elf.subspan(description, note.n_descsz);
      }
    }
  }
  return {};
}

}  // namespace

std::string_view nameOf(Precision precision) {
  return kPrecisionNames[static_cast<size_t>(precision)];
}

std::string_view nameOf(EmitStage stage) { return kStageNames[static_cast<size_t>(stage)]; }

Result<Precision> parsePrecision(std::string_view name) {
  return parseName<Precision>("precision", kPrecisionNames, name);
}

Result<EmitStage> parseEmitStage(std::string_view name) {
  return parseName<EmitStage>("stage", kStageNames, name);
}

std::string encodeOptions(const CompileOptions& options) {
  Builder b;
  b.Finish(packOptions(b, options));
  return std::string(textOf(fields::finished(b)));
}

Status sendRequest(int socket, const CompileRequest& request, int source, int output) {
  Builder b;
  b.Finish(schema::CreateCompileRequest(b, static_cast<uint8_t>(request.kind),
                                        put(b, request.sourceName),
                                        packOptions(b, request.options)));
  return sendFrame(socket, fields::finished(b), std::array{source, output});
}

Result<std::optional<ReceivedRequest>> receiveRequest(int socket) {
  HEDDLE_ASSIGN(std::optional<Frame> frame, receiveFrame(socket));
  if (!frame) return std::nullopt;
  const auto* table = fields::verified<schema::CompileRequest>(frame->payload);
  if (table == nullptr || frame->descriptors.size() != kMaxDescriptors ||
      table->kind() > static_cast<uint8_t>(SourceKind::kPrimitives) ||
      table->options()->precision() >= kPrecisionNames.size() ||
      table->options()->emit() >= kStageNames.size()) {
    return malformed();
  }
  return ReceivedRequest{{static_cast<SourceKind>(table->kind()), get(table->source_name()),
                          unpackOptions(*table->options())},
                         std::move(frame->descriptors[0]),
                         std::move(frame->descriptors[1])};
}

Status sendReply(int socket, const CompileReply& reply) {
  const auto packPhase = [](Builder& builder, const CompilePhase& phase) {
    return schema::CreateCompilePhase(builder, put(builder, phase.name), phase.start, phase.end);
  };
  Builder b;
  const std::string message(reply.status.message().substr(0, kMaxFrameBytes / 2));
  b.Finish(schema::CreateCompileReply(b, static_cast<uint8_t>(reply.status.code()), put(b, message),
                                      put(b, reply.phases, packPhase)));
  return sendFrame(socket, fields::finished(b), {});
}

Result<CompileReply> receiveReply(int socket) {
  HEDDLE_ASSIGN(const std::optional<Frame> frame, receiveFrame(socket));
  if (!frame) return failure(StatusCode::kUnavailable, "the compiler ended without a reply");
  const auto* table = fields::verified<schema::CompileReply>(frame->payload);
  if (table == nullptr) return malformed();
  const auto unpackPhase = [](const schema::CompilePhase& phase) {
    return CompilePhase{get(phase.name()), phase.start(), phase.end()};
  };
  return CompileReply{Status(static_cast<StatusCode>(table->code()), get(table->message())),
                      get(table->phases(), unpackPhase)};
}

Result<std::string> buildIdOf(const std::string& path) {
  HEDDLE_ASSIGN(const MappedFile file, MappedFile::open(path));
  std::string id;
  for (std::byte byte : findBuildIdNote(file.bytes())) {
    id += fmt::format("{:02x}", static_cast<unsigned>(byte));
  }
  return id.empty() ? Hasher().addFile(file).digest().hex() : id;
}

}  // namespace heddle
