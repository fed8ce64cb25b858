// A failed assertion in a task, passed on through tokens, values and groups.
func.func private @report(%token: !async.token) {
  async.runtime.await %token : !async.token
  %failed = async.runtime.is_error %token : !async.token
  vector.print %failed : i1
  return
}

func.func private @report_value(%value: !async.value<f32>) {
  async.runtime.await %value : !async.value<f32>
  %failed = async.runtime.is_error %value : !async.value<f32>
  vector.print %failed : i1
  return
}

func.func private @scenario(%holds: i1) {
  %source, %value = async.execute -> !async.value<f32> {
    cf.assert %holds, "the task's assertion"
    %one = arith.constant 1.0 : f32
    async.yield %one : f32
  }
  call @report(%source) : (!async.token) -> ()
  call @report_value(%value) : (!async.value<f32>) -> ()

  %dependent = async.execute [%source] {
    vector.print str "dependent ran\n"
    async.yield
  }
  call @report(%dependent) : (!async.token) -> ()

  %user, %doubled = async.execute (%value as %x: !async.value<f32>) -> !async.value<f32> {
    %sum = arith.addf %x, %x : f32
    async.yield %sum : f32
  }
  call @report(%user) : (!async.token) -> ()
  call @report_value(%doubled) : (!async.value<f32>) -> ()

  %two = arith.constant 2 : index
  %group = async.create_group %two : !async.group
  %fine = async.execute {
    async.yield
  }
  %0 = async.add_to_group %fine, %group : !async.token
  %1 = async.add_to_group %dependent, %group : !async.token
  async.runtime.await %group : !async.group
  %failed = async.runtime.is_error %group : !async.group
  vector.print %failed : i1
  call @report(%fine) : (!async.token) -> ()

  %after = async.execute {
    async.await_all %group
    vector.print str "group passed\n"
    async.yield
  }
  call @report(%after) : (!async.token) -> ()
  return
}

func.func @main() {
  %true = arith.constant true
  %false = arith.constant false
  call @scenario(%true) : (i1) -> ()
  call @scenario(%false) : (i1) -> ()
  return
}
