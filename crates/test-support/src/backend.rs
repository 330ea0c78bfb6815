//! The product's backend: HTTP requests to a [`Gateway`]'s admin port, a connection each.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};

use super::{API_KEY, Gateway, PATIENCE};

impl Gateway {
    /// Makes a request, and returns the status and the body. `line` is a method and a path, and each of `headers` ends
    /// in CRLF.
    pub fn http(&self, line: &str, headers: &str, body: &[u8]) -> (u16, String) {
        try_http(self.admin, line, headers, body).expect("the gateway answers")
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.http(&format!("GET {path}"), "", b"")
    }

    /// Makes a request with the API key, and returns the status and the JSON.
    pub fn api(&self, line: &str, headers: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
        let (status, text) = self.http(line, &format!("Authorization: Bearer {API_KEY}\r\n{headers}"), body.as_ref());
        (status, serde_json::from_str(&text).unwrap_or_else(|_| panic!("{line} gave {status} {text:?}")))
    }

    /// Makes a request that must succeed, and returns its JSON. A null `body` sends none.
    #[track_caller]
    pub fn call(&self, line: &str, body: Value) -> Value {
        let (status, answer) = self.api(line, "", if body.is_null() { String::new() } else { body.to_string() });
        assert_eq!(status, 200, "{line}: {answer}");
        answer
    }

    #[track_caller]
    pub fn fetch(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null)
    }

    #[track_caller]
    pub fn set_group<S: AsRef<str>>(&self, group: &str, members: impl IntoIterator<Item = S>) {
        let members: Vec<_> = members.into_iter().map(|user| user.as_ref().to_owned()).collect();
        self.call(&format!("PUT /v1/groups/{group}"), json!({"members": members}));
    }

    #[track_caller]
    pub fn put_queue(&self, queue: &str, url: impl AsRef<str>) {
        self.call(&format!("PUT /v1/queues/{queue}"), json!({"message_callback_url": url.as_ref()}));
    }

    /// Adds a task, and returns its id.
    #[track_caller]
    pub fn add_task(&self, queue: &str, message: &str, delay_ms: u64) -> String {
        let answer =
            self.call(&format!("POST /v1/queues/{queue}/tasks"), json!({"message": message, "delay_ms": delay_ms}));
        answer["task"].as_str().unwrap().into()
    }

    /// Adds a task for each delay. Each has a message of 128 bytes, and a thousand go in one transaction.
    pub fn add_tasks(&self, queue: &str, delays_ms: impl IntoIterator<Item = u64>) {
        let task = |delay_ms| json!({"queue": queue, "message": format!("{delay_ms:0128}"), "delay_ms": delay_ms});
        let mut tasks = delays_ms.into_iter().map(task).peekable();
        while tasks.peek().is_some() {
            let (path, some) =
                (format!("/v1/transactions/{}", fastrand::u64(..)), Vec::from_iter(tasks.by_ref().take(1000)));
            self.call(
                &format!("PUT {path}"),
                json!({"check_url": format!("http://{}/none", self.admin), "tasks": some}),
            );
            self.call(&format!("POST {path}/commit"), Value::Null);
        }
    }

    pub fn hooks_secret(&self) -> String {
        std::fs::read_to_string(self.path("ringgate-data/hooks.secret")).unwrap().trim().into()
    }

    /// Every event of the user's inbox that has not expired.
    pub fn events(&self, user: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        loop {
            let after = events.last().map_or("0", |event| event["seq"].as_str().unwrap());
            let page = self.fetch(&format!("/v1/users/{}/inbox?after={after}&limit=500", escaped(user)));
            match page["events"].as_array().unwrap() {
                more if more.is_empty() => return events,
                more => events.extend(more.iter().cloned()),
            }
        }
    }

    /// The texts of the last 500 messages of a conversation.
    pub fn history(&self, user: &str, conversation: &str) -> Vec<String> {
        let page = self.fetch(&format!("/v1/users/{user}/history?conversation={conversation}&limit=500"));
        pluck(page["messages"].as_array().unwrap(), "/text")
    }

    pub fn await_ready(&self, is_ready: bool) {
        super::eventually(&format!("readiness is {is_ready}"), || (self.get("/readyz").0 == 200) == is_ready);
    }
}

/// As [`Gateway::http`]. `None` if no whole answer comes.
pub fn try_http(admin: SocketAddr, line: &str, headers: &str, body: &[u8]) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(admin).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = body.len();
    let head =
        format!("{line} HTTP/1.1\r\nHost: gateway\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n");
    // A refusal may come, and the connection end, before all of this is written.
    _ = stream.write_all(&[head.as_bytes(), body].concat());
    let mut response = String::new();
    _ = stream.read_to_string(&mut response);
    Some((response.get(9..12)?.parse().unwrap(), response.split_once("\r\n\r\n")?.1.into()))
}

/// Returns the folder into which `tests/run` installs the packages of `tests/requirements.txt`.
pub fn python_packages() -> &'static str {
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/.python")
}

pub fn escaped(id: &str) -> String {
    percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// One field of each item, such as `/message/text`. Items that lack it are passed over.
pub fn pluck<'a>(items: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Vec<String> {
    items.into_iter().filter_map(|item| Some(item.pointer(pointer)?.as_str()?.to_owned())).collect()
}

impl Gateway {
    pub fn await_task(&self, task: &str, state: &str) -> Value {
        crate::eventually(&format!("task {task} is {state}"), || {
            self.fetch(&format!("/v1/tasks/{task}"))["state"] == state
        });
        self.fetch(&format!("/v1/tasks/{task}"))
    }

    /// Returns the tasks that `query` lists, through all pages.
    pub fn listed_tasks(&self, query: &str) -> Vec<String> {
        let (mut tasks, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.fetch(&format!("/v1/tasks?limit=100&page={next}&{query}"));
            tasks.extend(pluck(page["tasks"].as_array().unwrap(), "/task"));
            next = page["next"].as_str().unwrap().into();
            if next.is_empty() {
                return tasks;
            }
        }
    }
}
