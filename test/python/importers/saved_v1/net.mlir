module attributes {convoy.format_version = 1 : i64, convoy.weights_sha256 = "538d8cc0d5653940eece217e87d593095c4ef157ad396f14f7042bbd9e61faf0"} {
  func.func @main(%arg0: tensor<1x9xf32> {convoy.name = "x"}) -> (tensor<1x8xf32> {convoy.name = "y"}) {
    %0 = "convoy.constant"() {weight = "table"} : () -> tensor<9x8xf32> loc("table")
    %1 = "convoy.matmul"(%arg0, %0) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x9xf32>, tensor<9x8xf32>) -> tensor<1x8xf32> loc("dense")
    return %1 : tensor<1x8xf32>
  }
}
