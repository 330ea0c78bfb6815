//! Tasks: those of queues, delayed messages, and other callbacks that have failed for good.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use prost::Message as _;
use ringgate_core::ledger::ask::{AddTask, CancelTask, GetJob, ListJobs, RetryTask};
use ringgate_core::ledger::jobs::{self, Job, JobState, Work};
use ringgate_protocol::Id;
use ringgate_protocol::wire::{self, Code};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use xxhash_rust::xxh3::xxh3_128;

use super::backend::{Backend, Shared};
use super::failure::Failure;
use super::formats;
use super::idempotency::Idempotency;
use super::input::{self, Ids, JsonBody, JsonId, Millis, Nothing, Params, choice, number};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"message": "close order 7", "delay_ms": 1800000})))]
pub struct NewTask {
    /// Goes to the callback as it is.
    pub(super) message: String,
    #[schema(value_type = formats::Delay)]
    pub(super) delay_ms: Millis,
    /// Goes to both callbacks.
    #[schema(value_type = Option<formats::Id>)]
    pub(super) confirm_id: Option<JsonId>,
}

/// The task is on disk.
#[derive(Serialize, ToSchema)]
pub struct Scheduled {
    #[schema(value_type = formats::Digits)]
    task: String,
    #[schema(value_type = formats::Digits)]
    due_ms: String,
    /// It was stored before under this `Idempotency-Key`, and the other fields are those of the first time.
    duplicate: bool,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Waiting,
    Done,
    Dead,
    Cancelled,
}

#[derive(Serialize, ToSchema)]
pub struct Task {
    #[schema(value_type = formats::Digits)]
    task: String,
    /// `task`, `message`, `confirm` or `events`.
    kind: &'static str,
    state: TaskState,
    #[schema(value_type = formats::Digits)]
    due_ms: String,
    attempts: u32,
    /// Why the last attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<String>,
    /// A task's, until it is done or cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirm_id: Option<String>,
    /// The task that a confirmation is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    confirms: Option<String>,
    /// A delayed message's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    /// With `position`, once a delayed message is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TaskParams {
    #[serde(default, deserialize_with = "choice")]
    #[param(inline)]
    state: Option<TaskState>,
    #[param(value_type = Option<formats::Id>)]
    queue: Option<String>,
    /// The `next` of the page before.
    #[serde(default, deserialize_with = "number")]
    #[param(value_type = Option<String>, pattern = "^[0-9]*$")]
    page: Option<u64>,
    /// 50 by default; above 500 means 500.
    #[serde(default, deserialize_with = "number")]
    limit: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct TaskList {
    /// Oldest first.
    tasks: Vec<Task>,
    /// Empty on the last page.
    next: String,
}

/// Store a task, to be called back after its delay
#[utoipa::path(post, path = "/v1/queues/{queue}/tasks", params(("queue" = String, Path), Idempotency),
    request_body = NewTask, responses((status = 200, body = Scheduled)))]
pub async fn post_task(
    State(backend): Shared,
    Ids([queue]): Ids<1>,
    _: Params<Nothing>,
    headers: HeaderMap,
    JsonBody(task): JsonBody<NewTask>,
) -> Result<Json<Scheduled>, Failure> {
    let task = task.check(&queue, &backend)?;
    // The digest is stored, so it never changes.
    let key = Idempotency::read(&headers)?.key(|| xxh3_128(&[b"task", &task.encode_to_vec()[..]].concat()));
    Ok(Json(backend.store_client.ask(AddTask { task, key }).await?.into()))
}

/// Show a task
#[utoipa::path(get, path = "/v1/tasks/{task}", params(("task" = formats::Digits, Path)), responses((status = 200, body = Task)))]
pub async fn get_task(State(backend): Shared, Ids([task]): Ids<1>, _: Params<Nothing>) -> Result<Json<Task>, Failure> {
    Ok(Json(Task::of(backend.store_client.ask(GetJob { key: key_of(&task)? }).await?)))
}

/// Cancel a task that is waiting or dead
#[utoipa::path(delete, path = "/v1/tasks/{task}", params(("task" = formats::Digits, Path)),
    responses((status = 200, body = Task)))]
pub async fn cancel_task(
    State(backend): Shared,
    Ids([task]): Ids<1>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Task>, Failure> {
    let key = key_of(&task)?;
    let blocked = backend.scheduler.block(key.clone()).await;
    let _blocked = blocked.ok_or_else(|| Failure::new(Code::Conflict, "it is too late: the task is running"))?;
    Ok(Json(Task::of(backend.store_client.ask(CancelTask { key }).await?)))
}

/// Give a dead task all its attempts again
#[utoipa::path(post, path = "/v1/tasks/{task}/retry", params(("task" = formats::Digits, Path)),
    responses((status = 200, body = Task)))]
pub async fn retry_task(
    State(backend): Shared,
    Ids([task]): Ids<1>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Task>, Failure> {
    Ok(Json(Task::of(backend.store_client.ask(RetryTask { key: key_of(&task)? }).await?)))
}

/// List tasks
#[utoipa::path(get, path = "/v1/tasks", params(TaskParams), responses((status = 200, body = TaskList)))]
pub async fn list_tasks(
    State(backend): Shared,
    Params(TaskParams { state, queue, page, limit }): Params<TaskParams>,
) -> Result<Json<TaskList>, Failure> {
    let all = [JobState::Waiting, JobState::Done, JobState::Dead, JobState::Cancelled];
    let queue = queue.filter(|queue| !queue.is_empty()).map(|queue| queue.parse()).transpose();
    let request = ListJobs {
        states: state.map_or(all.into(), |state| vec![all[state as usize]]),
        queue: queue.map_err(|error| Failure::invalid(format!("queue: {error}")))?,
        after_key: page.map(jobs::task_key).unwrap_or_default(),
        limit: input::page_limit(limit),
    };
    let found = backend.store_client.ask(request).await?;
    let next = found.next();
    Ok(Json(TaskList { tasks: found.jobs.into_iter().map(Task::of).collect(), next }))
}

fn key_of(task: &Id) -> Result<String, Failure> {
    task.as_str().parse().map(jobs::task_key).map_err(|_| Failure::invalid("task: expected the digits of a task's id"))
}

impl NewTask {
    pub(super) fn check(self, queue: &Id, backend: &Backend) -> Result<jobs::Task, Failure> {
        let (bytes, most) = (self.message.len(), backend.store_client.config.body_bytes);
        if bytes > most {
            return Err(Failure::new(Code::TooLarge, format!("message: {bytes} bytes are over the limit of {most}")));
        }
        let (delay_ms, confirm_id) =
            (self.delay_ms.as_delay("delay_ms")?, self.confirm_id.map(|JsonId(id)| id.to_string()));
        Ok(jobs::Task { queue: queue.to_string(), message: self.message, confirm_id, delay_ms })
    }
}

impl From<wire::Sent> for Scheduled {
    fn from(wire::Sent { id, time_ms, duplicate, .. }: wire::Sent) -> Self {
        Self { task: id.to_string(), due_ms: time_ms.to_string(), duplicate }
    }
}

impl Task {
    fn of(job: Job) -> Self {
        let (task, is_finished) = (job.name().into(), job.state().is_finished());
        let state = match job.state() {
            JobState::Done => TaskState::Done,
            JobState::Dead => TaskState::Dead,
            JobState::Cancelled => TaskState::Cancelled,
            _ => TaskState::Waiting,
        };
        let confirms = if let Some(Work::Confirm(of)) = &job.work { Some(of.task.to_string()) } else { None };
        let (kind, message, confirm_id, to) = match job.work {
            Some(Work::Task(task)) => ("task", (!is_finished).then_some(task.message), task.confirm_id, None),
            Some(Work::DelayedMessage(delayed)) => ("message", None, None, Some(delayed.to)),
            Some(Work::Confirm(confirm)) => ("confirm", None, confirm.confirm_id, None),
            _ => ("events", None, None, None),
        };
        let [reason, queue] = [job.reason, job.queue].map(|text| Some(text).filter(|text| !text.is_empty()));
        let (id, position) = job.sent.map(|sent| (sent.id.to_string(), sent.position.to_string())).unzip();
        let (due_ms, attempts) = (job.due_ms.to_string(), job.attempts);
        Self { task, kind, state, due_ms, attempts, reason, queue, message, confirm_id, confirms, to, id, position }
    }
}
