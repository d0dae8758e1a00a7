//! The real server on loopback, with a published template and a model that recites one reply.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, future, thread};

use riffle_chat::{Chat, Tokenizer, VisionSettings, Worker};
use riffle_engine::Engine;
use riffle_engine::testing::FakeModel;
use riffle_formats::{Gguf, Value};
use riffle_model::Capacity;
use riffle_ops::PAGE_TOKENS;
use riffle_server::{LocalGenerator, ServerSettings, serve_until};

use crate::fixtures;

const CONTEXT: usize = 2048;
const TOKEN_EDGE: usize = 32;
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs until the process exits.
pub struct Server(SocketAddr);

impl Server {
    /// `reply` ends with the token that ends a turn.
    pub fn start(vocabulary: &str, template: &str, reply: &str) -> Self {
        let chat = chat(vocabulary, template);
        let engine = Arc::new(engine(&chat.tokenizer, reply));
        let generator = LocalGenerator { chat, engine, device: "cpu".into(), memory_limit: 1 << 30 };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(|| {
            serve_until(listener, "model".into(), generator, ServerSettings::default(), future::pending())
                .unwrap()
        });
        Self(address)
    }

    /// The answer's status and body. In HTTP/1.0, a stream is not cut into chunks.
    pub fn post(&self, route: &str, body: &[u8]) -> (u16, String) {
        let head =
            format!("POST {route} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
        let (mut socket, mut answer) = (TcpStream::connect(self.0).unwrap(), String::new());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").expect("the server hung up without an answer");
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }
}

fn chat(vocabulary: &str, template: &str) -> Chat {
    let folder = fixtures::of("chat");
    let all: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("templates.json")).unwrap()).unwrap();
    let source = all["templates"][template]["source"].as_str().unwrap();
    let mut header = Gguf::open(&folder.join(vocabulary).join("vocabulary.gguf")).unwrap().metadata().clone();
    header.insert("tokenizer.chat_template", Value::String(source.into()));
    let mut chat = Chat::from_gguf(&header).unwrap();
    if chat.check_vision().is_ok() {
        // Small images are decoded in place. The worker's decoders are other projects', so here it just exits.
        let worker = Some(Worker::new("false", [""; 0]));
        chat.enable_vision(VisionSettings { token_edge: TOKEN_EDGE, max_pixels: 1 << 12, worker }).unwrap();
    }
    chat
}

/// Where a grammar forbids the reply, the model takes the shortest way to the end.
fn engine(tokenizer: &Tokenizer, reply: &str) -> Engine {
    let reply = tokenizer.encode(reply).unwrap();
    let is_closer = |id: u32| tokenizer.bytes(id).last().is_some_and(|last| b"\"}]>".contains(last));
    let usual = (0..tokenizer.vocabulary() as u32).map(|id| if is_closer(id) { -30.0 } else { -45.0 });
    let mut usual = Vec::from_iter(usual);
    usual[reply[reply.len() - 1] as usize] = -15.0;
    let capacity =
        Capacity { rows: 512, outputs: 2, pages: 2 * CONTEXT / PAGE_TOKENS, slots: 2, speculative_rows: 0 };
    let (mut said, mut length) = (0, 0);
    let model = FakeModel::new(usual.len(), capacity, move |sequence, logits| {
        logits.copy_from_slice(&usual);
        // A sequence that does not follow on from the last step's is a new prompt.
        said = if sequence.len() == length + 1 { said + 1 } else { 0 };
        length = sequence.len();
        reply.get(said).into_iter().for_each(|&next| logits[next as usize] = 0.0);
        Ok(())
    });
    let settings = riffle_engine::Settings { max_context: CONTEXT, ..Default::default() };
    Engine::start(Box::new(model.with_tower(TOKEN_EDGE, CONTEXT)), settings)
}
