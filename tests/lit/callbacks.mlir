// RUN: tencast-opt %s | tencast-opt --simplify | FileCheck %s --check-prefix=KEPT
// RUN: tencast-opt %s --simplify --fuse --insert-copies --bufferize | tencast-opt \
// RUN:   | FileCheck %s --check-prefix=PROGRAM
// RUN: tencast-opt %s --simplify --fuse --insert-copies --bufferize \
// RUN:   | tencast-opt --pass-pipeline='builtin.module(builtin.module(schedule-kernels{cpu=x86-64-v3},emit-kernels))' \
// RUN:   | FileCheck %s --check-prefix=CODE

!vector = !graph.tensor<f32[4]>
!flag = !graph.tensor<i1[]>
!choice = !graph.tensor<i32[]>

// Callbacks on a constant are neither folded, nor shared, nor dropped.
// KEPT-COUNT-2: graph.callback 0 "f.py:1"
// KEPT: graph.assert {{.*}} else 9 "first" or ["second"] by

// PROGRAM-LABEL: program.entry @model
// PROGRAM-COUNT-2: program.callback 0 "f.py:1" in {{.*}} out
// PROGRAM: program.loop
// PROGRAM: program.callback 1 "f.py:2" in
// PROGRAM-LABEL: program.entry @weights
// PROGRAM-NOT: program.callback

// The loop is still a small one.
// CODE: llvm.func internal @model_loop_
func.func @main(%x: !vector, %flag: !flag, %choice: !choice) -> !vector {
  %ones = graph.constant dense<1.0> : tensor<4xf32> -> !vector
  %unused = graph.callback 0 "f.py:1"(%ones) : (!vector) -> !vector
  %step = graph.callback 0 "f.py:1"(%ones) : (!vector) -> !vector
  graph.assert %flag else 9 "first" or ["second"] by %choice : !choice : !flag
  %y = graph.loop ["t{0..99}"] below [100] (%x) : (!vector) -> !vector {
  ^bb0(%old: !vector):
    graph.if %flag : (!flag) -> () {
      graph.callback 1 "f.py:2"(%old) : (!vector) -> ()
      graph.yield
    } else {
      graph.yield
    }
    %new = graph.map -> !vector {
      %0 = graph.read %old["i0{4}"] : !vector
      %1 = graph.read %step["i0{4}"] : !vector
      %2 = arith.addf %0, %1 : f32
      graph.yield %2 : f32
    }
    graph.yield %new : !vector
  }
  return %y : !vector
}
