// RUN: tencast-opt %s --split-batch | FileCheck %s

!images = !graph.tensor<f32[8, 64, 64, 32]>
!filter = !graph.tensor<f32[1, 1, 32, 32]>
!rows = !graph.tensor<f32[8, 1024]>
!matrix = !graph.tensor<f32[1024, 1024]>

// CHECK-LABEL: func @images
// CHECK: graph.loop ["item{0..7}"] below [8]
// CHECK: graph.read %arg0["item{0..7}",
// CHECK-COUNT-2: graph.conv {{.*}} -> !graph.tensor<f32[1, 64, 64, 32]>
func.func @images(%x: !images) -> !images {
  %w = graph.weight "w" -> !filter
  %a = graph.conv %x, %w strides [1, 1] dilations [1, 1] padding [0, 0] groups 1
      : !images, !filter -> !images
  %b = graph.conv %a, %w strides [1, 1] dilations [1, 1] padding [0, 0] groups 1
      : !images, !filter -> !images
  return %b : !images
}

// Here the batch shares its weights.
// CHECK-LABEL: func @rows
// CHECK-NOT: graph.loop
func.func @rows(%x: !rows) -> !rows {
  %w = graph.weight "w" -> !matrix
  %y = graph.dot %x, %w : !rows, !matrix -> !rows
  return %y : !rows
}
