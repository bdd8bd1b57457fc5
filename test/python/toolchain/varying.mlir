// y = reversed(x + x + bias) without its first row, for x of n rows of w and a bias of w.
module attributes {convoy.format_version = 1 : i64, convoy.level = "vector", convoy.precision = "f32"} {
  func.func @main(
      %x: !llvm.ptr {convoy.declared = tensor<?x?xf32, "n, 4*s + 1 | n=2:40@8 s=0:500@10">, convoy.name = "x"},
      %bias: !llvm.ptr {convoy.declared = tensor<?xf32, "4*s + 1 | s=0:500@10">, convoy.name = "bias"},
      %y: !llvm.ptr {convoy.declared = tensor<?x?xf32, "n - 1, 4*s + 1 | n=2:40@8 s=0:500@10">, convoy.is_output = true, convoy.name = "y"}) {
    %zero = arith.constant 0 : i32
    %rows = "convoy.extent"() {size = "n | n=2:40@8"} : () -> i32
    %fewer = "convoy.extent"() {size = "n - 1 | n=2:40@8"} : () -> i32
    %width = "convoy.extent"() {size = "4*s + 1 | s=0:500@10"} : () -> i64
    %none = arith.constant 0 : i64
    %row = "convoy.extent"() {size = "16*s + 4 | s=0:500@10"} : () -> i64
    %all = "convoy.extent"() {size = "16*n*s + 4*n | n=2:40@8 s=0:500@10"} : () -> i64
    %scratch = llvm.alloca %row x i8 : (i64) -> !llvm.ptr loc("scratch")
    %doubled = llvm.alloca %all x i8 : (i64) -> !llvm.ptr loc("doubled")
    %biased = llvm.alloca %all x i8 : (i64) -> !llvm.ptr loc("biased")
    call @add(%scratch, %zero, %rows, %x, %width, %x, %width, %doubled) {convoy.layers = ["doubled"]} : (!llvm.ptr, i32, i32, !llvm.ptr, i64, !llvm.ptr, i64, !llvm.ptr) -> ()
    call @add(%scratch, %zero, %rows, %doubled, %width, %bias, %none, %biased) {convoy.grain = "(n + 3) // 4 | n=2:40@8", convoy.layers = ["biased"]} : (!llvm.ptr, i32, i32, !llvm.ptr, i64, !llvm.ptr, i64, !llvm.ptr) -> ()
    %second = llvm.getelementptr %biased[%row] : (!llvm.ptr, i64) -> !llvm.ptr, i8
    %empty = llvm.alloca %none x i8 : (i64) -> !llvm.ptr loc("no scratch")
    call @reverse(%empty, %zero, %fewer, %second, %width, %y) {convoy.layers = ["y"]} : (!llvm.ptr, i32, i32, !llvm.ptr, i64, !llvm.ptr) -> ()
    return
  }
  // Each row goes through the scratch.
  func.func @add(%scratch: !llvm.ptr, %first: i32, %end: i32, %a: !llvm.ptr, %width: i64, %b: !llvm.ptr, %stride: i64, %sum: !llvm.ptr) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %from = arith.extsi %first : i32 to i64
    %to = arith.extsi %end : i32 to i64
    scf.for %row = %from to %to step %one : i64 {
      %start = arith.muli %row, %width : i64
      %b_start = arith.muli %row, %stride : i64
      scf.for %i = %zero to %width step %one : i64 {
        %at = arith.addi %b_start, %i : i64
        %source = llvm.getelementptr %b[%at] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %kept = llvm.getelementptr %scratch[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %value = llvm.load %source : !llvm.ptr -> f32
        llvm.store %value, %kept : f32, !llvm.ptr
      }
      scf.for %i = %zero to %width step %one : i64 {
        %at = arith.addi %start, %i : i64
        %source = llvm.getelementptr %a[%at] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %kept = llvm.getelementptr %scratch[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %target = llvm.getelementptr %sum[%at] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %left = llvm.load %source : !llvm.ptr -> f32
        %right = llvm.load %kept : !llvm.ptr -> f32
        %value = arith.addf %left, %right : f32
        llvm.store %value, %target : f32, !llvm.ptr
      }
    }
    return
  }
  func.func @reverse(%scratch: !llvm.ptr, %first: i32, %end: i32, %a: !llvm.ptr, %width: i64, %reversed: !llvm.ptr) {
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %from = arith.extsi %first : i32 to i64
    %to = arith.extsi %end : i32 to i64
    %last = arith.subi %width, %one : i64
    scf.for %row = %from to %to step %one : i64 {
      %start = arith.muli %row, %width : i64
      %finish = arith.addi %start, %last : i64
      scf.for %i = %zero to %width step %one : i64 {
        %forward = arith.addi %start, %i : i64
        %backward = arith.subi %finish, %i : i64
        %source = llvm.getelementptr %a[%backward] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %target = llvm.getelementptr %reversed[%forward] : (!llvm.ptr, i64) -> !llvm.ptr, f32
        %value = llvm.load %source : !llvm.ptr -> f32
        llvm.store %value, %target : f32, !llvm.ptr
      }
    }
    return
  }
}
