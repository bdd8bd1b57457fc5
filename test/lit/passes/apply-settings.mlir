// RUN: convoy-opt %s --convoy-apply-settings=config=%S/Inputs/settings.toml --convoy-split-separable | FileCheck %s
// RUN: convoy-opt %s --convoy-split-separable --convoy-apply-settings=config=%S/Inputs/settings.toml | FileCheck %s
// RUN: convoy-opt %s --convoy-apply-settings | FileCheck %s --check-prefix=NONE
// RUN: not convoy-opt %s --convoy-apply-settings=config=%S/Inputs/misspelt.toml 2>&1 | FileCheck %s --check-prefix=ERROR

// NONE-NOT: schedule
// ERROR: misspelt.toml: 'blok1' matches no layer; did you mean 'block1'?

// The result is the same before the split and after it.
// CHECK-LABEL: @layers(
// CHECK: schedule = {pixels = 1 : i64}{{.*}} loc("stem")
// CHECK: schedule = {pixels = 3 : i64}{{.*}} loc("layer1.0.conv")
// CHECK: schedule = {pixels = 2 : i64}{{.*}} loc("block1/depthwise")
// CHECK: schedule = {algorithm = "im2col", pixels = 2 : i64}{{.*}} loc("block1/pointwise")
func.func @layers(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x5x2x2xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32> loc("stem")
  %2 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %3 = "convoy.conv"(%1, %2) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32> loc("layer1.0.conv")
  %4 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x1x3x3xf32>} : () -> tensor<2x1x3x3xf32>
  %5 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5x2xf32>} : () -> tensor<5x2xf32>
  %6 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5xf32>} : () -> tensor<5xf32>
  %7 = "convoy.separable_conv"(%3, %4, %5, %6) : (tensor<1x2x4x4xf32>, tensor<2x1x3x3xf32>, tensor<5x2xf32>, tensor<5xf32>) -> tensor<1x5x2x2xf32> loc("block1")
  return %7 : tensor<1x5x2x2xf32>
}
