// RUN: gradc-opt %s --plan-widen-weights --plan-look-up-rows --plan-fuse --plan-fetch-weights \
// RUN:   | FileCheck %s

graph.declare parameter "first" {mapped} : tensor<64x32xf32>
graph.declare parameter "second" {mapped} : tensor<32x64xf32>
graph.declare parameter "copied" : tensor<64x64xf32>
graph.declare parameter "table" {mapped} : tensor<16384x64xf32>

// CHECK-LABEL: plan.entry @layers
// CHECK-DAG:     %[[FIRST:.*]] = plan.slot parameter "first"
// CHECK-DAG:     %[[SECOND:.*]] = plan.slot parameter "second"
// CHECK:         plan.foresee %[[FIRST]] for [8192]
// CHECK-NEXT:    plan.foresee %[[SECOND]] for [8192]
// CHECK-NEXT:    plan.fetch %[[FIRST]] for [8192]
// CHECK-NEXT:    plan.launch
// CHECK-NEXT:    plan.release %[[FIRST]] for [8192]
// CHECK-NEXT:    plan.fetch %[[SECOND]] for [8192]
// CHECK-NEXT:    plan.launch
// CHECK-NEXT:    plan.release %[[SECOND]] for [8192]
// CHECK-NEXT:    plan.launch
// CHECK-NEXT:    }
graph.entry @layers {
  %x = graph.read input "x" : tensor<4x64xf32>
  %a = graph.read parameter "first" : tensor<64x32xf32>
  %b = graph.read parameter "second" : tensor<32x64xf32>
  %c = graph.read parameter "copied" : tensor<64x64xf32>
  %0 = graph.contract %x [0, 2], %a [2, 1] : (tensor<4x64xf32>, tensor<64x32xf32>) -> tensor<4x32xf32>
  %1 = graph.contract %0 [0, 2], %b [2, 1] : (tensor<4x32xf32>, tensor<32x64xf32>) -> tensor<4x64xf32>
  %2 = graph.contract %1 [0, 2], %c [2, 1] : (tensor<4x64xf32>, tensor<64x64xf32>) -> tensor<4x64xf32>
  graph.write output "y" = %2 : tensor<4x64xf32>
}

// The tiles run in turn, and each fetches one row.
// CHECK-LABEL: plan.entry @lookup
// CHECK-NOT:     plan.foresee
// CHECK:         plan.tiles [lookup[0, 3]] below [4] {{[{]$}}
// CHECK:           plan.bind
// CHECK:           plan.fetch %[[ROW:.*]] for [256]
// CHECK-NEXT:      plan.launch @{{.*}}(%[[ROW]],
// CHECK-NEXT:      plan.release %[[ROW]] for [256]
graph.entry @lookup {
  %ids = graph.read input "ids" : tensor<4xi64>
  %table = graph.read parameter "table" : tensor<16384x64xf32>
  %all = graph.broadcast %ids [0] : (tensor<4xi64>) -> tensor<4x64xi64>
  %rows = graph.gather %table[%all] [-1, 1]
      : (tensor<16384x64xf32>, tensor<4x64xi64>) -> tensor<4x64xf32>
  graph.write output "rows" = %rows : tensor<4x64xf32>
}
