// The register tile follows the target, and the two equal layers share one kernel.
// RUN: convoy compile %s --target x86-64-v3 --emit vector | FileCheck %s -DLANES=8
// RUN: convoy compile %s --target x86-64-v4 --emit vector | FileCheck %s -DLANES=16
// RUN: convoy compile %s --target aarch64 --emit vector | FileCheck %s -DLANES=4

// CHECK: func.func @convoy_step
// CHECK-COUNT-2: call @convoy_direct_0(
// CHECK: func.func @convoy_direct_0
// CHECK: vector.fma {{.*}} : vector<[[LANES]]xf32>
// CHECK-NOT: func.func
func.func @main(%x: tensor<48x64xf32>) -> tensor<48x64xf32> {
  %w = "convoy.constant"() {value = dense<0.5> : tensor<64x64xf32>} : () -> tensor<64x64xf32>
  %y = "convoy.matmul"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<48x64xf32>, tensor<64x64xf32>) -> tensor<48x64xf32>
  %z = "convoy.matmul"(%y, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<48x64xf32>, tensor<64x64xf32>) -> tensor<48x64xf32>
  return %z : tensor<48x64xf32>
}
