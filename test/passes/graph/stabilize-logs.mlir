// RUN: gradc-opt %s --graph-stabilize-logs --graph-simplify | FileCheck %s

!x = tensor<2x3xf32>
!t = tensor<3x2xf32>

// CHECK-LABEL: graph.entry @through_a_view
// CHECK: %[[LOGS:.*]] = graph.softmax %{{.*}} axis 1 {log}
// CHECK: %[[Y:.*]] = graph.transpose %[[LOGS]]
// CHECK: graph.write output "y" = %[[Y]]
graph.entry @through_a_view {
  %x = graph.read input "x" : !x
  %p = graph.softmax %x axis 1 : !x
  %t = graph.transpose %p [1, 0] : (!x) -> !t
  %y = graph.unary log %t : !t
  graph.write output "y" = %y : !t
}

// CHECK-LABEL: graph.entry @complement
// CHECK: %[[X:.*]] = graph.read
// CHECK-NEXT: graph.activation softplus %[[X]]
// CHECK-NEXT: graph.unary neg
// CHECK-NEXT: graph.write
graph.entry @complement {
  %x = graph.read input "x" : !x
  %p = graph.activation sigmoid %x : !x
  %n = graph.unary neg %p : !x
  %y = graph.unary log1p %n : !x
  graph.write output "y" = %y : !x
}

// The model's own guards mean what they say.
// CHECK-LABEL: graph.entry @guarded
// CHECK: graph.activation sigmoid
// CHECK-COUNT-2: graph.unary log %
// CHECK-NOT: softplus
graph.entry @guarded {
  %x = graph.read input "x" : !x
  %epsilon = graph.constant dense<1.0e-7> : !x
  %p = graph.activation sigmoid %x : !x
  %sum = graph.binary add %p, %epsilon : !x
  %clipped = graph.binary max %p, %epsilon : !x
  %y = graph.unary log %sum : !x
  %z = graph.unary log %clipped : !x
  graph.write output "y" = %y : !x
  graph.write output "z" = %z : !x
}
