// RUN: convoy-opt %s --split-input-file --verify-diagnostics

func.func @reshape(%a: tensor<6xf32>) {
  // expected-error@+1 {{cannot reshape (6,) to (5,)}}
  %0 = "convoy.reshape"(%a) : (tensor<6xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @transpose(%a: tensor<2x2xf32>) {
  // expected-error@+1 {{(0, 0) is not a permutation of 2 axes}}
  %0 = "convoy.transpose"(%a) {permutation = array<i64: 0, 0>} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @broadcast(%a: tensor<2xf32>) {
  // expected-error@+1 {{cannot broadcast (2,) to (4,)}}
  %0 = "convoy.broadcast"(%a) : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @slice(%a: tensor<9xf32>) {
  // expected-error@+1 {{3 elements from 1 in steps of 4 exceed an extent of 9}}
  %0 = "convoy.slice"(%a) {starts = array<i64: 1>, steps = array<i64: 4>} : (tensor<9xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @pad_amount(%a: tensor<3xf32>) {
  // expected-error@+1 {{must not be negative}}
  %0 = "convoy.pad"(%a) {pads = array<i64: -1, 0>} : (tensor<3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @pad_mode(%a: tensor<3xf32>) {
  // expected-error@+1 {{mode 'mirror' is not one of}}
  %0 = "convoy.pad"(%a) {mode = "mirror", pads = array<i64: 0, 0>} : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @pad_value(%a: tensor<3xf32>, %b: tensor<i32>) {
  // expected-error@+1 {{the value must be a tensor<f32>}}
  %0 = "convoy.pad"(%a, %b) {pads = array<i64: 0, 0>} : (tensor<3xf32>, tensor<i32>) -> tensor<3xf32>
  return
}

// -----

func.func @layout_syntax(%a: tensor<1x4x6x6xf32>) {
  // expected-error@+1 {{'nchw' is not a layout}}
  %0 = "convoy.layout_transform"(%a) {source = "nchw", target = "NHWC"} : (tensor<1x4x6x6xf32>) -> tensor<1x4x6x6xf32>
  return
}

// -----

func.func @layout_axes(%a: tensor<1x4x6x6xf32>) {
  // expected-error@+1 {{have different axes}}
  %0 = "convoy.layout_transform"(%a) {source = "NCHW", target = "HWIO"} : (tensor<1x4x6x6xf32>) -> tensor<1x4x6x6xf32>
  return
}

// -----

func.func @layout_shape(%a: tensor<1x4x6x6xf32>) {
  // expected-error@+1 {{is not in layout NCHW8c}}
  %0 = "convoy.layout_transform"(%a) {source = "NCHW8c", target = "NCHW"} : (tensor<1x4x6x6xf32>) -> tensor<1x4x6x6xf32>
  return
}

// -----

func.func @resize_mode(%a: tensor<4xf32>) {
  // expected-error@+1 {{mode 'cubic' is not nearest or linear}}
  %0 = "convoy.resize"(%a) {mode = "cubic"} : (tensor<4xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @resize_type(%a: tensor<4xui8>) {
  // expected-error@+1 {{linear mode needs float32}}
  %0 = "convoy.resize"(%a) {mode = "linear"} : (tensor<4xui8>) -> tensor<8xui8>
  return
}

// -----

func.func @gather_indices(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  // expected-error@+1 {{indices must be int32 or int64}}
  %0 = "convoy.gather"(%a, %b) {axis = 0 : i64} : (tensor<4xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @gather_axis(%a: tensor<4xf32>, %b: tensor<2xi64>) {
  // expected-error@+1 {{axis -1 is out of range for rank 1}}
  %0 = "convoy.gather"(%a, %b) {axis = -1 : i64} : (tensor<4xf32>, tensor<2xi64>) -> tensor<2xf32>
  return
}

// -----

func.func @gather_elements(%a: tensor<2x4xf32>, %b: tensor<3x4xi64>) {
  // expected-error@+1 {{do not fit the input (2, 4)}}
  %0 = "convoy.gather_elements"(%a, %b) {axis = 1 : i64} : (tensor<2x4xf32>, tensor<3x4xi64>) -> tensor<3x4xf32>
  return
}

// -----

func.func @gather_nd(%a: tensor<4xf32>, %b: tensor<3x2xi64>) {
  // expected-error@+1 {{with 0 batch axes do not fit the input (4,)}}
  %0 = "convoy.gather_nd"(%a, %b) : (tensor<4xf32>, tensor<3x2xi64>) -> tensor<3xf32>
  return
}
