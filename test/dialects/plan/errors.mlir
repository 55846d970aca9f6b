// RUN: gradc-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{takes only memrefs with a #plan.view of their shape}}
plan.kernel @plain elementwise parallel [4] reduced [] {
^bb0(%x: memref<4xf32>):
}

// -----

// expected-error @below {{is elementwise, so it cannot have reduced loops}}
plan.kernel @reducing elementwise parallel [4] reduced [2] {
^bb0:
}

// -----

// expected-error @below {{has chunks, which only a reduction, a scan or a sort may have}}
plan.kernel @chunked row parallel [4] reduced [2] attributes {chunks = 2} {
^bb0:
}

// -----

plan.entry @unknown {
  plan.partition {
    // expected-error @below {{names no kernel: @missing}}
    plan.launch @missing()
  }
}

// -----

plan.kernel @k elementwise parallel [4] reduced [] {
^bb0(%x: memref<4xf32, #plan.view<[4] by [1]>>):
}
plan.entry @short {
  plan.partition {
    // expected-error @below {{needs one buffer for each argument of @k}}
    plan.launch @k()
  }
}

// -----

plan.entry @indexless {
  plan.partition {
    // expected-error @below {{needs one trip count and one i64 index}}
    plan.loop [3] {
    ^bb0:
    }
  }
}
