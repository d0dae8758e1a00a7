//! The server's life: a runtime, a listener, and a prompt end.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
use tokio::runtime::{Builder, Runtime};

use crate::app::{Served, Settings};
use crate::dialect::anthropic::reshape_errors;
use crate::hosted::Shared;
use crate::hosted::routes::unknown_method;
use crate::library::{Library, Only, OnlyModel};
use crate::{access, connections, live, pages, panics, paths};

/// How long clients have to take their last bytes once the server is stopping.
const GRACE: Duration = Duration::from_secs(1);
const QUIET_DRAIN: Duration = Duration::from_millis(200);
/// More than `Workers` ever uses, so that the rest are free for work on files.
const BLOCKING_THREADS: usize = 16;

/// Serves one model until `stop` completes, then lets the open requests drain. Those that outlast
/// `Settings::drain_timeout` end with an error.
pub fn serve_until(
    listener: TcpListener,
    served: Served,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let shared = Shared::new(settings);
    let only = Only::new(&shared, OnlyModel { planned_bytes: served.memory_limit, size_bytes: 0, served });
    serve_library(listener, Library::of_one(shared, only), true, stop)
}

/// The same for a library, whose models it unloads at the end.
pub fn serve_library(
    listener: TcpListener,
    library: Library,
    has_pages: bool,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (runtime, shared) = (runtime()?, Arc::clone(library.shared()));
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() && shared.settings.api_key.is_none() {
        tracing::warn!("anyone who can reach {address} can use the model: set --api-key");
    }
    let library = Arc::new(library);
    let routes = library
        .router()
        .merge(live::router(&shared))
        .merge(if has_pages { pages::router() } else { Router::new() })
        .method_not_allowed_fallback(unknown_method)
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), access::guard))
        .layer(middleware::from_fn(panics::answer))
        .layer(middleware::from_fn(reshape_errors));
    // A router's own layers run only once it has chosen a route.
    let service = Router::new().fallback_service(routes).layer(middleware::map_request(paths::tidy));

    let close = library.start()?;
    let result = runtime.block_on(async {
        let server = connections::serve(listener, service, shared.draining.subscribe());
        let deadline = async {
            stop.await;
            shared.draining.send_replace(true);
            drain(shared.settings.drain_timeout).await;
            shared.stopping.send_replace(true);
            tokio::time::sleep(GRACE).await;
        };
        tracing::info!("Ready at http://{address}");
        tokio::select! {
            result = server => result,
            () = deadline => Ok(()),
        }
    });
    shared.stopping.send_replace(true);
    // A worker may be deep in a long prompt that nobody waits for any more.
    runtime.shutdown_timeout(GRACE);
    close();
    result
}

/// Is dropped when the last connection closes, so it says nothing if none was busy.
async fn drain(timeout: Duration) {
    let quiet = timeout.min(QUIET_DRAIN);
    tokio::time::sleep(quiet).await;
    if timeout > quiet {
        tracing::info!("Waiting up to {timeout:?} for open requests; a second Ctrl+C stops at once");
        tokio::time::sleep(timeout - quiet).await;
    }
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread()
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_name("riffle-http")
        .enable_all()
        .build()
}
