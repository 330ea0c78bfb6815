//! Queues of delayed tasks.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use ringgate_core::ledger::ask::{DeleteQueue, GetQueue, IsQueueClosing, ListQueues, PutQueue, QueuePage};
use ringgate_core::ledger::jobs::Destination;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::backend::Shared;
use super::failure::Failure;
use super::formats;
use super::input::{self, Ids, JsonBody, ListParams, Nothing, Params};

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
    let url = input::url("message_callback_url", &urls.message_callback_url)?.into();
    let confirm_url = urls.confirm_callback_url.map(|url| input::url("confirm_callback_url", &url)).transpose()?;
    let request = PutQueue { queue: queue.clone(), url, confirm_url: confirm_url.map(Into::into) };
    Ok(Json(Queue::new(queue.to_string(), backend.store_client.ask(request).await?)))
}

/// Show a queue and its counts
#[utoipa::path(get, path = "/v1/queues/{queue}", params(("queue" = String, Path)),
    responses((status = 200, body = Queue)))]
pub async fn get_queue(
    State(backend): Shared,
    Ids([queue]): Ids<1>,
    _: Params<Nothing>,
) -> Result<Json<Queue>, Failure> {
    Ok(Json(Queue::new(queue.to_string(), backend.store_client.ask(GetQueue(queue)).await?)))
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
    let deleted = store_client.ask(DeleteQueue(queue.clone())).await?;
    // None of the queue's tasks starts any more. They are marked as cancelled in the background, however this wait ends.
    let closed = async {
        while store_client.ask(IsQueueClosing(queue.clone())).await? {
            tokio::time::sleep(CLOSING_CHECK_INTERVAL).await;
        }
        Ok(())
    };
    _ = store_client.in_time(closed).await;
    Ok(Json(Queue::new(queue.to_string(), deleted)))
}

/// List the queues
#[utoipa::path(get, path = "/v1/queues", params(ListParams), responses((status = 200, body = QueueList)))]
pub async fn list_queues(State(backend): Shared, Params(list): Params<ListParams>) -> Result<Json<QueueList>, Failure> {
    let request = ListQueues { limit: input::page_limit(list.limit), after: list.page.unwrap_or_default() };
    let QueuePage { queues, has_more } = backend.store_client.ask(request).await?;
    let next = queues.last().filter(|_| has_more).map(|(name, _)| name.clone()).unwrap_or_default();
    let queues = queues.into_iter().map(|(name, destination)| Queue::new(name, destination)).collect();
    Ok(Json(QueueList { queues, next }))
}

impl Queue {
    fn new(queue: String, destination: Destination) -> Self {
        let Destination { url, confirm_url, waiting, dead, done, cancelled, .. } = destination;
        let counts = Counts { waiting, dead, done, cancelled };
        Self { queue, message_callback_url: url, confirm_callback_url: confirm_url, counts }
    }
}
