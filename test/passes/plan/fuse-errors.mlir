// RUN: gradc-opt %s --split-input-file --plan-fuse --verify-diagnostics

// expected-error @below {{'graph.softmax' has no kernel; run graph-decompose}}
graph.entry @composite {
  %x = graph.read input "x" : tensor<4xf32>
  %y = graph.softmax %x axis 0 : tensor<4xf32>
  graph.write output "y" = %y : tensor<4xf32>
}

// -----

!m = tensor<8x8xf32>

// This target takes no products whole.
// expected-error @below {{'plan.multiply' has no kernel}}
graph.entry @not_taken {
  %x = graph.read input "x" : !m
  %y = plan.multiply %x [0, 2], %x [2, 1] : (!m, !m) -> !m
  graph.write output "y" = %y : !m
}
