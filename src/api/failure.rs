//! Errors as the backend sees them: the protocol's code, a reason, and the status that fits.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use ringgate_protocol::wire::{Code, Problem};
use serde::Serialize;
use utoipa::ToSchema;

/// A reason is cut to this length, since it can quote a request that is megabytes long.
const REASON_CHARS: usize = 400;

#[derive(Debug, Serialize, ToSchema)]
pub struct Failure {
    #[schema(value_type = super::protocol_schemas::Code)]
    code: Code,
    /// For people: it names the cause.
    reason: String,
}

impl Failure {
    pub fn new(code: Code, reason: impl Into<String>) -> Self {
        Self { code, reason: shorten(&reason.into(), REASON_CHARS) }
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::new(Code::Invalid, reason)
    }

    /// Prefixes the reason with the part of the request that it is about.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.code, format!("{place}: {}", self.reason))
    }
}

/// Leaves out the middle of a long text. The start of a reason names the place, and its end the cause.
pub fn shorten(text: &str, max_chars: usize) -> String {
    if text.chars().nth(max_chars).is_none() {
        return text.into();
    }
    let start: String = text.chars().take(max_chars / 3).collect();
    let end_at = text.char_indices().nth_back(max_chars * 2 / 3 - 2).map_or(0, |(index, _)| index);
    format!("{start}…{}", &text[end_at..])
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::new(problem.code(), problem.reason)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, advice) = match self.code {
            Code::BadToken => (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Bearer"))),
            Code::Forbidden => (StatusCode::FORBIDDEN, None),
            Code::NotFound => (StatusCode::NOT_FOUND, None),
            Code::Unsupported => (StatusCode::METHOD_NOT_ALLOWED, None),
            Code::Idle => (StatusCode::REQUEST_TIMEOUT, None),
            Code::Conflict | Code::Full => (StatusCode::CONFLICT, None),
            Code::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Code::Unavailable | Code::Draining => (StatusCode::SERVICE_UNAVAILABLE, Some((header::RETRY_AFTER, "1"))),
            _ => (StatusCode::BAD_REQUEST, None),
        };
        let mut response = (status, Json(self)).into_response();
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
