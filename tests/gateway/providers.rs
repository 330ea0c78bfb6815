//! Tokens that an identity provider has signed.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use ringgate_test_support::*;
use serde_json::{Value, json};

struct Key {
    algorithm: Algorithm,
    private: EncodingKey,
    public_pem: String,
    jwk: Value,
}

impl Key {
    fn new(algorithm: Algorithm, id: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let openssl = |words: &str| succeed(program("openssl").current_dir(folder.path()).args(words.split(' ')));
        let kind = match algorithm {
            Algorithm::RS256 => "RSA -pkeyopt rsa_keygen_bits:2048",
            Algorithm::ES256 => "EC -pkeyopt ec_paramgen_curve:P-256",
            Algorithm::ES384 => "EC -pkeyopt ec_paramgen_curve:P-384",
            _ => "ED25519",
        };
        openssl(&format!("genpkey -out key -algorithm {kind}"));
        let (pem, der) = (openssl("pkey -in key"), openssl("pkey -in key -pubout -outform DER"));
        // The key's numbers stand at the end of its DER.
        let part = |from_end: usize, length: usize| URL_SAFE_NO_PAD.encode(&der[der.len() - from_end..][..length]);
        let (private, mut jwk) = match algorithm {
            Algorithm::RS256 => {
                (EncodingKey::from_rsa_pem(&pem), json!({"kty": "RSA", "n": part(261, 256), "e": "AQAB"}))
            }
            Algorithm::ES256 => (
                EncodingKey::from_ec_pem(&pem),
                json!({"kty": "EC", "crv": "P-256", "x": part(64, 32), "y": part(32, 32)}),
            ),
            Algorithm::ES384 => (
                EncodingKey::from_ec_pem(&pem),
                json!({"kty": "EC", "crv": "P-384", "x": part(96, 48), "y": part(48, 48)}),
            ),
            _ => (EncodingKey::from_ed_pem(&pem), json!({"kty": "OKP", "crv": "Ed25519", "x": part(32, 32)})),
        };
        jwk["kid"] = id.into();
        Self {
            algorithm,
            private: private.unwrap(),
            public_pem: String::from_utf8(openssl("pkey -in key -pubout")).unwrap(),
            jwk,
        }
    }

    fn token(&self, audience: &str) -> String {
        self.sign(self.algorithm, json!({"aud": [audience]}))
    }

    fn sign(&self, algorithm: Algorithm, mut claims: Value) -> String {
        let header = Header { kid: self.jwk["kid"].as_str().map(Into::into), ..Header::new(algorithm) };
        claims["sub"] = "auth0|7".into();
        claims["iss"] = "provider".into();
        jsonwebtoken::encode(&header, &claims, &self.private).unwrap()
    }
}

fn one_of_each() -> [Key; 3] {
    [Key::new(Algorithm::RS256, "r"), Key::new(Algorithm::ES256, "e"), Key::new(Algorithm::EdDSA, "d")]
}

fn gateway() -> Gateway {
    Gateway::new("auto").set("auth.issuer", "provider").set("auth.audience", "chat")
}

/// Logs in with `token`, and returns "welcome" or the text of the goodbye.
fn answer(gateway: &Gateway, token: String) -> String {
    match gateway.greet(wire::Hello { token, ..Default::default() }).next() {
        Down::Goodbye(problem) => problem.to_string(),
        _ => "welcome".into(),
    }
}

/// The status and the body that every request gets, and how many have come.
type Published = Arc<Mutex<(u16, String, u32)>>;

fn provider() -> (String, Published) {
    let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new((503, String::new(), 0))));
    let made = (format!("http://{}/keys", listener.local_addr().unwrap()), state.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            _ = stream.read(&mut [0; 4096]);
            let (status, body, count) = &mut *state.lock().unwrap();
            _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            *count += 1;
        }
    });
    made
}

#[test]
fn a_public_key_decides_the_algorithm() {
    let (keys, gateway) = (one_of_each(), gateway().set("auth.public_key", "keys.pem"));
    let file = format!("\u{feff}{}", keys.iter().map(|key| key.public_pem.replace('\n', "\r\n")).collect::<String>());
    std::fs::write(gateway.path("keys.pem"), &file).unwrap();
    let mut gateway = gateway.started();
    for (key, stranger) in keys.iter().zip(one_of_each()) {
        assert_eq!(answer(&gateway, key.token("chat")), "welcome");
        assert!(answer(&gateway, key.token("mail")).contains("audience"));
        assert!(answer(&gateway, stranger.token("chat")).contains("matches none"));
        let as_secret = Key {
            algorithm: Algorithm::HS256,
            private: EncodingKey::from_secret(key.public_pem.as_bytes()).unwrap(),
            ..stranger
        };
        assert!(answer(&gateway, as_secret.token("chat")).starts_with("BAD_TOKEN"));
    }
    assert_eq!(answer(&gateway, gateway.run(&["token", "ana"]).1.trim().into()), "welcome");

    gateway.stop();
    for (file, cause) in [
        (file.replace("PUBLIC", "PRIVATE"), "a private key"),
        ("ssh-rsa AAAA".into(), "expected PEM"),
        (file.replacen("-----BEGIN", "----BEGIN", 1), "each of them whole"),
    ] {
        std::fs::write(gateway.path("keys.pem"), file).unwrap();
        assert!(!gateway.try_start() && gateway.log().lines().last().unwrap().contains(cause));
    }
}

#[test]
fn a_key_set_is_followed_through_rotation_and_outages() {
    let ((url, state), [rsa, old, new]) = (provider(), one_of_each());
    let publish = |status, keys: &[&Key]| {
        let others = [json!({"kty": "oct", "k": "c2VjcmV0"}), json!({"kty": "future"}), json!(7)];
        let keys: Vec<_> = keys.iter().map(|key| key.jwk.clone()).chain(others).collect();
        let mut state = state.lock().unwrap();
        (state.0, state.1) = (status, json!({"keys": keys}).to_string());
    };
    let gateway = gateway().set("auth.jwks_url", &url).started();
    assert!(answer(&gateway, old.token("chat")).starts_with("UNAVAILABLE"));
    publish(200, &[&rsa, &old]);
    eventually("the keys have come", || answer(&gateway, old.token("chat")) == "welcome");

    publish(200, &[&rsa, &new]);
    eventually("the new key is followed", || answer(&gateway, new.token("chat")) == "welcome");
    assert_ne!(answer(&gateway, old.token("chat")), "welcome");
    publish(500, &[]);
    eventually("a fetch fails", || {
        answer(&gateway, old.token("chat")) != "welcome" && gateway.log().contains("answers 500")
    });
    assert_eq!(answer(&gateway, rsa.token("chat")), "welcome");
    publish(200, &[]);
    eventually("the last key is withdrawn", || {
        answer(&gateway, old.token("chat")) != "welcome" && answer(&gateway, rsa.token("chat")) != "welcome"
    });
    assert!(state.lock().unwrap().2 < 60, "tokens must not set the rate of fetches");

    let (code, _, error) = Gateway::new("auto").set("auth.jwks_url", url).run(&["serve"]);
    assert!(code == 2 && error.contains("auth.issuer and auth.audience"));
}

#[test]
fn without_an_audience_of_its_own_the_gateway_refuses_tokens_that_name_one() {
    let (key, gateway) = (Key::new(Algorithm::ES384, "e"), Gateway::new("auto").set("auth.public_key", "key.pem"));
    std::fs::write(gateway.path("key.pem"), &key.public_pem).unwrap();
    let gateway = gateway.started();
    for claim in ["aud", "client_id", "azp"] {
        let expected = format!("BAD_TOKEN: the token's {claim} names an audience, and auth.audience is not set");
        assert_eq!(answer(&gateway, key.sign(key.algorithm, json!({claim: "mail"}))), expected);
    }
    assert_eq!(answer(&gateway, key.sign(key.algorithm, json!({}))), "welcome");
    assert_eq!(answer(&gateway, gateway.run(&["token", "ana"]).1.trim().into()), "welcome");
}

#[test]
fn keys_and_tokens_are_taken_as_providers_write_them_and_a_skipped_key_is_logged() {
    use Algorithm::*;
    let (url, state) = provider();
    let [mut rsa, mut limited, p384] = [(RS256, "r"), (RS256, "l"), (ES384, "e")].map(|(kind, id)| Key::new(kind, id));
    let modulus = URL_SAFE_NO_PAD.decode(rsa.jwk["n"].as_str().unwrap()).unwrap();
    rsa.jwk["n"] = STANDARD.encode([&[0], &modulus[..]].concat()).into();
    limited.jwk["alg"] = "PS256".into();
    let skipped = [
        (json!({"kid": "a\nb", "kty": "RSA", "use": "enc"}), r#"key "a\nb": its use is "enc""#),
        (json!({"kid": "weak", "kty": "RSA", "n": STANDARD.encode(&modulus[..128]), "e": "AQAB"}), "it has 1024 bits"),
        (json!({"kty": "EC", "crv": "P-521"}), r#"key number 3: it is "P-521""#),
        (json!({"kty": "RSA", "alg": "HS256", "n": rsa.jwk["n"], "e": "AQAB"}), r#"its alg is "HS256""#),
    ];
    let keys: Vec<_> = skipped.iter().map(|(jwk, _)| jwk).chain([&rsa.jwk, &limited.jwk, &p384.jwk]).collect();
    *state.lock().unwrap() = (200, json!({"keys": keys}).to_string(), 0);
    let gateway = gateway().set("auth.jwks_url", &url).started();
    skipped.iter().for_each(|(_, line)| gateway.await_log(line));

    let ours = || json!({"aud": "chat"});
    for algorithm in [RS256, RS384, RS512, PS256, PS384, PS512] {
        assert_eq!(answer(&gateway, rsa.sign(algorithm, ours())), "welcome");
        assert_eq!(answer(&gateway, limited.sign(algorithm, ours())) == "welcome", algorithm == PS256);
    }
    for claims in
        [json!({"client_id": "chat"}), json!({"azp": "chat"}), json!({"aud": "chat", "device": {"os": "iOS"}})]
    {
        assert_eq!(answer(&gateway, p384.sign(ES384, claims)), "welcome");
    }
    for claims in [json!({}), json!({"client_id": "mail"}), json!({"aud": "mail", "azp": "chat"})] {
        assert!(answer(&gateway, p384.sign(ES384, claims)).starts_with("BAD_TOKEN"));
    }
}
