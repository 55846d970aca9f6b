// RUN: gradc-opt %s --plan-memory --plan-recompute=budget=30720 | FileCheck %s
// RUN: not gradc-opt %s --plan-memory --plan-recompute='budget=100 reserved=7' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SMALLEST

!row = memref<1024xf32, #plan.view<[1024] by [1]>>
!square = memref<1024x1024xf32, #plan.view<[1024, 1024] by [0, 1]>>
#each = affine_map<(i) -> (i)>
#all = affine_map<(i, j) -> (i, j)>
#rows = affine_map<(i, j) -> (i)>

plan.kernel @cheap elementwise parallel [1024] reduced [] {
^bb0(%a: !row, %b: !row, %to: !row):
  linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
      ins(%a, %b : !row, !row) outs(%to : !row) {
  ^bb0(%x: f32, %y: f32, %old: f32):
    %sum = arith.addf %x, %y : f32
    linalg.yield %sum : f32
  }
}

plan.kernel @dear reduction parallel [1024] reduced [1024] {
^bb0(%a: !square, %to: !row):
  linalg.generic {indexing_maps = [#all, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%a : !square) outs(%to : !row) {
  ^bb0(%x: f32, %old: f32):
    %sum = arith.addf %x, %old : f32
    linalg.yield %sum : f32
  }
}

// One of three buffers has to go. The cheap one that read a parameter cannot, since that is updated
// before the buffer is needed.
// CHECK-LABEL: plan.entry @train attributes {saved_bytes = 0 : i64, scratch_bytes = 28672 : i64}
// CHECK:         %[[X:.*]] = plan.slot input "x"
// CHECK:         plan.partition
// CHECK-NOT:     repeat
// CHECK:           plan.launch @cheap(%[[X]], %[[X]], %[[AGAIN:.*]]) {repeat}
// CHECK-NEXT:      plan.launch @cheap(%[[AGAIN]],
// CHECK-NOT:     repeat
// SMALLEST: the smallest budget that fits is 24583 bytes
plan.entry @train {
  %x = plan.slot input "x"
  %w = plan.slot parameter "w"
  %g = plan.slot gradient "w"
  %slow = plan.alloc 4096
  %quick = plan.alloc 4096
  %stale = plan.alloc 4096
  %large = plan.alloc 20480
  plan.partition {
    plan.launch @dear(%x, %slow)
    plan.launch @cheap(%x, %x, %quick)
    plan.launch @cheap(%x, %w, %stale)
    plan.launch @cheap(%x, %x, %w)
    plan.launch @cheap(%x, %x, %large)
    plan.launch @cheap(%x, %x, %g)
    plan.launch @cheap(%stale, %g, %g)
    plan.launch @cheap(%quick, %g, %g)
    plan.launch @cheap(%slow, %g, %g)
  }
}
