// RUN: gradc-opt %s --target=cuda --plan-choose-layouts --plan-keep-convolutions \
// RUN:   --plan-lower-convolutions | FileCheck %s

// CHECK: graph.declare parameter "w" {storage_order = array<i64: 0, 2, 3, 1>}
graph.declare parameter "w" : tensor<8x4x3x3xf32>

!x = tensor<2x4x8x8xf32>
!w = tensor<8x4x3x3xf32>

// CHECK-LABEL: @padded_alike
// CHECK-NOT: graph.pad
// CHECK:     graph.conv output {{.+}} pads [1, 1] groups 1 {plan.library}
graph.entry @padded_alike {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %y = graph.conv output %x, %w strides [2, 2] dilations [1, 1] pads [1, 1] groups 1
      : (!x, !w) -> tensor<2x8x4x4xf32>
  graph.write output "y" = %y : tensor<2x8x4x4xf32>
}

// CHECK-LABEL: @padded_at_one_end
// CHECK: graph.pad {{.+}} -> tensor<2x4x9x9xf32>
// CHECK: graph.conv output {{.+}} pads [0, 0] groups 1 {plan.library}
graph.entry @padded_at_one_end {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %y = graph.conv output %x, %w strides [2, 2] dilations [1, 1] pads [0, 0] groups 1
      : (!x, !w) -> tensor<2x8x4x4xf32>
  graph.write output "y" = %y : tensor<2x8x4x4xf32>
}

// CHECK-LABEL: @patches
// CHECK-NOT: graph.conv
// CHECK:     graph.contract
graph.entry @patches {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %y = graph.conv output %x, %w strides [3, 3] dilations [1, 1] pads [0, 0] groups 1
      : (!x, !w) -> tensor<2x8x2x2xf32>
  graph.write output "z" = %y : tensor<2x8x2x2xf32>
}
