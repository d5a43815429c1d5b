// RUN: tencast-opt %s --split-input-file --simplify --lower-updates | FileCheck %s --check-prefix=HOST
// RUN: tencast-opt %s --split-input-file --simplify --lower-updates=on-host=false | FileCheck %s --check-prefix=DEVICE
// RUN: tencast-opt %s --split-input-file --graph-to-program | tencast-opt --split-input-file | FileCheck %s

// An origin that is data becomes a dimension, or else the index of a scatter.
// HOST: graph.dim ["[[START:[a-z0-9]+]]{0..511}"] = clamped %arg2
// HOST: graph.update %arg1 into %arg0 at ["[[START]]{0..511}", 0]
// DEVICE-NOT: graph.dim
// DEVICE: graph.scatter

// The caller still has the base, so it is copied once.
// CHECK-LABEL: program.entry @model
// CHECK: program.call {{.*}} out {{.*}}f32[512, 256]
// CHECK: program.call {{.*}} out {{.*}}f32[1, 256]
!all = !graph.tensor<f32[512, 256]>
!row = !graph.tensor<f32[1, 256]>
func.func @main(%x: !all, %row: !row, %i: !graph.tensor<i64[]>) -> !all {
  %y = graph.update %row into %x at ["v0{512}", 0] (%i : !graph.tensor<i64[]>) : !row -> !all
  return %y : !all
}

// -----

// The loop loses the tensor that it leaves unchanged, and the one that nothing needs.
// HOST: graph.loop {{.*}}(%arg0) :

// The rest of the matrix takes a product of the parts beside it, in one call.
// CHECK-LABEL: program.entry @model
// CHECK: program.loop
// CHECK-NOT: program.{{call|move|activation}}
// CHECK: program.call @model_dot{{.*}}
// CHECK-NEXT: }
!all = !graph.tensor<f32[64, 64]>
!left = !graph.tensor<f32["-8*k{0..6} + 56", 8]>
!top = !graph.tensor<f32[8, "-8*k{0..6} + 56"]>
!rest = !graph.tensor<f32["-8*k{0..6} + 56", "-8*k{0..6} + 56"]>
func.func @main(%x: !all) -> (!all, !all) {
  %y:3 = graph.loop ["k{0..6}"] below [7] (%x, %x, %x) : (!all, !all, !all) -> (!all, !all, !all) {
  ^bb0(%a: !all, %same: !all, %unused: !all):
    %left = graph.map -> !left {
      %0 = graph.read %a["8*k{0..6} + i0{-8*k{0..6} + 56} + 8", "8*k{0..6} + i1{8}"] : !all
      graph.yield %0 : f32
    }
    %top = graph.map -> !top {
      %0 = graph.read %a["8*k{0..6} + i0{8}", "8*k{0..6} + i1{-8*k{0..6} + 56} + 8"] : !all
      graph.yield %0 : f32
    }
    %product = graph.dot %left, %top : !left, !top -> !rest
    %rest = graph.map -> !rest {
      %0 = graph.read %a["8*k{0..6} + i0{-8*k{0..6} + 56} + 8", "8*k{0..6} + i1{-8*k{0..6} + 56} + 8"] : !all
      %1 = graph.read %product["i0{-8*k{0..6} + 56}", "i1{-8*k{0..6} + 56}"] : !rest
      %2 = arith.subf %0, %1 : f32
      graph.yield %2 : f32
    }
    %next = graph.update %rest into %a at ["8*k{0..6} + 8", "8*k{0..6} + 8"] : !rest -> !all
    graph.yield %next, %same, %next : !all, !all, !all
  }
  return %y#0, %y#1 : !all, !all
}

// -----

// A tensor that cannot be computed in place takes turns in two slots.
// CHECK-LABEL: program.entry @model
// CHECK: program.activation {{.*}}i8[2, 4096]
// CHECK: program.loop
// CHECK: mod(k{0..8}
// CHECK: program.call {{.*}}
// CHECK-NEXT: }
!line = !graph.tensor<f32[1024]>
func.func @main(%x: !line) -> !line {
  %y = graph.loop ["k{0..8}"] below [9] (%x) : (!line) -> !line {
  ^bb0(%u: !line):
    %next = graph.map -> !line {
      %0 = graph.read %u["-i0{1024} + 1023"] : !line
      graph.yield %0 : f32
    }
    graph.yield %next : !line
  }
  return %y : !line
}
