//! The real server, scheduler and cache around a model that follows a script. `e2e/agents` runs the
//! real agents against it.
//!
//! The script calls the agent's shell tool, and then says what it finds in the prompt that comes back.
//! Standard output gets the port, and then each turn's name with the length of its prompt.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use riffle_chat::{Chat, Tokenizer};
use riffle_engine::Engine;
use riffle_engine::testing::FakeModel;
use riffle_formats::Gguf;
use riffle_model::Capacity;
use riffle_ops::PAGE_TOKENS;
use riffle_server::{LocalGenerator, ServerSettings, serve_until};
use serde_json::Value;

/// The fixture's vocabulary is small, so a prompt has nearly as many tokens as it has bytes.
const CONTEXT: usize = 1 << 18;
const VOCABULARY: usize = 1100;
const SHELL_TOOLS: [&str; 4] = ["Bash", "bash", "exec_command", "terminal"];
const COMMAND: &str = "echo called > proof.txt && cat secret.txt";
const THOUGHT: &str = "The shell can read that file.";
const SECRET_PREFIX: &str = "secret-";
const FOLLOW_UP: &str = "Say it once more.";

fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let chat = qwen_chat()?;
    let capacity =
        Capacity { rows: 512, outputs: 4, pages: 4 * CONTEXT / PAGE_TOKENS, slots: 4, speculative_rows: 0 };
    let mut script = Script { tokenizer: Arc::clone(&chat.tokenizer), turns: Vec::new() };
    let model = FakeModel::new(VOCABULARY, capacity, move |sequence, logits| {
        logits.fill(-40.0);
        logits[script.next(sequence) as usize] = 0.0;
        Ok(())
    });
    let engine = Engine::start(
        Box::new(model),
        riffle_engine::Settings { max_context: CONTEXT, ..Default::default() },
    );
    let generator = LocalGenerator { chat, engine: Arc::new(engine), device: "cpu".into(), memory_limit: 0 };
    let settings =
        ServerSettings { api_key: std::env::var("RIFFLE_API_KEY").ok(), ..ServerSettings::default() };
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    Ok(serve_until(listener, "riffle/scripted".into(), generator, settings, std::future::pending())?)
}

/// Qwen's tokenizer, cut down, with Qwen3.8's published template.
fn qwen_chat() -> Result<Chat> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../chat/tests/fixtures");
    let templates: Value = serde_json::from_slice(&std::fs::read(fixtures.join("templates.json"))?)?;
    let template = templates["templates"]["qwen3_8"]["source"].as_str().context("no template")?;
    let mut header = Gguf::open(&fixtures.join("qwen/vocabulary.gguf"))?.metadata().clone();
    header.insert("tokenizer.chat_template", riffle_formats::Value::String(template.into()));
    Ok(Chat::from_gguf(&header)?)
}

struct Script {
    tokenizer: Arc<Tokenizer>,
    /// Each prompt so far, followed by its reply.
    turns: Vec<Vec<u32>>,
}

impl Script {
    fn next(&mut self, sequence: &[u32]) -> u32 {
        let mut turns = self.turns.iter();
        if let Some(next) = turns.find_map(|turn| turn.strip_prefix(sequence)?.first()) {
            return *next;
        }
        let prompt = self.tokenizer.decode(sequence);
        let (name, thought, answer) = reply(&prompt);
        println!("{name} {}", sequence.len());
        let thinking =
            if prompt.ends_with("<think>\n") { format!("{thought}\n</think>\n\n") } else { "".into() };
        let reply = self.tokenizer.encode(&format!("{thinking}{answer}<|im_end|>")).expect("it is short");
        self.turns.push([sequence, &reply].concat());
        reply[0]
    }
}

/// The turn's name, its thought and its answer.
fn reply(prompt: &str) -> (&'static str, &'static str, String) {
    let Some(tool) = shell_tool(prompt) else { return ("aside", "This wants a title.", "A secret".into()) };
    let Some((earlier, result)) = prompt.rsplit_once("<tool_response>") else {
        return ("call", THOUGHT, call(&tool));
    };
    let Some((_, rest)) = result.split_once(SECRET_PREFIX) else {
        return ("failure", "That went wrong.", format!("The tool said: {}", result.replace('<', "[")));
    };
    let secret: String = rest.chars().take_while(char::is_ascii_hexdigit).collect();
    let memory = if earlier.contains(THOUGHT) { "remember" } else { "forgot" };
    let (name, opening) = if rest.contains(FOLLOW_UP) { ("follow-up", "Again") } else { ("answer", "Done") };
    (name, "There it is.", format!("{opening}: I read {secret} and I {memory} why."))
}

/// The template lists the tools as a line of JSON each.
fn shell_tool(prompt: &str) -> Option<Value> {
    let tools = prompt.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut functions = tools.map(|tool| tool.get("function").cloned().unwrap_or(tool));
    functions.find(|function| SHELL_TOOLS.iter().any(|name| function["name"] == *name))
}

fn call(tool: &Value) -> String {
    let required = tool["parameters"]["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let parameters = required.map(|name| {
        let value = if matches!(name, "command" | "cmd") { COMMAND } else { "Read the secret" };
        format!("<parameter={name}>\n{value}\n</parameter>\n")
    });
    let (name, parameters) = (tool["name"].as_str().unwrap_or_default(), parameters.collect::<String>());
    format!("<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>")
}
