// The low-level operations, with a coroutine and reference counts written by hand.
func.func private @negate(%input: !async.value<f32>) -> !async.value<f32>
    attributes {passthrough = ["presplitcoroutine"]} {
  %output = async.runtime.create : !async.value<f32>
  %id = async.coro.id
  %handle = async.coro.begin %id
  %saved = async.coro.save %handle
  async.runtime.resume %handle
  async.coro.suspend %saved, ^suspend, ^started, ^cleanup
^started:
  %again = async.coro.save %handle
  async.runtime.await_and_resume %input, %handle : !async.value<f32>
  async.coro.suspend %again, ^suspend, ^ready, ^cleanup
^ready:
  %failed = async.runtime.is_error %input : !async.value<f32>
  cf.cond_br %failed, ^error, ^compute
^compute:
  %x = async.runtime.load %input : !async.value<f32>
  %negated = arith.negf %x : f32
  async.runtime.store %negated, %output : !async.value<f32>
  async.runtime.drop_ref %input {count = 1 : i64} : !async.value<f32>
  async.runtime.set_available %output : !async.value<f32>
  cf.br ^cleanup
^error:
  async.runtime.drop_ref %input {count = 1 : i64} : !async.value<f32>
  async.runtime.set_error %output : !async.value<f32>
  cf.br ^cleanup
^cleanup:
  async.coro.free %id, %handle
  cf.br ^suspend
^suspend:
  async.coro.end %handle
  return %output : !async.value<f32>
}

func.func @main() {
  %good = async.runtime.create : !async.value<f32>
  async.runtime.add_ref %good {count = 2 : i64} : !async.value<f32>
  %negated = call @negate(%good) : (!async.value<f32>) -> !async.value<f32>
  %x = arith.constant 1.5 : f32
  async.runtime.store %x, %good : !async.value<f32>
  async.runtime.set_available %good : !async.value<f32>
  async.runtime.drop_ref %good {count = 2 : i64} : !async.value<f32>
  async.runtime.await %negated : !async.value<f32>
  %result = async.runtime.load %negated : !async.value<f32>
  vector.print %result : f32
  async.runtime.drop_ref %negated {count = 1 : i64} : !async.value<f32>

  %bad = async.runtime.create : !async.value<f32>
  %poisoned = call @negate(%bad) : (!async.value<f32>) -> !async.value<f32>
  async.runtime.set_error %bad : !async.value<f32>
  async.runtime.await %poisoned : !async.value<f32>
  %failed = async.runtime.is_error %poisoned : !async.value<f32>
  vector.print %failed : i1
  async.runtime.drop_ref %poisoned {count = 1 : i64} : !async.value<f32>

  %one = arith.constant 1 : index
  %group = async.runtime.create_group %one : !async.group
  %token = async.runtime.create : !async.token
  %rank = async.runtime.add_to_group %token, %group : !async.token
  async.runtime.set_error %token : !async.token
  async.runtime.await %group : !async.group
  %spread = async.runtime.is_error %group : !async.group
  vector.print %spread : i1
  async.runtime.drop_ref %token {count = 1 : i64} : !async.token
  async.runtime.drop_ref %group {count = 1 : i64} : !async.group

  %workers = async.runtime.num_worker_threads : index
  %some = arith.cmpi sge, %workers, %one : index
  vector.print %some : i1
  return
}
