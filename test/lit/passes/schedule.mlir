// RUN: convoy-opt %s --split-input-file --verify-diagnostics --convoy-schedule=target=x86-64-v3 | FileCheck %s

// CHECK-LABEL: @by_the_cost_model(
// CHECK: "convoy.conv"{{.*}}schedule = {algorithm = "winograd", block = {{.*}}, target = "x86_64/x86-64-v3/256/pmaddwd", tile = {{[46]}} : i64
func.func @by_the_cost_model(%x: tensor<1x64x56x56xf32>) -> tensor<1x64x54x54xf32> {
  %w = "convoy.constant"() {value = dense<1.0> : tensor<64x64x3x3xf32>} : () -> tensor<64x64x3x3xf32>
  %y = "convoy.conv"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x64x56x56xf32>, tensor<64x64x3x3xf32>) -> tensor<1x64x54x54xf32>
  return %y : tensor<1x64x54x54xf32>
}

// A knob alone picks the algorithms that have it, and is kept.
// CHECK-LABEL: @by_a_setting(
// CHECK: schedule = {algorithm = "winograd", {{.*}}tile = 2 : i64
func.func @by_a_setting(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x2x2xf32> {
  %w = "convoy.constant"() {value = dense<1.0> : tensor<2x2x3x3xf32>} : () -> tensor<2x2x3x3xf32>
  %y = "convoy.conv"(%x, %w) {schedule = {tile = 2}, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x3x3xf32>) -> tensor<1x2x2x2xf32>
  return %y : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @weights_given_at_run_time(
// CHECK-NOT: schedule
func.func @weights_given_at_run_time(%x: tensor<1x2x4x4xf32>, %w: tensor<2x2x3x3xf32>) -> tensor<1x2x2x2xf32> {
  %y = "convoy.conv"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x3x3xf32>) -> tensor<1x2x2x2xf32>
  return %y : tensor<1x2x2x2xf32>
}

// -----

func.func @algorithm_does_not_apply(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32> {
  %w = "convoy.constant"() {value = dense<1.0> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  // expected-error @+1 {{cannot use the algorithm 'winograd'; it can use: direct}}
  %y = "convoy.conv"(%x, %w) {schedule = {algorithm = "winograd"}, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %y : tensor<1x2x4x4xf32>
}

// -----

func.func @unknown_knob(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32> {
  %w = "convoy.constant"() {value = dense<1.0> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  // expected-error @+1 {{has no setting 'pixles'; its knobs are: band, panels, pixels, vectors}}
  %y = "convoy.conv"(%x, %w) {schedule = {pixles = 4}, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %y : tensor<1x2x4x4xf32>
}
