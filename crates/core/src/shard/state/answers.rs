//! A connection's unanswered sends. Their answers go out in the order of the sends, whenever each is known.

use std::collections::VecDeque;

use ringgate_protocol::Cid;

use crate::ledger::Answer;

/// A send to a group of unknown size is charged in full only after its commit. A connection may have sends for this
/// many tokens in that state, so that it cannot start much more work than it can pay for.
const MOST_UNPRICED_TOKENS: u32 = 16;

/// The queue is boxed so that it costs one pointer while it is empty, which is nearly always.
#[derive(Default)]
pub struct Answers(Option<Box<Waiting>>);

struct Waiting {
    queue: VecDeque<Unanswered>,
    hold: Hold,
}

/// The connection's output waits for the next answer until `until_ms`, as long as it has just this many bytes.
#[derive(Default)]
pub struct Hold {
    pub bytes: usize,
    pub until_ms: u64,
}

pub struct Unanswered {
    /// The serial of its ticket. Serials rise along the queue.
    pub serial: u64,
    pub cid: Cid,
    pub request: u32,
    pub deadline_ms: u64,
    pub arrived_us: u64,
    pub answer: Option<Answer>,
    /// What this send and those before it have paid, of those that go to groups of unknown size.
    pub unpriced_tokens: u32,
}

impl Answers {
    /// Whether a further send has to wait for answers.
    pub fn is_full(&self, window: u32) -> bool {
        self.0.as_ref().is_some_and(|waiting| waiting.queue.len() >= window as usize)
            || self.unpriced_tokens() >= MOST_UNPRICED_TOKENS
    }

    pub fn unpriced_tokens(&self) -> u32 {
        self.0.as_ref().and_then(|waiting| waiting.queue.back()).map_or(0, |last| last.unpriced_tokens)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn push(&mut self, send: Unanswered) {
        let new = || Box::new(Waiting { queue: VecDeque::with_capacity(1), hold: Hold::default() });
        self.0.get_or_insert_with(new).queue.push_back(send);
    }

    /// `None` unless a send is unanswered.
    pub fn hold_mut(&mut self) -> Option<&mut Hold> {
        self.0.as_mut().map(|waiting| &mut waiting.hold)
    }

    /// Whether output of this many bytes is to wait for the next answer. If not, the hold has ended.
    pub fn keeps_holding(&mut self, bytes: usize, now_ms: u64) -> bool {
        self.hold_mut().is_some_and(|hold| {
            let goes_on = hold.bytes == bytes && now_ms < hold.until_ms;
            if !goes_on {
                *hold = Hold::default();
            }
            goes_on
        })
    }

    /// Gives a send its answer. Returns false if that send is not waiting here, as after its deadline.
    pub fn fill(&mut self, serial: u64, answer: Answer) -> bool {
        let send = self.0.as_deref_mut().and_then(|Waiting { queue, .. }| {
            let index = queue.binary_search_by_key(&serial, |send| send.serial).ok()?;
            queue.get_mut(index)
        });
        send.map(|send| send.answer = Some(answer)).is_some()
    }

    /// The oldest send, if it has its answer or has run out of time.
    pub fn pop_ready(&mut self, now_ms: u64) -> Option<Unanswered> {
        let queue = &mut self.0.as_mut()?.queue;
        let send = queue.pop_front_if(|send| send.answer.is_some() || send.deadline_ms <= now_ms)?;
        if queue.is_empty() {
            self.0 = None;
        }
        Some(send)
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        Some(self.0.as_ref()?.queue.front()?.deadline_ms)
    }
}
