"""Times `heddle exec`: its async runtime beside MLIR's, and linalg.matmul beside the FMA peak.

Each program checks its own answer and times itself, so compilation is not counted. The contenders
take turns, and each figure is the best of all rounds.
"""

import argparse
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TASKS = 100_000
SIZE = 512
FMA_STEPS = 200_000
FMA_CHAINS = 12  # Enough to cover the latency of two units, and few enough for 16 registers.


def timed(body: str, repeats: int, before: str = "", after: str = "") -> str:
    """A program that returns the fewest seconds that `body` took."""
    return f"""
func.func private @rtclock() -> f64
func.func @main() -> f64 {{
  %forever = arith.constant 1.0e9 : f64
  {before}
  %best = affine.for %repeat = 0 to {repeats} iter_args(%fewest = %forever) -> f64 {{
    %start = func.call @rtclock() : () -> f64
    {body}
    %end = func.call @rtclock() : () -> f64
    %seconds = arith.subf %end, %start : f64
    %fewer = arith.minimumf %fewest, %seconds : f64
    affine.yield %fewer : f64
  }}
  {after}
  return %best : f64
}}"""


def filled(name: str, shape: str, value: float) -> str:
    return f"""
  %{name} = memref.alloc() {{alignment = 64}} : memref<{shape}xf32>
  %{name}_value = arith.constant {value:.1f} : f32
  linalg.fill ins(%{name}_value : f32) outs(%{name} : memref<{shape}xf32>)"""


def all_equal(name: str, shape: str, value: float) -> str:
    return f"""
  %expected = arith.constant {value:.1f} : f32
  linalg.map ins(%{name} : memref<{shape}xf32>) outs(%{name} : memref<{shape}xf32>)
      (%value: f32, %unused: f32) {{
    %right = arith.cmpf oeq, %value, %expected : f32
    cf.assert %right, "wrong answer"
    linalg.yield %value : f32
  }}"""


def tasks_program(first: str, each: str, last: str, repeats: int = 3) -> str:
    body = f"""
    %count = arith.constant {TASKS} : index
    {first}
    affine.for %i = 0 to {TASKS} {{
      %token = async.execute {{
        %one = arith.constant 1.0 : f32
        %old = memref.load %runs[%i] : memref<{TASKS}xf32>
        %new = arith.addf %old, %one : f32
        memref.store %new, %runs[%i] : memref<{TASKS}xf32>
        async.yield
      }}
      {each}
    }}
    {last}"""
    shape = str(TASKS)
    return timed(body, repeats, filled("runs", shape, 0), all_equal("runs", shape, repeats))


def matmul_program(repeats: int = 60) -> str:
    shape = f"{SIZE}x{SIZE}"
    matrix = f"memref<{shape}xf32>"
    body = f"linalg.matmul ins(%a, %b : {matrix}, {matrix}) outs(%c : {matrix})"
    before = filled("a", shape, 2) + filled("b", shape, 3) + filled("c", shape, 0)
    return timed(body, repeats, before, all_equal("c", shape, 2 * 3 * SIZE * repeats))


def peak_program(lanes: int) -> str:
    vector = f"vector<{lanes}xf32>"

    def each_chain(template: str, separator: str = "\n") -> str:
        return separator.join(template.format(i=i, j=i + 1) for i in range(FMA_CHAINS))

    types = each_chain(vector, ", ")
    # The chains start from the clock and end in a printed sum, so that none can be folded away.
    body = f"""
    %seed = arith.truncf %start : f64 to f32
    %x0 = vector.broadcast %seed : f32 to {vector}
    {each_chain("%x{j} = arith.addf %x{i}, %x0 : " + vector)}
    %ends:{FMA_CHAINS} = affine.for %step = 0 to {FMA_STEPS}
        iter_args({each_chain("%s{i} = %x{i}", ", ")}) -> ({types}) {{
      {each_chain("%t{i} = vector.fma %s{i}, %half, %x0 : " + vector)}
      affine.yield {each_chain("%t{i}", ", ")} : {types}
    }}
    %u0 = arith.addf %x0, %x0 : {vector}
    {each_chain("%u{j} = arith.addf %u{i}, %ends#{i} : " + vector)}
    %sum = vector.reduction <add>, %u{FMA_CHAINS} : {vector} into f32
    vector.print %sum : f32"""
    return timed(body, 200, f"%half = arith.constant dense<0.5> : {vector}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--heddle-exec", default=ROOT / "build" / "bin" / "heddle-exec")
    parser.add_argument("--upstream", default="/usr/lib/llvm-22/lib/libmlir_async_runtime.so")
    options = parser.parse_args()

    def best_seconds(*contenders: tuple[str, str]) -> list[float]:
        def once(program: str, flag: str) -> float:
            printed = subprocess.check_output([options.heddle_exec, flag], input=program, text=True)
            return float(printed.split()[-1])

        rounds = [[once(*contender) for contender in contenders] for _ in range(options.rounds)]
        return [min(times) for times in zip(*rounds, strict=True)]

    threads = f"--threads={options.threads}"
    upstream = f"-shared-libs={options.upstream}"
    for name, program in {
        "awaited as a group": tasks_program(
            "%group = async.create_group %count : !async.group",
            "%rank = async.add_to_group %token, %group : !async.token",
            "async.await_all %group",
        ),
        "awaited one by one": tasks_program("", "async.await %token : !async.token", ""),
    }.items():
        ours, theirs = best_seconds((program, threads), (program, upstream))
        print(
            f"{TASKS:,} tasks, {name}: {ours * 1e3:.1f} ms, "
            f"libmlir_async_runtime {theirs * 1e3:.1f} ms: {theirs / ours:.1f}x"
        )

    widths = [4, 8, 16]
    serial, parallel, *peaks = best_seconds(
        (matmul_program(), "--threads=1"),
        (matmul_program(), threads),
        *[(peak_program(lanes), "--threads=1") for lanes in widths],
    )
    peak = max(2 * FMA_STEPS * FMA_CHAINS * n / time for n, time in zip(widths, peaks, strict=True))
    print(f"FMA peak of one core: {peak / 1e9:.1f} GFLOP/s")
    for count, seconds in [(1, serial), (options.threads, parallel)]:
        rate = 2 * SIZE**3 / seconds
        print(
            f"{SIZE}^3 linalg.matmul, {count} thread(s): {rate / 1e9:.1f} GFLOP/s, "
            f"{rate / (peak * count):.0%} of the peak"
        )


if __name__ == "__main__":
    main()
