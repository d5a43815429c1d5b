// RUN: tencast-opt %s --slide-windows --simplify | FileCheck %s
// RUN: tencast-opt %s --slide-windows --simplify --schedule --fuse --keep-rings --insert-copies \
// RUN:   | FileCheck %s --check-prefix=RINGS

// The convolution needs two runs of its window, and the block. The second state decays as it
// moves, so it is no window.
// CHECK-LABEL: func.func @main(
// CHECK: %[[RUNS:.*]] = graph.map pinned attributes {graph.window_read = {axis = 1 : i64, count = 2 : i64, first = 0 : i64, length = 2 : i64, step = 100 : i64, window_axis = 1 : i64}} -> !graph.tensor<f32[1, 4, 8]>
// CHECK: %[[NEEDED:.*]] = graph.concat %[[RUNS]], %arg0 along 1
// CHECK: graph.conv %[[NEEDED]], %arg3 strides [1] dilations [2]
// CHECK: graph.concat %arg2, %arg0 along 1
// CHECK: graph.map pinned attributes {graph.window_shift = {axis = 1 : i64, count = 2 : i64, in_front = 0 : i64}}
// CHECK-NOT: graph.window_

// The update writes over its state. Only the other state is copied at the end.
// RINGS: graph.rings = [{advance = 2 : i64, axis = 1 : i64, length = 200 : i64, overwritten = 0 : i64, slot = 1 : i64}]
// RINGS: graph.map pinned attributes {graph.ring = 0 : i64, graph.window_read
// RINGS: %[[NEXT:[0-9]*]] = graph.kernel(%arg0, %arg1)
// RINGS: graph.map pinned attributes {graph.in_place, graph.ring = 0 : i64, graph.window_shift
// RINGS: %[[COPY:[0-9]*]] = graph.kernel(
// RINGS: return %{{.*}}, %[[NEXT]], %[[COPY]] :
!block = !graph.tensor<f32[1, 2, 8]>
!state = !graph.tensor<f32[1, 200, 8]>
!joined = !graph.tensor<f32[1, 202, 8]>
func.func @main(%x: !block, %window: !state, %fading: !state, %w: !graph.tensor<f32[3, 8, 8]>)
    -> (!block, !state {graph.slot = 1}, !state {graph.slot = 2})
    attributes {graph.rings = [{slot = 1, axis = 1, length = 200}]} {
  %all = graph.concat %window, %x along 1 : !state, !block -> !joined
  %y = graph.conv %all, %w strides [1] dilations [100] padding [0] groups 1
      : !joined, !graph.tensor<f32[3, 8, 8]> -> !graph.tensor<f32[1, 2, 8]>
  %next = graph.map -> !graph.tensor<f32[1, 200, 8]> {
    %0 = graph.read %all[0, "i1{200} + 2", "i2{8}"] : <f32[1, 202, 8]>
    graph.yield %0 : f32
  }
  %other = graph.concat %fading, %x along 1 : !state, !block -> !joined
  %faded = graph.map -> !graph.tensor<f32[1, 200, 8]> {
    %0 = graph.read %other[0, "i1{200} + 2", "i2{8}"] : <f32[1, 202, 8]>
    %half = arith.constant 0.5 : f32
    %1 = arith.mulf %0, %half : f32
    graph.yield %1 : f32
  }
  return %y, %next, %faded : !block, !state, !state
}
