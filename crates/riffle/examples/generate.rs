//! Streams one answer: `cargo run --release -p riffle --example generate -- [MODEL]`.
use std::io::Write;

use riffle::{Event, GenerateOptions, Llm, LoadOptions, Message, Role};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into());
    let llm = Llm::load(&model, &LoadOptions::default())?;
    let messages = [Message::new(Role::User, "Why is the sky blue?")];
    let options = GenerateOptions { max_tokens: Some(200), temperature: Some(0.0), ..Default::default() };
    for event in llm.chat(&messages, &options)? {
        if let Event::Text(text) = event? {
            print!("{text}");
            std::io::stdout().flush()?;
        }
    }
    println!();
    Ok(())
}
