// A little of every dialect but async, and the printing helpers.
func.func private @printMemrefF32(tensor<*xf32>)
func.func private @printMemrefI32(memref<*xi32>)
llvm.func @abs(i32) -> i32

func.func @main() -> f32 {
  %c0 = index.constant 0
  %c1 = index.constant 1
  %zero = arith.constant 0.0 : f32

  %a = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %empty = tensor.empty() : tensor<3x2xf32>
  %b = linalg.transpose ins(%a : tensor<2x3xf32>) outs(%empty : tensor<3x2xf32>) permutation = [1, 0]
  %ones = arith.constant dense<1.0> : tensor<2x2xf32>
  %product = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x2xf32>)
                           outs(%ones : tensor<2x2xf32>) -> tensor<2x2xf32>
  %roots = math.sqrt %product : tensor<2x2xf32>
  %padded = tensor.pad %roots low[0, 1] high[1, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<2x2xf32> to tensor<3x3xf32>
  %unranked = tensor.cast %padded : tensor<3x3xf32> to tensor<*xf32>
  call @printMemrefF32(%unranked) : (tensor<*xf32>) -> ()

  %table = memref.alloc() : memref<4x4xi32>
  affine.parallel (%i, %j) = (0, 0) to (4, 4) {
    %n = affine.apply affine_map<(i, j) -> (i * 4 + j floordiv 2 - 5)>(%i, %j)
    %signed = index.casts %n : index to i32
    %magnitude = llvm.call @abs(%signed) : (i32) -> i32
    affine.store %magnitude, %table[%i, %j] : memref<4x4xi32>
  }
  %corner = memref.subview %table[1, 0] [2, 2] [1, 2]
      : memref<4x4xi32> to memref<2x2xi32, strided<[4, 2], offset: 4>>
  %copy = memref.alloca() : memref<2x2xi32>
  memref.copy %corner, %copy : memref<2x2xi32, strided<[4, 2], offset: 4>> to memref<2x2xi32>
  %any = memref.cast %copy : memref<2x2xi32> to memref<*xi32>
  call @printMemrefI32(%any) : (memref<*xi32>) -> ()
  memref.dealloc %table : memref<4x4xi32>

  %tile = vector.transfer_read %a[%c0, %c1], %zero : tensor<2x3xf32>, vector<2x4xf32>
  vector.print %tile : vector<2x4xf32>
  %flat = vector.shape_cast %tile : vector<2x4xf32> to vector<8xf32>
  %sum = vector.reduction <add>, %flat : vector<8xf32> into f32
  %half = arith.truncf %sum : f32 to bf16
  vector.print %half : bf16

  %small = arith.constant 0.25 : f32
  %erf = math.erf %small : f32
  %positive = arith.cmpf ogt, %erf, %zero : f32
  cf.cond_br %positive, ^done(%erf : f32), ^done(%sum : f32)
^done(%result: f32):
  return %result : f32
}
