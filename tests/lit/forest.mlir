// RUN: tencast-opt %s | tencast-opt --schedule=cpu=x86-64-v4 --fuse | FileCheck %s --check-prefix=VECTORS
// RUN: tencast-opt %s --schedule='triple=thumbv7em-none-eabihf cpu=cortex-m4' | FileCheck %s --check-prefix=SMALL
// RUN: sed 's/\[7, 65536\]/[7, 131072]/' %s | not tencast-opt --schedule 2>&1 | FileCheck %s --check-prefix=BAD

!keys = !graph.tensor<i32["n", 1]>
!nodes = !graph.tensor<i32[4, 2]>
!trees = !graph.tensor<i32[4, 2]>
!totals = !graph.tensor<f32["n", 1]>

// The keys are computed in the forest's kernel, and a CPU with vectors gets crowns.
// VECTORS: graph.kernel
// VECTORS: arith.bitcast
// VECTORS-NOT: graph.kernel
// VECTORS: graph.forest "sum" {{.*}} crowns {{.*}}#cpu.forest<rounds, {{.*}}stage_keys, lanes = 16

// A microcontroller walks one tree at a time.
// SMALL-NOT: crowns
// SMALL: #cpu.forest<row_work

// BAD: node 1 of a forest names a column, a child or a value that is not there
func.func @main(%x: !totals) -> !totals {
  %keys = graph.map -> !keys {
    %0 = graph.read %x["i0{n}", 0] : <f32["n", 1]>
    %1 = arith.bitcast %0 : f32 to i32
    graph.yield %1 : i32
  }
  // Four times one stump, whose leaves hold 1.0 and 2.0.
  %nodes = graph.constant dense<[[0, 1], [7, 65536], [0x3f800000, 1], [0x40000000, 1]]> : tensor<4x2xi32> -> !nodes
  %trees = graph.constant dense<[[1, 0], [1, 0], [1, 0], [1, 0]]> : tensor<4x2xi32> -> !trees
  %y = graph.forest "sum" %keys through %nodes from %trees : (!keys, !nodes, !trees) -> !totals
  return %y : !totals
}
