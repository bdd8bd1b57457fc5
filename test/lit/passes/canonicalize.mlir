// RUN: convoy-opt %s --convoy-canonicalize | FileCheck %s

// A scalar becomes a literal, and a spelled-out activation gets its name.
// CHECK-LABEL: @literals(
// CHECK-NEXT: "convoy.elementwise"(%arg0) {expr = "clip(x0, 0.0, 6.0)"
// CHECK-NEXT: return
func.func @literals(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<6.000000e+00> : tensor<1x1x1x1xf32>} : () -> tensor<1x1x1x1xf32>
  %1 = "convoy.elementwise"(%arg0, %0) {expr = "min(max(x0, 0), x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<1x1x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %1 : tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @duplicates(
// CHECK-NEXT: %[[Y:.*]] = "convoy.elementwise"
// CHECK-NEXT: return %[[Y]], %[[Y]]
func.func @duplicates(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "exp(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.elementwise"(%arg0) {expr = "exp(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  return %0, %1 : tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @inverse_transposes(
// CHECK-NEXT: return %arg0
func.func @inverse_transposes(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.transpose"(%arg0) {permutation = array<i64: 0, 2, 3, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x4x4x2xf32>
  %1 = "convoy.transpose"(%0) {permutation = array<i64: 0, 3, 1, 2>} : (tensor<1x4x4x2xf32>) -> tensor<1x2x4x4xf32>
  return %1 : tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @unit_axes(
// CHECK-NEXT: "convoy.reshape"(%arg0)
// CHECK-NEXT: return
func.func @unit_axes(%arg0: tensor<1x8x1x1xf32>) -> (tensor<1x1x1x8xf32>) {
  %0 = "convoy.transpose"(%arg0) {permutation = array<i64: 0, 2, 3, 1>} : (tensor<1x8x1x1xf32>) -> tensor<1x1x1x8xf32>
  return %0 : tensor<1x1x1x8xf32>
}

// CHECK-LABEL: @rejoined_slices(
// CHECK-NEXT: tensor.concat dim(1) %arg0, %arg1
// CHECK-NEXT: return
func.func @rejoined_slices(%arg0: tensor<1x2x4x4xf32>, %arg1: tensor<1x2x4x4xf32>) -> (tensor<1x4x4x4xf32>) {
  %0 = "convoy.slice"(%arg0) {starts = array<i64: 0, 0, 0, 0>, steps = array<i64: 1, 1, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x1x4x4xf32>
  %1 = "convoy.slice"(%arg0) {starts = array<i64: 0, 1, 0, 0>, steps = array<i64: 1, 1, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x1x4x4xf32>
  %concat = tensor.concat dim(1) %0, %1, %arg1 : (tensor<1x1x4x4xf32>, tensor<1x1x4x4xf32>, tensor<1x2x4x4xf32>) -> tensor<1x4x4x4xf32>
  return %concat : tensor<1x4x4x4xf32>
}

// Out of order, they stay.
// CHECK-LABEL: @swapped_slices(
// CHECK-COUNT-2: "convoy.slice"
// CHECK-NEXT: tensor.concat
func.func @swapped_slices(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.slice"(%arg0) {starts = array<i64: 0, 1, 0, 0>, steps = array<i64: 1, 1, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x1x4x4xf32>
  %1 = "convoy.slice"(%arg0) {starts = array<i64: 0, 0, 0, 0>, steps = array<i64: 1, 1, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x1x4x4xf32>
  %concat = tensor.concat dim(1) %0, %1 : (tensor<1x1x4x4xf32>, tensor<1x1x4x4xf32>) -> tensor<1x2x4x4xf32>
  return %concat : tensor<1x2x4x4xf32>
}

// CHECK-LABEL: @shuffle_and_split(
// CHECK-NEXT: dense<[0, 3, 1]>
// CHECK-NEXT: "convoy.gather"(%arg0
// CHECK-NEXT: dense<[4, 2, 5]>
// CHECK-NEXT: "convoy.gather"(%arg0
// CHECK-NEXT: return
func.func @shuffle_and_split(%arg0: tensor<1x6x2x2xf32>) -> (tensor<1x3x2x2xf32>, tensor<1x3x2x2xf32>) {
  %0 = "convoy.reshape"(%arg0) : (tensor<1x6x2x2xf32>) -> tensor<1x2x3x2x2xf32>
  %1 = "convoy.transpose"(%0) {permutation = array<i64: 0, 2, 1, 3, 4>} : (tensor<1x2x3x2x2xf32>) -> tensor<1x3x2x2x2xf32>
  %2 = "convoy.reshape"(%1) : (tensor<1x3x2x2x2xf32>) -> tensor<1x6x2x2xf32>
  %3 = "convoy.slice"(%2) {starts = array<i64: 0, 0, 0, 0>, steps = array<i64: 1, 1, 1, 1>} : (tensor<1x6x2x2xf32>) -> tensor<1x3x2x2xf32>
  %4 = "convoy.slice"(%2) {starts = array<i64: 0, 3, 0, 0>, steps = array<i64: 1, 1, 1, 1>} : (tensor<1x6x2x2xf32>) -> tensor<1x3x2x2xf32>
  return %3, %4 : tensor<1x3x2x2xf32>, tensor<1x3x2x2xf32>
}

// CHECK-LABEL: @zero_padding(
// CHECK-NOT: convoy.pad
// CHECK: "convoy.conv"(%arg0, {{.*}}pads = array<i64: 1, 1, 1, 1>
func.func @zero_padding(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.pad"(%arg0) {pads = array<i64: 0, 0, 1, 1, 0, 0, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x6x6xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x2x3x3xf32>} : () -> tensor<2x2x3x3xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x6x6xf32>, tensor<2x2x3x3xf32>) -> tensor<1x2x4x4xf32>
  return %2 : tensor<1x2x4x4xf32>
}

// A convolution can only pad with zeros.
// CHECK-LABEL: @other_padding(
// CHECK: "convoy.pad"
// CHECK: "convoy.conv"
// CHECK-NOT: pads
func.func @other_padding(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.pad"(%arg0) {mode = "reflect", pads = array<i64: 0, 0, 1, 1, 0, 0, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x6x6xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x2x3x3xf32>} : () -> tensor<2x2x3x3xf32>
  %2 = "convoy.conv"(%0, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x6x6xf32>, tensor<2x2x3x3xf32>) -> tensor<1x2x4x4xf32>
  return %2 : tensor<1x2x4x4xf32>
}

// Zeros can win a maximum...
// CHECK-LABEL: @max_of_zeros(
// CHECK-NEXT: "convoy.pad"
// CHECK-NEXT: "convoy.pool"
func.func @max_of_zeros(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.pad"(%arg0) {pads = array<i64: 0, 0, 1, 1, 0, 0, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x6x6xf32>
  %1 = "convoy.pool"(%0) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 1, 1, 3, 3>} : (tensor<1x2x6x6xf32>) -> tensor<1x2x4x4xf32>
  return %1 : tensor<1x2x4x4xf32>
}

// ...but not after a relu.
// CHECK-LABEL: @max_after_relu(
// CHECK-NEXT: relu
// CHECK-NEXT: "convoy.pool"{{.*}}pads = array<i64: 0, 0, 1, 1, 0, 0, 1, 1>
func.func @max_after_relu(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "relu(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %1 = "convoy.pad"(%0) {pads = array<i64: 0, 0, 1, 1, 0, 0, 1, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x2x6x6xf32>
  %2 = "convoy.pool"(%1) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 1, 1, 3, 3>} : (tensor<1x2x6x6xf32>) -> tensor<1x2x4x4xf32>
  return %2 : tensor<1x2x4x4xf32>
}
