// Pass flags run in order, with one dash or two, and mix with upstream's.
// RUN: convoy-opt %s -symbol-dce --convoy-convert-layout="layout=NCHW4c weight-layout=OHWI" | FileCheck %s
// RUN: convoy-opt %s --pass-pipeline='builtin.module(symbol-dce, func.func(convoy-convert-layout{layout=NCHW4c weight-layout=OHWI}, cse))' | FileCheck %s
// CHECK-NOT: @unused
// CHECK: "convoy.conv"{{.*}}layout = "NCHW4c"{{.*}}weight_layout = "OHWI"{{.*}} loc("stem")

// What it prints, it reads: from stdin, and to a file.
// RUN: convoy-opt %s --symbol-dce | convoy-opt --convoy-convert-layout="layout=NCHW4c weight-layout=OHWI" -o %t.mlir
// RUN: FileCheck %s < %t.mlir

// RUN: convoy-opt %s --symbol-dce --convoy-pipeline=target=aarch64 --dump-pass-pipeline 2>&1 | FileCheck %s --check-prefix=WHOLE
// WHOLE: builtin.module(symbol-dce,{{.*}}convoy-fold-weights,{{.*}}convoy-schedule{target=aarch64})
// WHOLE: "convoy.conv"{{.*}}schedule = {algorithm = "

// An upstream pass finds the op that it needs by itself.
// RUN: convoy-opt %s --affine-loop-tile=tile-size=4 --dump-pass-pipeline 2>&1 | FileCheck %s --check-prefix=NESTED
// NESTED: builtin.module(func.func(affine-loop-tile{tile-size=4}))

// RUN: convoy-opt %s --convoy-convert-layout --symbol-dce --mlir-print-ir-before-all --mlir-print-ir-after-all --mlir-timing -o /dev/null 2>&1 | FileCheck %s --check-prefix=DUMP
// DUMP: IR Dump Before convoy-convert-layout
// DUMP-NOT: NHWC
// DUMP: IR Dump After convoy-convert-layout
// DUMP: NHWC
// DUMP: IR Dump Before symbol-dce
// DUMP: IR Dump After symbol-dce
// DUMP: Execution time report
// DUMP: %)  Parser
// DUMP-NEXT: %)  convoy-convert-layout
// DUMP-NEXT: %)  symbol-dce
// DUMP: (100.0%)  Total

// RUN: convoy-opt %s --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=DEBUG
// DEBUG: "convoy.constant"{{.*}} loc("{{.*}}":[[@LINE+4]]:13)

func.func private @unused()
func.func @main(%x: tensor<1x4x8x8xf32>) -> tensor<1x4x8x8xf32> {
  %weight = "convoy.constant"() {value = dense<1.0> : tensor<4x4x1x1xf32>} : () -> tensor<4x4x1x1xf32>
  %y = "convoy.conv"(%x, %weight) {operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>}
    : (tensor<1x4x8x8xf32>, tensor<4x4x1x1xf32>) -> tensor<1x4x8x8xf32> loc("stem")
  return %y : tensor<1x4x8x8xf32>
}
