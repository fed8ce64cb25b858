// heddle exec examples/plugin/gcd.mlir --plugins build/lib/libexample_plugin.so
func.func private @gcd(i64, i64) -> i64

func.func @main() -> i64 {
  %a = arith.constant 1071 : i64
  %b = arith.constant 462 : i64
  %done, %answer = async.execute -> !async.value<i64> {
    %result = func.call @gcd(%a, %b) : (i64, i64) -> i64
    async.yield %result : i64
  }
  %result = async.await %answer : !async.value<i64>
  return %result : i64
}
