// Feeds the reader that the variable FUZZ_READER names.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "api/tensor/internal/safetensors.h"
#include "core/base/flatbuffer_fields.h"
#include "core/litertlm/metadata.h"
#include "core/module/gpu_executable.h"
#include "core/module/module_generated.h"
#include "core/sharding/layout.h"
#include "runtime/module/verifier.h"
#include "tools/files/codecs/audio.h"
#include "tools/files/codecs/image.h"
#include "tools/files/codecs/npz.h"
#include "tools/files/codecs/tflite_metadata.h"
#include "tools/files/labels.h"
#include "tools/files/npy.h"
#include "tools/files/text.h"

namespace heddle {
namespace {

void expect(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "finding: {}\n", what);
  std::abort();
}

/// Mends the checksums, which would otherwise turn every mutation away at the door.
void sign(std::span<std::byte> file) {
  const auto contentsOf = [&](const schema::Section& section) {
    const bool isInside = section.offset() <= file.size() &&
                          section.offset() % kModuleAlignment == 0 &&
                          section.bytes() <= file.size() - section.offset();
    return isInside ? Bytes(file.subspan(section.offset(), section.bytes())) : Bytes();
  };
  const auto mend = [&](const void* place) {
    schema::Section section;
    std::memcpy(&section, place, sizeof(section));
    section = {section.offset(), section.bytes(), hashOf(contentsOf(section)).low};
    std::memcpy(const_cast<void*>(place), &section, sizeof(section));
    return contentsOf(section);
  };
  if (file.size() < sizeof(schema::Section)) return;
  const void* footer = file.last(sizeof(schema::Section)).data();
  const Bytes bytes = mend(footer);
  const auto* table = bytes.empty() ? nullptr : fields::verified<schema::Module>(bytes);
  if (table == nullptr) return;
  std::vector<const void*> sections = {table->constants(), table->details()};
  for (const auto* image :
       fields::get(table->executables(), [](const auto& item) { return &item; }))
    sections.push_back(image->code());
  for (const void* section : sections) mend(section);
  mend(footer);
}

/// Describes kernels without loading them: native code is trusted, and so not fuzzed.
class Described : public runtime::Executable {
 public:
  explicit Described(std::vector<LaunchRecord> kernels) : kernels_(std::move(kernels)) {}
  uint32_t kernelCount() const override { return kernels_.size(); }
  Arity arity(uint32_t kernel) const override {
    return {kernels_[kernel].bindings, kernels_[kernel].sizes};
  }

 private:
  std::vector<LaunchRecord> kernels_;
};

Status readModule(Bytes bytes) {
  std::vector<std::byte> mended(bytes.begin(), bytes.end());
  sign(mended);
  HEDDLE_ASSIGN(MappedFile file, MappedFile::copyOf(mended));
  HEDDLE_ASSIGN(const ModuleFile module, ModuleFile::read(std::move(file)));
  HEDDLE_TRY(module.details().status());
  if (module.executables.empty()) return runtime::verifyProgram(module, nullptr, "cpu");
  HEDDLE_ASSIGN(GpuExecutable code, GpuExecutable::decode(module.executables.front().code));
  const Described executable(std::move(code.kernels));
  return runtime::verifyProgram(module, &executable, "cuda");
}

Status readLayout(Bytes bytes) {
  if (const Result<Mesh> mesh = Mesh::parse(textOf(bytes)); mesh.ok()) {
    const Result<Mesh> again = Mesh::parse(mesh->str());
    expect(again.ok() && again->str() == mesh->str(), "a mesh does not parse as it prints");
  }
  static const Mesh kMesh = *Mesh::parse("x=2,y=3,z=1");
  for (const auto& layout : {Layout::parse(textOf(bytes)), Layout::parse(textOf(bytes), kMesh)}) {
    if (!layout.ok()) continue;
    const Result<Layout> again = Layout::parse(layout->str());
    expect(layout->check().ok() && again.ok() && again->dims == layout->dims &&
               again->sumAxes == layout->sumAxes,
           "a layout does not parse as it prints");
  }
  return {};
}

void expectWhole(const files::Array& array) {
  const Result<int64_t> size = byteSize(array.type, array.shape);
  expect(array.type == ElementType::kString || (size.ok() && *size == std::ssize(array.data)),
         "an array's data does not fit its shape");
}

Status readInput(Bytes bytes) {
  if (files::decodeInputMetadata(bytes, 0, 0).ok()) return {};
  if (files::looksLikeImage(bytes)) {
    HEDDLE_ASSIGN(const files::Image image, files::decodeImage(bytes, 2, 3, 3));
    expect(image.samples.size() == 18, "an image's data does not fit its shape");
    return {};
  }
  if (files::looksLikeAudio(bytes)) {
    HEDDLE_ASSIGN(files::Audio audio, files::decodeAudio(bytes));
    return files::remix(std::move(audio), 1).status();
  }
  if (files::looksLikeNpz(bytes)) {
    HEDDLE_ASSIGN(const auto arrays, files::decodeNpz(bytes));
    for (const auto& [name, array] : arrays) expectWhole(array);
    return {};
  }
  if (!files::looksLikeNpy(bytes)) {
    HEDDLE_ASSIGN(const std::vector<std::string> lines, files::decodeLines(bytes));
    return files::parseLabels(lines, 2).status();
  }
  HEDDLE_ASSIGN(const files::Array array, files::decodeNpy(bytes));
  expectWhole(array);
  return {};
}

Status readCheckpoint(Bytes bytes) {
  HEDDLE_ASSIGN(const auto header, tensor::internal::decodeSafetensors(bytes));
  for (const auto& [name, stored] : header.tensors) {
    const Result<int64_t> size = byteSize(stored.type, stored.shape);
    expect(size.ok() && static_cast<uint64_t>(*size) == stored.bytes &&
               stored.offset <= bytes.size() && stored.bytes <= bytes.size() - stored.offset,
           "a tensor lies outside its checkpoint");
  }
  return {};
}

Status readContainer(Bytes bytes) {
  const auto isInside = [&](Bytes part) {
    return part.empty() || (part.data() >= bytes.data() && part.size() <= bytes.size() &&
                            part.data() <= bytes.last(part.size()).data());
  };
  HEDDLE_ASSIGN(const auto container, litertlm::Container::read(bytes));
  for (const litertlm::Section& section : container.sections) {
    expect(isInside(section.bytes), "a section lies outside its container");
  }
  HEDDLE_TRY(litertlm::Metadata::read(container).status());
  HEDDLE_ASSIGN(const tflite::Model model, litertlm::readGraph(bytes));
  for (const tflite::Subgraph& subgraph : model.subgraphs) {
    for (const tflite::Tensor& tensor : subgraph.tensors) {
      expect(isInside(tensor.data), "a constant lies outside its container");
    }
  }
  return {};
}

Status (*chosenReader())(Bytes) {
  const std::map<std::string_view, Status (*)(Bytes)> readers = {{"module", readModule},
                                                                 {"layout", readLayout},
                                                                 {"input", readInput},
                                                                 {"container", readContainer},
                                                                 {"checkpoint", readCheckpoint}};
  const char* name = std::getenv("FUZZ_READER");
  const auto found = readers.find(name != nullptr ? name : "");
  expect(found != readers.end(),
         "FUZZ_READER must be module, layout, input, container or checkpoint");
  return found->second;
}

}  // namespace
}  // namespace heddle

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto reader = heddle::chosenReader();
  const heddle::Status status = reader(std::as_bytes(std::span(data, size)));
  heddle::expect(status.ok() || !status.message().empty(), "an error has no message");
  return 0;
}
