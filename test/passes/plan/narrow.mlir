// RUN: gradc-opt %s --graph-narrow-activations | FileCheck %s --check-prefix=RESULTS
// RUN: gradc-opt %s --plan-narrow-products | FileCheck %s
// RUN: gradc-opt %s --plan-narrow-products --plan-fuse | FileCheck %s --check-prefix=PLAN
// RUN: gradc-opt %s --plan-narrow-products --cse | FileCheck %s
// RUN: gradc-opt %s --target=cuda --plan-narrow-products --plan-form-products \
// RUN:   | FileCheck %s --check-prefix=DEVICE
// RUN: gradc-opt %s --target=cuda --plan-narrow-products --cse | FileCheck %s --check-prefix=CUT

!x = tensor<8x32xf32>
!w = tensor<32x32xf32>

graph.declare parameter "w" : !w

// Only the first product feeds another.
// RESULTS:      %[[H:.+]] = graph.contract
// RESULTS-NEXT: %[[NARROW:.+]] = graph.convert %[[H]] {{.+}} -> tensor<8x32xbf16>
// RESULTS-NEXT: graph.convert %[[NARROW]]
// RESULTS-NOT:  graph.convert
// RESULTS-LABEL: graph.entry @paused

// An activation is rounded once, where it is made, and a weight for each product.
// CHECK:      graph.read input "x"
// CHECK-NEXT: graph.convert {{.+}} -> tensor<8x32xbf16>
// CHECK:      graph.convert {{.+}} -> tensor<32x32xbf16>
// CHECK:      graph.contract {{.+}} -> tensor<8x32xf32>
// CHECK-NEXT: graph.convert {{.+}} -> tensor<8x32xbf16>
// CHECK:      graph.convert {{.+}} -> tensor<32x32xbf16>
// CHECK-LABEL: graph.entry @paused

// The CPU stores two narrow activations, and no copy of the weight.
// PLAN-LABEL:   plan.entry @layers
// PLAN-COUNT-2: plan.alloc 512
// PLAN-NOT:     plan.alloc

// A device rounds a weight once, and only the first product rounds its result.
// DEVICE:     %[[W:.+]] = graph.convert {{.+}} -> tensor<32x32xbf16>
// DEVICE:     %[[H:.+]] = plan.multiply {{.+}}, %[[W]] {{.+}} -> tensor<8x32xbf16>
// DEVICE-NEXT: plan.multiply %[[H]] {{.+}}, %[[W]] {{.+}} -> tensor<8x32xf32>
graph.entry @layers {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %h = graph.contract %x [0, 2], %w [2, 1] : (!x, !w) -> !x
  %y = graph.contract %h [0, 2], %w [2, 1] : (!x, !w) -> !x
  graph.write output "y" = %y : !x
}

// Each partition rounds the weight anew, so that a run's state does not hold the copy.
// CUT-LABEL: graph.entry @paused
// CUT:         graph.convert {{.+}} -> tensor<32x32xbf16>
// CUT:         graph.cut
// CUT:         graph.convert {{.+}} -> tensor<32x32xbf16>
// PLAN-LABEL: plan.entry @paused
graph.entry @paused {
  %x = graph.read input "x" : !x
  %w = graph.read parameter "w" : !w
  %h = graph.contract %x [0, 2], %w [2, 1] : (!x, !w) -> !x
  graph.cut
  %y = graph.contract %h [0, 2], %w [1, 2] : (!x, !w) -> !x
  graph.write output "y" = %y : !x
}
