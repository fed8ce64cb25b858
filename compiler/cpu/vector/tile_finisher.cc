#include "compiler/cpu/vector/tile_finisher.h"

namespace heddle::cpu {

using namespace mlir;

namespace {

constexpr int64_t kInterleavedVectors = 4;
// An elementary function.
constexpr int64_t kWorkWorthInterleaving = 16;

}  // namespace

TileFinisher::TileFinisher(StageEmitter& stage, ArrayRef<Value> tile, int64_t rows,
                           RowPieces piecesOf)
    : stage_(stage),
      code_(stage.code()),
      rows_(rows),
      lanes_(llvm::map_to_vector(tile.take_front(tile.size() / rows), laneCount)),
      piecesOf_(piecesOf) {
  if (!parks(stage.stage()) || rows == 1 || std::ssize(tile) < kInterleavedVectors) return;
  parked_ = allocate(code_, {rows, std::ssize(lanes_), *llvm::max_element(lanes_)},
                     code_.wrap(tile.front()).element());
}

bool TileFinisher::parks(const Stage& stage) { return stage.mapWork() >= kWorkWorthInterleaving; }

void TileFinisher::take(int64_t first, ArrayRef<Value> sums) {
  for (; !sums.empty(); sums = sums.drop_front(lanes_.size()), ++first) {
    if (!parked_) {
      finishRow(first, sums.take_front(lanes_.size()));
      continue;
    }
    for (auto [index, lanes] : llvm::enumerate(lanes_))
      store(code_, *parked_, parked_->offsetOf({first, index, laneOf(lanes)}), lanes, sums[index]);
  }
  if (!parked_ || first < rows_) return;
  const int64_t together = std::max<int64_t>(kInterleavedVectors / std::ssize(lanes_), 1);
  code_.loop(0, rows_ / together, [&](const Expr& i) { finishParked(i * together, together); });
  finishParked(rows_ - rows_ % together, rows_ % together);
}

void TileFinisher::finishRow(const Expr& row, ArrayRef<Value> sums) {
  for (const Piece& piece : piecesOf_(row, sums))
    stage_.finish(piece.position, piece.lanes, piece.elements);
}

void TileFinisher::finishParked(const Expr& first, int64_t count) {
  code_.interleave([&] {
    for (int64_t row = 0; row < count; ++row) {
      CodeBuilder::Values sums;
      for (auto [index, lanes] : llvm::enumerate(lanes_)) {
        const Expr offset = parked_->offsetOf({first + row, index, laneOf(lanes)});
        sums.push_back(load(code_, *parked_, offset, lanes));
      }
      finishRow(first + row, sums);
    }
  });
}

}  // namespace heddle::cpu
