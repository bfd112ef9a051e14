//! The process around [`nsmux::main`]: its allocator, and what a panic does.

/// glibc's allocator keeps the memory of a dropped feed. This one gives it back, also when idle.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    abort_on_panic();
    nsmux::main()
}

/// A panic may leave shared state half changed. A dead process is safe: after the restart, every
/// client gets a 410 and lists again.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
