// RUN: tencast-opt %s --split-input-file --use-fixed-point | FileCheck %s
// RUN: tencast-opt %s --split-input-file --use-fixed-point=soft-float 2>&1 | FileCheck %s --check-prefix=SOFT

!bytes = !graph.tensor<i8[8, 8]>
!floats = !graph.tensor<f32[8, 8]>

// A layer sums in integers, and rounds once. 0.3 * 0.3 / 37 is 5223609 / 2^31.
// CHECK-LABEL: func @layer
// CHECK-NOT: f32
// CHECK: graph.dot {{.*}} -> !graph.tensor<i32[8, 8]>
// CHECK-NOT: f32
// CHECK: arith.constant 5223609 : i32
// CHECK-NOT: f32
// CHECK: graph.rescale
// CHECK-NOT: f32
// CHECK: return
func.func @layer(%codes: !bytes) -> !bytes {
  %x = graph.map -> !floats {
    %0 = graph.read %codes["i0{8}", "i1{8}"] : !bytes
    %1 = arith.sitofp %0 : i8 to f32
    %scale = arith.constant 0.3 : f32
    %2 = arith.mulf %1, %scale : f32
    graph.yield %2 : f32
  }
  %sums = graph.dot %x, %x : !floats, !floats -> !floats
  %y = graph.map -> !bytes {
    %0 = graph.read %sums["i0{8}", "i1{8}"] : !floats
    %scale = arith.constant 37.0 : f32
    %1 = arith.divf %0, %scale : f32
    %2 = math.roundeven %1 : f32
    %3 = arith.fptosi %2 : f32 to i8
    graph.yield %3 : i8
  }
  return %y : !bytes
}

// -----

!bytes = !graph.tensor<i8[8]>

// A function of a byte is a table.
// CHECK-LABEL: func @function
// CHECK: %[[TABLE:.*]] = graph.weight {{.*}} -> !graph.tensor<i8[256]>
// CHECK-NOT: f32
// CHECK: graph.read %[[TABLE]]["v0{256}"]
func.func @function(%codes: !bytes) -> !bytes {
  %y = graph.map -> !bytes {
    %0 = graph.read %codes["i0{8}"] : !bytes
    %1 = arith.sitofp %0 : i8 to f32
    %2 = math.sqrt %1 : f32
    %3 = arith.fptosi %2 : f32 to i8
    graph.yield %3 : i8
  }
  return %y : !bytes
}

// -----

!bytes = !graph.tensor<i8[8]>

// The terms may be 2^30 steps, and their difference one. That leaves no bits for the fraction.
// CHECK-LABEL: func @too_coarse
// CHECK: arith.subf
// CHECK: arith.fptosi

// With no FPU, only the quantisation works on the bits.
// SOFT-LABEL: func @too_coarse
// SOFT: %[[DIFFERENCE:.*]] = arith.subf
// SOFT: arith.bitcast %[[DIFFERENCE]]
// SOFT-NOT: arith.fptosi
func.func @too_coarse(%a: !bytes, %b: !bytes) -> !bytes {
  %y = graph.map -> !bytes {
    %0 = graph.read %a["i0{8}"] : !bytes
    %1 = graph.read %b["i0{8}"] : !bytes
    %2 = arith.sitofp %0 : i8 to f32
    %3 = arith.sitofp %1 : i8 to f32
    %scale = arith.constant 8388607.5 : f32
    %4 = arith.mulf %2, %scale : f32
    %5 = arith.mulf %3, %scale : f32
    %6 = arith.subf %4, %5 : f32
    %7 = math.roundeven %6 : f32
    %8 = arith.fptosi %7 : f32 to i8
    graph.yield %8 : i8
  }
  return %y : !bytes
}
