//! The `foldlog` command.

fn main() -> std::process::ExitCode {
    foldlog_cli::run(std::env::args_os()).into()
}
