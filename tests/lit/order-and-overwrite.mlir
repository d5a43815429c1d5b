// RUN: tencast-opt %s --pass-pipeline='builtin.module(builtin.module(program.entry(order-kernels)))' | FileCheck %s --check-prefix=ORDER
// RUN: tencast-opt %s --pass-pipeline='builtin.module(builtin.module(schedule-kernels,work-in-place))' | FileCheck %s --check-prefix=PLACE
// RUN: tencast-opt %s --pass-pipeline='builtin.module(builtin.module(work-in-place))' | FileCheck %s --check-prefix=UNDECLARED

// The first large buffer is reduced before the second is made.
// ORDER: program.call @grow
// ORDER: program.call @negate
// ORDER: program.call @shrink
// ORDER: program.call @grow
// ORDER: program.call @shrink

// Nothing needs the first buffer after the negation, which may so overwrite it.
// PLACE: %[[FIRST:.*]] = program.activation
// PLACE: %[[SAME:.*]] = program.view %[[FIRST]][0]
// PLACE: program.call @negate in %[[FIRST]] {{.*}} out %[[SAME]]

// A kernel that has not declared that it can work in place is never asked to.
// UNDECLARED: program.entry
// UNDECLARED-NOT: program.view
!small = !program.buffer<f32[]>
!large = !program.buffer<f32[1000]>
module {
  module @model {
    program.kernel @grow [!small, !large] {
    ^bb0(%x: !graph.tensor<f32[]>):
      %y = graph.map -> !graph.tensor<f32[1000]> {
        %a = graph.read %x[] : <f32[]>
        graph.yield %a : f32
      }
      graph.yield %y : !graph.tensor<f32[1000]>
    }
    program.kernel @negate [!large, !large] {
    ^bb0(%x: !graph.tensor<f32[1000]>):
      %y = graph.map -> !graph.tensor<f32[1000]> {
        %a = graph.read %x["i0{1000}"] : <f32[1000]>
        %b = arith.negf %a : f32
        graph.yield %b : f32
      }
      graph.yield %y : !graph.tensor<f32[1000]>
    }
    program.kernel @shrink [!large, !small] {
    ^bb0(%x: !graph.tensor<f32[1000]>):
      %y = graph.map -> !graph.tensor<f32[]> {
        %a = graph.read %x[7] : <f32[1000]>
        graph.yield %a : f32
      }
      graph.yield %y : !graph.tensor<f32[]>
    }
    program.entry @model dims [] attributes {inputs = 1, outputs = 2, likely = array<i64>} {
      %x = program.placeholder 0 -> !small
      %y = program.placeholder 1 -> !small
      %z = program.placeholder 2 -> !small
      %first = program.activation -> !large
      program.call @grow in %x : !small out %first : !large
      %second = program.activation -> !large
      program.call @grow in %x : !small out %second : !large
      %negated = program.activation -> !large
      program.call @negate in %first : !large out %negated : !large
      program.call @shrink in %negated : !large out %y : !small
      program.call @shrink in %second : !large out %z : !small
    }
  }
}
