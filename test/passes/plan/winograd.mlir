// RUN: gradc-opt %s --plan-winograd | FileCheck %s

!x = tensor<4x128x16x16xf32>
!w = tensor<128x128x3x3xf32>

// The filter and 4 by 4 tiles of the input go to 36 points, are multiplied there, and come back.
// CHECK-LABEL: @wide
// CHECK:     graph.contract {{.+}} -> tensor<36x128x128xf32>
// CHECK-COUNT-2: graph.contract {{.+}} -> tensor<4x4x4x36x128xf32>
// CHECK:     graph.contract {{.+}} -> tensor<4x4x4x4x4x128xf32>
// CHECK-NOT: graph.conv
graph.entry @wide {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %y = graph.conv output %x, %w strides [1, 1] dilations [1, 1] pads [1, 1] groups 1 : (!x, !w) -> !x
  graph.write output "y" = %y : !x
}

// CHECK-LABEL: @dilated
// CHECK: graph.conv
graph.entry @dilated {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %y = graph.conv output %x, %w strides [1, 1] dilations [2, 2] pads [2, 2] groups 1 : (!x, !w) -> !x
  graph.write output "y" = %y : !x
}

!few = tensor<1x128x4x4xf32>

// One tile does not repay transforming the filter.
// CHECK-LABEL: @few_positions
// CHECK: graph.conv
graph.entry @few_positions {
  %x = graph.read input "x" : !few
  %w = graph.read parameter "w" : !w
  %y = graph.conv output %x, %w strides [1, 1] dilations [1, 1] pads [1, 1] groups 1 : (!few, !w) -> !few
  graph.write output "y" = %y : !few
}
