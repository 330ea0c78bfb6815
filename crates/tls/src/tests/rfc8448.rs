//! The records that follow the handshake in section 3 of RFC 8448, "Example Handshake Traces for TLS 1.3".

use super::records;
use crate::Flow;

const CLIENT_SECRET: &str = "9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5";
const SERVER_SECRET: &str = "a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643";
const CLIENT_DATA: &str = "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b46b395bd54a9a20\
    441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4";
const SERVER_DATA: &str = "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90e6dffc602dcb50\
    1a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d";
const CLIENT_ALERT: &str = "1703030013c9872760655666b74d7ff1153efd6db6d0b0e3";
const SERVER_ALERT: &str = "1703030013b58fd67166ebf599d24720cfbe7efa7a8864a9";

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn either_end_opens_and_seals_the_very_bytes_of_the_trace() {
    // The server has used its first sequence number for a ticket.
    let client = (bytes(CLIENT_SECRET), 0, [bytes(CLIENT_DATA), bytes(CLIENT_ALERT)].concat());
    let server = (bytes(SERVER_SECRET), 1, [bytes(SERVER_DATA), bytes(SERVER_ALERT)].concat());
    for (own, peer) in [(&server, &client), (&client, &server)] {
        let mut end = records(0x1301, (&peer.0, peer.1), (&own.0, own.1));
        let (data, mut plain, mut out) = (Vec::from_iter(0..50), Vec::new(), Vec::new());
        assert_eq!(end.open(&mut &peer.2[..], &mut plain), Ok(Flow::Closed));
        end.seal(&data, &mut out);
        end.close(&mut out);
        assert_eq!((plain, &out), (data, &own.2));
    }
}
