#include "api/llm/embedder.h"

#include <algorithm>

namespace heddle::llm {

Result<std::shared_ptr<Embedder>> Embedder::create(std::unique_ptr<heddle::Session> session) {
  const std::vector<EntryPoint>& entries = session->module().reflection().entries;
  for (size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].inputs.size() != 1 || entries[entry].outputs.size() != 1) continue;
    HEDDLE_TRY(allocate(*session, entry));
    if (integersIn(session->input(entry, 0)) != 1) continue;
    auto embedder = std::make_shared<Embedder>();
    embedder->session_ = std::move(session);
    embedder->entry_ = entry;
    return embedder;
  }
  return unsupported("the embedder has no signature that takes one token");
}

Status Embedder::check(const runtime::TensorView& table, int64_t rows) const {
  const std::lock_guard lock(mutex_);
  const runtime::TensorView row = session_->output(entry_, 0);
  if (row.bytes != 0 && row.type == table.type && row.bytes * rows == table.bytes) return {};
  return invalidArgument("it is {}{} for {} tokens, but the embedder gives {}{} for one",
                         nameOf(table.type), formatShape(table.shape), rows, nameOf(row.type),
                         formatShape(row.shape));
}

Status Embedder::lookUp(std::span<const Token> tokens, const runtime::TensorView& table) {
  const std::lock_guard lock(mutex_);
  std::byte* next = table.data;
  for (const Token token : tokens) {
    store(session_->input(entry_, 0), 0, token);
    HEDDLE_TRY(session_->invoke(entry_));
    next = std::ranges::copy(session_->output(entry_, 0).as<std::byte>(), next).out;
  }
  std::fill(next, table.data + table.bytes, std::byte{});
  return {};
}

}  // namespace heddle::llm
