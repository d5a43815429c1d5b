// RUN: tencast-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{there is no schedule called magic}}
module attributes {cpu.test = #cpu.magic<>} {}

// -----

// expected-error @+1 {{this schedule has no field called lanes}}
module attributes {cpu.test = #cpu.loops<lanes = 8>} {}

// -----

// expected-error @+1 {{this field of a schedule must be at least 1}}
module attributes {cpu.test = #cpu.tiles<tile_rows = 0>} {}
