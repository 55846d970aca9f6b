// RUN: gradc-opt %s --split-input-file --plan-tile-output-loss=keep-logits=false --graph-simplify \
// RUN:   | FileCheck %s
// RUN: gradc-opt %s --split-input-file --plan-tile-output-loss --graph-simplify \
// RUN:   | FileCheck %s --check-prefix=KEPT
// RUN: gradc-opt %s --split-input-file --plan-tile-output-loss --graph-decomposition-pipeline --plan-fuse \
// RUN:   | FileCheck %s --check-prefix=PLAN

!x = tensor<256x80xf32>
!w = tensor<16384x80xf32>
!b = tensor<16384xf32>
!labels = tensor<256xi64>
!rows = tensor<256xf32>

// A loop updates the weight where it lies. It computes the logits of a quarter of the rows again,
// and has kept the slopes of the others.
// CHECK-LABEL: @updated_by_classes
// CHECK:      graph.cross_entropy {{.+}}tensor<64x16384xf32>
// CHECK:      graph.tiles [part[0, 1]] below [2] {starts
// CHECK:        graph.cross_entropy {{.+}}tensor<96x16384xf32>
// CHECK:      %[[NEW:.+]] = graph.tiles [part[0, 15]] below [16] {parallel
// CHECK:        graph.contract {{.+}} -> tensor<64x1024xf32>
// CHECK-COUNT-2: graph.contract {{.+}} -> tensor<1024x80xf32>
// CHECK:        graph.binary sub {{.+}} : tensor<1024x80xf32>
// CHECK-NEXT:   graph.yield
// CHECK:      graph.write parameter "w" = %[[NEW]]
// With room for the logits, there are just three products.
// KEPT-LABEL: @updated_by_classes
// KEPT-NOT:   graph.tiles
// KEPT:       graph.contract {{.+}} -> tensor<256x16384xf32>
// KEPT-NOT:   graph.contract
// KEPT:       graph.tiles {{.+}} summed = array<i1: true>}
// KEPT:         graph.contract {{.+}} -> tensor<256x80xf32>
// KEPT-NOT:   graph.contract
// KEPT:       graph.tiles {{.+}} {parallel
// KEPT:         graph.contract {{.+}} -> tensor<1024x80xf32>
// KEPT-NOT:   graph.contract
// KEPT-LABEL: @old_weight_is_needed
// PLAN-LABEL: plan.entry @updated_by_classes
// PLAN-NOT:   plan.alloc 5242880
graph.entry @updated_by_classes {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %b = graph.read parameter "b" : !b
  %labels = graph.read input "labels" : !labels
  %dy = graph.read input "dy" : !rows
  %y = graph.linear_cross_entropy %x, %w, %b, %labels : (!x, !w, !b, !labels) -> !rows
  graph.write output "y" = %y : !rows
  %d:3 = graph.linear_cross_entropy_grad %x, %w, %b, %labels, %dy : (!x, !w, !b, !labels, !rows) -> (!x, !w, !b)
  %new = graph.binary sub %w, %d#1 : !w
  graph.write parameter "w" = %new : !w
  graph.write output "dx" = %d#0 : !x
}

// Another write still needs the old weight, so the new one takes a detour.
// PLAN-LABEL: plan.entry @old_weight_is_needed
// PLAN:       plan.alloc 5242880
graph.entry @old_weight_is_needed {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %b = graph.read parameter "b" : !b
  %labels = graph.read input "labels" : !labels
  %dy = graph.read input "dy" : !rows
  %d:3 = graph.linear_cross_entropy_grad %x, %w, %b, %labels, %dy : (!x, !w, !b, !labels, !rows) -> (!x, !w, !b)
  %new = graph.binary sub %w, %d#1 : !w
  graph.write parameter "w" = %new : !w
  graph.write output "old" = %w : !w
}

// One loop goes through the classes, with both products.
// CHECK-LABEL: @frozen_weight
// CHECK-NOT: graph.contract
// CHECK:     graph.loop [16]
// CHECK:       graph.contract {{.+}} -> tensor<256x1024xf32>
// CHECK:       graph.contract {{.+}} -> tensor<256x80xf32>
// CHECK-NOT:   graph.contract
// CHECK:       graph.yield
// CHECK-NOT: graph.{{contract|tiles}}
graph.entry @frozen_weight {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %b = graph.read parameter "b" : !b
  %labels = graph.read input "labels" : !labels
  %dy = graph.read input "dy" : !rows
  %d:3 = graph.linear_cross_entropy_grad %x, %w, %b, %labels, %dy : (!x, !w, !b, !labels, !rows) -> (!x, !w, !b)
  graph.write output "dx" = %d#0 : !x
}

// -----

!x = tensor<256x80xf32>
!w = tensor<16384x80xf32>
!b = tensor<16384xf32>
!labels = tensor<256xi64>
!rows = tensor<256xf32>

// That loop binds its index, for which a device would have to be waited for.
// CHECK-LABEL: @frozen_weight_on_a_device
// CHECK:     graph.tiles {{.+}} summed = array<i1: false>}
// CHECK-NOT: graph.tiles
module attributes {graph.target = {host_reads_memory = false}} {
  graph.entry @frozen_weight_on_a_device {
    %x = graph.read input "x" : !x
    %w = graph.read parameter "w" : !w
    %b = graph.read parameter "b" : !b
    %labels = graph.read input "labels" : !labels
    %dy = graph.read input "dy" : !rows
    %d:3 = graph.linear_cross_entropy_grad %x, %w, %b, %labels, %dy : (!x, !w, !b, !labels, !rows) -> (!x, !w, !b)
    graph.write output "dx" = %d#0 : !x
  }
}

// -----

!x = tensor<256x8xf32>
!w = tensor<16384x8xf32>
!b = tensor<16384xf32>
!labels = tensor<256xi64>
!rows = tensor<256xf32>

// CHECK-LABEL: @small_weight_is_summed
// CHECK:     graph.tiles {{.+}} summed = array<i1: true>}
// CHECK-NOT: graph.tiles
graph.entry @small_weight_is_summed {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %b = graph.read parameter "b" : !b
  %labels = graph.read input "labels" : !labels
  %dy = graph.read input "dy" : !rows
  %d:3 = graph.linear_cross_entropy_grad %x, %w, %b, %labels, %dy : (!x, !w, !b, !labels, !rows) -> (!x, !w, !b)
  graph.write output "dw" = %d#1 : !w
}
