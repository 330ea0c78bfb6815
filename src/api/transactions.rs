//! Messages and tasks that count only if the backend's own transaction does.

use axum::Json;
use axum::extract::State;
use prost::Message as _;
use ringgate_core::ledger::ask::{DecideTransaction, GetJob, ListJobs, PrepareTransaction};
use ringgate_core::ledger::jobs::{self, Destination, Job, JobState, Verdict, transaction_key};
use ringgate_protocol::Id;
use ringgate_protocol::wire::Code;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::backend::{Backend, Shared};
use super::failure::Failure;
use super::formats;
use super::input::{self, Ids, JsonBody, JsonId, Millis, Nothing, Params, choice, number};
use super::messages::{MAX_BATCH, NewMessage};
use super::tasks::NewTask;

/// The limit on a transaction's size, which is stored as one record.
const MAX_BYTES: usize = 1 << 20;

/// It has `messages`, `tasks` or both.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"check_url": "https://backend.example.com/check", "messages": [{"to": "user:bob", "text": "paid"}]})))]
pub struct NewTransaction {
    /// Is asked for the verdict if none comes.
    #[schema(value_type = formats::CallbackUrl)]
    check_url: String,
    #[serde(default, deserialize_with = "input::any_objects")]
    #[schema(max_items = 1000)]
    messages: Vec<NewMessage>,
    #[serde(default, deserialize_with = "input::any_objects")]
    #[schema(max_items = 1000)]
    tasks: Vec<PreparedTask>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreparedTask {
    #[schema(value_type = formats::Id)]
    queue: JsonId,
    message: String,
    /// From the commit; 0 by default.
    #[schema(value_type = Option<formats::Delay>)]
    delay_ms: Option<Millis>,
    #[schema(value_type = Option<formats::Id>)]
    confirm_id: Option<JsonId>,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransactionState {
    Prepared,
    Committed,
    RolledBack,
}

#[derive(Serialize, ToSchema)]
pub struct Transaction {
    transaction: String,
    state: TransactionState,
    /// How often `check_url` has been asked, whether or not it answered.
    checks: u32,
    /// Why the last check gave no verdict. One that is rolled back has it only if the gateway gave up.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TransactionParams {
    #[serde(default, deserialize_with = "choice")]
    #[param(inline)]
    state: Option<TransactionState>,
    /// The `next` of the page before.
    page: Option<String>,
    /// 50 by default; above 500 means 500.
    #[serde(default, deserialize_with = "number")]
    limit: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct TransactionList {
    /// By id.
    transactions: Vec<Transaction>,
    /// Empty on the last page.
    next: String,
}

/// Store messages and tasks that nobody sees until they are committed
#[utoipa::path(put, path = "/v1/transactions/{id}", params(("id" = String, Path)), request_body = NewTransaction,
    responses((status = 200, body = Transaction)))]
pub async fn prepare_transaction(
    State(backend): Shared,
    Ids([id]): Ids<1>,
    _: Params<Nothing>,
    JsonBody(NewTransaction { check_url, messages, tasks }): JsonBody<NewTransaction>,
) -> Result<Json<Transaction>, Failure> {
    let url = input::url("check_url", &check_url)?;
    match messages.len() + tasks.len() {
        0 => return Err(Failure::invalid("give messages, tasks or both")),
        1..=MAX_BATCH => {}
        count => return Err(too_large(format!("{count} messages and tasks are over the limit of {MAX_BATCH}"))),
    }
    let messages = input::check_each("messages", messages, |message| message.check(&backend))?;
    let tasks = input::check_each("tasks", tasks, |PreparedTask { queue, message, delay_ms, confirm_id }| {
        NewTask { message, delay_ms: delay_ms.unwrap_or_default(), confirm_id }.check(&queue.0, &backend)
    })?;
    let destination = Destination::of_checks(&url.origin().ascii_serialization());
    let transaction = jobs::Transaction::new(url.into(), &messages, tasks);
    if let bytes @ MAX_BYTES.. = transaction.encoded_len() {
        return Err(too_large(format!("messages and tasks of {bytes} bytes are over the limit of {MAX_BYTES}")));
    }
    let (key, first_check_ms) = (transaction_key(&id), backend.first_check_ms);
    let request = PrepareTransaction { key, destination, transaction, first_check_ms };
    Ok(Json(Transaction::of(backend.store_client.ask(request).await?)))
}

/// Show a transaction
#[utoipa::path(get, path = "/v1/transactions/{id}", params(("id" = String, Path)),
    responses((status = 200, body = Transaction)))]
pub async fn get_transaction(
    State(backend): Shared,
    Ids([id]): Ids<1>,
    _: Params<Nothing>,
) -> Result<Json<Transaction>, Failure> {
    Ok(Json(Transaction::of(backend.store_client.ask(GetJob { key: transaction_key(&id) }).await?)))
}

/// Release a transaction's messages and tasks
#[utoipa::path(post, path = "/v1/transactions/{id}/commit", params(("id" = String, Path)),
    responses((status = 200, body = Transaction)))]
pub async fn commit_transaction(
    State(backend): Shared,
    Ids([id]): Ids<1>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Transaction>, Failure> {
    decide(&backend, &id, Verdict::Commit).await
}

/// Drop a transaction's messages and tasks
#[utoipa::path(post, path = "/v1/transactions/{id}/rollback", params(("id" = String, Path)),
    responses((status = 200, body = Transaction)))]
pub async fn roll_back_transaction(
    State(backend): Shared,
    Ids([id]): Ids<1>,
    _: Params<Nothing>,
    _: JsonBody<Nothing>,
) -> Result<Json<Transaction>, Failure> {
    decide(&backend, &id, Verdict::RollBack).await
}

/// List transactions
#[utoipa::path(get, path = "/v1/transactions", params(TransactionParams),
    responses((status = 200, body = TransactionList)))]
pub async fn list_transactions(
    State(backend): Shared,
    Params(TransactionParams { state, page, limit }): Params<TransactionParams>,
) -> Result<Json<TransactionList>, Failure> {
    let all = [JobState::Prepared, JobState::Committed, JobState::RolledBack];
    let after = page.filter(|page| !page.is_empty()).map(|page| page.parse()).transpose();
    let after = after.map_err(|_| Failure::invalid("page is not the next of an earlier list"))?;
    let request = ListJobs {
        states: state.map_or(all.into(), |state| vec![all[state as usize]]),
        queue: None,
        after_key: after.as_ref().map(transaction_key).unwrap_or_default(),
        limit: input::page_limit(limit),
    };
    let found = backend.store_client.ask(request).await?;
    let next = found.next();
    Ok(Json(TransactionList { transactions: found.jobs.into_iter().map(Transaction::of).collect(), next }))
}

async fn decide(backend: &Backend, id: &Id, verdict: Verdict) -> Result<Json<Transaction>, Failure> {
    Ok(Json(Transaction::of(backend.store_client.ask(DecideTransaction { key: transaction_key(id), verdict }).await?)))
}

fn too_large(reason: String) -> Failure {
    Failure::new(Code::TooLarge, reason)
}

impl Transaction {
    fn of(job: Job) -> Self {
        let state = match job.state() {
            JobState::Committed => TransactionState::Committed,
            JobState::RolledBack => TransactionState::RolledBack,
            _ => TransactionState::Prepared,
        };
        let transaction = job.name().into();
        Self { transaction, state, checks: job.attempts, reason: Some(job.reason).filter(|reason| !reason.is_empty()) }
    }
}
