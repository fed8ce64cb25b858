// C[M, N] = A[M, K] * transpose(B[N, K]) in bf16, for N and K that are multiples of 8.
//
// Blocks are persistent, and work in pairs on two 128x256 tiles, one above the other, so each
// fetches half of B for both. A launch has 2 * ceil(M / 256) * ceil(N / 256) blocks.

!a = tensor<128x64xbf16>
!b = tensor<256x64xbf16>
!sums = tensor<128x256xf32>

func.func @matmul(%a: !tile.ptr<bf16>, %b: !tile.ptr<bf16>, %c: !tile.ptr<bf16>,
                  %m: i64, %any_n: i64, %any_k: i64) attributes {
    tile.warps = 8 : i32, tile.persistent, tile.cluster = 2 : i32,
    heddle.launch = {inputs = [tensor<200x136xbf16>, tensor<264x136xbf16>],
                     outputs = [tensor<200x264xbf16>], sizes = [200, 264, 136], blocks = 4}} {
  %unit = arith.constant 1 : i64
  %n = tile.multiple_of %any_n, 8 : i64
  %k = tile.multiple_of %any_k, 8 : i64
  %left = tile.descriptor %a, [%m, %k], [%k, %unit] : !tile.descriptor<128x64xbf16>
  %right = tile.descriptor %b, [%n, %k], [%k, %unit] : !tile.descriptor<256x64xbf16>
  %result = tile.descriptor %c, [%m, %n], [%n, %unit] : !tile.descriptor<128x256xbf16>

  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %rows = arith.trunci %m : i64 to i32
  %columns = arith.trunci %n : i64 to i32
  %depth = arith.trunci %k : i64 to i32
  %down = arith.ceildivui %rows, %c256 : i32
  %across = arith.ceildivui %columns, %c256 : i32
  %pairs = arith.muli %down, %across : i32
  %band_pairs = arith.muli %across, %c8 : i32

  %block = tile.block_id
  %blocks = tile.block_count
  %first = arith.divui %block, %c2 : i32
  %stride = arith.divui %blocks, %c2 : i32
  %half = arith.remui %block, %c2 : i32
  %inset = arith.muli %half, %c128 : i32
  %zeros = arith.constant dense<0.0> : !sums

  scf.for %pair = %first to %pairs step %stride : i32 {
    // Column by column through bands of eight rows of pairs, whose operands stay in the L2 cache.
    %band = arith.divui %pair, %band_pairs : i32
    %within = arith.remui %pair, %band_pairs : i32
    %top = arith.muli %band, %c8 : i32
    %below = arith.subi %down, %top : i32
    %height = arith.minui %below, %c8 : i32
    %lower = arith.remui %within, %height : i32
    %i = arith.addi %top, %lower : i32
    %j = arith.divui %within, %height : i32
    %pair_row = arith.muli %i, %c256 : i32
    %any_row = arith.addi %pair_row, %inset : i32
    %any_column = arith.muli %j, %c256 : i32
    // TMA stores only at coordinates that are provably not negative.
    %row = arith.maxsi %any_row, %c0 : i32
    %column = arith.maxsi %any_column, %c0 : i32

    %sums = scf.for %at = %c0 to %depth step %c64 iter_args(%partial = %zeros) -> !sums : i32 {
      %x = tile.descriptor_load %left[%row, %at] : !tile.descriptor<128x64xbf16> -> !a
      %y = tile.descriptor_load %right[%column, %at] {tile.multicast}
          : !tile.descriptor<256x64xbf16> -> !b
      %turned = tile.transpose %y [1, 0] : !b to tensor<64x256xbf16>
      %next = tile.dot %x, %turned, %partial : !a, tensor<64x256xbf16> -> !sums
      scf.yield %next : !sums
    } {tile.specialize}

    %rounded = arith.truncf %sums : !sums to tensor<128x256xbf16>
    tile.descriptor_store %rounded, %result[%row, %column]
        : tensor<128x256xbf16>, !tile.descriptor<128x256xbf16>
  }
  return
}
