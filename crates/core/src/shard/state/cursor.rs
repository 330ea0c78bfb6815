//! Where a connection stands in its user's inbox.
//!
//! Invariant: `acked <= sent <= furthest`.

use ringgate_protocol::{Now, Seq};

use crate::packed::PackedCursor;

const MAX_RESENDS: u8 = 3;

#[derive(Default)]
pub struct Cursor {
    acked: Seq,
    sent: Seq,
    /// The highest that `sent` has been. Acks up to it are good, also after going back.
    furthest: Seq,
    /// When the client last had nothing to ack, acked something, or was sent it all again.
    progress_ms: u64,
    /// How many more entries belong to a replay that the client has asked for, by logging in or pulling. Their user is
    /// charged for those, and not for what others send meanwhile.
    pub backlog: u32,
    resends: u8,
    /// Whether the client is owed a `Synced` when it reaches the head.
    pub replaying: bool,
    /// Whether the client has kept events waiting since it last reached the head, by not acking or not reading.
    pub is_lagging: bool,
    pub page: PageState,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PageState {
    #[default]
    None,
    Asked,
    /// The read has failed, or its user has to wait for it. It is tried again when the connection next comes due.
    Postponed,
}

impl Cursor {
    /// `None` if the packed cursor is impossible in an inbox that ends at `head`.
    pub fn unpack(packed: PackedCursor, now_ms: u64, head: Seq) -> Option<Self> {
        let PackedCursor { acked, sent, furthest, stalled_ms, resends, replaying } = packed;
        let ([acked, sent, furthest], progress_ms) =
            ([acked, sent, furthest].map(Seq), now_ms.saturating_sub(stalled_ms));
        let resends = resends.min(MAX_RESENDS.into()) as u8;
        let (is_lagging, page) = (sent < head, PageState::None);
        let cursor = Self { acked, sent, furthest, progress_ms, backlog: 0, resends, replaying, is_lagging, page };
        [acked, sent, furthest, head, Seq(u64::MAX / 2)].is_sorted().then_some(cursor)
    }

    pub fn pack(&self, now_ms: u64) -> PackedCursor {
        let Self { acked: Seq(acked), sent: Seq(sent), furthest: Seq(furthest), replaying, .. } = *self;
        let stalled_ms = self.stalled_since_ms().map_or(0, |since_ms| now_ms.saturating_sub(since_ms));
        PackedCursor { acked, sent, furthest, stalled_ms, resends: self.resends.into(), replaying }
    }

    /// Gives the client more time, because the gateway has not read its acks for the last `unread_ms`.
    pub fn extend_ack_deadline(&mut self, now_ms: u64, unread_ms: u64) {
        self.progress_ms = now_ms.min(self.progress_ms + unread_ms);
    }

    pub fn sent(&self) -> Seq {
        self.sent
    }

    pub fn acked(&self) -> Seq {
        self.acked
    }

    pub fn furthest(&self) -> Seq {
        self.furthest
    }

    /// How many more events the window allows.
    pub fn room(&self, window: u32) -> usize {
        u64::from(window).saturating_sub(self.sent.0 - self.acked.0) as usize
    }

    /// Replays from after `seq`, for a login or a `Pull`. The inbox ends at `head`.
    pub fn restart(&mut self, now: Now, seq: Seq, head: Seq) {
        // Pulling is no progress, so it buys a client that owes an ack no time.
        if self.acked == self.furthest {
            self.note_progress(now);
        }
        (self.acked, self.sent, self.furthest) = (seq, seq, self.furthest.max(seq));
        self.replaying = true;
        self.backlog = (head.0 - seq.0).try_into().unwrap_or(u32::MAX);
    }

    /// Notes that the event `seq` goes out, and returns its `prev_seq`.
    pub fn advance(&mut self, now: Now, seq: Seq) -> Seq {
        assert!(seq > self.sent);
        if self.acked == self.furthest {
            self.note_progress(now);
        }
        self.furthest = self.furthest.max(seq);
        self.backlog = u64::from(self.backlog).saturating_sub(seq.0 - self.sent.0) as u32;
        std::mem::replace(&mut self.sent, seq)
    }

    /// Passes over entries that have expired, and returns where the stream stood. They need no ack of their own.
    pub fn skip_to(&mut self, now: Now, seq: Seq) -> Seq {
        let before = self.advance(now, seq);
        if self.acked == before {
            self.acked = seq;
        }
        before
    }

    /// Takes an ack. Returns false for one that is old, or beyond what was sent.
    pub fn ack(&mut self, now: Now, seq: Seq) -> bool {
        if !(self.acked..=self.furthest).contains(&seq) {
            return false;
        }
        if seq > self.acked {
            self.note_progress(now);
        }
        (self.acked, self.sent) = (seq, self.sent.max(seq));
        true
    }

    /// Since when the client has owed an ack, if it does.
    pub fn stalled_since_ms(&self) -> Option<u64> {
        (self.acked < self.furthest).then_some(self.progress_ms)
    }

    /// Goes back to the last ack. False once the client has had all its tries.
    pub fn resend(&mut self, now: Now) -> bool {
        self.progress_ms = now.ms;
        // While it is the store that keeps the client waiting, no try is used up.
        if self.page == PageState::None {
            self.resends += 1;
            self.sent = self.acked;
        }
        self.resends <= MAX_RESENDS
    }

    fn note_progress(&mut self, now: Now) {
        (self.progress_ms, self.resends) = (now.ms, 0);
    }
}
