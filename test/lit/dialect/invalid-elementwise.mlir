// RUN: convoy-opt %s --split-input-file --verify-diagnostics

func.func @syntax(%a: tensor<2xf32>) {
  // expected-error@+1 {{is not an expression like}}
  %0 = "convoy.elementwise"(%a) {expr = "x0 + 1", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @arity(%a: tensor<2xf32>) {
  // expected-error@+1 {{add takes 2 arguments}}
  %0 = "convoy.elementwise"(%a) {expr = "add(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @missing_operand(%a: tensor<2xf32>) {
  // expected-error@+1 {{x1 names an operand that is not there}}
  %0 = "convoy.elementwise"(%a) {expr = "neg(x1)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @mixed_types(%a: tensor<2xf32>, %b: tensor<2xi32>) {
  // expected-error@+1 {{add needs arguments of one type}}
  %0 = "convoy.elementwise"(%a, %b) {expr = "add(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<2xf32>, tensor<2xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @float16_is_for_storage(%a: tensor<2xf16>) {
  // expected-error@+1 {{exp is not supported for float16}}
  %0 = "convoy.elementwise"(%a) {expr = "exp(x0)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<2xf16>) -> tensor<2xf16>
  return
}

// -----

func.func @constant_out_of_range(%a: tensor<2xui8>) {
  // expected-error@+1 {{the constant 300 does not fit uint8}}
  %0 = "convoy.elementwise"(%a) {expr = "add(x0, 300)", operandSegmentSizes = array<i32: 1, 0, 0, 0, 0>} : (tensor<2xui8>) -> tensor<2xui8>
  return
}

// -----

func.func @ranks(%a: tensor<2xf32>, %b: tensor<1x2xf32>) {
  // expected-error@+1 {{differ in rank}}
  %0 = "convoy.elementwise"(%a, %b) {expr = "add(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
  return
}

// -----

func.func @shapes(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error@+1 {{do not broadcast}}
  %0 = "convoy.elementwise"(%a, %b) {expr = "add(x0, x1)", operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>} : (tensor<2xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}
