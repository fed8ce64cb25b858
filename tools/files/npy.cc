#include "tools/files/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/base/align.h"
#include "core/types/string_tensor.h"
#include "tools/files/output.h"

namespace heddle::files {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

struct Header {
  ElementType type = ElementType::kFloat32;
  char kind = 'f';
  size_t itemBytes = 0;
  bool bigEndian = false;
  bool fortranOrder = false;
  Shape shape;
};

/// The unsigned number of `width` bytes at `offset`. Bytes past the end read as zero.
uint64_t littleEndian(Bytes bytes, uint64_t offset, int width) {
  uint64_t value = 0;
  for (int i = 0; i < width && offset < bytes.size(); ++i, ++offset) {
    value |= std::to_integer<uint64_t>(bytes[offset]) << 8 * i;
  }
  return value;
}

/// NumPy's letter for a type; 0 if it has none.
char kindOf(ElementType type) {
  if (type == ElementType::kString) return 'S';
  const bool inNumpy = type <= ElementType::kComplex128 && type != ElementType::kBFloat16;
  return inNumpy ? nameOf(type).front() : 0;
}

/// The text after `'key':` in the header's dictionary; empty if the key is missing.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(fmt::format("'{}'", key)));
  if (colon == std::string_view::npos) return {};
  return header.substr(std::min(header.size(), header.find_first_not_of(' ', colon + 1)));
}

Status parseType(std::string_view text, Header& header) {
  if (text.size() < 4 || text[0] != '\'') {
    return unsupported("the array has a structured type, or none");
  }
  const std::string_view name = text.substr(1, text.find('\'', 1) - 1);
  header.bigEndian = text[1] == '>';
  header.kind = text[2];
  uint32_t width = 0;
  std::from_chars(text.begin() + 3, text.end(), width);
  header.itemBytes = header.kind == 'U' ? size_t{4} * width : width;
  const bool isText = header.kind == 'S' || header.kind == 'U';
  for (int code = 0; code < kElementTypeCount && width > 0; ++code) {
    header.type = static_cast<ElementType>(code);
    if (isText ? header.type == ElementType::kString
               : kindOf(header.type) == header.kind && bitsOf(header.type) == int64_t{8} * width) {
      return {};
    }
  }
  return unsupported("the array's type '{}' is not a number, a boolean or a string", name);
}

Result<Header> parseHeader(std::string_view text) {
  Header header;
  HEDDLE_TRY(parseType(valueOf(text, "descr"), header));
  header.fortranOrder = valueOf(text, "fortran_order").starts_with("True");
  std::string_view shape = valueOf(text, "shape");
  if (!shape.starts_with('(')) return invalidArgument("the .npy header gives no shape");
  for (shape.remove_prefix(1); !shape.starts_with(')');) {
    int64_t extent = 0;
    const auto [end, error] = std::from_chars(shape.begin(), shape.end(), extent);
    if (error != std::errc()) return invalidArgument("the .npy header's shape is malformed");
    header.shape.push_back(extent);
    shape.remove_prefix(
        std::min(shape.size(), shape.find_first_not_of("L, ", end - shape.begin())));
  }
  return header;
}

std::vector<std::byte> inRowMajorOrder(const Header& header, Bytes items) {
  std::vector<std::byte> data(items.begin(), items.end());
  if (!header.fortranOrder) return data;
  const size_t count = items.size() / header.itemBytes;
  for (size_t from = 0; from < count; ++from) {
    size_t rest = from;
    size_t to = 0;
    for (const int64_t extent : header.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(&data[to * header.itemBytes], &items[from * header.itemBytes], header.itemBytes);
  }
  return data;
}

void appendUtf8(uint32_t point, std::string& text) {
  const int trailing = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  const uint32_t marker = trailing == 0 ? 0 : 0xff80 >> trailing;
  text += static_cast<char>(marker | point >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
}

/// NumPy pads each string with zeros to the width of the longest.
Result<Array> unpadStrings(const Header& header, Bytes items) {
  std::vector<std::string> strings(items.size() / header.itemBytes);
  for (size_t i = 0; i < strings.size(); ++i) {
    const Bytes item = items.subspan(i * header.itemBytes, header.itemBytes);
    if (header.kind == 'S') strings[i] = textOf(item);
    for (size_t at = 0; header.kind == 'U' && at < item.size(); at += 4) {
      appendUtf8(littleEndian(item, at, 4), strings[i]);
    }
    strings[i].erase(strings[i].find_last_not_of('\0') + 1);
  }
  return Array::ofStrings(std::vector<std::string_view>(strings.begin(), strings.end()),
                          header.shape);
}

Status writeItems(const std::string& path, char kind, size_t itemBytes, ShapeView shape,
                  std::string_view items) {
  std::string extents;
  for (const int64_t extent : shape) extents += fmt::format("{},", extent);
  std::string header =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({})}}",
                  kind == 'S' || itemBytes == 1 ? '|' : '<', kind, itemBytes, extents);
  std::string file(kMagic);
  const size_t prefix = file.size() + 4;
  header.resize(alignUp(prefix + header.size() + 1, kHeaderAlignment) - prefix, ' ');
  header.back() = '\n';
  file += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return writeFile(path, bytesOf(file.append(header).append(items)));
}

}  // namespace

bool looksLikeNpy(Bytes bytes) { return textOf(bytes).starts_with(kMagic); }

Result<Array> decodeNpy(Bytes bytes) {
  if (!looksLikeNpy(bytes)) return invalidArgument("not a .npy file");
  const int lengthBytes = littleEndian(bytes, kMagic.size(), 1) == 1 ? 2 : 4;
  const size_t start = kMagic.size() + 2 + lengthBytes;
  const size_t length = littleEndian(bytes, start - lengthBytes, lengthBytes);
  if (start + length > bytes.size()) return invalidArgument("the .npy header is cut short");
  HEDDLE_ASSIGN(const Header header, parseHeader(textOf(bytes.subspan(start, length))));

  const Bytes items = bytes.subspan(start + length);
  HEDDLE_ASSIGN(const size_t count, elementCount(header.shape));
  if (items.size() / header.itemBytes < count) {
    return invalidArgument("the file is too short for {}", describe(header.type, header.shape));
  }
  std::vector<std::byte> data = inRowMajorOrder(header, items.first(count * header.itemBytes));
  if (header.bigEndian && header.kind != 'S') {
    const size_t word = header.kind == 'U' ? 4 : header.itemBytes / (header.kind == 'c' ? 2 : 1);
    for (auto at = data.begin(); at != data.end(); at += word) std::reverse(at, at + word);
  }
  if (header.type == ElementType::kString) return unpadStrings(header, data);
  return Array{header.type, header.shape, std::move(data)};
}

Result<Array> readNpy(const std::string& path) {
  HEDDLE_ASSIGN(const MappedFile file, MappedFile::open(path));
  Result<Array> array = decodeNpy(file.bytes());
  if (!array.ok()) return array.status().within(path);
  return array;
}

Status writeNpy(const std::string& path, const Array& array) {
  if (array.type == ElementType::kBFloat16) {
    HEDDLE_ASSIGN(Array wide, Array::zeros(ElementType::kFloat32, array.shape));
    for (size_t i = 0, count = array.size(); i < count; ++i) wide.set(i, array.get(i));
    return writeNpy(path, wide);
  }
  if (array.type == ElementType::kString) {
    std::vector<std::string_view> strings;
    HEDDLE_TRY(unpackStrings(array.data, strings));
    size_t width = 1;
    for (const std::string_view text : strings) width = std::max(width, text.size());
    std::string items;
    for (const std::string_view text : strings) items.append(text).append(width - text.size(), 0);
    return writeItems(path, 'S', width, array.shape, items);
  }
  const char kind = kindOf(array.type);
  if (!kind) return unsupported("{}: NumPy has no type {}", path, nameOf(array.type));
  return writeItems(path, kind, bitsOf(array.type) / 8, array.shape, textOf(array.data));
}

}  // namespace heddle::files
