//! Resolves a model, downloading it if need be: `cargo run -p riffle-hub --example fetch -- MODEL`.

use std::process::ExitCode;

fn main() -> ExitCode {
    let model = std::env::args().nth(1).unwrap_or_default();
    match riffle_hub::resolve(&model, &riffle_hub::Options::from_env()) {
        Ok(resolved) => println!("{}\t{}", resolved.name, resolved.path.display()),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
