// Calls that look inside strings: constants, n-grams and hash tables.
#include <algorithm>
#include <array>
#include <utility>

#include "core/types/string_tensor.h"
#include "runtime/calls/call_table.h"

namespace heddle::runtime {
namespace {

using Strings = std::vector<std::string_view>;

/// The bytes of each element of a tensor of strings or of int64.
Status readElements(const TensorView& tensor, Strings& elements) {
  const Bytes bytes(tensor.data, tensor.bytes);
  if (tensor.type == ElementType::kString) return unpackStrings(bytes, elements);
  elements.clear();
  for (size_t at = 0; at < bytes.size(); at += sizeof(int64_t)) {
    elements.push_back(textOf(bytes.subspan(at, sizeof(int64_t))));
  }
  return {};
}

Status writeStrings(CallFrame& frame, ShapeView shape, const Strings& strings) {
  HEDDLE_ASSIGN(const size_t bytes, packedSize(strings));
  HEDDLE_ASSIGN(const TensorView output, frame.allocateOutput(0, shape, bytes));
  packStrings(strings, output.data);
  return {};
}

class StringConstant final : public ExternalCall {
 public:
  explicit StringConstant(const CallContext& context) : packed_(bytesOf(context.site.options)) {}

  Status invoke(CallFrame& frame) override {
    HEDDLE_ASSIGN(const TensorView output,
                  frame.allocateOutput(0, frame.expectedShape(0), packed_.size()));
    std::ranges::copy(packed_, output.data);
    return {};
  }

 private:
  Bytes packed_;
};

class SkipGram final : public ExternalCall {
 public:
  explicit SkipGram(const calls::SkipGramOptions& options) : options_(options) {}

  Status invoke(CallFrame& frame) override {
    HEDDLE_TRY(readElements(frame.inputs()[0], words_));
    if (words_.empty()) return invalidArgument("there is no sentence");
    split(words_.front());
    grams_.clear();
    bytes_ = 0;
    if (std::ssize(words_) >= options_.words) {
      for (size_t first = 0; first < words_.size(); ++first) {
        HEDDLE_TRY(extend(std::string(words_[first]), 1, first));
      }
    }
    return writeStrings(frame, std::array{std::ssize(grams_)}, {grams_.begin(), grams_.end()});
  }

 private:
  /// As in the reference kernel, a first word that follows exactly one space is lost, unless it is
  /// the only one.
  void split(std::string_view sentence) {
    constexpr std::string_view kSpaces = " \t\n\v\f\r";
    words_.clear();
    for (size_t begin = 0; begin < sentence.size();) {
      const size_t end = sentence.find_first_of(kSpaces, std::max<size_t>(begin, 1));
      if (end == std::string_view::npos || kSpaces.find(sentence[begin]) == std::string::npos) {
        words_.push_back(sentence.substr(begin, end - begin));
      }
      begin = std::min(end, sentence.size()) + 1;
    }
  }

  /// Adds the grams that start with `gram`, which has `length` words and ends at word `last`.
  Status extend(const std::string& gram, int32_t length, size_t last) {
    for (size_t next = last + 1; length < options_.words && next < words_.size() &&
                                 std::cmp_less_equal(next - last - 1, options_.maxSkip);
         ++next) {
      HEDDLE_TRY(extend(gram + ' ' + std::string(words_[next]), length + 1, next));
    }
    bytes_ += gram.size() + sizeof(std::string);
    if (bytes_ > INT32_MAX) return invalidArgument("there are too many n-grams");
    if (length == options_.words || options_.includeShorter != 0) grams_.push_back(gram);
    return {};
  }

  calls::SkipGramOptions options_;
  Strings words_;
  std::vector<std::string> grams_;
  size_t bytes_ = 0;  ///< Of all the grams tried, which bounds time as well as memory.
};

class TableCall : public ExternalCall {
 public:
  explicit TableCall(const CallContext& context) : site_(context.site), shared_(context.shared) {}

  void reset() override { shared_->tables.clear(); }

 protected:
  static int32_t idOf(const CallFrame& frame) { return frame.inputs()[0].as<int32_t>()[0]; }

  const CallSite& site_;
  std::shared_ptr<SharedCallState> shared_;
  Strings keys_;
  Strings values_;
};

class TableImport final : public TableCall {
 public:
  using TableCall::TableCall;

  Status invoke(CallFrame& frame) override {
    HEDDLE_TRY(readElements(frame.inputs()[1], keys_));
    HEDDLE_TRY(readElements(frame.inputs()[2], values_));
    if (keys_.size() != values_.size()) return invalidArgument("keys and values differ in number");
    const auto [table, isNew] = shared_->tables.try_emplace(idOf(frame));
    if (!isNew) return {};
    table->second.keyType = frame.inputs()[1].type;
    for (size_t i = 0; i < keys_.size(); ++i) table->second.entries.emplace(keys_[i], values_[i]);
    return {};
  }
};

class TableFind final : public TableCall {
 public:
  using TableCall::TableCall;

  Status invoke(CallFrame& frame) override {
    const TensorView& keys = frame.inputs()[1];
    const auto table = shared_->tables.find(idOf(frame));
    if (table == shared_->tables.end()) {
      return invalidArgument("hash table {} is read before it is filled", idOf(frame));
    }
    if (table->second.keyType != keys.type) {
      return invalidArgument("hash table {} has keys of another type", idOf(frame));
    }
    HEDDLE_TRY(readElements(keys, keys_));
    HEDDLE_TRY(readElements(frame.inputs()[2], values_));
    if (values_.empty()) return invalidArgument("there is no default value");
    const std::string_view fallback = values_.front();
    values_.clear();
    for (std::string_view key : keys_) {
      const auto found = table->second.entries.find(key_ = key);
      values_.push_back(found != table->second.entries.end() ? found->second : fallback);
    }
    if (site_.outputTypes[0] == ElementType::kString)
      return writeStrings(frame, keys.shape, values_);
    HEDDLE_ASSIGN(const std::span<int64_t> numbers, fixedOutput<int64_t>(frame, 0));
    for (size_t i = 0; i < numbers.size(); ++i) {
      values_[i].copy(reinterpret_cast<char*>(&numbers[i]), sizeof(int64_t));
    }
    return {};
  }

 private:
  std::string key_;
};

class TableSize final : public TableCall {
 public:
  using TableCall::TableCall;

  Status invoke(CallFrame& frame) override {
    const auto table = shared_->tables.find(idOf(frame));
    HEDDLE_ASSIGN(const std::span<int64_t> size, fixedOutput<int64_t>(frame, 0));
    size[0] = table == shared_->tables.end() ? 0 : std::ssize(table->second.entries);
    return {};
  }
};

constexpr CallRow kStringsRows[] = {
    {calls::kStringConstant, 0, 1, makeCall<StringConstant>},
    {calls::kSkipGram, 1, 1, makeCall<SkipGram, calls::SkipGramOptions>},
    {calls::kTableImport, 3, 0, makeCall<TableImport>},
    {calls::kTableFind, 3, 1, makeCall<TableFind>},
    {calls::kTableSize, 1, 1, makeCall<TableSize>},
};

}  // namespace

std::span<const CallRow> stringCalls() { return kStringsRows; }

}  // namespace heddle::runtime
