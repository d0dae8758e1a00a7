//! A `riffle serve` that a test has started.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Command};

use serde_json::Value;

pub struct Server {
    child: Child,
    url: String,
    /// Up to the line that says `Ready`.
    pub log: String,
    _later_log: Lines<BufReader<ChildStderr>>,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut log = String::new();
        while !log.contains("Ready") {
            log += &(lines.next().unwrap_or_else(|| panic!("it did not start: {log}")).unwrap() + "\n");
        }
        let url = log[log.rfind("http://").unwrap()..].trim().to_owned();
        Self { child, url, log, _later_log: lines }
    }

    /// A POST if there is a body, else a GET.
    pub fn call(&self, route: &str, headers: &[(&str, &str)], body: Option<Value>) -> (u16, Value) {
        let method = if body.is_some() { "POST" } else { "GET" };
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{route}", self.url));
        let headers = headers.iter().chain(&[("content-type", "application/json")]);
        let request = headers.fold(request, |request, (name, value)| request.header(*name, *value));
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let mut response = agent.run(request.body(body).unwrap()).unwrap();
        (response.status().as_u16(), serde_json::from_reader(response.body_mut().as_reader()).unwrap())
    }

    pub fn post(&self, route: &str, body: Value) -> Value {
        let (status, answer) = self.call(route, &[], Some(body));
        assert_eq!(status, 200, "{answer}");
        answer
    }

    pub fn models(&self) -> Vec<Value> {
        self.call("/v1/models", &[], None).1["data"].as_array().unwrap().clone()
    }

    #[cfg(unix)]
    pub fn stop(mut self, signal: &str) -> Option<i32> {
        stop(&mut self.child, signal)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// Sends a signal and returns the exit code.
#[cfg(unix)]
pub fn stop(child: &mut Child, signal: &str) -> Option<i32> {
    let kill = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    child.wait().unwrap().code()
}
