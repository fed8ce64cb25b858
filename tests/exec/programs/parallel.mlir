// scf.parallel with offsets, steps, no iterations, nesting and reductions.
func.func private @checksum(%low: index, %high: index, %step: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %cells = memref.alloc() : memref<3x5000xi64>
  %zero = arith.constant 0 : i64
  %seven = arith.constant 7 : i64
  linalg.fill ins(%zero : i64) outs(%cells : memref<3x5000xi64>)
  scf.parallel (%row, %i) = (%c0, %low) to (%c3, %high) step (%c1, %step) {
    %old = memref.load %cells[%row, %i] : memref<3x5000xi64>
    %position = arith.addi %i, %row : index
    %n = arith.index_cast %position : index to i64
    %new = arith.addi %old, %n : i64
    memref.store %new, %cells[%row, %i] : memref<3x5000xi64>
  }
  %end = arith.constant 5000 : index
  %sum, %most = scf.parallel (%i) = (%c0) to (%end) step (%c1) init (%seven, %seven) -> (i64, i64) {
    %column = scf.parallel (%row) = (%c0) to (%c3) step (%c1) init (%zero) -> i64 {
      %cell = memref.load %cells[%row, %i] : memref<3x5000xi64>
      scf.reduce(%cell : i64) {
      ^bb0(%a: i64, %b: i64):
        %c = arith.addi %a, %b : i64
        scf.reduce.return %c : i64
      }
    }
    scf.reduce(%column, %column : i64, i64) {
    ^bb0(%a: i64, %b: i64):
      %c = arith.addi %a, %b : i64
      scf.reduce.return %c : i64
    }, {
    ^bb0(%a: i64, %b: i64):
      %c = arith.maxsi %a, %b : i64
      scf.reduce.return %c : i64
    }
  }
  vector.print %sum : i64
  vector.print %most : i64
  memref.dealloc %cells : memref<3x5000xi64>
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  %c13 = arith.constant 13 : index
  %end = arith.constant 5000 : index
  call @checksum(%c0, %end, %c1) : (index, index, index) -> ()
  call @checksum(%c13, %end, %c7) : (index, index, index) -> ()
  call @checksum(%c7, %c13, %c13) : (index, index, index) -> ()
  call @checksum(%c13, %c7, %c1) : (index, index, index) -> ()
  return
}
