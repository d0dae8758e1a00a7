//! One client's costly or careless requests, beside everyone else's.

use std::io::{Read, Write};
use std::net::TcpStream;

use riffle_server::ServerSettings;
use serde_json::{Value, json};

use crate::harness::{CHAT, COMPLETIONS, ENDLESS, LLAMA, Server, body, text};
use crate::http::PATIENCE;

#[cfg(unix)]
mod endless_workers {
    use std::path::PathBuf;
    use std::process::{Command, Stdio};
    use std::time::{Duration, Instant};

    use base64::prelude::{BASE64_STANDARD, Engine as _};
    use riffle_chat::{Chat, VisionSettings, Worker};
    use riffle_engine::Engine;

    use super::*;
    use crate::harness::{fake_model, header, recite};
    use crate::media::fixture;

    /// Its workers note their process ids, and never answer.
    struct Stuck {
        server: Server,
        ids: PathBuf,
        _folder: tempfile::TempDir,
    }

    impl Stuck {
        fn start(request_timeout: Option<Duration>) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let ids = folder.path().join("ids");
            let script = ["-c", r#"echo $$ >> "$0"; exec sleep 10000"#, ids.to_str().unwrap()];
            let worker = Worker { timeout: 100 * PATIENCE, ..Worker::new("sh", script) };
            let mut chat = Chat::from_gguf(&header()).unwrap();
            chat.enable_vision(VisionSettings { token_edge: 32, max_pixels: 1 << 16, worker: Some(worker) })
                .unwrap();
            let settings = riffle_engine::Settings { request_timeout, ..Default::default() };
            let engine = Engine::start(fake_model(recite("Hello")), settings);
            Self { server: Server::serving(chat, engine, ServerSettings::default()), ids, _folder: folder }
        }

        fn wait_for_workers(&self, count: usize) {
            let is_alive = |id: &&str| {
                Command::new("sh")
                    .args(["-c", r#"kill -0 "$0""#, id])
                    .stderr(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            };
            let began = Instant::now();
            while std::fs::read_to_string(&self.ids).unwrap_or_default().lines().filter(is_alive).count()
                != count
            {
                assert!(began.elapsed() < PATIENCE, "there were never {count} workers");
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// A PDF and a WebP.
    fn costly() -> [Value; 2] {
        let data = |kind: &str, name| format!("data:{kind};base64,{}", BASE64_STANDARD.encode(fixture(name)));
        [
            json!({ "type": "file", "file": { "file_data": data("application/pdf", "report.pdf") } }),
            json!({ "type": "image_url", "image_url": { "url": data("image/webp", "lossy.webp") } }),
        ]
        .map(|part| body(CHAT, json!({ "messages": [{ "role": "user", "content": [part] }] })))
    }

    #[test]
    fn costly_requests_leave_room_for_others_and_end_when_their_clients_leave() {
        let stuck = Stuck::start(None);
        let clients: Vec<_> =
            costly().iter().cycle().take(40).map(|body| stuck.server.send(CHAT, body)).collect();
        stuck.wait_for_workers(1);
        assert_eq!(text(&stuck.server.whole(CHAT, json!({}))), "Hello");
        drop(clients);
        stuck.wait_for_workers(0);
    }

    #[test]
    fn both_timeouts_cover_the_work_before_the_queue() {
        for (of_server, of_request) in [(Some(Duration::from_millis(300)), None), (None, Some(0.3))] {
            let stuck = Stuck::start(of_server);
            for mut body in costly() {
                body["timeout"] = json!(of_request);
                assert_eq!(stuck.server.post(CHAT, &body).json(504)["error"]["code"], "request_timeout");
            }
            stuck.wait_for_workers(0);
        }
    }

    #[test]
    fn stopping_ends_the_work_before_the_queue() {
        let mut stuck = Stuck::start(None);
        let client = stuck.server.send(CHAT, &costly()[0]);
        stuck.wait_for_workers(1);
        stuck.server.stop();
        assert_eq!(client.response().json(503)["error"]["code"], "server_shutdown");
        stuck.wait_for_workers(0);
    }
}

#[test]
fn half_sent_requests_do_not_hold_a_stopping_server() {
    // Longer than the test may take.
    let mut server =
        Server::with_settings(ServerSettings { drain_timeout: 100 * PATIENCE, ..ServerSettings::default() });
    let head = format!("POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n");
    let clients = [head.clone(), head + "\r\n{"].map(|sent| {
        let mut client = TcpStream::connect(server.address).unwrap();
        client.write_all(sent.as_bytes()).unwrap();
        // Shorter than the time after which any idle connection is closed.
        client.set_read_timeout(Some(PATIENCE / 6)).unwrap();
        client
    });
    assert_eq!(text(&server.whole(CHAT, json!({}))), "Hello");
    server.stop();
    for mut client in clients {
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_long_list_of_alternatives_is_the_same_whole_as_streamed() {
    let server = Server::scripted(ENDLESS, |sequence| sequence.len() as u32 % 90);
    // The first has too many to be kept in memory.
    let routes = [
        (LLAMA, json!({ "n_probs": 1000, "n_predict": 140 }), "/completion_probabilities"),
        (
            CHAT,
            json!({ "logprobs": true, "top_logprobs": 20, "max_tokens": 140 }),
            "/choices/0/logprobs/content",
        ),
        (COMPLETIONS, json!({ "logprobs": 20, "max_tokens": 140 }), "/choices/0/logprobs/top_logprobs"),
    ];
    for (route, mut asked, list) in routes {
        asked["temperature"] = 0.into();
        let chunks = server.stream(route, asked.clone()).all_data();
        let streamed: Vec<_> =
            chunks.iter().filter_map(|chunk| chunk.pointer(list)?.as_array()).flatten().cloned().collect();
        assert_eq!(streamed.len(), 140);
        assert!(server.whole(route, asked).pointer(list) == Some(&Value::from(streamed)), "{route}");
    }
}

#[test]
fn the_queue_is_bounded_by_the_size_of_its_prompts() {
    let settings = riffle_engine::Settings { max_running: 1, queue_bytes: 4 << 20, ..Default::default() };
    let server = Server::with_engine(settings, |_| 0);
    let endless = |tokens| json!({ "prompt": vec![0; tokens] });
    let mut clients = vec![server.send(LLAMA, &endless(1))];
    server.await_status("/requests/running", 1);
    let background = |tokens| body(LLAMA, json!({ "prompt": vec![0; tokens], "priority": "background" }));
    clients.extend((0..50).map(|_| server.send(LLAMA, &background(1))));
    server.await_status("/requests/waiting", 50);
    assert_eq!(server.post(LLAMA, &background(500_000)).json(503)["error"]["code"], "frontend_overloaded");

    drop(clients);
    server.await_status("/requests/cancelled", 51);
    let _running = server.send(LLAMA, &endless(1));
    server.await_status("/requests/running", 1);
    let _large = server.send(LLAMA, &background(500_000));
    server.await_status("/requests/waiting", 1);
}

#[test]
fn watchers_cannot_take_every_connection() {
    let server = Server::saying("Hello");
    let watchers: Vec<_> = (0..33).map(|_| server.get("/v1/mtplx/metrics/stream")).collect();
    assert_eq!([watchers[31].status, watchers[32].status], [200, 503]);
}
