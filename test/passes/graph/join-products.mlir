// RUN: gradc-opt %s --target=cuda --graph-join-products --graph-simplify | FileCheck %s

!x = tensor<5x32xf32>
!w = tensor<16x32xf32>
!y = tensor<5x16xf32>

graph.declare parameter "q" {differentiable} : !w
graph.declare parameter "k" {differentiable} : !w
graph.declare parameter "frozen" : !w

// A frozen weight would get a gradient with the others.
// CHECK:      %[[BOTH:.+]] = graph.concat {{.+}} axis 0 {{.+}} -> tensor<32x32xf32>
// CHECK-NEXT: graph.contract {{.+}}, %[[BOTH]]
// CHECK-NEXT: graph.slice {{.+}} at [0, 0]
// CHECK-NEXT: graph.slice {{.+}} at [0, 16]
// CHECK:      graph.contract {{.+}} -> tensor<5x16xf32>
graph.entry @layers {
  %x = graph.read input "x" : !x
  %wq = graph.read parameter "q" : !w
  %q = graph.contract %x [0, 2], %wq [1, 2] : (!x, !w) -> !y
  %wk = graph.read parameter "k" : !w
  %k = graph.contract %x [0, 2], %wk [1, 2] : (!x, !w) -> !y
  %wv = graph.read parameter "frozen" : !w
  %v = graph.contract %x [0, 2], %wv [1, 2] : (!x, !w) -> !y
  graph.write output "q" = %q : !y
  graph.write output "k" = %k : !y
  graph.write output "v" = %v : !y
}
