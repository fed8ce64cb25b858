#include "tools/heddle/inputs.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>

#include "core/base/text.h"
#include "tools/files/codecs/audio.h"
#include "tools/files/codecs/image.h"
#include "tools/files/codecs/npz.h"
#include "tools/files/codecs/tflite_metadata.h"
#include "tools/files/npy.h"
#include "tools/files/output.h"
#include "tools/files/text.h"

namespace heddle::cli {
namespace {

using files::Array;
using files::Image;
using files::InputMetadata;

Status mismatch(const Port& input, std::string_view found) {
  return invalidArgument("input '{}' expects {}, but this is {}", printable(input.name),
                         files::describe(input.declared.type, input.pattern()), found);
}

bool isNumber(ElementType type) { return files::isFloat(type) || files::isInteger(type); }

/// The shape to run at for an array of `shape`, which may lack leading dimensions of 1.
std::optional<Shape> admittedShape(const Port& input, Shape shape) {
  const Shape pattern = input.pattern();
  if (shape.size() < pattern.size()) shape.insert(shape.begin(), pattern.size() - shape.size(), 1);
  const auto fits = [](int64_t size, int64_t wanted) {
    return wanted == kDynamicDim || size == wanted;
  };
  return std::ranges::equal(shape, pattern, fits) ? std::optional(shape) : std::nullopt;
}

/// The shape that holds `count` elements, if that takes no resize or that of one dimension.
std::optional<Shape> shapeHolding(const Port& input, int64_t count) {
  Shape shape = input.shape;
  if (*elementCount(shape) == count) return shape;
  const Shape pattern = input.pattern();
  if (std::ranges::count(pattern, kDynamicDim) != 1) return std::nullopt;
  int64_t& free = shape[std::ranges::find(pattern, kDynamicDim) - pattern.begin()];
  free = 1;
  const int64_t others = *elementCount(shape);
  if (others == 0 || count % others != 0) return std::nullopt;
  free = count / others;
  return shape;
}

/// Stores a real value, which a quantized input holds as a number of steps.
void setReal(Array& array, size_t index, double value, const Port& input) {
  const bool quantized = input.isQuantized() && files::isInteger(array.type);
  array.set(index, quantized ? std::round(value / input.scale()) + input.zeroPoint() : value);
}

/// Converts only where there is one thing that could be meant: among floats and among integers,
/// if the values fit.
Result<Array> fromArray(const Port& input, Array array) {
  const ElementType type = input.declared.type;
  const std::string found = files::describe(array.type, array.shape);
  const std::optional<Shape> shape = admittedShape(input, array.shape);
  if (!shape) return mismatch(input, found);
  array.shape = *shape;
  if (array.type == type) return array;

  const bool integers =
      files::isInteger(type) && files::isInteger(array.type) && !input.isQuantized();
  if (!integers && !(files::isFloat(type) && files::isFloat(array.type))) {
    return mismatch(input, found);
  }
  HEDDLE_ASSIGN(Array converted, Array::zeros(type, array.shape));
  for (size_t i = 0, count = array.size(); i < count; ++i) {
    converted.set(i, array.get(i));
    const long double value = array.get(i);
    const long double stored = converted.get(i);
    if (integers ? stored != value : std::isinf(stored) && !std::isinf(value)) {
      const std::string shown =
          integers ? fmt::format("{:.0f}", value) : fmt::format("{:g}", value);
      return mismatch(input, fmt::format("{}, and its value {} does not fit", found, shown));
    }
  }
  return converted;
}

struct ImageLayout {
  size_t heightAxis = 0;  ///< The width follows it.
  int64_t channels = 1;
  bool planar = false;
};

std::optional<ImageLayout> imageLayoutOf(const Shape& shape) {
  const auto isChannels = [](int64_t size) { return size == 1 || size == 3 || size == 4; };
  const size_t rank = shape.size();
  const auto onesBefore = [&](size_t axis) {
    return std::all_of(shape.begin(), shape.begin() + axis, [](int64_t size) { return size == 1; });
  };
  if (rank >= 3 && onesBefore(rank - 3)) {
    if (isChannels(shape[rank - 1])) return ImageLayout{rank - 3, shape[rank - 1], false};
    if (isChannels(shape[rank - 3])) return ImageLayout{rank - 2, shape[rank - 3], true};
  }
  if (rank == 2 && shape[0] != 1) return ImageLayout{};
  return std::nullopt;
}

/// Stores an image's sample in an integer input for which nobody has given a mean or a scale.
Status setPixel(Array& array, size_t index, double sample, bool isDeep, const Port& input) {
  const double byte = std::round(sample / Image::kByteStep);
  if (bitsOf(array.type) == 8) {
    array.set(index, array.type == ElementType::kInt8 ? byte - 128 : byte);
  } else if (input.isQuantized()) {
    // As with 8 bits, the quantized range is taken to be that of the pixels.
    array.set(index, HUGE_VAL);
    const double black = input.zeroPoint();
    array.set(index, black + (array.get(index) - black) * sample / Image::kWhite);
  } else {
    array.set(index, isDeep ? sample : byte);
    if (isDeep && array.get(index) != sample) {
      return mismatch(input, fmt::format("an image, and its value {} does not fit", sample));
    }
  }
  return {};
}

Result<Array> fromImage(const Port& input, Bytes bytes, const InputMetadata& expected) {
  const ElementType type = input.declared.type;
  Shape shape = input.shape;
  const std::optional<ImageLayout> layout = imageLayoutOf(shape);
  if (!layout || !isNumber(type)) return mismatch(input, "an image");
  const size_t channels = layout->channels;
  for (const std::vector<double>* values : {&expected.mean, &expected.scale}) {
    if (values->size() > 1 && values->size() != channels) {
      return invalidArgument("--mean and --scale take one value, or one for each of {} channels",
                             channels);
    }
  }
  if (std::ranges::count(expected.scale, 0.0) > 0) return invalidArgument("--scale cannot be 0");

  // A size that the user has set counts, although the model would take any.
  const Shape wanted = shape == input.declared.shape ? input.pattern() : shape;
  const size_t axis = layout->heightAxis;
  HEDDLE_ASSIGN(const Image image,
                files::decodeImage(bytes, wanted[axis], wanted[axis + 1], channels));
  shape[axis] = image.height;
  shape[axis + 1] = image.width;
  HEDDLE_ASSIGN(Array array, Array::zeros(type, shape));

  const bool raw = files::isInteger(type) && expected.mean.empty() && expected.scale.empty();
  const auto valueFor = [](const std::vector<double>& values, size_t channel, double fallback) {
    return values.empty() ? fallback : values[channel % values.size()];
  };
  const size_t count = image.samples.size();
  for (size_t i = 0; i < count; ++i) {
    const size_t channel = i % channels;
    const size_t target = layout->planar ? channel * (count / channels) + i / channels : i;
    const double sample = image.samples[i];
    if (raw) {
      HEDDLE_TRY(setPixel(array, target, sample, image.isDeep, input));
    } else {
      const double centred = sample / Image::kByteStep - valueFor(expected.mean, channel, 0);
      setReal(array, target, centred / valueFor(expected.scale, channel, 255), input);
    }
  }
  return array;
}

/// Whether an integer input needs the metadata's mean and scale. Its quantization often maps the
/// pixels to those values already, and some metadata describes the stored numbers instead.
bool needsNormalizing(const Port& input, const InputMetadata& expected) {
  const ElementType type = input.declared.type;
  if (!input.isQuantized() || expected.mean.empty() || expected.scale.empty()) return false;
  const double range = std::ldexp(1, bitsOf(type));
  const double lowest = type == ElementType::kInt8 || type == ElementType::kInt16 ? -range / 2 : 0;
  bool differs = false;
  for (size_t i = 0; i < std::max(expected.mean.size(), expected.scale.size()); ++i) {
    for (const double pixel : {0, 255}) {
      const double value = (pixel - expected.mean[i % expected.mean.size()]) /
                           expected.scale[i % expected.scale.size()];
      const double steps = value / input.scale() + input.zeroPoint() - lowest;
      if (!(steps > -range / 4 && steps < range * 5 / 4)) return false;
      differs = differs || std::abs(steps - pixel) > 1.5;
    }
  }
  return differs;
}

Result<Array> fromAudio(const Port& input, Bytes bytes, const InputMetadata& expected) {
  const ElementType type = input.declared.type;
  const bool pcm = type == ElementType::kInt16 && !input.isQuantized();
  const Shape declared = input.shape;
  // Channels are interleaved, so they may be the last axis.
  Shape frames = input.pattern();
  if (expected.audioChannels > 1 && frames.size() > 1 && frames.back() == expected.audioChannels) {
    frames.pop_back();
  }
  const auto axes = std::count_if(declared.begin(), declared.begin() + frames.size(),
                                  [](int64_t size) { return size != 1; });
  if (axes > 1 || !(pcm || files::isFloat(type) || input.isQuantized())) {
    return mismatch(input, "audio, which fills an input with one axis of samples");
  }
  HEDDLE_ASSIGN(files::Audio audio, files::decodeAudio(bytes));
  HEDDLE_ASSIGN(audio, files::remix(std::move(audio), expected.audioChannels));
  if (expected.sampleRate != 0) {
    HEDDLE_ASSIGN(audio, files::resample(std::move(audio), expected.sampleRate));
  } else {
    note("the model gives no sample rate, so it gets the file's {} Hz: --sample-rate sets another",
         audio.sampleRate);
  }
  const size_t samples = audio.samples.size();
  // Only an input that has no length of its own takes the file's, not a batch of clips.
  const bool anyLength = axes == 0 || frames.back() == kDynamicDim;
  HEDDLE_ASSIGN(
      Array array,
      Array::zeros(type, anyLength ? shapeHolding(input, samples).value_or(declared) : declared));
  const size_t count = array.size();
  if (count != samples) {
    note("the audio has {} samples at {} Hz, and is {} to the {} of input '{}'", samples,
         audio.sampleRate, samples > count ? "cut" : "padded with silence", count, input.name);
  }
  for (size_t i = 0; i < count; ++i) {
    setReal(array, i, (i < samples ? audio.samples[i] : 0) * (pcm ? 32768 : 1), input);
  }
  return array;
}

Result<Array> fromLines(const Port& input, const std::string& path, Bytes bytes) {
  HEDDLE_ASSIGN(const std::vector<std::string> lines, files::decodeLines(bytes));
  if (!lines.empty() && trimmed(lines.back()).empty()) {
    note("{} ends with a blank line, which counts as a string", path);
  }
  const std::optional<Shape> shape = shapeHolding(input, lines.size());
  if (!shape) return mismatch(input, fmt::format("text of {} lines", lines.size()));
  return Array::ofStrings(std::vector<std::string_view>(lines.begin(), lines.end()), *shape);
}

Result<Array> fromRawBytes(const Port& input, Bytes bytes) {
  const ElementType type = input.declared.type;
  std::optional<Shape> shape;
  HEDDLE_ASSIGN(const size_t wanted, byteSize(type, input.shape));
  if (bytes.size() == wanted) {
    shape = input.shape;
  } else if (bitsOf(type) > 0 && bytes.size() * 8 % bitsOf(type) == 0) {
    shape = shapeHolding(input, bytes.size() * 8 / bitsOf(type));
  }
  if (shape) return Array{type, *shape, {bytes.begin(), bytes.end()}};
  return mismatch(input, fmt::format("raw data of {} bytes, not {}", bytes.size(), wanted));
}

bool isNamedRaw(const std::filesystem::path& path) {
  const std::string extension = path.extension();
  return strcasecmp(extension.c_str(), ".raw") == 0 || strcasecmp(extension.c_str(), ".bin") == 0;
}

Result<Array> randomInput(const Port& input, std::mt19937_64& random) {
  const ElementType type = input.declared.type;
  HEDDLE_ASSIGN(Array array, Array::zeros(type, input.shape));
  const size_t count = array.size();
  if (type == ElementType::kString) {
    std::vector<std::string> words(count);
    for (std::string& word : words) word = std::to_string(random() % 1000);
    return Array::ofStrings(std::vector<std::string_view>(words.begin(), words.end()), array.shape);
  }
  if (input.isQuantized() || (type != ElementType::kBool && bitsOf(type) <= 8)) {
    for (std::byte& byte : array.data) byte = static_cast<std::byte>(random());
    return array;
  }
  const bool complex = type == ElementType::kComplex64 || type == ElementType::kComplex128;
  if (complex) array.type = bitsOf(type) == 64 ? ElementType::kFloat32 : ElementType::kFloat64;
  for (size_t i = 0; i < count * (complex ? 2 : 1); ++i) {
    // Plain integers are often indices, so they stay small.
    array.set(i, files::isFloat(array.type) ? std::ldexp(random() >> 11, -53) : random() % 2);
  }
  array.type = type;
  return array;
}

/// Decides which input each file, or each array of an archive, is for.
class InputReader {
 public:
  InputReader(const Workload& workload, const InputArguments& arguments)
      : workload_(workload), arguments_(arguments), arrays_(workload.inputs.size()) {}

  Status read(const std::string& path, std::optional<size_t> position) {
    const Result<MappedFile> file = MappedFile::open(path);
    if (!file.ok() && !position && path.find('=') != std::string::npos) {
      return invalidArgument("{} is neither a file nor NAME=FILE for one of {}", path,
                             workload_.inputNames());
    }
    HEDDLE_TRY(file.status());
    inputs_.files.insert(position ? inputs_.files.end() : inputs_.files.begin() + unnamed_++, path);
    if (!isNamedRaw(path) && files::looksLikeNpz(file->bytes())) {
      return readArchive(file->bytes(), position).within(path);
    }
    return place(position, [&](const Port& input) { return fromFile(input, path, file->bytes()); })
        .within(path);
  }

  bool isFull() const { return std::ranges::all_of(arrays_, &std::optional<Array>::has_value); }

  void noteUnusedFlags() const {
    if (inputs_.image.empty() && !(arguments_.mean.empty() && arguments_.scale.empty())) {
      note("--mean and --scale have no effect, since no input is an image");
    }
    if (!hasAudio_ && arguments_.sampleRate != 0) {
      note("--sample-rate has no effect, since no input is audio");
    }
  }

  Result<Inputs> finish() {
    std::mt19937_64 random(arguments_.seed);
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const Port& input = workload_.inputs[i];
      if (!arrays_[i]) {
        note("no file gives input '{}', so it is random (seed {})", input.name, arguments_.seed);
        if (!input.isResized && input.pattern() != input.shape) {
          note("input '{}' has unknown dimensions, {}, so it runs as {}: --shape sets them",
               input.name, formatShape(input.pattern()), formatShape(input.shape));
        }
        HEDDLE_ASSIGN(arrays_[i], randomInput(input, random));
      }
      inputs_.arrays.push_back(*std::move(arrays_[i]));
    }
    return std::move(inputs_);
  }

 private:
  Result<Array> fromFile(const Port& input, const std::string& path, Bytes bytes) {
    if (isNamedRaw(path)) return fromRawBytes(input, bytes);
    if (files::looksLikeNpy(bytes)) {
      HEDDLE_ASSIGN(Array array, files::decodeNpy(bytes));
      return fromArray(input, std::move(array));
    }
    if (input.declared.type == ElementType::kString) return fromLines(input, path, bytes);
    if (files::looksLikeImage(bytes)) {
      HEDDLE_ASSIGN(const InputMetadata expected, pixelsExpectedBy(input));
      HEDDLE_ASSIGN(Array array, fromImage(input, bytes, expected));
      if (inputs_.image.empty()) {
        const size_t axis = imageLayoutOf(input.shape)->heightAxis;
        inputs_.image = path;
        inputs_.height = array.shape[axis];
        inputs_.width = array.shape[axis + 1];
      }
      return array;
    }
    if (files::looksLikeAudio(bytes)) {
      hasAudio_ = true;
      HEDDLE_ASSIGN(InputMetadata expected, metadataOf(input));
      if (arguments_.sampleRate != 0) expected.sampleRate = arguments_.sampleRate;
      return fromAudio(input, bytes, expected);
    }
    return mismatch(input,
                    "no .npy, .npz, PNG, JPEG, BMP, WAV or FLAC file. If it holds the tensor's "
                    "bytes, end its name with .raw or .bin");
  }

  Result<InputMetadata> metadataOf(const Port& input) const {
    const std::optional<Bytes> bytes = workload_.model->metadata(files::kMetadataName);
    if (!bytes) return InputMetadata();
    return files::decodeInputMetadata(
        *bytes, workload_.model->reflection().entries[workload_.entry].subgraph,
        &input - workload_.inputs.data());
  }

  Result<InputMetadata> pixelsExpectedBy(const Port& input) const {
    const InputMetadata given = {.mean = arguments_.mean, .scale = arguments_.scale};
    if (!given.mean.empty() || !given.scale.empty()) return given;
    HEDDLE_ASSIGN(const InputMetadata stated, metadataOf(input));
    return files::isFloat(input.declared.type) || needsNormalizing(input, stated) ? stated : given;
  }

  /// With no position, this fills the first input that is still empty.
  Status place(std::optional<size_t> position, FunctionRef<Result<Array>(const Port&)> make) {
    const size_t index = position.value_or(
        std::ranges::find(arrays_, false, &std::optional<Array>::has_value) - arrays_.begin());
    if (index == arrays_.size()) {
      return invalidArgument("no input is left for it: the model has {}", workload_.inputNames());
    }
    const Port& input = workload_.inputs[index];
    if (arrays_[index]) return invalidArgument("input '{}' is given twice", printable(input.name));
    HEDDLE_ASSIGN(arrays_[index], make(input));
    return {};
  }

  Status readArchive(Bytes bytes, std::optional<size_t> position) {
    HEDDLE_ASSIGN(auto members, files::decodeNpz(bytes));
    bool placed = false;
    for (auto& member : members) {
      const std::optional<size_t> named = workload_.findInput(member.first);
      const bool alone = members.size() == 1;
      if (position && !alone && named != position) continue;
      // NumPy calls the arrays that were saved without names arr_0, arr_1 and so on.
      if (!named && !alone && !member.first.starts_with("arr_")) {
        return invalidArgument("its array '{}' is named after none of {}", member.first,
                               workload_.inputNames());
      }
      HEDDLE_TRY(place(position ? position : named, [&](const Port& input) {
        return fromArray(input, std::move(member.second));
      }));
      placed = true;
    }
    return placed ? Status() : invalidArgument("none of its arrays has the input's name");
  }

  const Workload& workload_;
  const InputArguments& arguments_;
  std::vector<std::optional<Array>> arrays_;
  Inputs inputs_;
  size_t unnamed_ = 0;
  bool hasAudio_ = false;
};

}  // namespace

Status forEachRun(const Workload& workload, const InputArguments& arguments,
                  FunctionRef<Status(Inputs&)> use) {
  std::vector<std::string> unnamed;
  std::ranges::copy_if(arguments.files, std::back_inserter(unnamed),
                       [&](const std::string& file) { return !workload.splitName(file).first; });
  for (size_t next = 0, run = 0; run == 0 || next < unnamed.size(); ++run) {
    InputReader reader(workload, arguments);
    for (const std::string& argument : arguments.files) {
      const auto [position, path] = workload.splitName(argument);
      if (position) HEDDLE_TRY(reader.read(path, position));
    }
    for (const size_t first = next; next < unnamed.size() && (next == first || !reader.isFull());)
      HEDDLE_TRY(reader.read(unnamed[next++], std::nullopt));
    if (run == 0) reader.noteUnusedFlags();
    if (run > 0 && !reader.isFull()) {
      return invalidArgument("{}: too few files are left for another run of {}", unnamed.back(),
                             workload.inputNames());
    }
    HEDDLE_ASSIGN(Inputs inputs, reader.finish());
    inputs.isOneOfMany = run > 0 || next < unnamed.size();
    HEDDLE_TRY(use(inputs));
  }
  return {};
}

Status convertInputs(const ModelArguments& model, const InputArguments& inputs,
                     const std::string& folder) {
  HEDDLE_ASSIGN(const Workload workload, Workload::open(model, /*willRun=*/false));
  HEDDLE_TRY(files::makeFolder(folder));
  size_t runs = 0;
  return forEachRun(workload, inputs, [&](Inputs& run) -> Status {
    for (size_t i = 0; i < run.arrays.size(); ++i) {
      if (run.arrays[i].type == ElementType::kString)
        return unsupported("models that take strings cannot be compared");
      HEDDLE_TRY(files::writeNpy(fmt::format("{}/{}.{}.npy", folder, runs, i), run.arrays[i]));
    }
    ++runs;
    return {};
  });
}

}  // namespace heddle::cli
