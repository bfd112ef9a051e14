#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| nsmux_fuzz::yaml_laws::yaml(input));
