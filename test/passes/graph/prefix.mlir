// RUN: gradc-opt %s --split-input-file --graph-find-prefix --graph-outline-prefix --graph-simplify \
// RUN:   | FileCheck %s

// CHECK: graph.declare features "train" {{.*}}: tensor<4x8xf32>
// CHECK-LABEL: @train {
// CHECK-NOT: "frozen"
// CHECK: graph.read features "train"
// CHECK-NOT: "frozen"
// CHECK-LABEL: @train_features
// CHECK: graph.read parameter "frozen"
// CHECK-NEXT: %[[FEATURES:.+]] = graph.contract
// CHECK-NEXT: graph.write features "train" = %[[FEATURES]]
graph.declare input "x" {sample_axis = 0 : i64} : tensor<4x512xf32>
graph.declare parameter "frozen" : tensor<512x8xf32>
graph.declare parameter "head" {differentiable} : tensor<8x2xf32>
graph.entry @train {
  %x = graph.read input "x" : tensor<4x512xf32>
  %frozen = graph.read parameter "frozen" : tensor<512x8xf32>
  %head = graph.read parameter "head" : tensor<8x2xf32>
  %0 = graph.contract %x [0, 2], %frozen [2, 1] : (tensor<4x512xf32>, tensor<512x8xf32>) -> tensor<4x8xf32>
  %1 = graph.unary tanh %0 : tensor<4x8xf32>
  %y = graph.contract %1 [0, 2], %head [2, 1] : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
  graph.write output "y" = %y : tensor<4x2xf32>
}

// -----

// Each sample's features would depend on those before it.
// CHECK: why_not_cached = "{{.*}}samples
// CHECK-NOT: features
graph.declare input "x" {sample_axis = 0 : i64} : tensor<4x512xf32>
graph.declare parameter "frozen" : tensor<512x8xf32>
graph.declare parameter "head" {differentiable} : tensor<8x2xf32>
graph.entry @train {
  %x = graph.read input "x" : tensor<4x512xf32>
  %frozen = graph.read parameter "frozen" : tensor<512x8xf32>
  %head = graph.read parameter "head" : tensor<8x2xf32>
  %0 = graph.scan sum %x axis 0 : tensor<4x512xf32>
  %1 = graph.contract %0 [0, 2], %frozen [2, 1] : (tensor<4x512xf32>, tensor<512x8xf32>) -> tensor<4x8xf32>
  %y = graph.contract %1 [0, 2], %head [2, 1] : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
  graph.write output "y" = %y : tensor<4x2xf32>
}
