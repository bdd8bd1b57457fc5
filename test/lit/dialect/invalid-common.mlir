// RUN: convoy-opt %s --split-input-file --verify-diagnostics

func.func @wrong_result(%a: tensor<2x3xf32>) {
  // expected-error@+1 {{must give tensor<3x2xf32>, not tensor<2x3xf32>}}
  %0 = "convoy.transpose"(%a) {permutation = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @dynamic_shape(%a: tensor<?xf32>) {
  // expected-error@+1 {{is not a tensor with a static shape}}
  %0 = "convoy.reshape"(%a) : (tensor<?xf32>) -> tensor<6xf32>
  return
}

// -----

func.func @unsupported_element(%a: tensor<6xbf16>) {
  // expected-error@+1 {{the element type bf16 is not supported}}
  %0 = "convoy.reshape"(%a) : (tensor<6xbf16>) -> tensor<6xbf16>
  return
}

// -----

func.func @too_large(%a: tensor<1xf32>) {
  // expected-error@+1 {{over the limit of 4 GiB}}
  %0 = "convoy.broadcast"(%a) : (tensor<1xf32>) -> tensor<2000000000xf32>
  return
}

// -----

func.func @misspelt_attribute(%a: tensor<3xf32>) {
  // expected-error@+1 {{has no attribute 'mod'}}
  %0 = "convoy.pad"(%a) {mod = "edge", pads = array<i64: 0, 0>} : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @attribute_of_another_type(%a: tensor<3xf32>) {
  // expected-error@+1 {{attribute 'mode' must be a string}}
  %0 = "convoy.pad"(%a) {mode = 1 : i64, pads = array<i64: 0, 0>} : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @missing_attribute(%a: tensor<3xf32>) {
  // expected-error@+1 {{attribute "permutation" is expected but not provided}}
  %0 = "convoy.transpose"(%a) : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @constant_without_contents() {
  // expected-error@+1 {{needs either a value or a weight}}
  %0 = "convoy.constant"() : () -> tensor<2xf32>
  return
}

// -----

func.func @constant_without_its_weight() {
  // expected-error@+1 {{the weight 'w' is not in the weights file}}
  %0 = "convoy.constant"() {weight = "w"} : () -> tensor<2xf32>
  return
}
