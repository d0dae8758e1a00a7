//! `riffle serve`: the HTTP server, from its port to its exit code.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use riffle_chat::ChatSettings;
use riffle_engine::Disk;
use riffle_server::{Served, Settings};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::args::values::{self, Auto, Time};
use crate::load::{ChatArgs, Check, DiskArgs, DiskCache, EngineArgs, LoadArgs, Plan, Started, VisionArgs};

pub const DEFAULT_PORT: u16 = 8000;
pub const DEFAULT_LANES: usize = 4;
pub const DEFAULT_QUEUE: usize = 32;
/// How often to look for a reason to stop.
const WATCH: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder, or OWNER/REPO[:VARIANT] on the Hugging Face Hub
    #[arg(long, short, alias = "hf-repo")]
    model: String,
    /// Load the model from this folder; --model is then only its name
    #[arg(long, value_name = "FOLDER")]
    model_dir: Option<String>,
    /// Another name to list the model under; may be repeated
    #[arg(long, short = 'a', visible_alias = "alias", value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    served_model_name: Vec<String>,
    /// List the first of those names first, and reply under it unless a request names another
    #[arg(long, value_parser = BoolishValueParser::new())]
    announce_served_name: bool,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 takes any free port
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Require this key of clients
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    /// Answer to this Host header too, or * for any; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allowed_host: Vec<String>,
    /// Let web pages of this origin call, or * for any; may be repeated
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    allowed_origin: Vec<String>,
    /// The largest request body
    #[arg(long, value_name = "SIZE", default_value = "128M", value_parser = values::bytes)]
    max_request_size: usize,
    /// Requests that run at once; the rest wait
    #[arg(long, visible_alias = "parallel", value_name = "N", default_value = DEFAULT_LANES.to_string())]
    #[arg(allow_negative_numbers = true, value_parser = values::auto_or(values::count(1..=256)))]
    max_concurrent_requests: Auto,
    /// Requests running and waiting; more are refused [default: 32, or as many as run at once]
    #[arg(long, value_name = "N", value_parser = values::count(1..=4096))]
    queue_size: Option<usize>,
    /// The longest that a request may take, waiting included
    #[arg(long, value_name = "TIME", default_value = "off", value_parser = values::time)]
    request_timeout: Time,
    /// After a chunk of a prompt, replies run alone for this share of the time that it took
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = values::number(0.0..=100.0))]
    decode_share: f64,
    /// Free the model's memory after this long without a request; the next one loads it again
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::time)]
    idle_release: Time,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    vision: VisionArgs,
    #[command(flatten)]
    disk: DiskArgs,
    #[command(flatten)]
    chat: ChatArgs,
}

#[derive(Debug, thiserror::Error)]
#[error("the engine gave up; the log above says why")]
pub struct EngineGaveUp;

pub fn serve(args: Args, ignored: &[String]) -> Result<()> {
    let (starting, signalled) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicBool::new(false)));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&starting))?;
        flag::register(signal, Arc::clone(&signalled))?;
    }

    // First, so that a port in use is not found out after minutes of loading.
    let host = args.host.trim_matches(['[', ']']);
    let listener = TcpListener::bind((host, args.port))
        .with_context(|| format!("cannot listen on {}:{}", args.host, args.port))?;
    let (served, disk) = load(&args)?;
    if !ignored.is_empty() {
        tracing::warn!("ignoring flags that mean nothing to riffle: {}", ignored.join(" "));
    }

    let settings = Settings {
        api_key: args.api_key,
        allowed_hosts: args.allowed_host.into_iter().chain([args.host]).collect(),
        allowed_origins: args.allowed_origin,
        max_request_bytes: args.max_request_size,
        thinking_key_file: choose_native_strategy()
            .ok()
            .map(|user| user.cache_dir().join("riffle/thinking.key")),
    };
    starting.store(false, Ordering::SeqCst);
    let outcome = serve_until_stopped(listener, served, settings, &signalled);
    // The engine is never dropped, so neither is its handle.
    disk.inspect(Disk::close);
    outcome
}

fn load(args: &Args) -> Result<(Served, Option<Disk>)> {
    if let Some(folder) = &args.model_dir {
        // Or else a mistyped `models/qwen` would be looked for on the Hub.
        ensure!(Path::new(folder).is_dir(), "--model-dir {folder} is not a folder");
    }
    // Before a download, which a mistyped file should not have to wait for.
    let chat_settings = args.chat.settings()?;
    let model = args.model_dir.as_ref().unwrap_or(&args.model);
    let settings = &engine_settings(args);
    Check { load: &args.load, engine: &args.engine, chat: &chat_settings, settings }
        .before_download(model)?;
    args.load.start(model, |plan| start(plan, args, chat_settings.clone()))
}

fn engine_settings(args: &Args) -> riffle_engine::Settings {
    let lanes = args.max_concurrent_requests.0.unwrap_or(DEFAULT_LANES);
    let queue_size = args.queue_size.unwrap_or(DEFAULT_QUEUE.max(lanes));
    riffle_engine::Settings {
        max_running: lanes.min(queue_size),
        queue_size,
        request_timeout: args.request_timeout.0,
        decode_share: args.decode_share,
        idle_release: args.idle_release.0,
        ..Default::default()
    }
}

fn start(mut plan: Plan, args: &Args, chat_settings: ChatSettings) -> Result<(Served, Option<Disk>)> {
    if args.model_dir.is_some() {
        plan.name.clone_from(&args.model);
    }
    let (mut name, mut aliases) = (plan.name.clone(), args.served_model_name.clone());
    if let Some(first) = aliases.first_mut().filter(|_| args.announce_served_name) {
        std::mem::swap(&mut name, first);
    }
    let mut chat = plan.chat(chat_settings)?;
    let settings = engine_settings(args);
    plan.choose_tower(&args.vision, &chat, &args.engine, &settings)?;
    plan.arrange(&args.engine, &settings)?;
    let cache = DiskCache::open(&args.disk, &plan, args.engine.state_format);
    let settings = riffle_engine::Settings { disk: cache.disk.clone(), ..settings };
    let Started { engine, memory_limit, device } = plan.start(&args.engine, settings)?;
    crate::load::connect(&mut chat, &engine)?;
    cache.log();
    let (engine, memory_limit) = (Arc::new(engine), memory_limit as u64);
    Ok((Served { name, aliases, chat, engine, device: device.into(), memory_limit }, cache.disk))
}

fn serve_until_stopped(
    listener: TcpListener,
    served: Served,
    settings: Settings,
    signalled: &AtomicBool,
) -> Result<()> {
    // Never dropped: that would hold up the exit until a step ends, which can take a minute.
    let engine = std::mem::ManuallyDrop::new(Arc::clone(&served.engine));
    let stop = async {
        while engine.is_running() && !signalled.load(Ordering::Relaxed) {
            tokio::time::sleep(WATCH).await;
        }
    };
    let outcome = riffle_server::serve_until(listener, served, settings, stop);
    let has_given_up = !engine.is_running();
    engine.shut_down();
    outcome.context("the server failed")?;
    ensure!(!has_given_up, EngineGaveUp);
    Ok(())
}

#[test]
fn the_server_exits_69_when_its_engine_gives_up() {
    use riffle_engine::{Request, testing};

    let vocabulary = concat!(env!("CARGO_MANIFEST_DIR"), "/../chat/tests/fixtures/smollm/vocabulary.gguf");
    let chat =
        riffle_chat::Chat::load(&riffle_formats::Checkpoint::open(vocabulary.as_ref()).unwrap()).unwrap();
    let engine = Arc::new(testing::scripted(10, 10, |_| panic!("the model is broken")));
    let _tickets: Vec<_> = (0..20).map(|_| engine.submit(Request::new(vec![0], 1), drop)).collect();
    let (name, device) = ("broken".into(), "cpu".into());
    let served = Served { name, aliases: Vec::new(), chat, engine, device, memory_limit: 0 };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let outcome = serve_until_stopped(listener, served, Settings::default(), &AtomicBool::new(false));
    assert_eq!(crate::report(&outcome.unwrap_err()), 69.into());
}
