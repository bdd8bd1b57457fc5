// RUN: convoy-opt %s --convoy-fold-batchnorm | FileCheck %s

// CHECK-LABEL: @conv(
// CHECK: dense<{{.*}}2.000000e+00{{.*}}4.000000e+00{{.*}}3.000000e+01{{.*}}4.000000e+01
// CHECK: dense<[7.000000e+00, 1.700000e+01]>
// CHECK-NEXT: "convoy.conv"{{.*}} loc("c")
// CHECK-NEXT: return
func.func @conv(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2xf32>} : () -> tensor<2xf32>
  %2 = "convoy.conv"(%arg0, %0, %1) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>, tensor<2xf32>) -> tensor<1x2x4x4xf32> loc("c")
  %3 = "convoy.constant"() {value = dense<[[[[2.000000e+00]], [[1.000000e+01]]]]> : tensor<1x2x1x1xf32>} : () -> tensor<1x2x1x1xf32>
  %4 = "convoy.elementwise"(%2, %3) {expr = "mul(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %5 = "convoy.constant"() {value = dense<[[[[5.000000e+00]], [[7.000000e+00]]]]> : tensor<1x2x1x1xf32>} : () -> tensor<1x2x1x1xf32>
  %6 = "convoy.elementwise"(%4, %5) {expr = "add(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %6 : tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @matmul(
// CHECK: dense<{{\[\[}}2.000000e+00, 2.000000e+01], [6.000000e+00, 4.000000e+01]]>
// CHECK-NEXT: "convoy.matmul"
// CHECK-NEXT: return
func.func @matmul(%arg0: tensor<3x2xf32>) -> (tensor<3x2xf32>) {
  %0 = "convoy.constant"() {value = dense<[[1.000000e+00, 2.000000e+00], [3.000000e+00, 4.000000e+00]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %1 = "convoy.matmul"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  %2 = "convoy.constant"() {value = dense<[[2.000000e+00, 1.000000e+01]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %3 = "convoy.elementwise"(%1, %2) {expr = "mul(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<3x2xf32>, tensor<1x2xf32>) -> tensor<3x2xf32>
  return %3 : tensor<3x2xf32>
}

// CHECK-LABEL: @two_readers(
// CHECK: "convoy.conv"
// CHECK: mul(x0, x1)
// CHECK: add(x0, x1)
func.func @two_readers(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %2 = "convoy.constant"() {value = dense<[[[[2.000000e+00]], [[1.000000e+01]]]]> : tensor<1x2x1x1xf32>} : () -> tensor<1x2x1x1xf32>
  %3 = "convoy.elementwise"(%1, %2) {expr = "mul(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %4 = "convoy.constant"() {value = dense<[[[[5.000000e+00]], [[7.000000e+00]]]]> : tensor<1x2x1x1xf32>} : () -> tensor<1x2x1x1xf32>
  %5 = "convoy.elementwise"(%3, %4) {expr = "add(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %1, %5 : tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @along_width(
// CHECK: "convoy.conv"
// CHECK: mul(x0, x1)
func.func @along_width(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %2 = "convoy.constant"() {value = dense<[[[[1.000000e+00, 2.000000e+00, 3.000000e+00, 4.000000e+00]]]]> : tensor<1x1x1x4xf32>} : () -> tensor<1x1x1x4xf32>
  %3 = "convoy.elementwise"(%1, %2) {expr = "mul(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x1x1x4xf32>) -> tensor<1x2x4x4xf32>
  return %3 : tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @normalised_input(
// CHECK-NOT: elementwise
// CHECK: "convoy.conv"(%arg0
func.func @normalised_input(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "sub(x0, 0.5)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %2 : tensor<1x2x4x4xf32>
}

// The padding must stay zero.
// CHECK-LABEL: @shift_before_padding(
// CHECK: sub(x0, 0.5)
// CHECK: "convoy.conv"
func.func @shift_before_padding(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "sub(x0, 0.5)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x2x3x3xf32>} : () -> tensor<2x2x3x3xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, pads = array<i64: 1, 1, 1, 1>} : (tensor<1x2x4x4xf32>, tensor<2x2x3x3xf32>) -> tensor<1x2x4x4xf32>
  return %2 : tensor<1x2x4x4xf32>
}
