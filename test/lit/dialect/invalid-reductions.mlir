// RUN: convoy-opt %s --split-input-file --verify-diagnostics

func.func @reduce_kind(%a: tensor<4xf32>) {
  // expected-error@+1 {{'median' is not one of}}
  %0 = "convoy.reduce"(%a) {axes = array<i64: 0>, kind = "median", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>} : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @reduce_axes(%a: tensor<4xf32>) {
  // expected-error@+1 {{name an axis twice}}
  %0 = "convoy.reduce"(%a) {axes = array<i64: 0, 0>, kind = "sum", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>} : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @reduce_type(%a: tensor<4xi1>) {
  // expected-error@+1 {{cannot take the sum of bool}}
  %0 = "convoy.reduce"(%a) {axes = array<i64: 0>, kind = "sum", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>} : (tensor<4xi1>) -> tensor<1xi1>
  return
}

// -----

func.func @extras(%a: tensor<4xf32>, %b: tensor<4xf32>) {
  // expected-error@+1 {{the extras are larger than the result}}
  %0 = "convoy.reduce"(%a, %b) {axes = array<i64: 0>, epilogue = "add(x0, x1)", kind = "sum", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0>} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @arg_reduce(%a: tensor<0xf32>) {
  // expected-error@+1 {{axis 0 is empty}}
  %0 = "convoy.arg_reduce"(%a) {axis = 0 : i64, kind = "max"} : (tensor<0xf32>) -> tensor<1xi64>
  return
}

// -----

func.func @pool_rank(%a: tensor<1x4x6x6xf32>) {
  // expected-error@+1 {{needs a window for each of 4 axes}}
  %0 = "convoy.pool"(%a) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 2, 2>} : (tensor<1x4x6x6xf32>) -> tensor<1x4x6x6xf32>
  return
}

// -----

func.func @pool_window(%a: tensor<2xf32>) {
  // expected-error@+1 {{a window of 3 exceeds the padded extent 2}}
  %0 = "convoy.pool"(%a) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 3>} : (tensor<2xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @pool_zero_point(%a: tensor<2xi8>) {
  // expected-error@+1 {{only sums of integers have a zero point}}
  %0 = "convoy.pool"(%a) {kind = "max", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0>, window = array<i64: 2>, zero_point = 1 : i64} : (tensor<2xi8>) -> tensor<1xi8>
  return
}

// -----

func.func @topk(%a: tensor<3xf32>) {
  // expected-error@+1 {{k = 4 does not fit an extent of 3}}
  %0:2 = "convoy.topk"(%a) {axis = 0 : i64, k = 4 : i64} : (tensor<3xf32>) -> (tensor<4xf32>, tensor<4xi64>)
  return
}

// -----

func.func @nms_shapes(%a: tensor<1x9x4xf32>, %b: tensor<1x9x2xf32>, %c: tensor<f32>) {
  // expected-error@+1 {{are not [B, N, 4] and [B, C, N]}}
  %0:2 = "convoy.nms"(%a, %b, %c) {max_per_class = 1 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (tensor<1x9x4xf32>, tensor<1x9x2xf32>, tensor<f32>) -> (tensor<2x3xi64>, tensor<i64>)
  return
}

// -----

func.func @nms_threshold(%a: tensor<1x9x4xf32>, %b: tensor<1x2x9xf32>, %c: tensor<f32>, %d: tensor<1xf32>) {
  // expected-error@+1 {{score_threshold must be a tensor<f32>}}
  %0:2 = "convoy.nms"(%a, %b, %c, %d) {max_per_class = 1 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (tensor<1x9x4xf32>, tensor<1x2x9xf32>, tensor<f32>, tensor<1xf32>) -> (tensor<2x3xi64>, tensor<i64>)
  return
}

// -----

func.func @nms_max_detections(%a: tensor<1x9x4xf32>, %b: tensor<1x2x9xf32>, %c: tensor<f32>) {
  // expected-error@+1 {{max_detections must be positive}}
  %0:2 = "convoy.nms"(%a, %b, %c) {max_detections = 0 : i64, max_per_class = 1 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (tensor<1x9x4xf32>, tensor<1x2x9xf32>, tensor<f32>) -> (tensor<2x3xi64>, tensor<i64>)
  return
}
