//! Cuts a list where it would no longer fit a frame.

/// The size of the protobuf tag and length before each item of a list.
const ITEM_BYTES: usize = 4;

/// How many of `items` fit. The first counts as fitting, or paging would never get past it.
pub(super) fn fitting(items: &[impl prost::Message], max_bytes: usize) -> usize {
    let mut bytes = 0;
    let fits = |item: &&_| {
        bytes += ITEM_BYTES + prost::Message::encoded_len(*item);
        bytes <= max_bytes
    };
    items.iter().take_while(fits).count().max(1).min(items.len())
}
