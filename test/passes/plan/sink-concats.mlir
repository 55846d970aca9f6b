// RUN: gradc-opt %s --plan-sink-concats | FileCheck %s

!half = tensor<4x8xf32>
!whole = tensor<4x16xf32>

// CHECK-LABEL: @up_to_the_rounding
// CHECK-COUNT-2: graph.binary mul {{.+}} : tensor<4x8xf32>
// CHECK-COUNT-2: graph.convert {{.+}} -> tensor<4x8xbf16>
// CHECK-NEXT:    graph.concat {{.+}} -> tensor<4x16xbf16>
// CHECK-NEXT:    graph.transpose
// CHECK-NEXT:    graph.convert {{.+}} -> tensor<16x4xf32>
graph.entry @up_to_the_rounding {
  %a = graph.read input "a" : !half
  %b = graph.read input "b" : !half
  %c = graph.read input "c" : !whole
  %joined = graph.concat %a, %b axis 1 : (!half, !half) -> !whole
  %scaled = graph.binary mul %joined, %c : !whole
  %turned = graph.transpose %scaled [1, 0] : (!whole) -> tensor<16x4xf32>
  %narrow = graph.convert %turned : (tensor<16x4xf32>) -> tensor<16x4xbf16>
  %wide = graph.convert %narrow : (tensor<16x4xbf16>) -> tensor<16x4xf32>
  graph.write output "y" = %wide : tensor<16x4xf32>
}

// CHECK-LABEL: @used_twice
// CHECK:      graph.concat
// CHECK-NEXT: graph.unary neg {{.+}} : tensor<4x16xf32>
graph.entry @used_twice {
  %a = graph.read input "a" : !half
  %joined = graph.concat %a, %a axis 1 : (!half, !half) -> !whole
  %negated = graph.unary neg %joined : !whole
  graph.write output "z" = %negated : !whole
  graph.write output "joined" = %joined : !whole
}
