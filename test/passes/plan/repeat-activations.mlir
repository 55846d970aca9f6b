// RUN: gradc-opt %s --plan-repeat-activations | FileCheck %s
// RUN: gradc-opt %s --plan-repeat-activations --cse | FileCheck %s
// RUN: gradc-opt %s --plan-repeat-activations --graph-simplify | FileCheck %s

!x = tensor<1024x1024xf32>

// Eight products lie between the two halves of each entry.
// CHECK-LABEL: @source_is_kept
// CHECK:         %[[X:.+]] = graph.read input "x"
// CHECK:         graph.unary tanh %[[X]] :
// CHECK-COUNT-8: graph.contract
// CHECK-NEXT:    %[[AGAIN:.+]] = graph.unary tanh %[[X]] {plan.apart = {{.+}}, plan.repeat}
// CHECK-NEXT:    graph.contract %[[AGAIN]]
// CHECK-NEXT:    %[[INLINE:.+]] = graph.unary tanh %[[X]] {plan.apart = {{.+}}, plan.repeat}
// CHECK-NEXT:    graph.binary mul %{{.+}}, %[[INLINE]]
graph.entry @source_is_kept {
  %x = graph.read input "x" : !x
  %y = graph.unary tanh %x : !x
  %0 = graph.contract %y [0, 2], %y [2, 1] : (!x, !x) -> !x
  %1 = graph.contract %0 [0, 2], %0 [2, 1] : (!x, !x) -> !x
  %2 = graph.contract %1 [0, 2], %1 [2, 1] : (!x, !x) -> !x
  %3 = graph.contract %2 [0, 2], %2 [2, 1] : (!x, !x) -> !x
  %4 = graph.contract %3 [0, 2], %3 [2, 1] : (!x, !x) -> !x
  %5 = graph.contract %4 [0, 2], %4 [2, 1] : (!x, !x) -> !x
  %6 = graph.contract %5 [0, 2], %5 [2, 1] : (!x, !x) -> !x
  %7 = graph.contract %6 [0, 2], %6 [2, 1] : (!x, !x) -> !x
  %dw = graph.contract %y [2, 0], %7 [2, 1] : (!x, !x) -> !x
  %masked = graph.binary mul %dw, %y : !x
  %dx = graph.binary mul %masked, %x : !x
  graph.write output "dx" = %dx : !x
}

// A repeat would only keep the input in place of the output.
// CHECK-LABEL: @source_is_not_kept
// CHECK-NOT:     plan.repeat
graph.entry @source_is_not_kept {
  %x = graph.read input "x" : !x
  %y = graph.unary tanh %x : !x
  %0 = graph.contract %y [0, 2], %y [2, 1] : (!x, !x) -> !x
  %1 = graph.contract %0 [0, 2], %0 [2, 1] : (!x, !x) -> !x
  %2 = graph.contract %1 [0, 2], %1 [2, 1] : (!x, !x) -> !x
  %3 = graph.contract %2 [0, 2], %2 [2, 1] : (!x, !x) -> !x
  %4 = graph.contract %3 [0, 2], %3 [2, 1] : (!x, !x) -> !x
  %5 = graph.contract %4 [0, 2], %4 [2, 1] : (!x, !x) -> !x
  %6 = graph.contract %5 [0, 2], %5 [2, 1] : (!x, !x) -> !x
  %7 = graph.contract %6 [0, 2], %6 [2, 1] : (!x, !x) -> !x
  %dw = graph.contract %y [2, 0], %7 [2, 1] : (!x, !x) -> !x
  graph.write output "dw" = %dw : !x
}

// CHECK-LABEL: @short_wait
// CHECK-NOT:     plan.repeat
graph.entry @short_wait {
  %x = graph.read input "x" : !x
  %y = graph.unary tanh %x : !x
  %0 = graph.contract %y [0, 2], %y [2, 1] : (!x, !x) -> !x
  %dw = graph.contract %y [2, 0], %0 [2, 1] : (!x, !x) -> !x
  %dx = graph.binary mul %dw, %x : !x
  graph.write output "dx" = %dx : !x
}

!thin = tensor<256x256xf32>

// These products take so little time that a repeat would show.
// CHECK-LABEL: @little_arithmetic
// CHECK-NOT:     plan.repeat
graph.entry @little_arithmetic {
  %x = graph.read input "x" : !thin
  %y = graph.unary tanh %x : !thin
  %0 = graph.contract %y [0, 2], %y [2, 1] : (!thin, !thin) -> !thin
  %1 = graph.contract %0 [0, 2], %0 [2, 1] : (!thin, !thin) -> !thin
  %2 = graph.contract %1 [0, 2], %1 [2, 1] : (!thin, !thin) -> !thin
  %3 = graph.contract %2 [0, 2], %2 [2, 1] : (!thin, !thin) -> !thin
  %4 = graph.contract %3 [0, 2], %3 [2, 1] : (!thin, !thin) -> !thin
  %5 = graph.contract %4 [0, 2], %4 [2, 1] : (!thin, !thin) -> !thin
  %6 = graph.contract %5 [0, 2], %5 [2, 1] : (!thin, !thin) -> !thin
  %7 = graph.contract %6 [0, 2], %6 [2, 1] : (!thin, !thin) -> !thin
  %dw = graph.contract %y [2, 0], %7 [2, 1] : (!thin, !thin) -> !thin
  %dx = graph.binary mul %dw, %x : !thin
  graph.write output "dx" = %dx : !thin
}
