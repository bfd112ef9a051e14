//! The command line: one file per subcommand.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::SUCCESS
}
