// async.func and async.call. Up to its first await of something pending, a call runs in its caller.
async.func @announce() -> !async.token {
  vector.print str "callee\n"
  return
}

async.func @constant() -> !async.value<i32> {
  %value = arith.constant 20 : i32
  return %value : i32
}

async.func @increment(%after: !async.token, %input: !async.value<i32>) -> !async.value<i32> {
  async.await %after : !async.token
  %value = async.await %input : !async.value<i32>
  vector.print %value : i32
  %one = arith.constant 1 : i32
  %next = arith.addi %value, %one : i32
  return %next : i32
}

func.func @main() -> i32 {
  %ready = async.call @announce() : () -> !async.token
  vector.print str "caller\n"
  %a = async.call @constant() : () -> !async.value<i32>
  %b = async.call @increment(%ready, %a) : (!async.token, !async.value<i32>) -> !async.value<i32>
  %gate = async.runtime.create : !async.token
  %c = async.call @increment(%gate, %b) : (!async.token, !async.value<i32>) -> !async.value<i32>
  vector.print str "opening\n"
  async.runtime.set_available %gate : !async.token
  vector.print str "open\n"
  %result = async.await %c : !async.value<i32>
  return %result : i32
}
