#include "core/flat/function.h"

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "core/base/align.h"
#include "core/flat/builder.h"
#include "core/symbolic/device.h"

namespace heddle::flat {
namespace {

/// Importers read the fields of a file where they lie.
constexpr size_t kFileAlignment = 64;

/// Numbers are zigzag varints, and a text or a list starts with its length.
class Writer {
 public:
  void put(int64_t number) {
    uint64_t rest = (static_cast<uint64_t>(number) << 1) ^ static_cast<uint64_t>(number >> 63);
    for (; rest >= 0x80; rest >>= 7) bytes.push_back(static_cast<char>(rest | 0x80));
    bytes.push_back(static_cast<char>(rest));
  }
  void put(const std::string& text) {
    put(std::ssize(text));
    bytes += text;
  }
  void put(const Expr& expr) {
    put(expr.constant());
    put(std::ssize(expr.terms()));
    for (const Term& term : expr.terms()) {
      put(term.coefficient);
      put(std::ssize(term.atoms));
      for (const AtomRef& atom : term.atoms) {
        put(static_cast<int64_t>(atom->kind));
        atom->isLeaf() ? put(atom->id) : (put(atom->lhs), put(atom->rhs));
      }
    }
  }
  void put(const Layout& layout) { put(layout.str()); }
  void put(const Port& port) {
    put(port.value);
    put(port.layout);
  }
  void put(const Node& node) {
    put(static_cast<int64_t>(node.op));
    put(node.operands);
    put(node.sizes);
    put(node.lists);
    put(node.text);
    put(node.layout);
    put(node.label);
  }
  void putFile(Bytes file) {
    put(std::ssize(file));
    bytes.resize(alignUp(bytes.size(), kFileAlignment));
    bytes += textOf(file);
  }
  template <typename T>
  void put(const std::vector<T>& list) {
    put(std::ssize(list));
    for (const T& item : list) put(item);
  }

  std::string bytes;
};

/// Gives zeros after the first fault.
class Reader {
 public:
  explicit Reader(Bytes bytes) : size_(bytes.size()), rest_(bytes) {}

  bool readAll() const { return !damaged_ && rest_.empty(); }

  void get(int64_t& number) {
    uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      damaged_ |= rest_.empty() || shift > 63;
      if (damaged_) break;
      const auto byte = static_cast<uint64_t>(take(1)[0]);
      bits |= (byte & 0x7f) << shift;
      if (byte < 0x80) break;
    }
    number = damaged_ ? 0 : static_cast<int64_t>((bits >> 1) ^ -(bits & 1));
  }
  void get(int32_t& number) { number = static_cast<int32_t>(within(-1, INT32_MAX)); }
  void get(std::string& text) { text = textOf(take(length())); }
  void get(Expr& expr) {
    expr = within(INT64_MIN, INT64_MAX);
    for (size_t terms = length(); terms > 0 && !damaged_; --terms) {
      Expr product = within(INT64_MIN, INT64_MAX);
      for (size_t atoms = length(); atoms > 0 && !damaged_; --atoms) product *= atom();
      expr += product;
    }
  }
  void get(Port& port) {
    get(port.value);
    get(port.layout);
  }
  void get(Node& node) {
    node.op = static_cast<Op>(within(0, static_cast<int64_t>(Op::kEnd)));
    get(node.operands);
    get(node.sizes);
    get(node.lists);
    get(node.text);
    get(node.layout);
    get(node.label);
  }
  template <typename T>
  void get(std::vector<T>& list) {
    for (size_t count = length(); count > 0 && !damaged_; --count) get(list.emplace_back());
  }
  Bytes getFile() {
    const size_t count = length();
    const size_t offset = size_ - rest_.size();
    const size_t padding = alignUp(offset, kFileAlignment) - offset;
    damaged_ |= padding + count > rest_.size();
    return damaged_ ? Bytes() : take(padding + count).last(count);
  }

 private:
  Expr atom() {
    using enum Atom::Kind;
    constexpr int kMaxDepth = 64;
    const auto kind = static_cast<Atom::Kind>(within(0, static_cast<int64_t>(kMax)));
    if (kind == kSymbol) return Expr::symbol(within(0, kDeviceSymbol - 1));
    damaged_ |= ++depth_ > kMaxDepth || kind == kVariable;
    Expr lhs, rhs;
    get(lhs);
    get(rhs);
    --depth_;
    return kind == kFloorDiv ? floorDiv(lhs, rhs) : kind == kMin ? min(lhs, rhs) : max(lhs, rhs);
  }
  int64_t within(int64_t low, int64_t high) {
    int64_t number = 0;
    get(number);
    damaged_ |= number < low || number > high;
    return damaged_ ? 0 : number;
  }
  size_t length() {
    const auto count = static_cast<size_t>(within(0, INT64_MAX));
    damaged_ |= count > rest_.size();
    return damaged_ ? 0 : count;
  }
  Bytes take(size_t count) { return std::exchange(rest_, rest_.subspan(count)).first(count); }

  size_t size_;
  Bytes rest_;
  int depth_ = 0;
  bool damaged_ = false;
};

}  // namespace

Shape constantsOf(const Sizes& sizes) {
  Shape numbers;
  numbers.reserve(sizes.size());
  for (const Expr& size : sizes) numbers.push_back(size.constant());
  return numbers;
}

std::string toString(const Type& type) {
  return std::string(nameOf(type.element)) + formatShape(type.shape);
}

std::string toString(const SymbolicType& type) {
  return std::string(nameOf(type.element)) + formatSizes(type.shape);
}

std::string formatSizes(std::span<const Expr> sizes) {
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

bool isFloat(ElementType type) {
  return type >= ElementType::kFloat16 && type <= ElementType::kFloat64;
}

bool isSigned(ElementType type) {
  using enum ElementType;
  return type == kInt8 || type == kInt16 || type == kInt32 || type == kInt64;
}

bool isUnsigned(ElementType type) {
  using enum ElementType;
  return type == kUInt8 || type == kUInt16 || type == kUInt32 || type == kUInt64;
}

std::string encode(const Function& function) {
  Writer writer;
  writer.put(function.layouts);
  writer.put(function.labels);
  writer.put(function.nodes);
  writer.put(function.results);
  return std::move(writer.bytes);
}

Result<std::string> encodeWithFiles(const Function& function) {
  Writer writer = {encode(function)};
  std::set<std::string_view> written;
  for (const Node& node : function.nodes) {
    if (node.op != Op::kModel || !written.insert(node.text).second) continue;
    HEDDLE_ASSIGN(const Bytes file, node.file());
    writer.putFile(file);
  }
  return std::move(writer.bytes);
}

Result<Function> decode(Bytes bytes) {
  Reader reader(bytes);
  std::vector<std::string> layoutTexts;
  Function raw;
  reader.get(layoutTexts);
  reader.get(raw.labels);
  reader.get(raw.nodes);
  reader.get(raw.results);
  std::map<std::string, Bytes> files;
  for (Node& node : raw.nodes) {
    if (node.op != Op::kModel) continue;
    if (!files.contains(node.text)) files[node.text] = reader.getFile();
    node.file = [file = files[node.text]] { return file; };
  }
  const Status damaged(StatusCode::kDataLoss, "the list of primitives is damaged");
  if (!reader.readAll()) return damaged;
  for (const std::string& text : layoutTexts) {
    HEDDLE_ASSIGN(Layout layout, Layout::parse(text));
    raw.layouts.push_back(std::move(layout));
  }

  Builder builder;
  for (Node& node : raw.nodes) {
    if (node.label >= std::ssize(raw.labels) || node.layout >= std::ssize(raw.layouts))
      return damaged;
    builder.label(node.label < 0 ? std::string() : raw.labels[node.label]);
    const Layout* layout = node.layout < 0 ? nullptr : &raw.layouts[node.layout];
    builder.add(std::move(node), layout);
  }
  for (const auto [value, layout] : raw.results) {
    if (layout >= std::ssize(raw.layouts)) return damaged;
    builder.result({builder, value},
                   layout < 0 ? std::nullopt : std::optional(raw.layouts[layout]));
  }
  return builder.finish();
}

}  // namespace heddle::flat
