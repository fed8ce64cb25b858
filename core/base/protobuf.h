// Looks up a few fields of a protobuf message in place, where libprotobuf would be too heavy.
#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

namespace heddle::protobuf {

using Wire = protozero::pbf_wire_type;

/// Finds the fields of a message by number. Damage throws `protozero::exception`.
class Message {
 public:
  explicit Message(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes() const { return bytes_; }
  protozero::pbf_reader fields() const { return {bytes_.data(), bytes_.size()}; }
  static Message at(protozero::pbf_reader& field) {
    const protozero::data_view view = field.get_view();
    return Message({view.data(), view.size()});
  }

  template <typename Integer = int32_t>
  std::optional<Integer> integer(uint32_t number) const {
    std::optional<Integer> last;
    for (auto field = fields(); field.next(number, Wire::varint);)
      last = static_cast<Integer>(field.get_int64());
    return last;
  }

  float real(uint32_t number) const {
    float last = 0;
    for (auto field = fields(); field.next(number, Wire::fixed32);) last = field.get_float();
    return last;
  }

  std::vector<Message> messages(uint32_t number) const {
    std::vector<Message> all;
    for (auto field = fields(); field.next(number, Wire::length_delimited);)
      all.push_back(at(field));
    return all;
  }

  std::optional<Message> find(uint32_t number) const {
    std::optional<Message> last;
    for (auto field = fields(); field.next(number, Wire::length_delimited);) last = at(field);
    return last;
  }
  Message message(uint32_t number) const { return find(number).value_or(Message("")); }
  std::string_view text(uint32_t number) const { return message(number).bytes_; }

  /// Packed or not.
  template <typename Integer = int32_t>
  std::vector<Integer> integers(uint32_t number) const {
    std::vector<Integer> all;
    for (auto field = fields(); field.next(number);) {
      if (field.wire_type() == Wire::varint) {
        all.push_back(static_cast<Integer>(field.get_int64()));
      } else if (field.wire_type() == Wire::length_delimited) {
        for (const int64_t value : field.get_packed_int64())
          all.push_back(static_cast<Integer>(value));
      } else {
        field.skip();
      }
    }
    return all;
  }

 private:
  std::string_view bytes_;
};

}  // namespace heddle::protobuf
