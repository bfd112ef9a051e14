//! What a process costs, from Linux's `/proc`.

use std::{fs, time::Duration};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub const MIB: f64 = 1024.0 * 1024.0;

/// CPU time of the live threads, to the nanosecond. `None` where there is no `/proc`.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let statistics =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    let nanoseconds = statistics.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok());
    Some(Duration::from_nanos(nanoseconds.sum()))
}

/// The same in milliseconds, or not a number.
pub fn cpu_milliseconds(pid: u32) -> f64 {
    cpu_time(pid).map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
}

/// Resident memory in MiB. Not a number where there is no `/proc`.
pub fn resident(pid: u32) -> f64 {
    mebibytes(pid, "VmRSS")
}

/// The most that it has ever been.
pub fn peak_resident(pid: u32) -> f64 {
    mebibytes(pid, "VmHWM")
}

fn mebibytes(pid: u32, name: &str) -> f64 {
    let kibibytes = field(&format!("/proc/{pid}/status"), name);
    kibibytes
        .and_then(|text| text.trim_end_matches(" kB").parse().ok())
        .unwrap_or(f64::NAN)
        / 1024.0
}

pub fn hardware() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let model =
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned());
    format!("{cores} cores ({model})")
}

pub fn raise_open_files_limit() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit on open files");
    if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, hard, hard) {
        eprintln!("cannot raise the limit on open files, which many watchers need: {error}");
    }
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
