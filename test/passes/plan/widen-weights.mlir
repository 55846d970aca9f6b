// RUN: gradc-opt %s --plan-widen-weights | FileCheck %s
// RUN: gradc-opt %s --plan-widen-weights --cse | FileCheck %s
// RUN: gradc-opt %s --plan-widen-weights --graph-simplify | FileCheck %s
// RUN: gradc-opt %s --plan-widen-weights --plan-fuse | FileCheck %s --check-prefix=PLAN

graph.declare parameter "small" : tensor<8x16xi8>
graph.declare parameter "half" : tensor<8x16xf16>
graph.declare parameter "large" : tensor<1024x4096xi8>
graph.declare parameter "scales" : tensor<16xf32>
graph.declare parameter "trained" {differentiable} : tensor<8x16xf16>

// Each product gets a conversion of its own, right before it.
// CHECK-LABEL: graph.entry @twice
// CHECK:         %[[W:.*]] = graph.read parameter "small"
// CHECK-NEXT:    %[[FIRST:.*]] = graph.convert %[[W]]
// CHECK-NEXT:    graph.contract %{{.*}}, %[[FIRST]]
// CHECK-NEXT:    %[[SECOND:.*]] = graph.convert %[[W]]
// CHECK-NEXT:    graph.contract %{{.*}}, %[[SECOND]]
graph.entry @twice {
  %x = graph.read input "x" : tensor<4x8xf32>
  %w = graph.read parameter "small" : tensor<8x16xi8>
  %wide = graph.convert %w : (tensor<8x16xi8>) -> tensor<8x16xf32>
  %y = graph.contract %x [0, 2], %wide [2, 1] : (tensor<4x8xf32>, tensor<8x16xf32>) -> tensor<4x16xf32>
  %z = graph.contract %y [0, 2], %wide [1, 2] : (tensor<4x16xf32>, tensor<8x16xf32>) -> tensor<4x8xf32>
  graph.write output "z" = %z : tensor<4x8xf32>
}

// The pieces are columns of the first result, and terms of the second.
// CHECK-LABEL: graph.entry @pieces
// CHECK-NOT:     graph.convert
// CHECK:         graph.tiles {{.*}} below [4] {{.*}}summed = array<i1: false>
// CHECK:           graph.convert %{{.*}} : (tensor<1024x1024xi8>)
// CHECK:         graph.tiles {{.*}} below [4] {{.*}}summed = array<i1: true>
// CHECK:           graph.convert %{{.*}} : (tensor<1024x1024xi8>)
graph.entry @pieces {
  %x = graph.read input "x" : tensor<4x1024xf32>
  %w = graph.read parameter "large" : tensor<1024x4096xi8>
  %wide = graph.convert %w : (tensor<1024x4096xi8>) -> tensor<1024x4096xf32>
  %y = graph.contract %x [0, 2], %wide [2, 1]
      : (tensor<4x1024xf32>, tensor<1024x4096xf32>) -> tensor<4x4096xf32>
  %z = graph.contract %y [0, 2], %wide [1, 2]
      : (tensor<4x4096xf32>, tensor<1024x4096xf32>) -> tensor<4x1024xf32>
  graph.write output "z" = %z : tensor<4x1024xf32>
}

// With scales it is a quantised matrix, which products read themselves.
// CHECK-LABEL: graph.entry @quantized
// CHECK-NOT:     graph.convert
// CHECK-COUNT-2: plan.dequantize {{.*}}bits = 8, is_signed = true, zero = 0, columns = 16, block_rows = 8, block_columns = 1>
// PLAN-LABEL: plan.entry @quantized
// PLAN:         plan.alloc 256
// PLAN-NOT:     plan.alloc
// PLAN-LABEL: plan.entry @trained
graph.entry @quantized {
  %x = graph.read input "x" : tensor<4x8xf32>
  %w = graph.read parameter "small" : tensor<8x16xi8>
  %scales = graph.read parameter "scales" : tensor<16xf32>
  %codes = graph.convert %w : (tensor<8x16xi8>) -> tensor<8x16xf32>
  %each = graph.broadcast %scales [1] : (tensor<16xf32>) -> tensor<8x16xf32>
  %wide = graph.binary mul %codes, %each : tensor<8x16xf32>
  %y = graph.contract %x [0, 2], %wide [2, 1] : (tensor<4x8xf32>, tensor<8x16xf32>) -> tensor<4x16xf32>
  %z = graph.contract %y [0, 2], %wide [1, 2] : (tensor<4x16xf32>, tensor<8x16xf32>) -> tensor<4x8xf32>
  graph.write output "z" = %z : tensor<4x8xf32>
}

// A weight that trains may be updated between its uses.
// CHECK-LABEL: graph.entry @trained
// CHECK:         graph.convert
// CHECK-NOT:     graph.convert
graph.entry @trained {
  %x = graph.read input "x" : tensor<4x8xf32>
  %w = graph.read parameter "trained" : tensor<8x16xf16>
  %wide = graph.convert %w : (tensor<8x16xf16>) -> tensor<8x16xf32>
  %y = graph.contract %x [0, 2], %wide [2, 1] : (tensor<4x8xf32>, tensor<8x16xf32>) -> tensor<4x16xf32>
  %z = graph.contract %y [0, 2], %wide [1, 2] : (tensor<4x16xf32>, tensor<8x16xf32>) -> tensor<4x8xf32>
  graph.write output "z" = %z : tensor<4x8xf32>
}

// The products read 16-bit floats themselves, so only the first result is stored.
// CHECK-LABEL: graph.entry @half
// PLAN-LABEL: plan.entry @half
// PLAN:         plan.alloc 256
// PLAN-NOT:     plan.alloc
graph.entry @half {
  %x = graph.read input "x" : tensor<4x8xf32>
  %w = graph.read parameter "half" : tensor<8x16xf16>
  %wide = graph.convert %w : (tensor<8x16xf16>) -> tensor<8x16xf32>
  %y = graph.contract %x [0, 2], %wide [2, 1] : (tensor<4x8xf32>, tensor<8x16xf32>) -> tensor<4x16xf32>
  %z = graph.contract %y [0, 2], %wide [1, 2] : (tensor<4x16xf32>, tensor<8x16xf32>) -> tensor<4x8xf32>
  graph.write output "z" = %z : tensor<4x8xf32>
}
