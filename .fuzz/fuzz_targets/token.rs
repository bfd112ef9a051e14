#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| nsmux_fuzz::laws::token(input));
