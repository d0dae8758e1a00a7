//! Turns a panic into an error for the one request that met it.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;

use crate::error::{ApiError, Result};

/// Answers a panic with a 500. Without this layer the client would only see its connection close.
pub async fn answer(request: Request, next: Next) -> Result<Response> {
    contain(next.run(request)).await
}

pub async fn contain<T>(work: impl Future<Output = T>) -> Result<T> {
    let mut work = pin!(work);
    poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context))) {
        Ok(poll) => poll.map(Ok),
        Err(_) => {
            Poll::Ready(Err(ApiError::internal("riffle met a bug in this request; its log says where")))
        }
    })
    .await
}

#[tokio::test]
async fn a_handler_that_panics_answers_500() {
    use axum::routing::get;
    use tower::ServiceExt;

    async fn faulty() {
        tokio::task::yield_now().await;
        panic!("a fault that the test asks for");
    }
    let router = axum::Router::new().route("/", get(faulty)).layer(axum::middleware::from_fn(answer));
    let response = router.oneshot(Request::new(axum::body::Body::empty())).await.unwrap();
    assert_eq!(response.status(), 500);
    assert_eq!(response.extensions().get::<ApiError>().unwrap().code, "internal_error");
}
