// RUN: tencast-opt %s --expand-math="has-rounding=false converts-f16=false" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,PLAIN
// RUN: tencast-opt %s --expand-math="has-rounding converts-f16" \
// RUN:   | FileCheck %s --check-prefixes=CHECK,NATIVE

// CHECK-LABEL: @inlines
// CHECK: %[[ROOT:.*]] = math.sqrt
// CHECK: arith.divf %{{.*}}, %[[ROOT]]
llvm.func @inlines(%x: vector<8xf32>) -> vector<8xf32> {
  %y = math.rsqrt %x : vector<8xf32>
  llvm.return %y : vector<8xf32>
}

// CHECK-LABEL: @rounds
// PLAIN-NOT: math.floor
// NATIVE: math.floor
llvm.func @rounds(%x: f32) -> f32 {
  %y = math.floor %x : f32
  llvm.return %y : f32
}

// CHECK-LABEL: @halves
// PLAIN-SAME: -> i16
// NATIVE-SAME: -> f16
// NATIVE: arith.extf
// CHECK: arith.divf {{.*}} : f32
// PLAIN-NOT: f16
// NATIVE: arith.truncf
llvm.func @halves(%x: f16, %y: f16) -> f16 {
  %quotient = arith.divf %x, %y : f16
  llvm.return %quotient : f16
}

// Two chains in one block take turns, and stay between the same stores.
// CHECK-LABEL: llvm.func @interleaved
// CHECK: arith.divf
// CHECK-NEXT: arith.divf
// CHECK: llvm.store
// CHECK-NEXT: llvm.store
// CHECK: llvm.load
// CHECK: arith.divf
llvm.func @interleaved(%x: vector<8xf32>, %y: vector<8xf32>, %p: !llvm.ptr) {
  %a = math.tanh %x : vector<8xf32>
  %b = math.tanh %y : vector<8xf32>
  llvm.store %a, %p : vector<8xf32>, !llvm.ptr
  llvm.store %b, %p : vector<8xf32>, !llvm.ptr
  %z = llvm.load %p : !llvm.ptr -> vector<8xf32>
  %c = math.tanh %z : vector<8xf32>
  llvm.store %c, %p : vector<8xf32>, !llvm.ptr
  llvm.return
}

// The reduction of a large angle is emitted once, and only a scalar skips that of a small one.
// CHECK-LABEL: llvm.func @sines
// CHECK-COUNT-2: llvm.call @large_sin.8xf32
// CHECK: scf.if
// CHECK: scf.if
// CHECK: llvm.call @large_sin.0xf32
llvm.func @sines(%x: vector<8xf32>, %y: f32) {
  %a = math.sin %x : vector<8xf32>
  %b = math.sin %a : vector<8xf32>
  %c = math.sin %y : f32
  llvm.return
}
