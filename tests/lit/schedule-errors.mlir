// RUN: tencast-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{there is no schedule called magic}}
module attributes {cpu.test = #cpu.magic<>} {}

// -----

// expected-error @+1 {{this schedule has no field called lanes}}
module attributes {cpu.test = #cpu.loops<lanes = 8>} {}

// -----

// expected-error @+1 {{this field of a schedule must be at least 1}}
module attributes {cpu.test = #cpu.tiles<tile_rows = 0>} {}

// -----

// expected-error @+1 {{a vector's lanes must be a power of two}}
module attributes {cpu.test = #cpu.loops<width = 24>} {}

// -----

// expected-error @+1 {{task_rows must be a multiple of tile_rows}}
module attributes {cpu.test = #cpu.tiles<tile_rows = 4, task_rows = 6>} {}
