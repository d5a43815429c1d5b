// RUN: tencast-opt %s --schedule-kernels=cpu=x86-64-v3 --emit-kernels=cpu=x86-64-v3 | FileCheck %s
// RUN: tencast-opt %s --schedule-kernels=cpu=x86-64-v3 \
// RUN:   --emit-kernels="cpu=x86-64-v3 announce-calls" | FileCheck %s --check-prefix=WATCHED

// A few elements are computed one by one, whether or not a tool watches.
// CHECK-LABEL: llvm.func internal @square
// CHECK: arith.mulf {{.*}} : f32
// WATCHED-LABEL: llvm.func internal @square
// WATCHED: arith.mulf {{.*}} : f32
// WATCHED-NOT: always_inline

// The carried tensor is copied to the stack and back. What a large kernel gets stays where it is.
// CHECK-LABEL: llvm.func internal @model_loop
// CHECK-COUNT-2: llvm.alloca {{.*}} x i8
// CHECK-NOT: llvm.alloca {{.*}} x i8
// CHECK: llvm.intr.memcpy
// CHECK: scf.while
// CHECK-COUNT-2: llvm.call @square({{.*}} {always_inline}
// CHECK: llvm.call @model_dispatch
// CHECK: llvm.intr.memcpy
// CHECK: scf.yield
// CHECK: llvm.intr.memcpy
!few = !program.buffer<f32[3]>
!many = !program.buffer<f32[3000, 3]>
program.kernel @square [!few, !few] {
^bb0(%x: !graph.tensor<f32[3]>):
  %y = graph.map -> !graph.tensor<f32[3]> {
    %a = graph.read %x["i0{3}"] : <f32[3]>
    %b = arith.mulf %a, %a : f32
    graph.yield %b : f32
  }
  graph.yield %y : !graph.tensor<f32[3]>
}
program.kernel @repeat [!few, !many] {
^bb0(%x: !graph.tensor<f32[3]>):
  %y = graph.map -> !graph.tensor<f32[3000, 3]> {
    %a = graph.read %x["i1{3}"] : <f32[3]>
    graph.yield %a : f32
  }
  graph.yield %y : !graph.tensor<f32[3000, 3]>
}
program.entry @model dims [] attributes {likely = array<i64>} {
  %carried = program.placeholder 0 -> !few
  %all = program.placeholder 1 -> !many
  program.loop ["t{0..9}"] below [10] counting [] {
    %second = program.activation at 0 -> !few
    %fourth = program.activation at 64 -> !few
    program.call @square in %carried : !few out %second : !few
    program.call @square in %second : !few out %fourth : !few
    program.call @repeat in %fourth : !few out %all : !many
    program.move %fourth to %carried defines [] : !few to !few
  }
}
