//! A library whose loads and engines misbehave on cue. The command's tests have the real ones.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use riffle_chat::Chat;
use riffle_engine::Engine;
use riffle_engine::testing::scripted;
use riffle_server::library::{
    Download, DownloadRequest, Library, LibraryOptions, ListedModel, LoadRequest, MemoryReservation,
    ModelLoader,
};
use riffle_server::{LocalGenerator, ModelHandle, ServerSettings, ServerState, serve_library};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::harness::{CHAT, CONTEXT, VOCABULARY, body, header, recite, text};
use crate::http::{self, Headers, PATIENCE, Sent};

const QUEUE: usize = 3;

/// Each load waits to be handed its engine, and panics if it is handed none.
struct OnCue(Mutex<mpsc::Receiver<Option<Arc<Engine>>>>);

impl ModelLoader for OnCue {
    fn scan(&self) -> Vec<ListedModel> {
        vec![ListedModel { id: "a".into(), ..ListedModel::default() }]
    }

    fn load(&self, request: &LoadRequest, memory: &MemoryReservation) -> Result<Arc<ModelHandle>, String> {
        memory.reserve(1)?;
        let cue = self.0.lock().unwrap().recv().map_err(|error| error.to_string())?;
        let (chat, engine) = (Chat::from_gguf(&header()).unwrap(), cue.expect("the loader is broken"));
        let generator = LocalGenerator { chat, engine, device: "cpu".into(), memory_limit: 0 };
        Ok(ModelHandle::local(request.server, request.id.into(), generator))
    }

    fn download_obstacle(&self) -> Option<String> {
        Some("it has no hub".into())
    }

    fn download(&self, _: DownloadRequest) -> Result<Box<dyn Download>, String> {
        Err("it has no hub".into())
    }
}

struct Server {
    address: SocketAddr,
    cues: mpsc::Sender<Option<Arc<Engine>>>,
    stop: oneshot::Sender<()>,
}

impl Server {
    fn start() -> Self {
        let ((cues, cued), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let options = LibraryOptions { limit_bytes: 1 << 40, queue_size: QUEUE, settings_file: None };
        let library =
            Library::new(ServerState::new(ServerSettings::default()), Box::new(OnCue(cued.into())), options);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(|| serve_library(listener, library, false, async { drop(stopped.await) }));
        Self { address, cues, stop }
    }

    fn cue(&self, saying: &str) -> Arc<Engine> {
        let engine = Arc::new(scripted(VOCABULARY, CONTEXT, recite(saying)));
        self.cues.send(Some(Arc::clone(&engine))).unwrap();
        engine
    }

    fn ask(&self) -> Sent {
        http::send(self.address, &format!("POST {CHAT}"), &[], body(CHAT, json!({})).to_string().as_bytes())
    }

    fn wait_for_requests(&self, count: usize) {
        let listing =
            || -> Value { http::send(self.address, "GET /admin/api/models", &[], b"").response().json(200) };
        let began = std::time::Instant::now();
        while listing()["models"][0]["active_requests"] != count {
            assert!(began.elapsed() < PATIENCE, "{}", listing());
        }
    }
}

#[test]
fn requests_share_one_load_and_queue_for_it_without_holding_a_worker() {
    let server = Server::start();
    let waiting = [(); QUEUE].map(|()| server.ask());
    server.wait_for_requests(QUEUE);
    assert_eq!(server.ask().response().json(503)["error"]["code"], "frontend_overloaded");
    server.cue("Hello");
    waiting.into_iter().for_each(|sent| assert_eq!(text(&sent.response().json(200)), "Hello"));
}

#[test]
fn a_load_that_panics_and_an_engine_that_stops_are_tried_again() {
    let server = Server::start();
    server.cues.send(None).unwrap();
    assert_eq!(server.ask().response().json(500)["error"]["code"], "model_load_failed");
    for saying in ["Hello", "world"] {
        let engine = server.cue(saying);
        assert_eq!(text(&server.ask().response().json(200)), saying);
        engine.shut_down();
    }
}

#[test]
fn stopping_answers_those_who_wait_for_a_load() {
    let server = Server::start();
    let waiting = server.ask();
    server.wait_for_requests(1);
    server.stop.send(()).unwrap();
    assert_eq!(waiting.response().json(503)["error"]["code"], "server_shutdown");
}

#[test]
fn a_page_of_another_site_cannot_load_a_model() {
    let server = Server::start();
    let props = |headers: &Headers| http::send(server.address, "GET /props?model=a", headers, b"").response();
    let browser = ("user-agent", "Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/140.0");
    let cross_site: [&Headers; 4] = [
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site")],
        &[browser],
        &[browser, ("referer", "http://example.com/")],
    ];
    for headers in cross_site {
        assert_eq!(props(headers).json(409)["error"]["code"], "model_not_loaded");
    }
    let own_page = format!("http://{}/", server.address);
    let allowed: [&Headers; 3] =
        [&[], &[browser, ("sec-fetch-site", "same-origin")], &[browser, ("referer", &own_page)]];
    for headers in allowed {
        let engine = server.cue("Hello");
        assert_eq!(props(headers).status, 200);
        engine.shut_down();
    }
}

#[test]
fn without_a_key_a_forwarded_client_cannot_manage_downloads() {
    let server = Server::start();
    for route in ["/admin/api/hf/download", "//admin/api/hf/download/", "/admin/api/hf/cancel/1"] {
        let post = |headers: &Headers| {
            http::send(server.address, &format!("POST {route}"), headers, b"{}").response()
        };
        let refusal = post(&[("x-forwarded-for", "192.0.2.1")]).json(403);
        assert!(refusal["error"]["message"].as_str().unwrap().contains("--api-key"));
        assert_ne!(post(&[]).status, 403);
    }
}

/// No engine is cued, so a request that started a load would never be answered.
#[test]
fn wrong_methods_and_monitoring_load_no_model() {
    let server = Server::start();
    let call = |line| http::send(server.address, line, &[], b"").response();
    for line in ["GET /v1/chat/completions", "PUT /tokenize", "POST /props", "POST /v1/models/a"] {
        assert_eq!(call(line).json(405)["error"]["code"], "method_not_allowed", "{line}");
    }
    assert_eq!(call("GET /messages").json(405)["type"], "error");
    assert_eq!(call("POST /v1/messages/batches").json(404)["error"]["type"], "not_found_error");
    assert_eq!(call("GET /v1/ready").json(200)["status"], "ok");
    assert_eq!(call("GET /metrics").json(409)["error"]["code"], "model_not_loaded");
    for line in ["GET /status", "POST /v1/memory/release"] {
        assert_eq!(call(line).json(200), json!({ "model": "a", "loaded": false }), "{line}");
    }
}
