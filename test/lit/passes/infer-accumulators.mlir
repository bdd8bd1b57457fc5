// RUN: convoy-opt %s --convoy-infer-accumulators --split-input-file --verify-diagnostics | FileCheck %s

// 255 * (64 + 64) = 32640 fits 16 bits.
// CHECK-LABEL: @narrow(
// CHECK: accumulator = "i16"
func.func @narrow(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x1x4x4xi32>) {
  %0 = "convoy.constant"() {value = dense<64> : tensor<1x2x1x1xi8>} : () -> tensor<1x2x1x1xi8>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>, tensor<1x2x1x1xi8>) -> tensor<1x1x4x4xi32> loc("c")
  return %1 : tensor<1x1x4x4xi32>
}

// -----

// 255 * (64 + 65) = 32895 does not.
// CHECK-LABEL: @wide(
// CHECK: accumulator = "i32"
func.func @wide(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x1x4x4xi32>) {
  %0 = "convoy.constant"() {value = dense<[[[[64]], [[65]]]]> : tensor<1x2x1x1xi8>} : () -> tensor<1x2x1x1xi8>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xui8>, tensor<1x2x1x1xi8>) -> tensor<1x1x4x4xi32> loc("c")
  return %1 : tensor<1x1x4x4xi32>
}

// -----

// Around a zero point of 128 the same weights do.
// CHECK-LABEL: @centred(
// CHECK: accumulator = "i16"
func.func @centred(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x1x4x4xi32>) {
  %0 = "convoy.constant"() {value = dense<[[[[64]], [[65]]]]> : tensor<1x2x1x1xi8>} : () -> tensor<1x2x1x1xi8>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, zero_point = 128 : i64} : (tensor<1x2x4x4xui8>, tensor<1x2x1x1xi8>) -> tensor<1x1x4x4xi32> loc("c")
  return %1 : tensor<1x1x4x4xi32>
}

// -----

// CHECK-LABEL: @safe_override(
// CHECK: accumulator = "i32"
func.func @safe_override(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x1x4x4xi32>) {
  %0 = "convoy.constant"() {value = dense<1> : tensor<1x2x1x1xi8>} : () -> tensor<1x2x1x1xi8>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, schedule = {accumulator = "i32"}} : (tensor<1x2x4x4xui8>, tensor<1x2x1x1xi8>) -> tensor<1x1x4x4xi32> loc("c")
  return %1 : tensor<1x1x4x4xi32>
}

// -----

// CHECK-LABEL: @float(
// CHECK-NOT: accumulator
// CHECK: return
func.func @float(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x4x4xf32>) {
  %0 = "convoy.constant"() {value = dense<[[[[1.000000e+00]], [[2.000000e+00]]], [[[3.000000e+00]], [[4.000000e+00]]]]> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x4x4xf32>
  return %1 : tensor<1x2x4x4xf32>
}

// -----

func.func @unsafe_override(%arg0: tensor<1x2x4x4xui8>) -> (tensor<1x1x4x4xi32>) {
  %0 = "convoy.constant"() {value = dense<[[[[64]], [[65]]]]> : tensor<1x2x1x1xi8>} : () -> tensor<1x2x1x1xi8>
  // expected-error @below {{could overflow the accumulator i16: its sums can reach from 0 to 32895}}
  %1 = "convoy.conv"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, schedule = {accumulator = "i16"}} : (tensor<1x2x4x4xui8>, tensor<1x2x1x1xi8>) -> tensor<1x1x4x4xi32>
  return %1 : tensor<1x1x4x4xi32>
}

// -----

// 4096 * 4 * 32767 fits 32 bits, and moving the numbers keeps the proof.
// CHECK-LABEL: @thirteen_bits(
// CHECK: schedule = {accumulator = "i32", input_bits = 13 : i64}
func.func @thirteen_bits(%arg0: tensor<1x4x4x4xf32>) -> (tensor<1x1x4x4xi32>) {
  %0 = "convoy.elementwise"(%arg0) {expr = "quantize_i13(x0, 0.5, 0.0)"} : (tensor<1x4x4x4xf32>) -> tensor<1x4x4x4xi16>
  %1 = "convoy.transpose"(%0) {permutation = array<i64: 0, 2, 1, 3>} : (tensor<1x4x4x4xi16>) -> tensor<1x4x4x4xi16>
  %2 = "convoy.constant"() {value = dense<32767> : tensor<1x4x1x1xi16>} : () -> tensor<1x4x1x1xi16>
  %3 = "convoy.conv"(%1, %2) : (tensor<1x4x4x4xi16>, tensor<1x4x1x1xi16>) -> tensor<1x1x4x4xi32>
  return %3 : tensor<1x1x4x4xi32>
}

// -----

// A claim that nothing proves is dropped.
// CHECK-LABEL: @any_int16(
// CHECK-NOT: schedule
// CHECK: return
func.func @any_int16(%arg0: tensor<1x4x4x4xi16>) -> (tensor<1x1x4x4xi32>) {
  %0 = "convoy.constant"() {value = dense<32767> : tensor<1x4x1x1xi16>} : () -> tensor<1x4x1x1xi16>
  %1 = "convoy.conv"(%arg0, %0) {schedule = {input_bits = 13}} : (tensor<1x4x4x4xi16>, tensor<1x4x1x1xi16>) -> tensor<1x1x4x4xi32>
  return %1 : tensor<1x1x4x4xi32>
}
