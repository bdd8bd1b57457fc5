// RUN: convoy-opt %s --convoy-convert-layout | FileCheck %s

// CHECK-LABEL: @one_move_each_way(
// CHECK: "convoy.layout_transform"(%arg0) {source = "NCHW", target = "NHWC"}
// CHECK: "convoy.conv"{{.*}}layout = "NHWC"{{.*}}weight_layout = "HWIO"
// CHECK-NEXT: "convoy.pool"{{.*}}window = array<i64: 1, 2, 2, 1>
// CHECK-NEXT: tensor.concat dim(3)
// CHECK-NOT: layout_transform
// CHECK: "convoy.conv"
// CHECK-NEXT: {source = "NHWC", target = "NCHW"}
// CHECK-NEXT: return
func.func @one_move_each_way(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x3x3xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %2 = "convoy.pool"(%1) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 1, 1, 2, 2>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x3x3xf32>
  %concat = tensor.concat dim(1) %2, %2 : (tensor<1x2x3x3xf32>, tensor<1x2x3x3xf32>) -> tensor<1x4x3x3xf32>
  %3 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x4x1x1xf32>} : () -> tensor<2x4x1x1xf32>
  %4 = "convoy.conv"(%concat, %3) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x4x3x3xf32>, tensor<2x4x1x1xf32>) -> tensor<1x2x3x3xf32>
  return %4 : tensor<1x2x3x3xf32>
}

// CHECK-LABEL: @exported_from_keras(
// CHECK-SAME: convoy.layout = "NHWC"
// CHECK-NOT: {{transpose|layout_transform}}
// CHECK: "convoy.conv"(%arg0
// CHECK-NEXT: return
func.func @exported_from_keras(%arg0: tensor<1x4x4x2xf32>) -> (tensor<1x4x4x2xf32>) {
  %0 = "convoy.transpose"(%arg0) {permutation = array<i64: 0, 3, 1, 2>} : (tensor<1x4x4x2xf32>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %3 = "convoy.transpose"(%2) {permutation = array<i64: 0, 2, 3, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x4x4x2xf32>
  return %3 : tensor<1x4x4x2xf32>
}

// The rows of the matrix follow the features, from (c, w) to (w, c).
// CHECK-LABEL: @flatten(
// CHECK: "convoy.conv"
// CHECK-NOT: {{transpose|layout_transform}}
// CHECK: dense<{{\[\[}}1.000000e+00], [3.000000e+00], [2.000000e+00], [4.000000e+00]]>
// CHECK-NOT: {{transpose|layout_transform}}
// CHECK: "convoy.matmul"
func.func @flatten(%arg0: tensor<1x2x1x2xf32>) -> (tensor<1x1xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x1x2xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x1x2xf32>
  %2 = "convoy.reshape"(%1) : (tensor<1x2x1x2xf32>) -> tensor<1x4xf32>
  %3 = "convoy.constant"() {value = dense<[[1.000000e+00], [2.000000e+00], [3.000000e+00], [4.000000e+00]]> : tensor<4x1xf32>} : () -> tensor<4x1xf32>
  %4 = "convoy.matmul"(%2, %3) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x4xf32>, tensor<4x1xf32>) -> tensor<1x1xf32>
  return %4 : tensor<1x1xf32>
}

// The move comes before the tensor gpixels.
// CHECK-LABEL: @fewest_elements(
// CHECK: "convoy.conv"
// CHECK-NEXT: "convoy.layout_transform"
// CHECK-NEXT: "convoy.resize"
// CHECK-NEXT: sigmoid
// CHECK-NEXT: return
func.func @fewest_elements(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x16x16xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %2 = "convoy.resize"(%1) : (tensor<1x2x4x4xf32>) -> tensor<1x2x16x16xf32>
  %3 = "convoy.elementwise"(%2) {expr = "sigmoid(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x16x16xf32>) -> tensor<1x2x16x16xf32>
  return %3 : tensor<1x2x16x16xf32>
}

// CHECK-LABEL: @no_convolution(
// CHECK-NEXT: "convoy.pool"(%arg0){{.*}}window = array<i64: 1, 1, 2, 2>
// CHECK-NEXT: return
func.func @no_convolution(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x3x3xf32>) {
  %0 = "convoy.pool"(%arg0) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 1, 1, 2, 2>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x3x3xf32>
  return %0 : tensor<1x2x3x3xf32>
}
