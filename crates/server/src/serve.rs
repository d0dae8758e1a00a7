//! The server's life: a runtime, a listener, and a prompt end.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
use tokio::runtime::{Builder, Runtime};

use crate::app::{Served, Settings};
use crate::dialect::anthropic::reshape_errors;
use crate::hosted::routes::unknown_method;
use crate::hosted::{Hosted, Shared};
use crate::library::{Library, Only};
use crate::sockets::{LocalAddress, Sockets};
use crate::{access, live, pages};

/// How long clients have to take their last bytes once the server is stopping.
const GRACE: Duration = Duration::from_secs(1);
/// Threads that parse, render and tokenize. The kernels want the cores.
const WORKERS: usize = 2;

/// Serves one model until `stop` completes, then ends the open requests with an error.
pub fn serve_until(
    listener: TcpListener,
    served: Served,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let shared = Shared::new(settings);
    let (id, aliases, limit_bytes) = (served.name.clone(), served.aliases.clone(), served.memory_limit);
    let hosted = Hosted::new(&shared, served);
    let only = Only { id, aliases, hosted, size_bytes: 0, planned_bytes: limit_bytes, limit_bytes };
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
    let service = library
        .router()
        .merge(live::router(&shared))
        .merge(if has_pages { pages::router() } else { Router::new() })
        .method_not_allowed_fallback(unknown_method)
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), access::guard))
        .layer(middleware::from_fn(reshape_errors))
        .into_make_service_with_connect_info::<LocalAddress>();
    let mut stopping = shared.stopping.subscribe();

    let close = library.start()?;
    let result = runtime.block_on(async {
        let server = axum::serve(Sockets::new(listener)?, service)
            .with_graceful_shutdown(async move { drop(stopping.changed().await) });
        let deadline = async {
            stop.await;
            shared.stopping.send_replace(true);
            tokio::time::sleep(GRACE).await;
        };
        tracing::info!("Ready at http://{address}");
        tokio::select! {
            result = server => result,
            () = deadline => Ok(()),
        }
    });
    // A worker may be deep in a long prompt that nobody waits for any more.
    runtime.shutdown_timeout(GRACE);
    close();
    result
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread()
        .max_blocking_threads(WORKERS)
        .thread_name("riffle-http")
        .enable_all()
        .build()
}
