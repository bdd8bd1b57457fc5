// RUN: convoy-opt %s --convoy-fold-quantization | FileCheck %s

// The multipliers are 0.5 * [1, 2] / 0.25, and saturation does the relu.
// CHECK-LABEL: @conv(
// CHECK-DAG: dense<[4, 6]> : tensor<2xi32>
// CHECK-DAG: dense<{{.*}}2.000000e+00{{.*}}4.000000e+00{{.*}} : tensor<1x2x1x1xf32>
// CHECK: "convoy.conv"(%arg0, {{.*}} {epilogue = "quantize_u8(mul(to_f32(x0), x1), 1.0, 0.0)"{{.*}}zero_point = 3
// CHECK-NEXT: return
func.func @conv(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x2x4x4xui8>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "dequantize(x0, 0.5, 3.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.constant"() {value = dense<[[[[1]], [[2]]], [[[3]], [[4]]]]> : tensor<2x2x1x1xi8>} : () -> tensor<2x2x1x1xi8>
  %2 = "convoy.constant"() {value = dense<[[[[1.000000e+00]]], [[[2.000000e+00]]]]> : tensor<2x1x1x1xf32>} : () -> tensor<2x1x1x1xf32>
  %3 = "convoy.elementwise"(%1, %2) {expr = "dequantize(x0, x1, 0.0)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<2x2x1x1xi8>, tensor<2x1x1x1xf32>) -> tensor<2x2x1x1xf32>
  %4 = "convoy.constant"() {value = dense<[2.000000e+00, 6.000000e+00]> : tensor<2xf32>} : () -> tensor<2xf32>
  %5 = "convoy.conv"(%0, %3, %4) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>, tensor<2xf32>) -> tensor<1x2x4x4xf32>
  %6 = "convoy.elementwise"(%5) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %7 = "convoy.elementwise"(%6) {expr = "quantize_u8(x0, 0.25, 0.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xui8>
  return %7 : tensor<1x2x4x4xui8>
}

// CHECK-LABEL: @max_pool(
// CHECK-NEXT: "convoy.pool"(%arg0){{.*}} -> tensor<1x2x3x3xui8>
// CHECK-NEXT: return
func.func @max_pool(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x2x3x3xui8>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "dequantize(x0, 0.5, 3.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.pool"(%0) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 1, 1, 2, 2>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x3x3xf32>
  %2 = "convoy.elementwise"(%1) {expr = "quantize_u8(x0, 0.5, 3.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xui8>
  return %2 : tensor<1x2x3x3xui8>
}

// CHECK-LABEL: @average_pool(
// CHECK-NEXT: "convoy.pool"(%arg0) {epilogue = "quantize_u8(mul(x0, 2.0), 1.0, 0.0)"{{.*}}zero_point = 3
// CHECK-NEXT: return
func.func @average_pool(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x2x3x3xui8>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "dequantize(x0, 0.5, 3.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.pool"(%0) {kind = "mean", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 1, 1, 2, 2>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x3x3xf32>
  %2 = "convoy.elementwise"(%1) {expr = "quantize_u8(x0, 0.25, 0.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xui8>
  return %2 : tensor<1x2x3x3xui8>
}

// Only the part with another scale is requantised.
// CHECK-LABEL: @concat(
// CHECK-NEXT: %[[A:.*]] = "convoy.elementwise"(%arg0){{.*}} -> tensor<1x2x4x4xui8>
// CHECK-NEXT: tensor.concat dim(1) %[[A]], %arg1
// CHECK-NEXT: return
func.func @concat(%arg0: tensor<1x2x4x4xui8>, %arg1: tensor<1x2x4x4xui8>) -> (tensor<1x4x4x4xui8>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "dequantize(x0, 0.5, 3.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.elementwise"(%arg1) {expr = "dequantize(x0, 0.25, 0.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>) -> tensor<1x2x4x4xf32>
  %concat = tensor.concat dim(1) %0, %1 : (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1x4x4x4xf32>
  %2 = "convoy.elementwise"(%concat) {expr = "quantize_u8(x0, 0.25, 0.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xui8>
  return %2 : tensor<1x4x4x4xui8>
}

// CHECK-LABEL: @table(
// CHECK-DAG: tensor<256xui8>
// CHECK-DAG: to_i32
// CHECK: "convoy.gather"
// CHECK-NEXT: return
func.func @table(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x2x4x4xui8>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "dequantize(x0, 0.5, 3.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.elementwise"(%0) {expr = "tanh(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %2 = "convoy.elementwise"(%1) {expr = "quantize_u8(x0, 0.25, 0.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xui8>
  return %2 : tensor<1x2x4x4xui8>
}

// CHECK-LABEL: @float_weights(
// CHECK: dequantize
// CHECK: "convoy.conv"{{.*}} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>)
func.func @float_weights(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x2x4x4xui8>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "dequantize(x0, 0.5, 3.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  %3 = "convoy.elementwise"(%2) {expr = "quantize_u8(x0, 0.25, 0.0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xui8>
  return %3 : tensor<1x2x4x4xui8>
}
