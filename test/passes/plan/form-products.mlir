// RUN: gradc-opt %s --target=cuda --plan-form-products | FileCheck %s
// RUN: gradc-opt %s --target=cuda --plan-form-products --plan-fuse | FileCheck %s --check-prefix=PLAN

!x = tensor<512x64xf32>
!w = tensor<64x515xf32>
!y = tensor<512x515xf32>

// CHECK-LABEL: @whole_layer
// CHECK:      graph.pad {{.+}} -> tensor<64x520xbf16>
// CHECK:      plan.multiply {{.+}} plus {{.+}} : (tensor<512x64xbf16>, tensor<64x520xbf16>, tensor<520xbf16>) -> tensor<512x520xbf16>
// CHECK-NEXT: graph.slice
// CHECK-NEXT: graph.write
graph.entry @whole_layer {
  %narrow_x = graph.read input "narrow_x" : tensor<512x64xbf16>
  %narrow_w = graph.read input "narrow_w" : tensor<64x515xbf16>
  %x = graph.convert %narrow_x : (tensor<512x64xbf16>) -> !x
  %w = graph.convert %narrow_w : (tensor<64x515xbf16>) -> !w
  %product = graph.contract %x [0, 2], %w [2, 1] : (!x, !w) -> !y
  %b = graph.read input "b" : tensor<515xf32>
  %bias = graph.broadcast %b [1] : (tensor<515xf32>) -> !y
  %sum = graph.binary add %product, %bias : !y
  %y = graph.convert %sum : (!y) -> tensor<512x515xbf16>
  graph.write output "narrow_y" = %y : tensor<512x515xbf16>
}

// CHECK-LABEL: @bias_before_a_kernel
// CHECK-NOT: plus
// CHECK:     graph.binary add
graph.entry @bias_before_a_kernel {
  %x = graph.read input "x" : !x
  %w = graph.read input "w" : !w
  %product = graph.contract %x [0, 2], %w [2, 1] : (!x, !w) -> !y
  %b = graph.read input "b" : tensor<515xf32>
  %bias = graph.broadcast %b [1] : (tensor<515xf32>) -> !y
  %sum = graph.binary add %product, %bias : !y
  %y = graph.unary tanh %sum : !y
  graph.write output "y" = %y : !y
}

// PLAN:       plan.product{{.+}} {accumulates}
// PLAN-LABEL: plan.entry @accumulated
// PLAN-NOT:   plan.alloc
// PLAN:       plan.launch @product
// PLAN-NOT:   plan.launch
graph.entry @accumulated {
  %x = graph.read input "x" : !x
  %dy = graph.read input "dy" : !y
  %product = graph.contract %x [2, 0], %dy [2, 1] : (!x, !y) -> !w
  %flag = graph.read setting "accumulate" : tensor<i1>
  %flags = graph.broadcast %flag [] : (tensor<i1>) -> tensor<64x515xi1>
  %stored = graph.read gradient "w" : !w
  %zero = graph.constant dense<0.0> : !w
  %kept = graph.select %flags, %stored, %zero : (tensor<64x515xi1>, !w, !w) -> !w
  %sum = graph.binary add %kept, %product : !w
  graph.write gradient "w" = %sum : !w
}
