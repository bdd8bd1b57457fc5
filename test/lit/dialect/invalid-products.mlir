// RUN: convoy-opt %s --split-input-file --verify-diagnostics

func.func @matmul_shapes(%a: tensor<2x3xf32>, %b: tensor<4x5xf32>) {
  // expected-error@+1 {{cannot multiply shapes (2, 3) and (4, 5)}}
  %0 = "convoy.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @matmul_types(%a: tensor<2x3xf32>, %b: tensor<3x5xi8>) {
  // expected-error@+1 {{cannot multiply float32 by int8}}
  %0 = "convoy.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<2x3xf32>, tensor<3x5xi8>) -> tensor<2x5xf32>
  return
}

// -----

func.func @zero_point(%a: tensor<2x3xi8>, %b: tensor<3x5xi8>) {
  // expected-error@+1 {{the zero point 128 does not fit int8}}
  %0 = "convoy.matmul"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, zero_point = 128 : i64} : (tensor<2x3xi8>, tensor<3x5xi8>) -> tensor<2x5xi32>
  return
}

// -----

func.func @bias(%a: tensor<1x4x6x6xf32>, %b: tensor<8x4x3x3xf32>, %c: tensor<4xf32>) {
  // expected-error@+1 {{the bias must be a tensor<8xf32>, not a tensor<4xf32>}}
  %0 = "convoy.conv"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0, 0>} : (tensor<1x4x6x6xf32>, tensor<8x4x3x3xf32>, tensor<4xf32>) -> tensor<1x8x4x4xf32>
  return
}

// -----

func.func @groups(%a: tensor<1x4x6x6xf32>, %b: tensor<8x4x3x3xf32>) {
  // expected-error@+1 {{3 groups do not divide 4 input and 8 output channels}}
  %0 = "convoy.conv"(%a, %b) {groups = 3 : i64, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x4x6x6xf32>, tensor<8x4x3x3xf32>) -> tensor<1x8x4x4xf32>
  return
}

// -----

func.func @weight(%a: tensor<1x4x6x6xf32>, %b: tensor<8x4x3x3xf32>) {
  // expected-error@+1 {{the weight has shape (8, 4, 3, 3), but 4 input channels in 2 groups need (8, 2, 3, 3)}}
  %0 = "convoy.conv"(%a, %b) {groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x4x6x6xf32>, tensor<8x4x3x3xf32>) -> tensor<1x8x4x4xf32>
  return
}

// -----

func.func @strides(%a: tensor<1x4x6x6xf32>, %b: tensor<8x4x3x3xf32>) {
  // expected-error@+1 {{strides and dilations must be positive}}
  %0 = "convoy.conv"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, strides = array<i64: 0, 1>} : (tensor<1x4x6x6xf32>, tensor<8x4x3x3xf32>) -> tensor<1x8x4x4xf32>
  return
}

// -----

func.func @layout(%a: tensor<1x4x6x6xf32>, %b: tensor<8x4x3x3xf32>) {
  // expected-error@+1 {{OIHW is not an image layout}}
  %0 = "convoy.conv"(%a, %b) {layout = "OIHW", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<1x4x6x6xf32>, tensor<8x4x3x3xf32>) -> tensor<1x8x4x4xf32>
  return
}

// -----

func.func @conv_transpose(%a: tensor<1x4x6x6xf32>, %b: tensor<8x4x3x3xf32>) {
  // expected-error@+1 {{the pads leave no output}}
  %0 = "convoy.conv_transpose"(%a, %b) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>, pads = array<i64: 4, 0, 4, 0>} : (tensor<1x4x6x6xf32>, tensor<8x4x3x3xf32>) -> tensor<1x8x4x4xf32>
  return
}

// -----

func.func @separable_conv(%a: tensor<1x4x9xf32>, %b: tensor<8x1x3xf32>, %c: tensor<5x4xf32>) {
  // expected-error@+1 {{the pointwise weight (5, 4) does not fit 8 channels}}
  %0 = "convoy.separable_conv"(%a, %b, %c) : (tensor<1x4x9xf32>, tensor<8x1x3xf32>, tensor<5x4xf32>) -> tensor<1x5x7xf32>
  return
}
