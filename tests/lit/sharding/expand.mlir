// RUN: heddle-opt %s --split-input-file --spmd-plan --spmd-insert-reshards --spmd-expand \
// RUN:   --graph-simplify | FileCheck %s --implicit-check-not=spmd.collective

// CHECK-LABEL: @kinds
// CHECK-DAG: spmd.collective "all_gather"(%arg0) {{.*}} (tensor<4x4xf32>) -> tensor<8x4xf32>
// CHECK-DAG: spmd.collective "all_to_all"(%arg1) {{.*}} (tensor<4x8xf32>) -> tensor<8x4xf32>
// CHECK-DAG: spmd.collective "permute"(%arg2) {{.*}} (tensor<4x4xf32>) -> tensor<4x4xf32>
// CHECK-DAG: spmd.collective "reduce_scatter"(%arg3) {{.*}} (tensor<8x8xf32>) -> tensor<4x8xf32>
// CHECK-DAG: spmd.collective "all_reduce"(%arg4) {{.*}} (tensor<4x8xf32>) -> tensor<4x8xf32>
// CHECK-DAG: graph.slice %arg5 {{.*}}device{{.*}} (tensor<4x8xf32>) -> tensor<2x8xf32>
!t = tensor<8x8xf32>
func.func @kinds(%a: !t {spmd.layout = #spmd.layout<"[x,y] on x=2,y=2">},
                 %b: !t {spmd.layout = #spmd.layout<"[x,-] on x=2,y=2">},
                 %c: !t {spmd.layout = #spmd.layout<"[x,y] on x=2,y=2">},
                 %d: !t {spmd.layout = #spmd.layout<"[-,-] sum(x) on x=2,y=2">},
                 %e: !t {spmd.layout = #spmd.layout<"[y,-] sum(x) on x=2,y=2">},
                 %f: !t {spmd.layout = #spmd.layout<"[x,-] on x=2,y=2">})
    -> (!t {spmd.layout = #spmd.layout<"[-,y] on x=2,y=2">},
        !t {spmd.layout = #spmd.layout<"[-,x] on x=2,y=2">},
        !t {spmd.layout = #spmd.layout<"[y,x] on x=2,y=2">},
        !t {spmd.layout = #spmd.layout<"[x,-] on x=2,y=2">},
        !t {spmd.layout = #spmd.layout<"[y,-] on x=2,y=2">},
        !t {spmd.layout = #spmd.layout<"[x+y,-] on x=2,y=2">}) {
  return %a, %b, %c, %d, %e, %f : !t, !t, !t, !t, !t, !t
}

// -----

// One collective brings the halo and the padding of both axes.
// CHECK-LABEL: @halo
// CHECK: %[[WINDOW:.*]] = spmd.collective "halo"(%arg0)
// CHECK-SAME: offsets = #graph.dims<[0, -1, -1, 0]>
// CHECK-SAME: (tensor<1x32x64x8xf32>) -> tensor<1x34x66x8xf32>
// CHECK-NEXT: graph.conv %[[WINDOW]], %arg1 {{.*}} -> tensor<1x32x64x8xf32>
func.func @halo(%x: tensor<1x64x64x8xf32> {spmd.layout = #spmd.layout<"[-,x,-,-] on x=2">},
                %w: tensor<3x3x8x8xf32>) -> tensor<1x64x64x8xf32> {
  %0 = graph.pad %x {low = #graph.dims<[0, 1, 1, 0]>, fill = 0.0 : f32}
      : (tensor<1x64x64x8xf32>) -> tensor<1x66x66x8xf32>
  %1 = graph.conv %0, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1}
      : (tensor<1x66x66x8xf32>, tensor<3x3x8x8xf32>) -> tensor<1x64x64x8xf32>
  return %1 : tensor<1x64x64x8xf32>
}

// -----

// CHECK-LABEL: @lookup_moves_rows
// CHECK: graph.gather %arg0, {{.*}} (tensor<250x16xf32>, tensor<3x16xi32>)
// CHECK: spmd.collective "all_reduce"{{.*}} (tensor<3x16xf32>) -> tensor<3x16xf32>
func.func @lookup_moves_rows(%table: tensor<1000x16xf32> {spmd.layout = #spmd.layout<"[x,-] on x=4">},
                             %ids: tensor<3x1xi32>) -> tensor<3x16xf32> {
  %0 = graph.broadcast %ids : (tensor<3x1xi32>) -> tensor<3x16xi32>
  %1 = graph.gather %table, %0 {axes = array<i64: 0>}
      : (tensor<1000x16xf32>, tensor<3x16xi32>) -> tensor<3x16xf32>
  return %1 : tensor<3x16xf32>
}

// -----

// CHECK-LABEL: @one_row_moves_alone
// CHECK: spmd.collective "all_gather"(%arg0) {{.*}} (tensor<32x16xf32>) -> tensor<1x16xf32>
func.func @one_row_moves_alone(%a: tensor<64x16xf32> {spmd.layout = #spmd.layout<"[x,-] on x=2">})
    -> tensor<1x16xf32> {
  %0 = graph.slice %a {starts = #graph.dims<[40, 0]>, strides = array<i64: 1, 1>}
      : (tensor<64x16xf32>) -> tensor<1x16xf32>
  return %0 : tensor<1x16xf32>
}

// -----

// CHECK-LABEL: @sums_before_requantizing
// CHECK: %[[PART:.*]] = graph.contract {{.*}} (tensor<2x512xi8>, tensor<512x2xi8>) -> tensor<2x2xi32>
// CHECK: %[[SUM:.*]] = spmd.collective "all_reduce"(%[[PART]])
// CHECK: graph.map(%[[SUM]]) : (tensor<2x2xi32>) -> tensor<2x2xi8>
func.func @sums_before_requantizing(%a: tensor<2x1024xi8> {spmd.layout = #spmd.layout<"[-,x] on x=2">},
                                    %b: tensor<1024x2xi8>) -> tensor<2x2xi8> {
  %0 = graph.contract %a, %b : (tensor<2x1024xi8>, tensor<1024x2xi8>) -> tensor<2x2xi32>
  %1 = graph.map(%0) : (tensor<2x2xi32>) -> tensor<2x2xi8> {
  ^bb0(%sum: i32):
    %real = arith.sitofp %sum : i32 to f32
    %q = graph.quantize %real + 0 in [-128, 127] : i8
    graph.yield %q : i8
  }
  return %1 : tensor<2x2xi8>
}

// -----

// CHECK-LABEL: @symbolic
// CHECK-SAME: tensor<?xf32, #graph.dims<[div(s0 + 2, 3)]>>
// CHECK: arith.select
// CHECK: graph.reduce max
// CHECK: spmd.collective "all_reduce"{{.*}} by max
!long = tensor<?xf32, #graph.dims<[s0]>>
func.func @symbolic(%a: !long {spmd.layout = #spmd.layout<"[x] on x=3">}) -> tensor<1xf32> {
  %0 = graph.reduce max %a {axes = array<i64: 0>} : (!long) -> tensor<1xf32>
  return %0 : tensor<1xf32>
}

// -----

// CHECK-LABEL: @two_meshes.0(%arg0: tensor<4xf32>
// CHECK: spmd.collective "send"(%arg0) {{.*}}step = 0 {{.*}} -> ()
// CHECK-LABEL: @two_meshes.1(%arg0: tensor<0xf32>
// CHECK: spmd.collective "send"() {{.*}}step = 0 {{.*}} () -> tensor<3xf32>
func.func @two_meshes(%a: tensor<8xf32> {spmd.layout = #spmd.layout<"[x] on x=2">})
    -> (tensor<8xf32> {spmd.layout = #spmd.layout<"[y] on y=3@2,3,4">}) {
  return %a : tensor<8xf32>
}

// -----

// The product must see how its operand is decoded, though that costs another collective.
// CHECK-LABEL: @codes_move_before_they_are_decoded
// CHECK-DAG: spmd.collective "all_gather"{{.*}} -> tensor<16x256xi8>
// CHECK-DAG: spmd.collective "all_gather"{{.*}} -> tensor<16x1xf32>
func.func @codes_move_before_they_are_decoded(
    %codes: tensor<16x256xi8> {spmd.layout = #spmd.layout<"[x,-] on x=2">},
    %scales: tensor<16x1xf32> {spmd.layout = #spmd.layout<"[x,-] on x=2">},
    %w: tensor<256x512xf32> {spmd.layout = #spmd.layout<"[-,x] on x=2">})
    -> (tensor<16x512xf32> {spmd.layout = #spmd.layout<"[-,x] on x=2">}) {
  %0 = graph.broadcast %scales : (tensor<16x1xf32>) -> tensor<16x256xf32>
  %1 = graph.map(%codes, %0) : (tensor<16x256xi8>, tensor<16x256xf32>) -> tensor<16x256xf32> {
  ^bb0(%code: i8, %scale: f32):
    %real = arith.sitofp %code : i8 to f32
    %scaled = arith.mulf %real, %scale : f32
    graph.yield %scaled : f32
  }
  %2 = graph.contract %1, %w : (tensor<16x256xf32>, tensor<256x512xf32>) -> tensor<16x512xf32>
  return %2 : tensor<16x512xf32>
}
