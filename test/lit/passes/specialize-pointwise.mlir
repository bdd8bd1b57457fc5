// RUN: convoy-opt %s --convoy-specialize-pointwise | FileCheck %s

// CHECK-LABEL: @strided(
// CHECK: "convoy.slice"(%arg0){{.*}}steps = array<i64: 1, 1, 2, 2>
// CHECK-NEXT: "convoy.conv"
// CHECK-NOT: {{strides|dilations}}
// CHECK-SAME: loc("c")
func.func @strided(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x2x2xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {dilations = array<i64: 3, 3>, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, strides = array<i64: 2, 2>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x2x2xf32> loc("c")
  return %1 : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @padded(
// CHECK-NOT: slice
// CHECK: strides = array<i64: 2, 2>
func.func @padded(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x3x3xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, pads = array<i64: 1, 1, 1, 1>, strides = array<i64: 2, 2>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x3x3xf32>
  return %1 : tensor<1x2x3x3xf32>
}

// CHECK-LABEL: @three_by_three(
// CHECK-NOT: slice
// CHECK: strides = array<i64: 2, 2>
func.func @three_by_three(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x1x1xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x2x3x3xf32>} : () -> tensor<2x2x3x3xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, strides = array<i64: 2, 2>} : (tensor<1x2x4x4xf32>, tensor<2x2x3x3xf32>) -> tensor<1x2x1x1xf32>
  return %1 : tensor<1x2x1x1xf32>
}
