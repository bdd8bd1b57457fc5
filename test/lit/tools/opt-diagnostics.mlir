// RUN: convoy-opt %s --split-input-file --verify-diagnostics | FileCheck %s
// RUN: not convoy-opt %s --split-input-file 2>&1 >/dev/null | FileCheck %s --check-prefix=ERROR
// RUN: sed 's/cannot reshape/will not reshape/' %s | not convoy-opt -split-input-file -verify-diagnostics 2>&1 >/dev/null | FileCheck %s --check-prefix=WRONG

func.func @bad_shape(%x: tensor<6xf32>) -> tensor<5xf32> {
  // ERROR: opt-diagnostics.mlir:[[@LINE+4]]:8: error: 'convoy.reshape' op cannot reshape (6,) to (5,)
  // WRONG: <stdin>:[[@LINE+3]]:8: error: unexpected error: 'convoy.reshape' op
  // WRONG: <stdin>:[[@LINE+1]]:6: error: expected error "will not reshape" was not produced
  // expected-error@+1 {{cannot reshape}}
  %y = "convoy.reshape"(%x) : (tensor<6xf32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

// CHECK-NOT: @bad_shape
// CHECK: // ---
// CHECK: func.func @sound
// CHECK: // ---
func.func @sound(%x: tensor<6xf32>) -> tensor<6xf32> {
  return %x : tensor<6xf32>
}

// -----

func.func @named(%x: tensor<6xf32>) -> tensor<6xf32> {
  // ERROR: opt-diagnostics.mlir:[[@LINE+2]]:1: error: node 'layer': 'convoy.elementwise' op
  // expected-error-re@below {{unknown function '{{[a-z]+}}'}}
  %y = "convoy.elementwise"(%x) {expr = "magic(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<6xf32>) -> tensor<6xf32> loc("layer")
  return %y : tensor<6xf32>
}

// -----

func.func @bad_syntax() {
  return %nothing : tensor<6xf32> // expected-error {{undeclared SSA value}}
}
