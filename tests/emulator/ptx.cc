#include "tests/emulator/ptx.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <unordered_map>

#include "tests/emulator/fault.h"

namespace heddle::emulator {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isWordCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' || c == '%';
}

/// Takes the decimal number at the front of `text`.
std::optional<int> takeNumber(std::string_view& text) {
  int value = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) { advance(); }

  Syntax module() {
    Syntax syntax;
    bool hasTarget = false;
    bool external = false;
    while (!token_.empty()) {
      if (accept(".extern")) {
        external = true;
        continue;
      }
      if (accept(".visible") || accept(".weak")) continue;
      if (token_ == ".target") {
        advance();
        std::optional<Target> target = targetNamed(token_);
        if (!target) reject("an architecture");
        syntax.target = *target;
        hasTarget = true;
        skipLine();
      } else if (token_ == ".version" || token_ == ".address_size" || token_ == ".file") {
        skipLine();
      } else if (accept(".section")) {
        while (!accept("}")) next();
      } else if (accept(".pragma")) {
        while (!accept(";")) next();
      } else if (accept(".entry")) {
        syntax.entries.push_back(entry());
      } else if (token_ == ".func") {
        fail(Code::kInvalidPtx, "line {}: device functions are not emulated: inline them", line_);
      } else {
        syntax.variables.push_back(variable());
        syntax.variables.back().external = external;
        expect(";");
      }
      external = false;
    }
    if (!hasTarget) fail(Code::kInvalidPtx, "the text has no .target");
    return syntax;
  }

 private:
  /// One pair of braces.
  struct Scope {
    int parent = -1;
    std::unordered_map<std::string_view, int64_t> registers;
    /// The first number and the count of each %name<count>.
    std::unordered_map<std::string_view, std::pair<int64_t, int64_t>> families;
    std::unordered_map<std::string_view, Operand> labels;
  };

  char at(size_t position) const { return position < text_.size() ? text_[position] : '\0'; }

  void skipBlanks() {
    for (;;) {
      char c = at(position_);
      if (c == '/' && at(position_ + 1) == '/') {
        position_ = std::min(text_.find('\n', position_), text_.size());
      } else if (c == '/' && at(position_ + 1) == '*') {
        size_t end = std::min(text_.find("*/", position_), text_.size() - 2) + 2;
        line_ += std::count(text_.begin() + position_, text_.begin() + end, '\n');
        position_ = end;
      } else if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
        line_ += c == '\n';
        ++position_;
      } else {
        return;
      }
    }
  }

  /// An opcode is one token with its modifiers, but each directive is a token of its own.
  void advance() {
    skipBlanks();
    size_t start = position_;
    char first = at(start);
    if (first != '\0') ++position_;
    if (first == '"') {
      position_ = std::min(text_.find('"', position_), text_.size() - 1) + 1;
    } else if (first == '.' || isWordCharacter(first)) {
      for (;;) {
        char c = at(position_);
        if (c == ':' && at(position_ + 1) == ':') {
          position_ += 2;
        } else if (isWordCharacter(c) || (c == '.' && first != '.')) {
          ++position_;
        } else {
          break;
        }
      }
    }
    token_ = text_.substr(start, position_ - start);
  }

  void skipLine() {
    position_ = std::min(text_.find('\n', position_), text_.size());
    advance();
  }

  [[noreturn]] void reject(std::string_view wanted) const {
    fail(Code::kInvalidPtx, "line {}: expected {}, found `{}`", line_, wanted, token_);
  }

  std::string_view next() {
    std::string_view token = token_;
    if (token.empty()) reject("more text");
    advance();
    return token;
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) reject(token);
  }

  Operand number() {
    if (accept("+")) return number();
    if (accept("(")) {
      Operand inner = number();
      expect(")");
      return inner;
    }
    if (accept("-")) {
      Operand operand = number();
      auto bits = static_cast<uint64_t>(operand.value);
      if (operand.kind == Operand::kInteger) {
        operand.value = static_cast<int64_t>(-bits);
      } else {
        int sign = operand.kind == Operand::kSingle ? 31 : 63;
        operand.value = static_cast<int64_t>(bits ^ (uint64_t{1} << sign));
      }
      return operand;
    }
    if (token_.empty() || !isDigit(token_[0])) reject("a number");
    Operand operand{Operand::kInteger};
    std::string_view digits = token_;
    if (digits.find('.') != std::string_view::npos) {
      char* end = nullptr;
      double value = std::strtod(text_.data() + position_ - digits.size(), &end);
      position_ = end - text_.data();
      advance();
      return {Operand::kDouble, false, std::bit_cast<int64_t>(value)};
    }
    if (digits.ends_with('U')) digits.remove_suffix(1);
    int base = 10;
    if (digits.size() > 1 && digits[0] == '0') {
      int letter = std::tolower(digits[1]);
      base = isDigit(digits[1]) ? 8 : letter == 'b' ? 2 : 16;
      if (letter == 'f') operand.kind = Operand::kSingle;
      if (letter == 'd') operand.kind = Operand::kDouble;
      digits.remove_prefix(base == 8 ? 1 : 2);
    }
    uint64_t value = 0;
    auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    if (error != std::errc() || end != digits.data() + digits.size()) reject("a number");
    operand.value = static_cast<int64_t>(value);
    advance();
    return operand;
  }

  int64_t offset() {
    int64_t sum = 0;
    while (token_ == "+" || token_ == "-") sum += number().value;
    return sum;
  }

  Type type() {
    std::optional<Type> found = token_.empty() ? std::nullopt : typeNamed(token_.substr(1));
    if (!found) reject("a type");
    advance();
    return *found;
  }

  Variable variable() {
    Variable result;
    if (accept(".shared")) {
      result.space = Space::kShared;
    } else if (accept(".local")) {
      result.space = Space::kLocal;
    } else if (accept(".param")) {
      result.space = Space::kParameter;
    } else if (!accept(".global") && !accept(".const")) {
      reject("a declaration");
    }
    if (accept(".align")) result.alignment = number().value;
    uint32_t bytes = std::max(type().totalBits() / 8, 1);
    result.alignment = std::max(result.alignment, bytes);
    // What follows describes the memory that a parameter points to.
    while (token_.starts_with('.')) {
      if (next() == ".align") number();
    }
    result.name = next();
    result.size = bytes;
    while (accept("[")) {
      result.size *= token_ == "]" ? 0 : number().value;
      expect("]");
    }
    if (!accept("=")) return result;
    while (token_ != ";") {
      if (accept("{") || accept("}") || accept(",")) continue;
      auto value = std::bit_cast<std::array<std::byte, 8>>(number().value);
      result.initial.insert(result.initial.end(), value.begin(), value.begin() + bytes);
    }
    result.size = std::max<uint64_t>(result.size, result.initial.size());
    return result;
  }

  Dim3 dimensions() {
    Dim3 size{1, 1, 1};
    for (uint32_t& extent : size) {
      extent = number().value;
      if (!accept(",")) break;
    }
    return size;
  }

  void directives(Limits& limits) {
    while (!accept("{")) {
      if (accept(".reqntid")) {
        limits.requiredThreads = dimensions();
      } else if (accept(".maxntid")) {
        limits.maximumThreads = dimensions();
      } else if (accept(".reqnctapercluster")) {
        limits.requiredCluster = dimensions();
      } else if (accept(".maxnreg")) {
        limits.registers = number().value;
      } else if (accept(".minnctapersm")) {
        limits.blocksPerProcessor = number().value;
      } else if (accept(".explicitcluster")) {
        limits.explicitCluster = true;
      } else if (accept(".maxclusterrank")) {
        number();
      } else {
        reject("a kernel's body");
      }
    }
  }

  Entry entry() {
    Entry result;
    result.name = next();
    if (accept("(")) {
      while (!accept(")")) {
        result.variables.push_back(variable());
        accept(",");
      }
    }
    directives(result.limits);
    scopes_.assign(1, {});
    scope_ = 0;
    std::vector<int> scopeOf;
    while (scope_ >= 0) {
      statement(result);
      scopeOf.resize(result.body.size(), scope_);
    }
    for (size_t i = 0; i < result.body.size(); ++i) {
      Instruction& instruction = result.body[i];
      if (instruction.opcode.starts_with("br") && !instruction.operands.empty()) {
        resolveLabel(instruction.operands.back(), scopeOf[i]);
      }
    }
    return result;
  }

  void resolveLabel(Operand& operand, int from) const {
    if (operand.kind != Operand::kSymbol) return;
    for (int scope = from; scope >= 0; scope = scopes_[scope].parent) {
      auto found = scopes_[scope].labels.find(operand.name);
      if (found == scopes_[scope].labels.end()) continue;
      operand = found->second;
      for (Operand& part : operand.parts) resolveLabel(part, scope);
      return;
    }
  }

  void declareRegisters(Entry& entry) {
    int bits = type().totalBits();
    do {
      std::string_view name = next();
      auto first = static_cast<int64_t>(entry.registerBits.size());
      int64_t count = 1;
      if (accept("<")) {
        count = number().value;
        if (count < 0 || count > 1 << 24) reject("a smaller count");
        expect(">");
        scopes_[scope_].families[name] = {first, count};
      } else {
        scopes_[scope_].registers[name] = first;
      }
      entry.registerBits.resize(first + count, bits);
    } while (accept(","));
    expect(";");
  }

  void statement(Entry& entry) {
    if (accept("{")) {
      scopes_.push_back({scope_});
      scope_ = static_cast<int>(scopes_.size()) - 1;
    } else if (accept("}")) {
      scope_ = scopes_[scope_].parent;
    } else if (accept(";")) {
      // Inline assembly often leaves an empty statement.
    } else if (accept(".reg")) {
      declareRegisters(entry);
    } else if (token_ == ".loc") {
      skipLine();
    } else if (accept(".pragma")) {
      while (!accept(";")) next();
    } else if (token_.starts_with('.')) {
      entry.variables.push_back(variable());
      expect(";");
    } else {
      instructionOrLabel(entry);
    }
  }

  void instructionOrLabel(Entry& entry) {
    Instruction instruction{line_};
    if (accept("@")) instruction.guard = operand();
    instruction.opcode = next();
    if (accept(":")) {
      Operand label{Operand::kLabel, false, static_cast<int64_t>(entry.body.size())};
      if (accept(".branchtargets")) label = list(";");
      if (!scopes_[scope_].labels.emplace(instruction.opcode, std::move(label)).second) {
        fail(Code::kInvalidPtx, "line {}: a second label {}", instruction.line, instruction.opcode);
      }
      return;
    }
    instruction.operands = list(";").parts;
    entry.body.push_back(std::move(instruction));
  }

  Operand list(std::string_view end) {
    Operand result{Operand::kList};
    if (accept(end)) return result;
    do {
      Operand part = operand();
      if (accept("|")) part = {Operand::kList, false, 0, {}, {std::move(part), operand()}};
      result.parts.push_back(std::move(part));
    } while (accept(","));
    expect(end);
    return result;
  }

  Operand name() {
    std::string_view word = next();
    if (word == "_") return {};
    size_t stem = word.find_last_not_of("0123456789") + 1;
    std::string_view digits = word.substr(stem);
    std::optional<int> index = takeNumber(digits);
    for (int scope = scope_; scope >= 0; scope = scopes_[scope].parent) {
      const Scope& names = scopes_[scope];
      if (auto found = names.registers.find(word); found != names.registers.end()) {
        return {Operand::kRegister, false, found->second, word};
      }
      auto family = names.families.find(word.substr(0, stem));
      if (index && family != names.families.end() && *index < family->second.second) {
        return {Operand::kRegister, false, family->second.first + *index, word};
      }
    }
    return {Operand::kSymbol, false, 0, word};
  }

  Operand operand(bool inAddress = false) {
    if (accept("{")) return list("}");
    if (accept("!")) {
      Operand result = operand();
      result.negated = true;
      return result;
    }
    if (accept("[")) {
      Operand result{Operand::kAddress};
      result.parts.push_back(operand(true));
      result.value = offset();
      if (accept(",")) result.parts.push_back(operand());
      expect("]");
      return result;
    }
    if (token_.empty() || isDigit(token_[0]) || !isWordCharacter(token_[0])) return number();
    Operand result = name();
    if (result.kind == Operand::kSymbol && !inAddress) result.value = offset();
    return result;
  }

  std::string_view text_;
  size_t position_ = 0;
  uint32_t line_ = 1;
  std::string_view token_;
  std::vector<Scope> scopes_;
  int scope_ = -1;
};

}  // namespace

std::optional<Type> typeNamed(std::string_view name) {
  if (name == "pred") return kPred;
  if (name == "tf32") return kTF32;
  if (name.starts_with("e4m3") || name.starts_with("e5m2")) {
    Type type = name[1] == '4' ? kE4M3 : kE5M2;
    type.count = name.substr(4) == "x2" ? 2 : 1;
    return type.count == 2 || name.size() == 4 ? std::optional(type) : std::nullopt;
  }
  if (name.size() < 2) return std::nullopt;
  size_t letter = std::string_view("busf").find(name[0]);
  if (letter == std::string_view::npos) return std::nullopt;
  Type type{static_cast<Type::Kind>(Type::kBits + letter)};
  if (name.starts_with("bf")) type.kind = Type::kBrainFloat;
  name.remove_prefix(type.kind == Type::kBrainFloat ? 2 : 1);
  std::optional<int> bits = takeNumber(name);
  if (!bits || (*bits != 8 && *bits != 16 && *bits != 32 && *bits != 64)) return std::nullopt;
  if (!name.empty() && name != "x2") return std::nullopt;
  type.bits = *bits;
  type.count = name.empty() ? 1 : 2;
  return type;
}

std::optional<Target> targetNamed(std::string_view name) {
  if (!name.starts_with("sm_")) return std::nullopt;
  name.remove_prefix(3);
  std::optional<int> version = takeNumber(name);
  if (!version || (!name.empty() && name != "a")) return std::nullopt;
  return Target{*version, !name.empty()};
}

Syntax parsePtx(std::string_view text) { return Parser(text).module(); }

}  // namespace heddle::emulator
