// RUN: convoy-opt %s --convoy-split-separable | FileCheck %s

// CHECK-LABEL: @two_d(
// CHECK: "convoy.conv"(%arg0, %0) {groups = 2 : i64, {{.*}}pads = array<i64: 1, 1, 1, 1>, strides = array<i64: 2, 2>}{{.*}} -> tensor<1x2x2x2xf32> loc("s/depthwise")
// CHECK: "convoy.conv"
// CHECK-NOT: strides
// CHECK-SAME: -> tensor<1x5x2x2xf32> loc("s/pointwise")
func.func @two_d(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x5x2x2xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x1x3x3xf32>} : () -> tensor<2x1x3x3xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5x2xf32>} : () -> tensor<5x2xf32>
  %2 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5xf32>} : () -> tensor<5xf32>
  %3 = "convoy.separable_conv"(%arg0, %0, %1, %2) {pads = array<i64: 1, 1, 1, 1>, strides = array<i64: 2, 2>} : (tensor<1x2x4x4xf32>, tensor<2x1x3x3xf32>, tensor<5x2xf32>, tensor<5xf32>) -> tensor<1x5x2x2xf32> loc("s")
  return %3 : tensor<1x5x2x2xf32>
}

// CHECK-LABEL: @one_d(
// CHECK: "convoy.conv"{{.*}} {dilations = array<i64: 1, 2>, {{.*}} -> tensor<1x2x1x4xf32> loc("s/depthwise")
// CHECK: "convoy.conv"{{.*}} -> tensor<1x5x1x4xf32> loc("s/pointwise")
// CHECK-NEXT: "convoy.reshape"{{.*}} -> tensor<1x5x4xf32>
func.func @one_d(%arg0: tensor<1x2x8xf32>) -> (tensor<1x5x4xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x1x3xf32>} : () -> tensor<2x1x3xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5x2xf32>} : () -> tensor<5x2xf32>
  %2 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5xf32>} : () -> tensor<5xf32>
  %3 = "convoy.separable_conv"(%arg0, %0, %1, %2) {dilations = array<i64: 2>} : (tensor<1x2x8xf32>, tensor<2x1x3xf32>, tensor<5x2xf32>, tensor<5xf32>) -> tensor<1x5x4xf32> loc("s")
  return %3 : tensor<1x5x4xf32>
}

// CHECK-LABEL: @multiplier_two(
// CHECK: "convoy.conv"{{.*}} {groups = 2 : i64{{.*}} -> tensor<1x4x2x2xf32> loc("s/depthwise")
// CHECK: "convoy.conv"{{.*}} tensor<5x4x1x1xf32>{{.*}} loc("s/pointwise")
func.func @multiplier_two(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x5x2x2xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<4x1x3x3xf32>} : () -> tensor<4x1x3x3xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5x4xf32>} : () -> tensor<5x4xf32>
  %2 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5xf32>} : () -> tensor<5xf32>
  %3 = "convoy.separable_conv"(%arg0, %0, %1, %2) : (tensor<1x2x4x4xf32>, tensor<4x1x3x3xf32>, tensor<5x4xf32>, tensor<5xf32>) -> tensor<1x5x2x2xf32> loc("s")
  return %3 : tensor<1x5x2x2xf32>
}

// CHECK-LABEL: @inherited_and_overridden(
// CHECK: schedule = {algorithm = "direct", pixels = 2 : i64}{{.*}} loc("s/depthwise")
// CHECK: schedule = {algorithm = "direct", pixels = 4 : i64}{{.*}} loc("s/pointwise")
func.func @inherited_and_overridden(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x5x2x2xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x1x3x3xf32>} : () -> tensor<2x1x3x3xf32>
  %1 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5x2xf32>} : () -> tensor<5x2xf32>
  %2 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<5xf32>} : () -> tensor<5xf32>
  %3 = "convoy.separable_conv"(%arg0, %0, %1, %2) {pointwise_schedule = {pixels = 4 : i64}, schedule = {algorithm = "direct", pixels = 2 : i64}} : (tensor<1x2x4x4xf32>, tensor<2x1x3x3xf32>, tensor<5x2xf32>, tensor<5xf32>) -> tensor<1x5x2x2xf32> loc("s")
  return %3 : tensor<1x5x2x2xf32>
}

// CHECK-LABEL: @grouped_conv(
// CHECK: "convoy.conv"{{.*}} loc("c")
// CHECK-NEXT: return
func.func @grouped_conv(%arg0: tensor<1x2x4x4xf32>) -> (tensor<1x2x2x2xf32>) {
  %0 = "convoy.constant"() {value = dense<1.000000e+00> : tensor<2x1x3x3xf32>} : () -> tensor<2x1x3x3xf32>
  %1 = "convoy.conv"(%arg0, %0) {groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x2x4x4xf32>, tensor<2x1x3x3xf32>) -> tensor<1x2x2x2xf32> loc("c")
  return %1 : tensor<1x2x2x2xf32>
}
