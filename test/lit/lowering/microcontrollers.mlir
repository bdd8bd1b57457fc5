// Without Helium, a layer's requantisation becomes fixed point.
// RUN: convoy-opt %s --convoy-schedule=target=cortex-m4 --convoy-form-kernels | FileCheck %s --check-prefix=FIXED
// FIXED: "convoy.conv"{{.*}}epilogue = "to_i8(clip(to_i32(shr(add(mul(to_i64(x0), 128849016), -10737418240), 32)), -128, 127))"{{.*}}algorithm = "windows"

// With Helium it stays in floats, and loses its division.
// RUN: convoy-opt %s --convoy-schedule=target=cortex-m55 --convoy-form-kernels | FileCheck %s --check-prefix=FLOATS
// FLOATS: epilogue = "quantize_i8(mul(to_f32(x0), 0.03), 1.0, -3.0)"

!image = tensor<1x8x8x4xi8>
func.func @main(%x: !image) -> !image {
  %w = "convoy.constant"() {value = dense<3> : tensor<3x3x1x4xi8>} : () -> tensor<3x3x1x4xi8>
  %0 = "convoy.conv"(%x, %w) {layout = "NHWC", weight_layout = "HWIO", groups = 4, pads = array<i64: 1, 1, 1, 1>, epilogue = "quantize_i8(mul(to_f32(x0), 0.015), 0.5, -3.0)"} : (!image, tensor<3x3x1x4xi8>) -> !image
  return %0 : !image
}
