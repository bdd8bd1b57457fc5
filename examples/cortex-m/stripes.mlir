// Tells which way the stripes of a 16x16 image run: four edge filters, a ReLU, and their means.
func.func @main(%image: tensor<1x16x16x1xi8> {convoy.name = "image"})
    -> (tensor<1x1x1x4xi8> {convoy.name = "scores"}) {
  %filters = "convoy.constant"() {value = dense<[
      [[[-1], [-1], [-1]], [[2], [2], [2]], [[-1], [-1], [-1]]],
      [[[-1], [2], [-1]], [[-1], [2], [-1]], [[-1], [2], [-1]]],
      [[[2], [-1], [-1]], [[-1], [2], [-1]], [[-1], [-1], [2]]],
      [[[-1], [-1], [2]], [[-1], [2], [-1]], [[2], [-1], [-1]]]]> : tensor<4x3x3x1xi8>}
      : () -> tensor<4x3x3x1xi8>
  %lines = "convoy.conv"(%image, %filters) {layout = "NHWC", weight_layout = "OHWI",
      epilogue = "quantize_i8(mul(to_f32(x0), 0.3), 1.0, -128.0)"}
      : (tensor<1x16x16x1xi8>, tensor<4x3x3x1xi8>) -> tensor<1x14x14x4xi8> loc("lines")
  %scores = "convoy.reduce"(%lines) {kind = "mean", axes = array<i64: 1, 2>,
      epilogue = "quantize_i8(x0, 1.0, 0.0)"}
      : (tensor<1x14x14x4xi8>) -> tensor<1x1x1x4xi8> loc("scores")
  return %scores : tensor<1x1x1x4xi8>
}
