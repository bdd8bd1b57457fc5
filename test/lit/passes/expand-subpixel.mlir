// RUN: convoy-opt %s --convoy-expand-subpixel | FileCheck %s

// CHECK-LABEL: @one_output(
// CHECK-NOT: convoy.conv_transpose
// CHECK: "convoy.conv"{{.*}}-> tensor<1x4x3x3xf32> loc("up")
// CHECK: "convoy.transpose"{{.*}}-> tensor<1x3x2x3x2x1xf32>
func.func @one_output(%arg0: tensor<1x2x3x3xf32>) -> (tensor<1x1x6x6xf32>) {
  %0 = "convoy.constant"() {value = dense<1.0> : tensor<1x2x2x2xf32>} : () -> tensor<1x2x2x2xf32>
  %1 = "convoy.conv_transpose"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, strides = array<i64: 2, 2>} : (tensor<1x2x3x3xf32>, tensor<1x2x2x2xf32>) -> tensor<1x1x6x6xf32> loc("up")
  return %1 : tensor<1x1x6x6xf32>
}
