// RUN: tencast-opt %s --choose-layouts --simplify | FileCheck %s

!last = !graph.tensor<f32[1, 5, 8]>
!first = !graph.tensor<f32[1, 8, 5]>

// The transposes on either side of the activation cancel.
// CHECK-LABEL: func @between_convolutions
// CHECK-NEXT: graph.map -> !graph.tensor<f32[1, 5, 8]>
// CHECK-NEXT: graph.read %arg0[0, "i1{5}", "i2{8}"]
// CHECK-NEXT: math.tanh
// CHECK-NOT: graph.map
func.func @between_convolutions(%x: !last) -> !last {
  %activated = graph.map -> !first {
    %a = graph.read %x[0, "i2{5}", "i1{8}"] : !last
    %b = math.tanh %a : f32
    graph.yield %b : f32
  }
  %y = graph.map -> !last {
    %a = graph.read %activated[0, "i2{8}", "i1{5}"] : !first
    graph.yield %a : f32
  }
  return %y : !last
}

// CHECK-LABEL: func @concatenate_channels
// CHECK-NEXT: graph.concat %arg0, %arg0 along 2
func.func @concatenate_channels(%x: !last) -> !graph.tensor<f32[1, 16, 5]> {
  %t = graph.map -> !first {
    %a = graph.read %x[0, "i2{5}", "i1{8}"] : !last
    graph.yield %a : f32
  }
  %y = graph.concat %t, %t along 1 : !first, !first -> !graph.tensor<f32[1, 16, 5]>
  return %y : !graph.tensor<f32[1, 16, 5]>
}

// A cache stays in the caller's order, however many rows are appended.
// CHECK-LABEL: func @extend_cache
// CHECK: graph.concat %arg0, %{{.*}} along 2
func.func @extend_cache(%past: !first, %x: !last) -> !graph.tensor<f32[1, 8, 10]> {
  %t = graph.map -> !first {
    %a = graph.read %x[0, "i2{5}", "i1{8}"] : !last
    graph.yield %a : f32
  }
  %y = graph.concat %past, %t along 2 : !first, !first -> !graph.tensor<f32[1, 8, 10]>
  return %y : !graph.tensor<f32[1, 8, 10]>
}

// CHECK-LABEL: func @pinned
// CHECK-NEXT: graph.map pinned -> !graph.tensor<f32[1, 8, 5]>
func.func @pinned(%x: !last) -> !first {
  %y = graph.map pinned -> !first {
    %a = graph.read %x[0, "i2{5}", "i1{8}"] : !last
    %b = math.tanh %a : f32
    graph.yield %b : f32
  }
  return %y : !first
}
