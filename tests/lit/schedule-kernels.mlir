// RUN: tencast-opt %s --schedule-kernels=cpu=x86-64-v3 | tencast-opt | FileCheck %s
// RUN: tencast-opt %s --pass-pipeline='builtin.module(schedule-kernels,program.entry(plan-memory))' \
// RUN:   | tencast-opt | FileCheck %s --check-prefix=PLANNED
// RUN: not tencast-opt %s --emit-kernels 2>&1 | FileCheck %s --check-prefix=UNPLANNED
!square = !program.buffer<f32[64, 64]>

// The first argument is read where the result is written. The second is read transposed.
// CHECK: program.kernel @add {{.*}} attributes {in_place = {{\[\[}}0, 0]], schedule = #cpu.loops<
program.kernel @add [!square, !square, !square] {
^bb0(%x: !graph.tensor<f32[64, 64]>, %y: !graph.tensor<f32[64, 64]>):
  %sum = graph.map -> !graph.tensor<f32[64, 64]> {
    %a = graph.read %x["i0{64}", "i1{64}"] : <f32[64, 64]>
    %b = graph.read %y["i1{64}", "i0{64}"] : <f32[64, 64]>
    %c = arith.addf %a, %b : f32
    graph.yield %c : f32
  }
  graph.yield %sum : !graph.tensor<f32[64, 64]>
}

// A schedule that is there already stays.
// CHECK: program.kernel @turn {{.*}} attributes {schedule = #cpu.loops<width = 2>, scratch = 100 : i64}
program.kernel @turn [!square, !square] attributes {schedule = #cpu.loops<width = 2>, scratch = 100} {
^bb0(%x: !graph.tensor<f32[64, 64]>):
  %turned = graph.map -> !graph.tensor<f32[64, 64]> {
    %a = graph.read %x["i1{64}", "i0{64}"] : <f32[64, 64]>
    graph.yield %a : f32
  }
  graph.yield %turned : !graph.tensor<f32[64, 64]>
}

// Each worker's scratch is aligned, and lives only during the call.
// PLANNED: program.call @add
// PLANNED-NOT: scratch
// PLANNED: %[[SCRATCH:.*]] = program.activation live [1, 2] at {{.*}} -> !program.buffer<i8[256, 128]>
// PLANNED: program.call @turn {{.*}} scratch %[[SCRATCH]]
// UNPLANNED: a call of 'turn' does not have the scratch that the kernel declares
program.entry @model dims [] attributes {likely = array<i64>} {
  %x = program.placeholder 0 -> !square
  %y = program.placeholder 1 -> !square
  %sum = program.activation -> !square
  program.call @add in %x, %x : !square, !square out %sum : !square
  program.call @turn in %sum : !square out %y : !square
}
