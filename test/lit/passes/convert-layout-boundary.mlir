// RUN: convoy-opt %s --convoy-convert-layout=io-layout=NHWC | FileCheck %s --implicit-check-not=layout_transform --implicit-check-not=transpose

// CHECK-LABEL: @channels_first(
// CHECK-SAME: tensor<1x4x4x2xf32> {convoy.layout = "NHWC"{{.*}} -> (tensor<1x4x4x2xf32> {convoy.layout = "NHWC"
func.func @channels_first(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %1 : tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @already_channels_last(
// CHECK-SAME: tensor<1x4x3x2xf32> {convoy.layout = "NHWC"{{.*}} -> (tensor<1x4x3x2xf32> {convoy.layout = "NHWC"
func.func @already_channels_last(%arg0: tensor<1x4x3x2xf32>) -> (tensor<1x4x3x2xf32>) {
  %0 = "convoy.transpose"(%arg0) {permutation = array<i64: 0, 3, 1, 2>} : (tensor<1x4x3x2xf32>) -> tensor<1x2x4x3xf32>
  %1 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x3xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x3xf32>
  %3 = "convoy.transpose"(%2) {permutation = array<i64: 0, 2, 3, 1>} : (tensor<1x2x4x3xf32>) -> tensor<1x4x3x2xf32>
  return %3 : tensor<1x4x3x2xf32>
}

// This reshape is an exporter's transpose.
// CHECK-LABEL: @one_channel(
// CHECK-SAME: tensor<1x4x3x1xf32> {convoy.layout = "NHWC"
func.func @one_channel(%arg0: tensor<1x4x3x1xf32>) -> (tensor<1x2x4x3xf32>) {
  %0 = "convoy.reshape"(%arg0) : (tensor<1x4x3x1xf32>) -> tensor<1x1x4x3xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x1x1x1xf32>} : () -> tensor<2x1x1x1xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x1x4x3xf32>, tensor<2x1x1x1xf32>) -> tensor<1x2x4x3xf32>
  return %2 : tensor<1x2x4x3xf32>
}
