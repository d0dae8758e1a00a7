use std::sync::mpsc;

use clap::Parser;
use riffle_engine::{Engine, Event, Failure, Request, Sampling, Settings};

use super::*;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/fixtures/qwen35");

/// How much of the prompt was cached, and the reply.
fn ask(engine: &Engine) -> Result<(usize, Vec<u32>), Failure> {
    let (sender, events) = mpsc::channel();
    let sampling = Sampling { temperature: 0.0, ..Sampling::default() };
    let request = Request { sampling, ..Request::new((0..45).collect(), 5) };
    let _ticket = engine.submit(request, move |event| drop(sender.send(event))).unwrap();
    let mut reply = (0, Vec::new());
    for event in events {
        match event {
            Event::Progress(progress) => reply.0 = progress.cached,
            Event::Token(token) => reply.1.push(token.id),
            Event::Failed(failure) => return Err(failure),
            Event::Finished(_) | Event::Logits(_) => break,
        }
    }
    Ok(reply)
}

#[test]
#[ignore = "needs a GPU"]
fn losing_the_gpu_fails_one_request_and_the_next_is_served_from_scratch() {
    for layers in ["all", "2"] {
        let args = Args::parse_from(["riffle", "--device", "gpu", "--n-gpu-layers", layers]);
        let mut plan = Plan::new(MODEL, &args.load).unwrap();
        let settings = Settings { max_running: 1, queue_size: 2, ..Settings::default() };
        plan.arrange(&args.engine, &settings).unwrap();
        let device = plan.hardware.gpu().unwrap().clone();
        let engine = plan.start(&args.engine, settings).unwrap().engine;
        let first = ask(&engine).unwrap();
        assert_eq!((first.0, first.1.len(), ask(&engine).unwrap().0), (0, 5, 44));

        device.destroy();
        let failure = ask(&engine).unwrap_err().to_string();
        assert!(failure.contains("the GPU was lost"), "{failure}");
        assert_eq!(ask(&engine).unwrap(), first);
    }
}

#[test]
fn only_a_failure_that_is_put_down_to_the_gpu_is_tried_again() {
    let args = Args::parse_from(["riffle", "--device", "cpu"]);
    for (is_gpus, expected) in [(true, 2), (false, 1)] {
        let attempts = std::cell::Cell::new(0);
        let outcome = args.load.start(MODEL, |_| -> Result<()> {
            attempts.set(attempts.get() + 1);
            let error = anyhow::anyhow!("no room");
            Err(if is_gpus { error.context(GpuFailed) } else { error })
        });
        assert_eq!((outcome.is_err(), attempts.get()), (true, expected));
    }
}
