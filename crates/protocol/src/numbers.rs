//! Numbers that must not be mixed up.

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }
    };
}

counter! {
    /// A place in one user's inbox. The first event is 1, so 0 is before everything.
    Seq
}

counter! {
    /// A place in one conversation. The first message is 1.
    Position
}

counter! {
    /// A device's own number for a send. 0 is before its first.
    Cid
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Monotonic, from any origin. Every deadline is on this clock.
    pub ms: u64,
    /// The wall clock, which may step either way.
    pub unix_ms: u64,
}
