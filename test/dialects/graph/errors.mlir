// RUN: gradc-opt %s --split-input-file --verify-diagnostics

graph.entry @model {
  // expected-error @+1 {{needs one expression in its #graph.dims for each '?'}}
  %x = graph.read input "x" : tensor<?xf32>
}

// -----

graph.entry @model {
  // expected-error @+1 {{the range of dimension 'n' is empty}}
  %x = graph.read input "x" : tensor<?xf32, #graph.dims<n[4, 2]>>
}

// -----

graph.entry @model {
  // expected-error @+1 {{passes the limit of 2^40 elements}}
  %x = graph.read input "x" : tensor<2000000x2000000xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<2xi32>
  // expected-error @+1 {{exp does not take int32}}
  %y = graph.unary exp %x : tensor<2xi32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<2x3xf32>
  // expected-error @+1 {{cannot reshape [2, 3] to [5]}}
  %y = graph.reshape %x : (tensor<2x3xf32>) -> tensor<5xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<1xf32>
  // expected-error @+1 {{the input has the shape [1] where [3] is needed}}
  %y = graph.broadcast %x [0] : (tensor<1xf32>) -> tensor<3xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<2x2xf32>
  // expected-error @+1 {{the permutation must list each axis once}}
  %y = graph.transpose %x [0, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<5xf32>
  // expected-error @+1 {{index 5 is outside an axis of extent 5}}
  %y = graph.slice %x at [1] step [2] : (tensor<5xf32>) -> tensor<3xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<2x3xf32>
  // expected-error @+1 {{axes must be distinct and in rising order}}
  %y = graph.reduce sum %x [1, 0] : (tensor<2x3xf32>) -> tensor<f32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<2x3xf32>
  // expected-error @+1 {{cannot multiply [2, 3] by [2, 3]}}
  %y = graph.contract %x [0, 2], %x [2, 1] : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<2x2x2xf32>
  // expected-error @+1 {{in 2 groups does not map the channels}}
  %y = graph.conv output %x, %x strides [1] dilations [1] pads [0] groups 2
      : (tensor<2x2x2xf32>, tensor<2x2x2xf32>) -> tensor<2x2x1xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<2xf32>
  // expected-error @+1 {{an index tensor has the type float32 where int64 is needed}}
  %y = graph.gather %x[%x] [-1] : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
}

// -----

graph.entry @model {
  %x = graph.read input "x" : tensor<i1>
  // expected-error @+1 {{a region must yield 1 values}}
  %y = graph.if %x : (tensor<i1>) -> tensor<i1> { graph.yield %x : tensor<i1> } else { graph.yield }
}

// -----

graph.entry @model {
  %count = graph.read input "count" : tensor<i64>
  // expected-error @+1 {{one computed dimension is needed}}
  graph.bind [batch[0, 7]] = %count : tensor<i64>
}

// -----

// expected-error @+1 {{is used before it is known}}
graph.entry @model {
  %early = graph.dim [?rows[0, 7]] : tensor<i64>
  graph.bind [?rows[0, 7]] = %early : tensor<i64>
}
