// RUN: convoy-opt %s --load-pass-plugin=%S/Inputs/plugin.py --convoy-leak="slope=0.25 only-named" | FileCheck %s
// CHECK: expr = "leaky_relu(x0, 0.25)"{{.*}} loc("first")
// CHECK: expr = "relu(x0)"

// RUN: convoy-opt %s --load-pass-plugin %examples/my_pass.py --pass-pipeline='builtin.module(convoy-harden-sigmoid,cse)' | FileCheck %s --check-prefix=EXAMPLE
// EXAMPLE: expr = "hard_sigmoid(x0, 0.2, 0.5)"

// RUN: not convoy-opt %s --load-pass-plugin=%S/Inputs/plugin.py --convoy-faulty 2>&1 | FileCheck %s --check-prefix=FAULT
// FAULT: error: node 'first': pattern faulty raised KeyError on 'convoy.elementwise': 'no such key' (in pass faulty)
// FAULT-NOT: Traceback

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "convoy.elementwise"(%x) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<4xf32>) -> tensor<4xf32> loc("first")
  %1 = "convoy.elementwise"(%0) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "convoy.elementwise"(%1) {expr = "sigmoid(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
