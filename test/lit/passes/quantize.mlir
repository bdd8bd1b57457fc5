// RUN: rm -rf %t && mkdir %t
// RUN: %python -c "import numpy as np; [np.save(f'%t/{n}.npy', np.linspace(0, 3, 512, dtype='f4').clip(0, 2.55).reshape(1, 2, 16, 16)) for n in range(8)]"
// RUN: convoy-opt %s --convoy-quantize="calibration=%t max-error=0.05" | FileCheck %s
// RUN: not convoy-opt %s --convoy-quantize 2>&1 | FileCheck %s --check-prefix=NO-DATA

// The ReLU is the saturation of the first layer's epilogue, and the output is never rounded.
// CHECK: dense<127> : tensor<2x2x1x1xi8>
// CHECK: %[[BYTES:.*]] = "convoy.elementwise"(%arg0) {expr = "quantize_u8(x0, 0.01, 0.0)"
// CHECK: %[[FIRST:.*]] = "convoy.conv"(%[[BYTES]], {{.*}}epilogue = "quantize_u8(mul(to_f32(x0), {{.*}}), 1.0, 0.0)"
// CHECK: %[[SECOND:.*]] = "convoy.conv"(%[[FIRST]], {{.*}} -> tensor<1x2x16x16xf32> loc("second")
// CHECK: return %[[SECOND]]

// NO-DATA: error: the pass quantize needs calibration
func.func @main(%x: tensor<1x2x16x16xf32>) -> tensor<1x2x16x16xf32> {
  %w = "convoy.constant"() {value = dense<0.5> : tensor<2x2x1x1xf32>} : () -> tensor<2x2x1x1xf32>
  %a = "convoy.conv"(%x, %w) : (tensor<1x2x16x16xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x16x16xf32> loc("first")
  %b = "convoy.elementwise"(%a) {expr = "relu(x0)"} : (tensor<1x2x16x16xf32>) -> tensor<1x2x16x16xf32>
  %y = "convoy.conv"(%b, %w) : (tensor<1x2x16x16xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x16x16xf32> loc("second")
  return %y : tensor<1x2x16x16xf32>
}
