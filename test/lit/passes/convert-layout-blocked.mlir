// RUN: convoy-opt %s --convoy-convert-layout="layout=NCHW4c weight-layout=OIHW4o4i" | FileCheck %s
// RUN: not convoy-opt %s --convoy-convert-layout=layout=NC4hHW 2>&1 | FileCheck %s --check-prefix=ERROR

// ERROR: layout: NC4hHW must have the axes NCHW, with blocks only of C

// CHECK-LABEL: @padded_channels(
// CHECK: {source = "NCHW", target = "NCHW4c"}
// CHECK: "convoy.conv"{{.*}} {channels = array<i64: 2, 6>{{.*}} tensor<2x1x1x1x4x4xf32>) -> tensor<1x2x4x4x4xf32>
// CHECK-NEXT: relu(x0){{.*}} -> tensor<1x2x4x4x4xf32>
// CHECK-NEXT: {extents = array<i64: 1, 6, 4, 4>, source = "NCHW4c", target = "NCHW"}
func.func @padded_channels(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x6x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<6x2x1x1xf32>} : () -> tensor<6x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<6x2x1x1xf32>) -> tensor<1x6x4x4xf32>
  %2 = "convoy.elementwise"(%1) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x6x4x4xf32>) -> tensor<1x6x4x4xf32>
  return %2 : tensor<1x6x4x4xf32>
}

// Padding must not be summed, so the channels are unblocked first.
// CHECK-LABEL: @sum_over_padding(
// CHECK: "convoy.conv"
// CHECK-NEXT: "convoy.layout_transform"{{.*}}extents
// CHECK-NEXT: "convoy.reduce"
func.func @sum_over_padding(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x1x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<6x2x1x1xf32>} : () -> tensor<6x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<6x2x1x1xf32>) -> tensor<1x6x4x4xf32>
  %2 = "convoy.reduce"(%1) {axes = array<i64: 1>, kind = "sum", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>} : (tensor<1x6x4x4xf32>) -> tensor<1x1x4x4xf32>
  return %2 : tensor<1x1x4x4xf32>
}

// CHECK-LABEL: @sum_over_whole_blocks(
// CHECK: "convoy.conv"
// CHECK-NEXT: "convoy.reduce"{{.*}}axes = array<i64: 1, 4>
func.func @sum_over_whole_blocks(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x1x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<8x2x1x1xf32>} : () -> tensor<8x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<8x2x1x1xf32>) -> tensor<1x8x4x4xf32>
  %2 = "convoy.reduce"(%1) {axes = array<i64: 1>, kind = "sum", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>} : (tensor<1x8x4x4xf32>) -> tensor<1x1x4x4xf32>
  return %2 : tensor<1x1x4x4xf32>
}
