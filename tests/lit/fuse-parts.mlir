// RUN: tencast-opt %s --fuse | FileCheck %s

!part = !graph.tensor<f32[64]>

// Each part feeds both of the next, and only the last two are stored.
// CHECK-LABEL: func @chain
// CHECK-NEXT: %{{.*}}:2 = graph.kernel
// CHECK-COUNT-4: graph.map
// CHECK-NOT: graph.kernel
// CHECK: return
func.func @chain(%angle: !part) -> (!part, !part) {
  %x = graph.map attributes {graph.part} -> !part {
    %a = graph.read %angle["i0{64}"] : !part
    %b = math.cos %a : f32
    graph.yield %b : f32
  }
  %y = graph.map attributes {graph.part} -> !part {
    %a = graph.read %angle["i0{64}"] : !part
    %b = math.sin %a : f32
    graph.yield %b : f32
  }
  %real = graph.map attributes {graph.part} -> !part {
    %a = graph.read %x["i0{64}"] : !part
    %b = graph.read %y["i0{64}"] : !part
    %c = arith.subf %a, %b : f32
    graph.yield %c : f32
  }
  %imag = graph.map attributes {graph.part} -> !part {
    %a = graph.read %x["i0{64}"] : !part
    %b = graph.read %y["i0{64}"] : !part
    %c = arith.addf %a, %b : f32
    graph.yield %c : f32
  }
  return %real, %imag : !part, !part
}

// A map that is also needed at another point stays in a kernel of its own.
// CHECK-LABEL: func @reversed
// CHECK-NEXT: graph.kernel
// CHECK: math.cos
// CHECK: %{{.*}}:2 = graph.kernel
func.func @reversed(%angle: !part) -> (!part, !part) {
  %x = graph.map attributes {graph.part} -> !part {
    %a = graph.read %angle["i0{64}"] : !part
    %b = math.cos %a : f32
    graph.yield %b : f32
  }
  %real = graph.map attributes {graph.part} -> !part {
    %a = graph.read %x["i0{64}"] : !part
    %b = arith.negf %a : f32
    graph.yield %b : f32
  }
  %imag = graph.map attributes {graph.part} -> !part {
    %a = graph.read %x["-i0{64} + 63"] : !part
    %b = arith.negf %a : f32
    graph.yield %b : f32
  }
  return %real, %imag : !part, !part
}
