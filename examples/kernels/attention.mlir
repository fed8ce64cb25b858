// softmax(Q * transpose(K) / sqrt(128)) * V in bf16, for arrays of [heads, tokens, 128] whose tokens
// are a multiple of 128. A launch has a block for each 128 queries of each head.

!boxes = !tile.descriptor<1x128x128xbf16>
!operand = tensor<128x128xbf16>
!matrix = tensor<128x128xf32>
!column = tensor<128x1xf32>
!list = tensor<128xf32>

func.func @attention(%q: !tile.ptr<bf16>, %k: !tile.ptr<bf16>, %v: !tile.ptr<bf16>,
                     %o: !tile.ptr<bf16>, %heads: i64, %tokens: i64) attributes {
    tile.warps = 8 : i32,
    heddle.launch = {inputs = [tensor<1x384x128xbf16>, tensor<1x384x128xbf16>, tensor<1x384x128xbf16>],
                     outputs = [tensor<1x384x128xbf16>], sizes = [1, 384], blocks = 3}} {
  %unit = arith.constant 1 : i64
  %width = arith.constant 128 : i64
  %plane = arith.muli %tokens, %width : i64
  %queries = tile.descriptor %q, [%heads, %tokens, %width], [%plane, %width, %unit] : !boxes
  %keys = tile.descriptor %k, [%heads, %tokens, %width], [%plane, %width, %unit] : !boxes
  %values = tile.descriptor %v, [%heads, %tokens, %width], [%plane, %width, %unit] : !boxes
  %results = tile.descriptor %o, [%heads, %tokens, %width], [%plane, %width, %unit] : !boxes

  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %length = arith.trunci %tokens : i64 to i32
  %tiles = arith.divui %length, %c128 : i32
  %block = tile.block_id
  %head = arith.divui %block, %tiles : i32
  %tile = arith.remui %block, %tiles : i32
  %row = arith.muli %tile, %c128 : i32
  %query = tile.descriptor_load %queries[%head, %row, %c0] : !boxes -> !operand

  // log2(e) / sqrt(128), which makes each exponential one fma and one exp2.
  %scale = arith.constant dense<0.12751743> : !matrix
  %negated_scale = arith.constant dense<-0.12751743> : !column
  %zeros = arith.constant dense<0.0> : !matrix
  %lowest = arith.constant dense<-1.0e30> : !column
  %nothing = arith.constant dense<0.0> : !column
  %ones = arith.constant dense<1.0> : !column

  %final:3 = scf.for %at = %c0 to %length step %c128
      iter_args(%peak = %lowest, %total = %nothing, %sums = %zeros) -> (!column, !column, !matrix) : i32 {
    %key = tile.descriptor_load %keys[%head, %at, %c0] : !boxes -> !operand
    %turned = tile.transpose %key [1, 0] : !operand to !operand
    %scores = tile.dot %query, %turned, %zeros : !operand, !operand -> !matrix

    %maxima = tile.reduce %scores along 1 : !matrix -> !list {
    ^bb0(%x: f32, %y: f32):
      %larger = arith.maxnumf %x, %y : f32
      tile.yield %larger : f32
    }
    %highest = tile.reshape %maxima : !list to !column
    %next_peak = arith.maxnumf %peak, %highest : !column
    %shift = arith.mulf %next_peak, %negated_scale : !column
    %shifts = tile.broadcast %shift : !column to !matrix
    %exponents = math.fma %scores, %scale, %shifts : !matrix
    %weights = math.exp2 %exponents : !matrix

    // What earlier keys gave shrinks as the peak rises.
    %rise = arith.subf %next_peak, %peak : !column
    %fall = arith.mulf %rise, %negated_scale : !column
    %decay = math.exp2 %fall : !column
    %added = tile.reduce %weights along 1 : !matrix -> !list {
    ^bb0(%x: f32, %y: f32):
      %sum = arith.addf %x, %y : f32
      tile.yield %sum : f32
    }
    %more = tile.reshape %added : !list to !column
    %next_total = math.fma %total, %decay, %more : !column
    %decays = tile.broadcast %decay : !column to !matrix
    %decayed = arith.mulf %sums, %decays : !matrix

    %rounded = arith.truncf %weights : !matrix to !operand
    %value = tile.descriptor_load %values[%head, %at, %c0] : !boxes -> !operand
    %next_sums = tile.dot %rounded, %value, %decayed : !operand, !operand -> !matrix
    scf.yield %next_peak, %next_total, %next_sums : !column, !column, !matrix
  } {tile.specialize, tile.stages = 2 : i32}

  %inverse = arith.divf %ones, %final#1 : !column
  %inverses = tile.broadcast %inverse : !column to !matrix
  %mean = arith.mulf %final#2, %inverses : !matrix
  %result = arith.truncf %mean : !matrix to !operand
  tile.descriptor_store %result, %results[%head, %row, %c0] : !operand, !boxes
  return
}
