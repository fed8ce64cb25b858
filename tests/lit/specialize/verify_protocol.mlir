// RUN: heddle-opt %s --tile-verify-protocol --verify-diagnostics

!buffer = !tile.buffer<shared, 32xf32>
!one = !tile.barriers<1>

// expected-error @below {{whose barrier has 1 of 2 arrivals}}
func.func @too_few_arrivals(%source: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %buffer = tile.alloc synchronized : !buffer
  %ready = tile.mbarriers 2 : !one
  tile.warp_specialize ["user", "load"] attributes {tile.warps = array<i32: 4, 1>} {
    tile.wait %ready[%c0], %c0 : !one
  }, {
    tile.arrive %ready[%c0] : !one
  }
  return
}

// expected-error @below {{makes 4 arrivals in a phase that takes 1}}
func.func @too_many_arrivals(%source: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %buffer = tile.alloc synchronized : !buffer
  %ready = tile.mbarriers 1 : !one
  tile.warp_specialize ["user", "load"] attributes {tile.warps = array<i32: 4, 1>} {
    tile.arrive %ready[%c0] : !one
  }, {
    tile.wait %ready[%c0], %c0 : !one
  }
  return
}

// expected-error @below {{128 expected bytes are never copied}}
func.func @too_few_bytes(%source: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %buffer = tile.alloc synchronized : !buffer
  %ready = tile.mbarriers 1 : !one
  tile.warp_specialize ["user", "load"] attributes {tile.warps = array<i32: 4, 1>} {
    tile.wait %ready[%c0], %c0 : !one
  }, {
    %one = arith.constant 1 : i64
    %map = tile.tensor_map %source, [%one], [%one] swizzle 0 : !tile.descriptor<32xf32>
    tile.expect %ready[%c0], 256 : !one
    tile.tma_load %map[%c0] to %buffer, %ready[%c0] : !tile.descriptor<32xf32>, !buffer, !one
  }
  return
}

// expected-error @below {{copies 64 bytes more than its barrier expects}}
func.func @too_many_bytes(%source: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %buffer = tile.alloc synchronized : !buffer
  %ready = tile.mbarriers 1 : !one
  tile.warp_specialize ["user", "load"] attributes {tile.warps = array<i32: 4, 1>} {
    tile.wait %ready[%c0], %c0 : !one
  }, {
    %one = arith.constant 1 : i64
    %map = tile.tensor_map %source, [%one], [%one] swizzle 0 : !tile.descriptor<32xf32>
    tile.expect %ready[%c0], 64 : !one
    tile.tma_load %map[%c0] to %buffer, %ready[%c0] : !tile.descriptor<32xf32>, !buffer, !one
  }
  return
}

// expected-error @below {{use the same slot, and no barrier orders them}}
func.func @read_before_the_wait(%source: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %buffer = tile.alloc synchronized : !buffer
  %ready = tile.mbarriers 1 : !one
  tile.warp_specialize ["user", "load"] attributes {tile.warps = array<i32: 4, 1>} {
    %read = tile.read %buffer : !buffer -> tensor<32xf32>
    tile.wait %ready[%c0], %c0 : !one
  }, {
    %zeros = arith.constant dense<0.0> : tensor<32xf32>
    tile.write %zeros, %buffer : tensor<32xf32>, !buffer
    tile.arrive %ready[%c0] : !one
  }
  return
}

// expected-error @below {{with loops of 0 trips: 'user' never passes}}
func.func @waiter_left_by_an_empty_loop(%source: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %buffer = tile.alloc synchronized : !buffer
  %ready = tile.mbarriers 1 : !one
  tile.warp_specialize ["user", "load"] attributes {tile.warps = array<i32: 4, 1>} {
    tile.wait %ready[%c0], %c0 : !one
  }, {
    %c1 = arith.constant 1 : i32
    %count = tile.block_id
    scf.for %i = %c0 to %count step %c1 : i32 {
      tile.arrive %ready[%c0] : !one
    }
  }
  return
}

// expected-error @below {{nothing waits for the last tile.arrive}}
func.func @unawaited(%source: !tile.ptr<f32>) {
  %c0 = arith.constant 0 : i32
  %buffer = tile.alloc synchronized : !buffer
  %ready = tile.mbarriers 1 : !one
  tile.warp_specialize ["user", "load"] attributes {tile.warps = array<i32: 4, 1>} {
    %read = tile.read %buffer : !buffer -> tensor<32xf32>
  }, {
    tile.arrive %ready[%c0] : !one
  }
  return
}
