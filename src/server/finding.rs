//! One result of `ringgate doctor`. The doctor's own checks make these, and so does each store for its servers.

/// What was found, beside what is needed, and how to mend it if that falls short.
pub struct Finding {
    pub subject: &'static str,
    pub found: String,
    pub needed: String,
    pub trouble: Option<(Severity, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    /// It works, but not well or not safely.
    Warning,
    Failure,
}

impl Finding {
    pub fn new(subject: &'static str, found: impl ToString, needed: impl ToString) -> Self {
        Self { subject, found: found.to_string(), needed: needed.to_string(), trouble: None }
    }

    /// Adds a warning if the condition is true. Only a finding's first warning or failure is kept.
    pub fn warn_if(self, applies: bool, fix: impl ToString) -> Self {
        Self { trouble: self.trouble.or(applies.then(|| (Severity::Warning, fix.to_string()))), ..self }
    }

    pub fn fail_if(self, applies: bool, fix: impl ToString) -> Self {
        Self { trouble: self.trouble.or(applies.then(|| (Severity::Failure, fix.to_string()))), ..self }
    }
}
