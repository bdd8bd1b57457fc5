// One separable convolution named "block1": 8 channels, a depth multiplier of 2, and 32 outputs.
func.func @main(%image: tensor<1x8x12x12xf32> {convoy.name = "image"})
    -> (tensor<1x32x10x10xf32> {convoy.name = "features"}) {
  %depthwise = "convoy.constant"() {value = dense<0.5> : tensor<16x1x3x3xf32>}
      : () -> tensor<16x1x3x3xf32>
  %pointwise = "convoy.constant"() {value = dense<0.25> : tensor<32x16xf32>}
      : () -> tensor<32x16xf32>
  %features = "convoy.separable_conv"(%image, %depthwise, %pointwise)
      : (tensor<1x8x12x12xf32>, tensor<16x1x3x3xf32>, tensor<32x16xf32>) -> tensor<1x32x10x10xf32>
      loc("block1")
  return %features : tensor<1x32x10x10xf32>
}
