// RUN: tencast-opt %s --find-attention | FileCheck %s
// RUN: tencast-opt %s --find-attention --schedule=cpu=x86-64-v3 --fuse | FileCheck %s --check-prefix=FUSED

!rows = !graph.tensor<f32[48, 8]>
!keys = !graph.tensor<f32[8, 48]>
!scores = !graph.tensor<f32[48, 48]>
!column = !graph.tensor<f32[48, 1]>

// CHECK: %[[DOT:.*]] = graph.dot
// CHECK-NEXT: %[[SCORES:.*]] = graph.map
// CHECK: arith.addf
// CHECK-NOT: graph.reduce
// CHECK: graph.attend %[[SCORES]], %arg2

// The mask is stored with its queries innermost, and all else is one kernel.
// FUSED: graph.kernel(%arg3)
// FUSED-NEXT: ^bb0
// FUSED-NEXT: graph.map pinned
// FUSED: graph.kernel
// FUSED-NOT: graph.kernel
// FUSED: graph.attend {{.*}} {schedule = #cpu.attention<lanes = 8, {{.*}}block_keys = 64
func.func @main(%q: !rows, %k: !keys, %v: !rows, %mask: !scores) -> !rows {
  %s = graph.dot %q, %k : !rows, !keys -> !scores
  %masked = graph.map -> !scores {
    %0 = graph.read %s["i0{48}", "i1{48}"] : !scores
    %1 = graph.read %mask["i0{48}", "i1{48}"] : !scores
    %2 = arith.addf %0, %1 : f32
    graph.yield %2 : f32
  }
  %largest = graph.reduce %masked over [1] from [0xFF800000 : f32] : !scores -> !column {
  ^bb0(%a: f32, %b: f32):
    %0 = arith.maximumf %a, %b : f32
    graph.yield %0 : f32
  }
  %powers = graph.map -> !scores {
    %0 = graph.read %masked["i0{48}", "i1{48}"] : !scores
    %1 = graph.read %largest["i0{48}", 0] : !column
    %2 = arith.subf %0, %1 : f32
    %3 = math.exp %2 : f32
    graph.yield %3 : f32
  }
  %total = graph.reduce %powers over [1] from [0.0 : f32] : !scores -> !column {
  ^bb0(%a: f32, %b: f32):
    %0 = arith.addf %a, %b : f32
    graph.yield %0 : f32
  }
  %weights = graph.map -> !scores {
    %0 = graph.read %powers["i0{48}", "i1{48}"] : !scores
    %1 = graph.read %total["i0{48}", 0] : !column
    %2 = arith.divf %0, %1 : f32
    graph.yield %2 : f32
  }
  %y = graph.dot %weights, %v : !scores, !rows -> !rows
  return %y : !rows
}
