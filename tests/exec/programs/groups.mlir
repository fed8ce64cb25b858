// Groups: two of one size, an empty one, ranks, and await_all inside and outside a task.
func.func @main() -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %count = arith.constant 50 : index
  %squares = memref.alloc() : memref<50xi64>
  %group = async.create_group %count : !async.group
  %twin = async.create_group %count : !async.group
  %ranks = scf.for %i = %c0 to %count step %c1 iter_args(%total = %c0) -> index {
    %token = async.execute {
      %n = arith.index_cast %i : index to i64
      %square = arith.muli %n, %n : i64
      memref.store %square, %squares[%i] : memref<50xi64>
      async.yield
    }
    %rank = async.add_to_group %token, %group : !async.token
    %same = async.add_to_group %token, %twin : !async.token
    %next = arith.addi %total, %rank : index
    scf.yield %next : index
  }
  vector.print %ranks : index

  %done, %sum = async.execute -> !async.value<i64> {
    async.await_all %group
    %zero = arith.constant 0 : i64
    %all = scf.for %i = %c0 to %count step %c1 iter_args(%total = %zero) -> i64 {
      %square = memref.load %squares[%i] : memref<50xi64>
      %next = arith.addi %total, %square : i64
      scf.yield %next : i64
    }
    async.yield %all : i64
  }
  %empty = async.create_group %c0 : !async.group
  async.await_all %empty
  async.await_all %twin
  async.await %done : !async.token
  %result = async.await %sum : !async.value<i64>
  memref.dealloc %squares : memref<50xi64>
  return %result : i64
}
