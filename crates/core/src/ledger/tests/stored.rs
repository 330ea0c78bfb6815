use prost::Message as _;

use crate::ledger::jobs::Destination;

#[test]
fn a_destination_always_writes_its_next_place() {
    assert_eq!(Destination::default().encode_to_vec(), [5 << 3 | 2, 0]);
}
