// RUN: tencast-opt %s --use-integers=cpu=x86-64-v3 | FileCheck %s
// RUN: tencast-opt %s --use-integers='triple=aarch64-linux-gnu cpu=cortex-a53' | FileCheck %s

!bytes = !graph.tensor<i8[8, 8]>
!codes = !graph.tensor<i32[8, 8]>
!floats = !graph.tensor<f32[8, 8]>

// CHECK: graph.dot {{.*}} -> !graph.tensor<i32[8, 8]>
// CHECK: arith.sitofp
func.func @main() -> !floats {
  %w = graph.weight "w" -> !bytes
  %codes = graph.map -> !codes {
    %0 = graph.read %w["i0{8}", "i1{8}"] : !bytes
    %1 = arith.extsi %0 : i8 to i32
    graph.yield %1 : i32
  }
  %x = graph.map -> !floats {
    %0 = graph.read %codes["i0{8}", "i1{8}"] : !codes
    %1 = arith.sitofp %0 : i32 to f32
    %scale = arith.constant 0.5 : f32
    %2 = arith.mulf %1, %scale : f32
    graph.yield %2 : f32
  }
  %y = graph.dot %x, %x : !floats, !floats -> !floats
  return %y : !floats
}
