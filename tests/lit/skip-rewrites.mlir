// Whichever optional rewrites are skipped, a real model still compiles.
//
// DEFINE: %{counters} =
// DEFINE: %{compile} = tencast-opt %s --import=file=%S/../../examples/demo/digits.onnx \
// DEFINE:     --graph-to-program --mlir-debug-counter=%{counters} \
// DEFINE:   | tencast-opt --pass-pipeline='builtin.module(builtin.module( \
// DEFINE:     emit-kernels,expand-math,lower-to-llvm))' | FileCheck %s
//
// REDEFINE: %{counters} = tencast-rewrite-count=0
// RUN: %{compile}
// REDEFINE: %{counters} = tencast-rewrite-count=11
// RUN: %{compile}
// REDEFINE: %{counters} = tencast-rewrite-skip=7,tencast-rewrite-count=1000
// RUN: %{compile}
// REDEFINE: %{counters} = tencast-rewrite-skip=30,tencast-rewrite-count=1000
// RUN: %{compile}

// CHECK: module @model
// CHECK-NOT: graph.
// CHECK: llvm.func @model_run
