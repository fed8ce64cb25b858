// async.execute with dependencies, operands and results, nested, awaited inside and outside tasks.
func.func private @blocking(%value: !async.value<f32>) -> f32 {
  %result = async.await %value : !async.value<f32>
  return %result : f32
}

func.func @main() -> f32 {
  %two = arith.constant 2.0 : f32
  %first = async.execute {
    vector.print str "first\n"
    async.yield
  }
  %second, %a = async.execute [%first] -> !async.value<f32> {
    vector.print str "second\n"
    %inner, %b = async.execute -> !async.value<f32> {
      %square = arith.mulf %two, %two : f32
      async.yield %square : f32
    }
    async.await %inner : !async.token
    %got = async.await %b : !async.value<f32>
    async.yield %got : f32
  }
  %third, %c:2 = async.execute [%second] (%a as %x: !async.value<f32>)
      -> (!async.value<f32>, !async.value<memref<2xf32>>) {
    %sum = arith.addf %x, %two : f32
    %buffer = memref.alloc() : memref<2xf32>
    linalg.fill ins(%sum : f32) outs(%buffer : memref<2xf32>)
    async.yield %sum, %buffer : f32, memref<2xf32>
  }
  %fourth, %d = async.execute [%third] -> !async.value<f32> {
    %got = func.call @blocking(%c#0) : (!async.value<f32>) -> f32
    %product = arith.mulf %got, %two : f32
    async.yield %product : f32
  }
  %buffer = async.await %c#1 : !async.value<memref<2xf32>>
  %one = arith.constant 1 : index
  %element = memref.load %buffer[%one] : memref<2xf32>
  vector.print %element : f32
  memref.dealloc %buffer : memref<2xf32>
  async.await %fourth : !async.token
  %result = async.await %d : !async.value<f32>
  return %result : f32
}
