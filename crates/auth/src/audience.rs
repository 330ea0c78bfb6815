//! Whether a token is meant for this gateway. A provider signs the tokens of all its apps with the same keys.

use serde_json::Value;

use super::Presented;

/// A token that names an audience passes only if that is `ours` (RFC 7519, section 4.1.3). The error is for the client.
///
/// Providers such as Cognito and Clerk write no `aud`, and name the app in `client_id` or `azp`. In a token that the backend
/// signed with the gateway's secret, those two may mean anything, so there they never speak against it.
pub(super) fn check(claims: &Presented, ours: Option<&str>, is_from_provider: bool) -> Result<(), String> {
    let candidates = [("aud", &claims.aud), ("client_id", &claims.client_id), ("azp", &claims.azp)];
    let named = candidates.into_iter().find_map(|(claim, value)| Some((claim, audiences(value.as_ref()?)?)));
    match (named, ours) {
        (Some((_, audiences)), Some(ours)) if audiences.iter().any(|audience| audience == ours) => Ok(()),
        (Some((claim, _)), Some(_)) => Err(format!("the token's {claim} is not the configured audience")),
        (None, Some(_)) => Err("the token has no aud claim, and no client_id or azp".into()),
        (Some((claim, _)), None) if claim == "aud" || is_from_provider => {
            Err(format!("the token's {claim} names an audience, and auth.audience is not set"))
        }
        (_, None) => Ok(()),
    }
}

/// Returns the audiences in a claim. It is `None` for empty text or an empty list, which some libraries write when
/// there is no audience.
fn audiences(claim: &Value) -> Option<&[Value]> {
    let audiences = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    Some(audiences).filter(|audiences| audiences.iter().any(|audience| audience != ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_passes_only_for_the_audience_that_it_names() {
        // Whether a provider's token passes with the audience "chat" and with none, and the backend's with none.
        let cases = [
            (r#"{}"#, [false, true, true]),
            (r#"{"aud": null}"#, [false, true, true]),
            (r#"{"aud": ""}"#, [false, true, true]),
            (r#"{"aud": "chat"}"#, [true, false, false]),
            (r#"{"aud": ["mail", "chat"], "azp": "web"}"#, [true, false, false]),
            (r#"{"aud": "mail", "client_id": "chat", "azp": "chat"}"#, [false, false, false]),
            (r#"{"aud": "Chat"}"#, [false, false, false]),
            (r#"{"aud": 7, "azp": "chat"}"#, [false, false, false]),
            (r#"{"client_id": "chat"}"#, [true, false, true]),
            (r#"{"aud": [], "azp": "chat"}"#, [true, false, true]),
            (r#"{"client_id": "mail", "azp": "chat"}"#, [false, false, true]),
        ];
        for (json, expected) in cases {
            let claims = serde_json::from_str(json).unwrap();
            let gateways = [(Some("chat"), true), (None, true), (None, false)];
            assert_eq!(gateways.map(|(ours, provider)| check(&claims, ours, provider).is_ok()), expected, "{json}");
        }
    }
}
