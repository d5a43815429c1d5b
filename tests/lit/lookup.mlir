// RUN: tencast-opt %s | tencast-opt --shorten-inputs | FileCheck %s --check-prefix=SHORT
// RUN: tencast-opt %s --fuse | FileCheck %s --check-prefix=FUSED
// RUN: tencast-opt %s --simplify --shorten-inputs --fuse --insert-copies --bufferize \
// RUN:   | tencast-opt --pass-pipeline='builtin.module(builtin.module(schedule-kernels{cpu=x86-64-v3},emit-kernels))' \
// RUN:   | FileCheck %s --check-prefix=CODE

!half = !graph.tensor<f16[1000000, 16]>
!table = !graph.tensor<f32[1000000, 16]>
!indices = !graph.tensor<i32[64]>
!weights = !graph.tensor<f32[64]>
!offsets = !graph.tensor<i64[5]>
!bounds = !graph.tensor<i64[4]>
!length = !graph.tensor<i64[]>
!rows = !graph.tensor<f32[4, 16]>
!flag = !graph.tensor<i1[]>

// The indices and weights become partial, and the offsets padded. The table stays whole.
// SHORT-LABEL: func @main
// SHORT-SAME: graph.name = "input0", graph.type
// SHORT-SAME: graph.name = "input1", graph.partial
// SHORT-SAME: graph.name = "input2", graph.padded
// SHORT-SAME: graph.name = "input3", graph.partial
// SHORT: graph.assert {{.*}} "the length of 'input2' must be between 1 and 5"
// SHORT: graph.assert {{.*}} "the length of 'input1' must be between 0 and 64"
// SHORT: graph.assert {{.*}} "'input3' must be as long as 'input1'"
// SHORT: %[[LENGTH:.*]] = graph.map
// SHORT: arith.minsi
// SHORT-COUNT-2: graph.read %arg2["v0{5}"]
// SHORT: graph.lookup "sum" %{{.*}} at %arg1 below %[[LENGTH]] from %{{.*}} to %{{.*}} times %arg3

// One kernel holds the cast, the bounds and the epilogue. The check follows it.
// FUSED: graph.kernel
// FUSED-NOT: graph.kernel
// FUSED: arith.extf
// FUSED-NOT: graph.kernel
// FUSED: graph.lookup
// FUSED-NOT: graph.kernel
// FUSED: arith.negf
// FUSED-NOT: graph.kernel
// FUSED: graph.assert

// Rows are prefetched, and read as whole vectors.
// CODE-LABEL: llvm.func internal @model_lookup
// CODE-NOT: gather
// CODE: llvm.intr.prefetch
// CODE-COUNT-2: llvm.load {{.*}} -> vector<8xf16>
// CODE-NOT: gather
// CODE: llvm.func @model_run
func.func @main(%half: !half, %i: !indices, %o: !offsets, %w: !weights) -> !rows
    attributes {graph.bagged_inputs = ["input1", "input3"]} {
  %table = graph.map -> !table {
    %0 = graph.read %half["i0{1000000}", "i1{16}"] : !half
    %1 = arith.extf %0 : f16 to f32
    graph.yield %1 : f32
  }
  %starts = graph.map -> !bounds {
    %0 = graph.read %o["i0{4}"] : !offsets
    graph.yield %0 : i64
  }
  %ends = graph.map -> !bounds {
    %0 = graph.read %o["i0{4} + 1"] : !offsets
    graph.yield %0 : i64
  }
  %all = graph.constant dense<64> : tensor<i64> -> !length
  %rows, %valid = graph.lookup "sum" %table at %i below %all from %starts to %ends times %w
      : (!table, !indices, !length, !bounds, !bounds, !weights) -> (!rows, !flag)
  graph.assert %valid else 3 "an index is out of range" : !flag
  %y = graph.map -> !rows {
    %0 = graph.read %rows["i0{4}", "i1{16}"] : !rows
    %1 = arith.negf %0 : f32
    graph.yield %1 : f32
  }
  return %y : !rows
}
