//! Queues of delayed tasks.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use ringgate_core::ledger::jobs::{Destination, JobCommand, JobQuery};
use ringgate_core::ledger::{Command, Found, Query, Reply};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{self, Ids, JsonBody, ListParams, Nothing, Params};
use super::{Failure, Shared, formats};

const CLOSING_CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"message_callback_url": "https://backend.example.com/tasks"})))]
pub struct NewQueue {
    /// Gets each task when it is due.
    #[schema(value_type = formats::CallbackUrl)]
    message_callback_url: String,
    /// Is told of each task once it is on disk.
    #[schema(value_type = Option<formats::CallbackUrl>)]
    confirm_callback_url: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Queue {
    queue: String,
    message_callback_url: String,
    confirm_callback_url: Option<String>,
    counts: Counts,
}

/// `done` and `cancelled` count from when the queue was made.
#[derive(Serialize, ToSchema)]
pub struct Counts {
    waiting: u64,
    dead: u64,
    done: u64,
    cancelled: u64,
}

#[derive(Serialize, ToSchema)]
pub struct QueueList {
    /// By name.
    queues: Vec<Queue>,
    /// Empty on the last page.
    next: String,
}

/// Make a queue, or change its URLs
#[utoipa::path(put, path = "/v1/queues/{queue}", params(("queue" = String, Path)), request_body = NewQueue,
    responses((status = 200, body = Queue)))]
pub async fn put_queue(
    State(backend): Shared,
    Ids([queue]): Ids<1>,
    _: Params<Nothing>,
    JsonBody(urls): JsonBody<NewQueue>,
) -> Result<Json<Queue>, Failure> {
    let (name, url) = (queue.to_string(), input::url("message_callback_url", &urls.message_callback_url)?.into());
    let confirm_url = urls.confirm_callback_url.map(|url| input::url("confirm_callback_url", &url)).transpose()?;
    let command = JobCommand::PutQueue { queue, url, confirm_url: confirm_url.map(Into::into) };
    Ok(Queue::from_reply(name, backend.store_client.command(Command::Job(command)).await?))
}

/// Show a queue and its counts
#[utoipa::path(get, path = "/v1/queues/{queue}", params(("queue" = String, Path)),
    responses((status = 200, body = Queue)))]
pub async fn get_queue(
    State(backend): Shared,
    Ids([queue]): Ids<1>,
    _: Params<Nothing>,
) -> Result<Json<Queue>, Failure> {
    Ok(Json(QueueList::of(backend.store_client.query(Query::Jobs(JobQuery::Queue(queue))).await?).queues.remove(0)))
}

/// Delete a queue, and cancel its tasks
#[utoipa::path(delete, path = "/v1/queues/{queue}", params(("queue" = String, Path)),
    responses((status = 200, body = Queue)))]
pub async fn delete_queue(
    State(backend): Shared,
    Ids([queue]): Ids<1>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Queue>, Failure> {
    let store_client = &backend.store_client;
    let reply = store_client.command(Command::Job(JobCommand::DeleteQueue(queue.clone()))).await?;
    // None of its tasks starts any more. Marking them goes on by itself, however this wait ends.
    let is_closing = || store_client.query(Query::Jobs(JobQuery::IsClosing(queue.clone())));
    let closed = async {
        while is_closing().await? != Found::Destinations(Vec::new()) {
            tokio::time::sleep(CLOSING_CHECK_INTERVAL).await;
        }
        Ok(())
    };
    _ = store_client.in_time(closed).await;
    Ok(Queue::from_reply(queue.to_string(), reply))
}

/// List the queues
#[utoipa::path(get, path = "/v1/queues", params(ListParams), responses((status = 200, body = QueueList)))]
pub async fn list_queues(State(backend): Shared, Params(list): Params<ListParams>) -> Result<Json<QueueList>, Failure> {
    let query = JobQuery::Queues { limit: input::page_limit(list.limit), after: list.page.unwrap_or_default() };
    Ok(Json(QueueList::of(backend.store_client.query(Query::Jobs(query)).await?)))
}

impl Queue {
    fn new((queue, destination): (String, Destination)) -> Self {
        let Destination { url, confirm_url, waiting, dead, done, cancelled, .. } = destination;
        let counts = Counts { waiting, dead, done, cancelled };
        Self { queue, message_callback_url: url, confirm_callback_url: confirm_url, counts }
    }

    fn from_reply(queue: String, reply: Reply) -> Json<Self> {
        match reply {
            Reply::Queue(destination) => Json(Self::new((queue, *destination))),
            other => unreachable!("a queue's command was answered {other:?}"),
        }
    }
}

impl QueueList {
    fn of(found: Found) -> Self {
        let Found::Queues { queues, has_more } = found else {
            unreachable!("a query for queues was answered {found:?}");
        };
        let next = queues.last().filter(|_| has_more).map(|(name, _)| name.clone()).unwrap_or_default();
        Self { queues: queues.into_iter().map(Queue::new).collect(), next }
    }
}
