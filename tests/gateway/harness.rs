//! What the other tests take for granted.

use std::collections::BTreeSet;
use std::net::TcpListener;

use ringgate_test_support::*;

/// They are more than the ports that the kernel draws from.
#[test]
fn no_two_servers_are_given_the_same_address() {
    let addresses = BTreeSet::from_iter((0..20_000).map(|_| free_address()));
    assert_eq!(addresses.len(), 20_000);
    TcpListener::bind(addresses.last().unwrap()).unwrap();
}
