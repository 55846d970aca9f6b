// RUN: gradc-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{graph.target must be a dictionary of facts}}
module attributes {graph.target = "cuda"} {}

// -----

// expected-error @below {{graph.target: 'device' is not one of has_workers, }}
module attributes {graph.target = {device = true}} {}

// -----

// expected-error @below {{graph.target: 'has_workers' must be true or false}}
module attributes {graph.target = {has_workers = 4}} {}

// -----

// expected-error @below {{graph.target: 'cache_line_bytes' must be an i64 from 1 to}}
module attributes {graph.target = {cache_line_bytes = 0}} {}
