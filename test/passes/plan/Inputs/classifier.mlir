// A convolution, a ReLU and a linear layer.
!x = tensor<8x4x8x8xf32>
!filter = tensor<16x4x3x3xf32>
!features = tensor<8x16x8x8xf32>
!flat = tensor<8x1024xf32>
!w = tensor<1024x32xf32>
!y = tensor<8x32xf32>
graph.declare input "x" : !x
graph.declare parameter "filter" {differentiable} : !filter
graph.declare parameter "w" {differentiable} : !w
graph.declare output "y" : !y
graph.entry @model {
  %x = graph.read input "x" : !x
  %filter = graph.read parameter "filter" : !filter
  %w = graph.read parameter "w" : !w
  %sums = graph.conv output %x, %filter strides [1, 1] dilations [1, 1] pads [1, 1] groups 1
      : (!x, !filter) -> !features
  %features = graph.activation relu %sums : !features
  %flat = graph.reshape %features : (!features) -> !flat
  %y = graph.contract %flat [0, 2], %w [2, 1] : (!flat, !w) -> !y
  graph.write output "y" = %y : !y
}
