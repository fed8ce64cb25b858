// RUN: heddle-opt %s --tile-assign-layouts --tile-allocate | FileCheck %s

!buffer = !tile.buffer<shared, 1024xi32>
!tile = tensor<1024xi32>

// The second buffer takes the place of the first, once every warp has finished reading that.
// CHECK-LABEL: @reuse
// CHECK-SAME: tile.shared_bytes = 4096
// CHECK: tile.write
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.read
// CHECK-NEXT: tile.alloc {tile.offset = 0
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.write
func.func @reuse() {
  %x = tile.range : !tile
  %first = tile.alloc : !buffer
  tile.write %x, %first : !tile, !buffer
  %y = tile.read %first : !buffer -> !tile
  %second = tile.alloc : !buffer
  tile.write %y, %second : !tile, !buffer
  return
}

// A buffer that a loop reads lives through all of it, and one barrier before the loop serves.
// CHECK-LABEL: @loop
// CHECK-SAME: tile.shared_bytes = 8192
// CHECK: tile.barrier
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.read
// CHECK-NEXT: tile.alloc
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.write
func.func @loop(%n: i64) {
  %x = tile.range : !tile
  %outer = tile.alloc : !buffer
  tile.write %x, %outer : !tile, !buffer
  scf.for %i = %n to %n step %n : i64 {
    %y = tile.read %outer : !buffer -> !tile
    %inner = tile.alloc : !buffer
    tile.write %y, %inner : !tile, !buffer
  }
  return
}

// A copy writes until it is awaited, and a barrier before that orders nothing.
// CHECK-LABEL: @copy
// CHECK: tile.copy_wait 0
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.read
func.func @copy(%p: !tile.ptr<i32>) {
  %at = tile.range : !tile
  %buffer = tile.alloc : !buffer
  tile.copy %p[%at] to %buffer : !tile -> !buffer
  tile.copy_commit
  tile.barrier
  tile.copy_wait 0
  %y = tile.read %buffer : !buffer -> !tile
  tile.store %y, %p[%at] : !tile -> !tile
  return
}

// CHECK-LABEL: @synchronized
// CHECK-NOT: tile.barrier
func.func @synchronized(%p: !tile.ptr<i32>) {
  %x = tile.range : !tile
  %buffer = tile.alloc synchronized : !buffer
  tile.write %x, %buffer : !tile, !buffer
  %y = tile.read %buffer : !buffer -> !tile
  tile.store %y, %p[%x] : !tile -> !tile
  return
}
