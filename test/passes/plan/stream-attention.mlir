// DEFINE: %{ampere} = --target=cuda --cuda-arch=sm_80
// RUN: gradc-opt %s %{ampere} --plan-stream-attention=narrow --graph-simplify | FileCheck %s
// RUN: gradc-opt %s %{ampere} --plan-stream-attention --graph-decomposition-pipeline --plan-fuse \
// RUN:   | FileCheck %s --check-prefix=PLAN

!q = tensor<2x4x960x24xf32>
!k = tensor<2x2x960x24xf32>
!scores = tensor<2x4x960x960xf32>
!flags = tensor<2x4x960x960xi1>
!places = tensor<2x4x960x960xi64>

// The mask is the same for all samples and heads, and the gradient reuses the forward op.
// CHECK-LABEL: @causal
// CHECK:      plan.mask_blocks {{.+}} -> tensor<1x1x15x15xi8>
// CHECK:      plan.attend {{.+}} -> (tensor<2x4x960x32xbf16>, tensor<2x4x960x2xf32>)
// CHECK-NOT:  plan.attend {{%}}
// CHECK:      plan.attend_grad

// PLAN:     plan.attention_part blocks
// PLAN:     plan.attention_part forward
// PLAN:     plan.attention_part queries
// PLAN:     plan.attention_part keys
// PLAN:     plan.entry @causal
// PLAN-NOT: plan.alloc {{([0-9]{7})}}
// PLAN:     plan.partition
graph.entry @causal {
  %q = graph.read input "q" : !q
  %k = graph.read input "k" : !k
  %rows = graph.iota 2 : !places
  %columns = graph.iota 3 : !places
  %allowed = graph.compare ge %rows, %columns : (!places, !places) -> !flags
  %zero = graph.constant dense<0.0> : !scores
  %one = graph.constant dense<1.0> : !scores
  %fill = graph.constant dense<-1.0e30> : !scores
  %y = graph.attention %q, %k, %k, %zero, %allowed, %fill, %one {scale = 0.5 : f64}
      : (!q, !k, !k, !scores, !flags, !scores, !scores) -> !q
  %d:4 = graph.attention_grad %q, %k, %k, %zero, %allowed, %fill, %one, %q {scale = 0.5 : f64}
      : (!q, !k, !k, !scores, !flags, !scores, !scores, !q) -> (!q, !k, !k, !scores)
  graph.write output "y" = %y : !q
  graph.write output "dk" = %d#1 : !k
}

!wide = tensor<1x1x4x300xf32>
!few = tensor<1x1x4x4xf32>

// CHECK-LABEL: @too_wide
// CHECK: graph.attention
graph.entry @too_wide {
  %q = graph.read input "wide" : !wide
  %allowed = graph.constant dense<true> : tensor<1x1x4x4xi1>
  %one = graph.constant dense<1.0> : !few
  %y = graph.attention %q, %q, %q, %one, %allowed, %one, %one {scale = 0.5 : f64}
      : (!wide, !wide, !wide, !few, tensor<1x1x4x4xi1>, !few, !few) -> !wide
  graph.write output "z" = %y : !wide
}
