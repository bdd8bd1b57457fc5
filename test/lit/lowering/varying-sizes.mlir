// RUN: convoy-opt %s --convoy-to-linalg | FileCheck %s --check-prefix=LINALG
// RUN: convoy-opt %s --convoy-linalg-to-vector | FileCheck %s --check-prefix=VECTOR

// Upstream's ops get each size that varies from one op, and the types keep their formulas.
// LINALG: %[[HALF:.*]] = "convoy.extent"() {size = "w | w=2:20@8"} : () -> index
// LINALG: tensor.empty(%[[HALF]]) : tensor<1x?x8xf32, "w | w=2:20@8">

// The pool keeps its tuned kernel, which takes the size as an argument.
// VECTOR: %[[W:.*]] = "convoy.extent"() {size = "w | w=2:20@8"} : () -> i64
// VECTOR: call @convoy_max_pool_0({{.*}}%[[W]]

!image = tensor<1x?x8xf32, "2*w | w=2:20@8">
!half = tensor<1x?x8xf32, "w | w=2:20@8">

func.func @main(%x: !image) -> !half {
  %y = "convoy.pool"(%x) {kind = "max", window = array<i64: 1, 2, 1>, strides = array<i64: 1, 2, 1>}
    : (!image) -> !half
  return %y : !half
}
