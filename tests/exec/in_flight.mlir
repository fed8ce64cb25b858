// Returns at once, with a tree of 511 tasks in flight. A shutdown callback prints how many ran.
func.func private @at_shutdown((!llvm.ptr) -> ())

memref.global "private" @count : memref<i64> = dense<0>

func.func private @print_count(%unused: !llvm.ptr) {
  %count = memref.get_global @count : memref<i64>
  %value = memref.load %count[] : memref<i64>
  vector.print %value : i64
  return
}

func.func private @grow(%depth: i64) {
  %token = async.execute {
    %one = arith.constant 1 : i64
    %count = memref.get_global @count : memref<i64>
    %before = memref.atomic_rmw addi %one, %count[] : (i64, memref<i64>) -> i64
    %deeper = arith.cmpi sgt, %depth, %one : i64
    scf.if %deeper {
      %next = arith.subi %depth, %one : i64
      func.call @grow(%next) : (i64) -> ()
      func.call @grow(%next) : (i64) -> ()
    }
    async.yield
  }
  return
}

func.func @main() {
  %callback = func.constant @print_count : (!llvm.ptr) -> ()
  call @at_shutdown(%callback) : ((!llvm.ptr) -> ()) -> ()
  %depth = arith.constant 9 : i64
  call @grow(%depth) : (i64) -> ()
  return
}
