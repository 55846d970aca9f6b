// RUN: gradc-opt %s --split-input-file --plan-fuse --plan-memory | FileCheck %s

// Passes follow single facts, in combinations that no back end has.
!m = tensor<6x6xf32>

// CHECK-LABEL: plan.entry @with_epilogue
// CHECK:         plan.launch @contraction
// CHECK-NOT:     plan.launch
graph.entry @with_epilogue {
  %x = graph.read input "x" : !m
  %h = graph.contract %x [0, 2], %x [2, 1] : (!m, !m) -> !m
  %y = graph.unary tanh %h : !m
  graph.write output "y" = %y : !m
}

// -----

!m = tensor<6x6xf32>

// CHECK-LABEL: plan.entry @without_epilogue attributes {{.+}}scratch_bytes = 256
// CHECK:         plan.launch @contraction
// CHECK-NEXT:    plan.launch @elementwise
module attributes {graph.target = {products_have_epilogues = false, cache_line_bytes = 128}} {
  graph.entry @without_epilogue {
    %x = graph.read input "x" : !m
    %h = graph.contract %x [0, 2], %x [2, 1] : (!m, !m) -> !m
    %y = graph.unary tanh %h : !m
    graph.write output "y" = %y : !m
  }
}
