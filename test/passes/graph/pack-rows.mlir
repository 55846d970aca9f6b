// RUN: gradc-opt %s --graph-pack-rows --graph-simplify | FileCheck %s

!x = tensor<4x10x8xf32>
!w = tensor<8x8xf32>
!mask = tensor<4x10xf32>
graph.declare input "x" : !x
graph.declare input "mask" : !mask
graph.declare parameter "w" {differentiable} : !w

// CHECK-LABEL: @masked_sum
// CHECK: graph.bind [?rows[0, 40]]
// CHECK: graph.contract {{.+}} -> tensor<?x1x1x8xf32, #rows>
// CHECK: graph.move_rows {{.+}} -> tensor<40x1x1x8xf32>
// CHECK: graph.reduce sum
graph.entry @masked_sum {
  %x = graph.read input "x" : !x
  %mask = graph.read input "mask" : !mask
  %w = graph.read parameter "w" : !w
  %0 = graph.contract %x [0, 1, 3], %w [3, 2] : (!x, !w) -> !x
  %1 = graph.broadcast %mask [0, 1] : (!mask) -> !x
  %2 = graph.binary mul %0, %1 : !x
  %y = graph.reduce sum %2 [1] : (!x) -> tensor<4x8xf32>
  graph.write output "y" = %y : tensor<4x8xf32>
}

// CHECK-LABEL: @first_position
// CHECK: graph.bind [?rows[0, 4]]
// CHECK: graph.contract {{.+}} -> tensor<?x1x1x8xf32
graph.entry @first_position {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %0 = graph.contract %x [0, 1, 3], %w [3, 2] : (!x, !w) -> !x
  %1 = graph.slice %0 at [0, 0, 0] step [1, 1, 1] : (!x) -> tensor<4x1x8xf32>
  %y = graph.contract %1 [0, 1, 3], %w [3, 2] : (tensor<4x1x8xf32>, !w) -> tensor<4x1x8xf32>
  graph.write output "y" = %y : tensor<4x1x8xf32>
}

// CHECK-LABEL: @plain_sum
// CHECK-NOT: graph.bind
graph.entry @plain_sum {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %0 = graph.contract %x [0, 1, 3], %w [3, 2] : (!x, !w) -> !x
  %y = graph.reduce sum %0 [1] : (!x) -> tensor<4x8xf32>
  graph.write output "y" = %y : tensor<4x8xf32>
}

graph.entry @also_an_output {
  %x = graph.read input "x" : !x
  %mask = graph.read input "mask" : !mask
  %w = graph.read parameter "w" : !w
  %0 = graph.contract %x [0, 1, 3], %w [3, 2] : (!x, !w) -> !x
  %1 = graph.broadcast %mask [0, 1] : (!mask) -> !x
  %y = graph.binary mul %0, %1 : !x
  graph.write output "all" = %0 : !x
  graph.write output "y" = %y : !x
}

// A mask that trains has a gradient where it is zero.
graph.declare parameter "gate" {differentiable} : !mask
graph.entry @trainable_mask {
  %x = graph.read input "x" : !x
  %gate = graph.read parameter "gate" : !mask
  %w = graph.read parameter "w" : !w
  %0 = graph.contract %x [0, 1, 3], %w [3, 2] : (!x, !w) -> !x
  %1 = graph.broadcast %gate [0, 1] : (!mask) -> !x
  %y = graph.binary mul %0, %1 : !x
  graph.write output "y" = %y : !x
}
