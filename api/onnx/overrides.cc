#include "api/onnx/overrides.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "api/onnx/fields.h"

namespace heddle::ort {
namespace {

using protozero::data_view;

/// Copies a message, but leaves it to `edit` to write each of its submessages `tag`.
std::string edited(data_view message, uint32_t tag, const auto& edit) {
  std::string copy;
  protozero::pbf_writer writer(copy);
  for (protozero::pbf_reader reader(message); reader;) {
    const char* start = reader.data().data();
    reader.next();
    if (reader.tag() == tag && reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      edit(reader.get_view(), writer);
    } else {
      reader.skip();
      copy.append(start, reader.data().data());
    }
  }
  return copy;
}

}  // namespace

Result<std::string> withoutInitializers(Bytes model, std::span<const std::string> names) try {
  const auto keepOthers = [&](data_view tensor, protozero::pbf_writer& graph) {
    protozero::pbf_reader reader(tensor);
    if (!reader.next(field::tensor::kName, protozero::pbf_wire_type::length_delimited) ||
        std::ranges::count(names, reader.get_string()) == 0) {
      graph.add_message(field::graph::kInitializer, tensor);
    }
  };
  const std::string_view whole = textOf(model);
  return edited({whole.data(), whole.size()}, field::model::kGraph,
                [&](data_view graph, protozero::pbf_writer& writer) {
                  writer.add_message(field::model::kGraph,
                                     edited(graph, field::graph::kInitializer, keepOthers));
                });
} catch (const protozero::exception& error) {
  return invalidArgument("the model is damaged: {}", error.what());
}

}  // namespace heddle::ort
