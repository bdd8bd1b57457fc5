// RUN: convoy-opt %s --convoy-fuse-elementwise | FileCheck %s

// CHECK-LABEL: @silu(
// CHECK: "convoy.conv"{{.*}}epilogue = "silu(x0)"{{.*}} loc("c")
// CHECK-NEXT: return
func.func @silu(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32> loc("c")
  %2 = "convoy.elementwise"(%1) {expr = "sigmoid(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %3 = "convoy.elementwise"(%1, %2) {expr = "mul(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  return %3 : tensor<1x2x4x4xf32>
}

// The sum goes into the later convolution.
// CHECK-LABEL: @residual(
// CHECK: %[[A:.*]] = "convoy.conv"{{.*}} loc("first")
// CHECK: "convoy.conv"(%arg1, %{{.*}}, %[[A]]) {epilogue = "relu(add(x1, x0))"{{.*}} loc("second")
// CHECK-NEXT: return
func.func @residual(%arg0: tensor<1x2x4x4xf32>, %arg1: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32> loc("first")
  %2 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %3 = "convoy.conv"(%arg1, %2) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32> loc("second")
  %4 = "convoy.elementwise"(%1, %3) {expr = "add(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %5 = "convoy.elementwise"(%4) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  return %5 : tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @through_reshape(
// CHECK: "convoy.conv"{{.*}}epilogue = "relu(x0)"
// CHECK-NEXT: "convoy.reshape"
// CHECK-NEXT: return
func.func @through_reshape(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x32xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %2 = "convoy.reshape"(%1) : (tensor<1x2x4x4xf32>) -> tensor<1x32xf32>
  %3 = "convoy.elementwise"(%2) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x32xf32>) -> tensor<1x32xf32>
  return %3 : tensor<1x32xf32>
}

// CHECK-LABEL: @two_readers(
// CHECK: "convoy.conv"
// CHECK-NOT: epilogue
// CHECK: expr = "relu(x0)"
func.func @two_readers(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %2 = "convoy.elementwise"(%1) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  return %1, %2 : tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>
}

// The gate is computed once for each channel, not for each element.
// CHECK-LABEL: @small_operand(
// CHECK-NEXT: "convoy.reduce"{{.*}}epilogue = "sigmoid(x0)"
// CHECK-NEXT: expr = "mul(x0, x1)"
func.func @small_operand(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.reduce"(%arg0) {axes = array<i64: 2, 3>, kind = "mean", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x1x1xf32>
  %1 = "convoy.elementwise"(%0) {expr = "sigmoid(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x1x1xf32>) -> tensor<1x2x1x1xf32>
  %2 = "convoy.elementwise"(%arg0, %1) {expr = "mul(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %2 : tensor<1x2x4x4xf32>
}
