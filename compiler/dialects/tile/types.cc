#include "compiler/dialects/tile/dialect.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

#define GET_ATTRDEF_CLASSES
#include "compiler/dialects/tile/attributes.cc.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/dialects/tile/types.cc.inc"

namespace heddle::tile {

using namespace mlir;

namespace {

using Complain = function_ref<InFlightDiagnostic()>;
using Numbers = SmallVector<int64_t>;

constexpr int kMaxIndexBits = 18;
constexpr int kLaneBits = 5;
constexpr int64_t kTensorMemoryLanes = 128;
constexpr int64_t kMaxSlots = 64;

bool isPowerOfTwo(int64_t number) { return number > 0 && llvm::isPowerOf2_64(number); }

bool isTileShape(ArrayRef<int64_t> shape) {
  return !shape.empty() && llvm::all_of(shape, isPowerOfTwo) && indexBits(shape) <= kMaxIndexBits;
}

LogicalResult verifyTile(Complain complain, ArrayRef<int64_t> shape, Type element) {
  if (!isElement(element)) return complain() << "a tile cannot hold " << element;
  if (!isTileShape(shape)) {
    return complain() << "dimensions must be powers of two, with a product of at most "
                      << (1 << kMaxIndexBits) << ", not [" << shape << "]";
  }
  return success();
}

ParseResult parseNumbers(AsmParser& parser, Numbers& numbers) {
  return parser.parseCommaSeparatedList(
      AsmParser::Delimiter::Square, [&] { return parser.parseInteger(numbers.emplace_back()); });
}

void printNumbers(AsmPrinter& printer, ArrayRef<int64_t> numbers) {
  printer << "[";
  llvm::interleaveComma(numbers, printer);
  printer << "]";
}

ParseResult parseTile(AsmParser& parser, Numbers& shape, Type& element) {
  const SMLoc start = parser.getCurrentLocation();
  return failure(parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
                 parser.parseType(element) ||
                 failed(verifyTile([&] { return parser.emitError(start); }, shape, element)));
}

void printTile(AsmPrinter& printer, ArrayRef<int64_t> shape, Type element) {
  for (const int64_t size : shape) printer << size << "x";
  printer << element;
}

int64_t widestSwizzle(ArrayRef<int64_t> shape, Type element, bool transposed) {
  const int64_t row = (transposed ? shape.front() : shape.back()) * elementBytes(element);
  return shape.size() < 2 || row < 32 ? 0 : std::min<int64_t>(row, 128);
}

Numbers sharedSteps(ArrayRef<int64_t> shape, Type element, int64_t swizzle, bool transposed) {
  const int bits = indexBits(shape);
  const int columnBits = llvm::Log2_64(transposed ? shape.front() : shape.back());
  Numbers steps;
  for (int bit = 0; bit < bits; ++bit) steps.push_back(elementBytes(element) << bit);
  if (swizzle != 0) {
    // The columns beyond one slab come after the rows.
    const int slabBits = std::min<int>(columnBits, llvm::Log2_64(swizzle / elementBytes(element)));
    std::rotate(steps.begin() + slabBits, steps.end() - (columnBits - slabBits), steps.end());
  }
  if (transposed) std::rotate(steps.begin(), steps.begin() + columnBits, steps.end());
  return steps;
}

Numbers tensorMemorySteps(ArrayRef<int64_t> shape, Type element) {
  const int64_t row = shape.back() * elementBytes(element);
  Numbers steps;
  for (int64_t step = elementBytes(element); step < row; step *= 2) steps.push_back(step);
  for (int64_t rows = 1; std::ssize(steps) < indexBits(shape); rows *= 2) {
    steps.push_back(rows < kTensorMemoryLanes ? rows * BufferType::kLaneStep
                                              : rows / kTensorMemoryLanes * row);
  }
  return steps;
}

}  // namespace

void TileDialect::addTypesAndAttributes() {
  addAttributes<LayoutAttr>();
  addTypes<PointerType, DescriptorType, BufferType, BarriersType>();
}

bool isElement(Type type) {
  return type.isF16() || type.isBF16() || type.isF32() || type.isF64() ||
         (type.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 16U, 32U, 64U}, type.getIntOrFloatBitWidth()));
}

bool isTile(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile && isElement(tile.getElementType()) && isTileShape(tile.getShape());
}

ArrayRef<int64_t> shapeOf(Type type) {
  if (auto tile = dyn_cast<RankedTensorType>(type)) return tile.getShape();
  if (auto buffer = dyn_cast<BufferType>(type)) return buffer.getShape();
  if (auto descriptor = dyn_cast<DescriptorType>(type)) return descriptor.getShape();
  return {};
}

Type elementOf(Type type) {
  if (auto tile = dyn_cast<RankedTensorType>(type)) return tile.getElementType();
  if (auto buffer = dyn_cast<BufferType>(type)) return buffer.getElementType();
  if (auto descriptor = dyn_cast<DescriptorType>(type)) return descriptor.getElementType();
  if (auto pointer = dyn_cast<PointerType>(type)) return pointer.getElementType();
  return type;
}

int64_t elementBytes(Type type) { return (elementOf(type).getIntOrFloatBitWidth() + 7) / 8; }

Type withElement(Type type, Type element) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? RankedTensorType::get(tile.getShape(), element, tile.getEncoding()) : element;
}

Type codesLike(Type type) { return withElement(type, IntegerType::get(type.getContext(), 8)); }

int indexBits(ArrayRef<int64_t> shape) {
  int bits = 0;
  for (const int64_t size : shape) bits += llvm::Log2_64(size);
  return bits;
}

SmallVector<int> transposedBits(ArrayRef<int64_t> shape, ArrayRef<int64_t> permutation) {
  SmallVector<int> bits;
  for (const int64_t dimension : llvm::reverse(permutation)) {
    llvm::append_range(bits, llvm::seq(indexBits(shape.drop_front(dimension + 1)),
                                       indexBits(shape.drop_front(dimension))));
  }
  return bits;
}

Attribute LayoutAttr::parse(AsmParser& parser, Type) {
  const SMLoc start = parser.getCurrentLocation();
  Numbers lanes;
  Numbers warps;
  if (parser.parseLess() || parser.parseKeyword("lanes") || parseNumbers(parser, lanes) ||
      parser.parseComma() || parser.parseKeyword("warps") || parseNumbers(parser, warps) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<LayoutAttr>(start, parser.getContext(), lanes, warps);
}

void LayoutAttr::print(AsmPrinter& printer) const {
  printer << "<lanes ";
  printNumbers(printer, getLanes());
  printer << ", warps ";
  printNumbers(printer, getWarps());
  printer << ">";
}

LogicalResult LayoutAttr::verify(Complain complain, ArrayRef<int64_t> lanes,
                                 ArrayRef<int64_t> warps) {
  if (lanes.size() != kLaneBits)
    return complain() << "a lane's number has " << kLaneBits << " bits, not " << lanes.size();
  int64_t taken = 0;
  for (const int64_t distance : llvm::concat<const int64_t>(lanes, warps)) {
    if (distance != 0 && !isPowerOfTwo(distance))
      return complain() << "the distance " << distance << " is not a power of two";
    if ((taken & distance) != 0) return complain() << "the distance " << distance << " is repeated";
    taken |= distance;
  }
  return success();
}

LogicalResult PointerType::verify(Complain complain, Type element) {
  return verifyTile(complain, {1}, element);
}

Type DescriptorType::parse(AsmParser& parser) {
  const SMLoc start = parser.getCurrentLocation();
  Numbers shape;
  Type element;
  if (parser.parseLess() || parseTile(parser, shape, element) || parser.parseGreater()) return {};
  return parser.getChecked<DescriptorType>(start, parser.getContext(), shape, element);
}

void DescriptorType::print(AsmPrinter& printer) const {
  printer << "<";
  printTile(printer, getShape(), getElementType());
  printer << ">";
}

LogicalResult DescriptorType::verify(Complain complain, ArrayRef<int64_t> shape, Type element) {
  if (shape.size() > 5) return complain() << "a descriptor has rank 1 to 5, not " << shape.size();
  return verifyTile(complain, shape, element);
}

BufferType BufferType::shared(ArrayRef<int64_t> shape, Type element, int64_t slots, bool transposed,
                              std::optional<int64_t> swizzle) {
  const int64_t width = swizzle.value_or(widestSwizzle(shape, element, transposed));
  return get(element.getContext(), false, shape, element, width,
             sharedSteps(shape, element, width, transposed), slots);
}

BufferType BufferType::tensorMemory(ArrayRef<int64_t> shape, Type element, int64_t slots) {
  return get(element.getContext(), true, shape, element, 0, tensorMemorySteps(shape, element),
             slots);
}

BufferType BufferType::withSlots(int64_t slots) const {
  return get(getContext(), getInTensorMemory(), getShape(), getElementType(), getSwizzle(),
             getSteps(), slots);
}

BufferType BufferType::transposed(ArrayRef<int64_t> permutation) const {
  Numbers shape;
  Numbers steps;
  for (const int64_t dimension : permutation) shape.push_back(getShape()[dimension]);
  for (const int bit : transposedBits(getShape(), permutation)) steps.push_back(getSteps()[bit]);
  return get(getContext(), getInTensorMemory(), shape, getElementType(), getSwizzle(), steps, 0);
}

BufferType BufferType::reshaped(ArrayRef<int64_t> shape) const {
  return get(getContext(), getInTensorMemory(), shape, getElementType(), getSwizzle(), getSteps(),
             0);
}

BufferType BufferType::sliced(ArrayRef<int64_t> shape) const {
  Numbers steps;
  for (size_t dimension = shape.size(); dimension-- > 0;)
    llvm::append_range(steps, stepsOf(dimension).take_front(llvm::Log2_64(shape[dimension])));
  return get(getContext(), getInTensorMemory(), shape, getElementType(), getSwizzle(), steps, 0);
}

RankedTensorType BufferType::tile() const {
  return RankedTensorType::get(getShape(), getElementType());
}

bool BufferType::isRowMajor() const {
  return *this == (getInTensorMemory()
                       ? tensorMemory(getShape(), getElementType(), getSlots())
                       : shared(getShape(), getElementType(), getSlots(), false, getSwizzle()));
}

ArrayRef<int64_t> BufferType::stepsOf(int64_t dimension) const {
  return getSteps().slice(indexBits(getShape().drop_front(dimension + 1)),
                          llvm::Log2_64(getShape()[dimension]));
}

int64_t BufferType::slotBytes() const {
  int64_t bytes = elementBytes(*this);
  for (const int64_t step : getSteps()) {
    if (!getInTensorMemory() || step < kLaneStep) bytes = std::max(bytes, 2 * step);
  }
  // A swizzle repeats every 8 rows, and each slot starts the pattern anew.
  return std::max(bytes, 8 * getSwizzle());
}

int64_t BufferType::bytes() const { return slotBytes() * std::max<int64_t>(getSlots(), 1); }

Type BufferType::parse(AsmParser& parser) {
  const SMLoc start = parser.getCurrentLocation();
  const auto refuse = [&](const Twine& message) {
    parser.emitError(start, message);
    return Type();
  };
  StringRef space;
  Numbers shape;
  Type element;
  if (parser.parseLess() || parser.parseKeyword(&space) || parser.parseComma() ||
      parseTile(parser, shape, element))
    return {};
  if (space != "shared" && space != "tensor")
    return refuse("a buffer is in 'shared' or 'tensor' memory, not '" + space + "'");
  std::optional<int64_t> swizzle;
  std::optional<Numbers> steps;
  int64_t slots = 0;
  bool transposed = false;
  while (succeeded(parser.parseOptionalComma())) {
    StringRef key;
    if (parser.parseKeyword(&key)) return {};
    if (key == "transposed") {
      transposed = true;
    } else if (key == "swizzle" || key == "slots") {
      if (parser.parseInteger(key == "slots" ? slots : swizzle.emplace())) return {};
    } else if (key == "steps") {
      if (parseNumbers(parser, steps.emplace())) return {};
    } else {
      return refuse("expected 'swizzle', 'transposed', 'steps' or 'slots', not '" + key + "'");
    }
  }
  if (parser.parseGreater()) return {};
  const bool isTensor = space == "tensor";
  if (transposed && (shape.size() != 2 || isTensor || steps))
    return refuse("only a shared matrix without steps can be transposed");
  const int64_t widest = isTensor ? 0 : widestSwizzle(shape, element, transposed);
  const int64_t width = swizzle.value_or(widest);
  if (!llvm::is_contained({0, 32, 64, 128}, width))
    return refuse("a swizzle is 0, 32, 64 or 128 bytes, not " + Twine(width));
  if (!steps) {
    if (width > widest) return refuse("these rows allow a swizzle of at most " + Twine(widest));
    steps = isTensor ? tensorMemorySteps(shape, element)
                     : sharedSteps(shape, element, width, transposed);
  }
  return parser.getChecked<BufferType>(start, parser.getContext(), isTensor, shape, element, width,
                                       *steps, slots);
}

void BufferType::print(AsmPrinter& printer) const {
  printer << (getInTensorMemory() ? "<tensor, " : "<shared, ");
  printTile(printer, getShape(), getElementType());
  const auto widest = [&](bool transposed) {
    return getInTensorMemory() ? 0 : widestSwizzle(getShape(), getElementType(), transposed);
  };
  const bool isPlain = isRowMajor() && getSwizzle() <= widest(false);
  const bool transposed =
      !isPlain && getShape().size() == 2 && getSwizzle() <= widest(true) &&
      *this == shared(getShape(), getElementType(), getSlots(), true, getSwizzle());
  if (getSwizzle() != widest(transposed)) printer << ", swizzle " << getSwizzle();
  if (transposed) {
    printer << ", transposed";
  } else if (!isPlain) {
    printer << ", steps ";
    printNumbers(printer, getSteps());
  }
  if (getSlots() != 0) printer << ", slots " << getSlots();
  printer << ">";
}

LogicalResult BufferType::verify(Complain complain, bool inTensorMemory, ArrayRef<int64_t> shape,
                                 Type element, int64_t swizzle, ArrayRef<int64_t> steps,
                                 int64_t slots) {
  if (failed(verifyTile(complain, shape, element))) return failure();
  if (slots < 0 || slots > kMaxSlots)
    return complain() << "a ring has 1 to " << kMaxSlots << " slots, not " << slots;
  if (std::ssize(steps) != indexBits(shape))
    return complain() << "this shape needs " << indexBits(shape) << " steps, not " << steps.size();
  int64_t taken = elementBytes(element) - 1;
  for (const int64_t step : steps) {
    if (!isPowerOfTwo(step) || (taken & step) != 0 || step >= kTensorMemoryLanes * kLaneStep)
      return complain() << "the step " << step << " is no power of two, too large, or overlaps";
    taken |= step;
  }
  if (inTensorMemory && (swizzle != 0 || shape.size() != 2 || element.isInteger(1) ||
                         elementBytes(element) > 4 || shape[1] * elementBytes(element) < 4 ||
                         (shape[0] != kTensorMemoryLanes && shape[0] != 2 * kTensorMemoryLanes))) {
    return complain() << "tensor memory holds unswizzled matrices of 128 or 256 rows, with at "
                         "least 4 bytes in a row and elements of 8 to 32 bits";
  }
  return success();
}

}  // namespace heddle::tile
