// RUN: tencast-opt %s --split-fourier=cpu=x86-64-v4 --simplify --fuse | FileCheck %s

!lines = !graph.tensor<f32[32, 400]>
!bins = !graph.tensor<f32[32, 201]>

// There are enough lines to fill the vectors, so one kernel does it all, and the magnitudes too.
// CHECK-LABEL: @batch
// CHECK: graph.kernel
// CHECK-NEXT: ^bb0
// CHECK-NEXT: graph.fourier {{.*}} along 1 : (!graph.tensor<f32[32, 400]>)
// CHECK-NOT: graph.kernel
// CHECK: arith.addf
// CHECK-NOT: graph.kernel
func.func @batch(%x: !lines) -> !bins {
  %real, %imag = graph.fourier %x along 1 : (!lines) -> (!bins, !bins)
  %power = graph.map -> !bins {
    %0 = graph.read %real["i0{32}", "i1{201}"] : <f32[32, 201]>
    %1 = graph.read %imag["i0{32}", "i1{201}"] : <f32[32, 201]>
    %2 = arith.mulf %0, %0 : f32
    %3 = arith.mulf %1, %1 : f32
    %4 = arith.addf %2, %3 : f32
    graph.yield %4 : f32
  }
  return %power : !bins
}

!line = !graph.tensor<f32[512]>

// A single line takes two steps. The second computes the twiddles' map.
// CHECK-LABEL: @single
// CHECK: graph.kernel
// CHECK-NOT: graph.kernel
// CHECK: graph.fourier {{.*}} along 0 : (!graph.tensor<f32[32, 16]>
// CHECK: graph.kernel
// CHECK-NOT: graph.kernel
// CHECK: arith.mulf
// CHECK-NOT: graph.kernel
// CHECK: graph.fourier {{.*}} along 0 : (!graph.tensor<f32[16, 32]>
// CHECK-NOT: graph.kernel
func.func @single(%real: !line, %imag: !line) -> (!line, !line) {
  %bins:2 = graph.fourier %real, %imag along 0 : (!line, !line) -> (!line, !line)
  return %bins#0, %bins#1 : !line, !line
}
