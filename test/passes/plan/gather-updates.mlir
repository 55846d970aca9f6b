// RUN: gradc-opt %s --target=cuda --plan-form-products --plan-fuse --plan-gather-updates | FileCheck %s
// RUN: gradc-opt %s --target=cuda --plan-form-products --plan-fuse --plan-gather-updates=held-bytes=0 \
// RUN:   | FileCheck %s --check-prefix=TIGHT

!m = tensor<32x32xf32>

// CHECK-COUNT-2: plan.launch @product
// CHECK-NEXT:    plan.launch @elementwise
// CHECK-NEXT:    plan.launch @elementwise

// TIGHT:      plan.launch @product
// TIGHT-NEXT: plan.launch @elementwise
// TIGHT-NEXT: plan.launch @product
// TIGHT-NEXT: plan.launch @elementwise
graph.entry @step {
  %x = graph.read input "x" : !m
  %y = graph.read input "y" : !m
  %du = graph.contract %x [2, 0], %y [2, 1] : (!m, !m) -> !m
  %dv = graph.contract %y [2, 0], %y [2, 1] : (!m, !m) -> !m
  %u = graph.read parameter "u" : !m
  %v = graph.read parameter "v" : !m
  %new_u = graph.binary sub %u, %du : !m
  %new_v = graph.binary sub %v, %dv : !m
  graph.write parameter "u" = %new_u : !m
  graph.write parameter "v" = %new_v : !m
}
