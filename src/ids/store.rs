//! What the id service needs of a store. It is a trait so that the tests can use a slow or failing one.

use ringgate_core::ledger::ask::Request;
use ringgate_protocol::wire::Problem;

use crate::driver::StoreClient;

pub trait Store: Clone + Send + Sync + 'static {
    /// Reserves a range of numbers. The reply comes only once the reservation is on disk.
    fn reserve(&self, request: impl Request<Reply = u64> + Send) -> impl Future<Output = Result<u64, Problem>> + Send;
}

impl Store for StoreClient {
    async fn reserve(&self, request: impl Request<Reply = u64> + Send) -> Result<u64, Problem> {
        self.ask(request).await
    }
}
