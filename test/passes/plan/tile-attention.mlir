// RUN: gradc-opt %s --plan-tile-attention | FileCheck %s
// RUN: gradc-opt %s --plan-tile-attention --graph-decomposition-pipeline --plan-fuse --plan-memory \
// RUN:   | FileCheck %s --check-prefix=PLAN

!q = tensor<2x4x960x8xf32>
!k = tensor<2x2x960x8xf32>
!scores = tensor<2x4x960x960xf32>
!flags = tensor<2x4x960x960xi1>
!places = tensor<2x4x960x960xi64>

// Each tile looks up how many blocks of keys the mask lets it see.
// CHECK-LABEL: @causal_with_grouped_heads
// CHECK:      graph.tiles [sample[0, 1], head[0, 3], part[0, 9]] below [2, 4, 10] {parallel
// CHECK:        graph.bind [?seen[1, 30]]
// CHECK:        graph.attention {{.+}}tensor<1x1x96x?xf32{{.+}} -> tensor<1x1x96x8xf32>
// CHECK:      graph.tiles [sample[0, 1], head[0, 1]] below [2, 2] {parallel
// CHECK:        graph.tiles [member[0, 1], part[0, 9]] below [2, 10] {starts = {{.+}} summed = array<i1: false, true, true, false>}
// CHECK:          graph.bind [?seen[1, 30]]
// CHECK:          graph.attention_grad

// Neither the scores nor the mask are ever whole, and the results go straight to the caller.
// PLAN: plan.entry @causal_with_grouped_heads attributes {saved_bytes = 0 : i64, scratch_bytes = {{([0-9]{1,6})}} : i64, worker_bytes = {{(1?[0-9]{6})}} : i64}
graph.entry @causal_with_grouped_heads {
  %q = graph.read input "q" : !q
  %k = graph.read input "k" : !k
  %v = graph.read input "v" : !k
  %dy = graph.read input "dy" : !q
  %rows = graph.iota 2 : !places
  %columns = graph.iota 3 : !places
  %allowed = graph.compare ge %rows, %columns : (!places, !places) -> !flags
  %zero = graph.constant dense<0.0> : !scores
  %one = graph.constant dense<1.0> : !scores
  %fill = graph.constant dense<-1.0e30> : !scores
  %y = graph.attention %q, %k, %v, %zero, %allowed, %fill, %one {scale = 0.5 : f64}
      : (!q, !k, !k, !scores, !flags, !scores, !scores) -> !q
  %d:4 = graph.attention_grad %q, %k, %v, %zero, %allowed, %fill, %one, %dy {scale = 0.5 : f64}
      : (!q, !k, !k, !scores, !flags, !scores, !scores, !q) -> (!q, !k, !k, !scores)
  graph.write output "y" = %y : !q
  graph.write output "dq" = %d#0 : !q
  graph.write output "dk" = %d#1 : !k
  graph.write output "dv" = %d#2 : !k
}

// Looking through a mask for each head would cost about what it saves.
// CHECK-LABEL: @mask_for_each_head
// CHECK-NOT:  graph.bind
graph.entry @mask_for_each_head {
  %q = graph.read input "q" : !q
  %k = graph.read input "k" : !k
  %bias = graph.read input "bias" : !scores
  %all = graph.constant dense<true> : !flags
  %one = graph.constant dense<1.0> : !scores
  %y = graph.attention %q, %k, %k, %bias, %all, %one, %one {scale = 0.5 : f64}
      : (!q, !k, !k, !scores, !flags, !scores, !scores) -> !q
  graph.write output "y" = %y : !q
}

// CHECK-LABEL: @one_tile
// CHECK-NOT: graph.tiles
!small = tensor<1x1x8x8xf32>
graph.entry @one_tile {
  %x = graph.read input "x" : !small
  %all = graph.constant dense<true> : tensor<1x1x8x8xi1>
  %y = graph.attention %x, %x, %x, %x, %all, %x, %x {scale = 0.5 : f64}
      : (!small, !small, !small, !small, tensor<1x1x8x8xi1>, !small, !small) -> !small
  graph.write output "y" = %y : !small
}
