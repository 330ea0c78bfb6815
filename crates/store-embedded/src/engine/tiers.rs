//! Chooses which runs to merge.
//!
//! Compaction is tiered: neighbouring runs of about the same size become one run of the next tier. So a record is
//! rewritten once for each fourfold growth of the store, and old records lie together, where they expire together.

use std::ops::Range;

/// Runs below this size count as having it, which is about what one flush writes.
const FLUSH_BYTES: u64 = 64 << 20;
/// How many runs of the first tier are merged at once, and the most of any tier.
pub const MOST_MERGED: usize = 8;
/// A merge has a table of each input open, and one that it writes.
pub const FILES_PER_MERGE: usize = MOST_MERGED + 1;
/// How many runs of a later tier are enough for a merge.
const LEAST_MERGED: usize = 4;

/// Finds the cheapest merge that is due. `sizes` has the raw bytes of each run from newest to oldest, or `None` for a
/// run that is being merged already.
pub fn choose(sizes: &[Option<u64>]) -> Option<Range<usize>> {
    let due = (0..sizes.len()).filter_map(|start| {
        let (mut end, mut largest) = (start, sizes[start]?.max(FLUSH_BYTES));
        while let Some(&Some(size)) = sizes.get(end)
            && size <= 2 * largest
        {
            largest = largest.max(size);
            end += 1;
        }
        let needed = if is_first_tier(largest) { MOST_MERGED } else { LEAST_MERGED };
        // The oldest go first, so that runs stay in the order of their sizes.
        (end - start >= needed).then(|| end.saturating_sub(MOST_MERGED).max(start)..end)
    });
    due.min_by_key(|runs| {
        (sizes[runs.clone()].iter().flatten().max().copied().map(tier), std::cmp::Reverse(runs.len()))
    })
}

pub fn is_first_tier(run_bytes: u64) -> bool {
    tier(run_bytes) == 0
}

/// How many runs a store of this many raw bytes may have while compaction keeps up.
pub fn usual_runs(store_bytes: u64) -> usize {
    MOST_MERGED + LEAST_MERGED * (1 + tier(store_bytes) as usize)
}

fn tier(bytes: u64) -> u32 {
    (bytes.max(1).div_ceil(2 * FLUSH_BYTES) * 4 - 1).ilog(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(mebibytes: &[u64]) -> Option<Range<usize>> {
        choose(&mebibytes.iter().map(|&size| (size > 0).then_some(size << 20)).collect::<Vec<_>>())
    }

    #[test]
    fn runs_of_one_tier_are_merged_once_there_are_enough() {
        assert_eq!(chosen(&[60, 1, 70, 60, 60, 60, 60, 500, 500, 500, 2000]), None);
        assert_eq!(chosen(&[60, 60, 500, 500, 400, 500, 2000]), Some(2..6));
        assert_eq!(chosen(&[60, 500, 500, 0, 500, 500]), None);
    }

    #[test]
    fn the_first_tier_goes_first_with_its_oldest_runs() {
        assert_eq!(chosen(&[[60; 10], [500; 10]].concat()), Some(2..10));
    }

    #[test]
    fn a_store_that_grows_to_a_terabyte_keeps_few_runs_and_rewrites_little() {
        let (mut sizes, mut written, flushes) = (Vec::new(), 0, 1 << 14);
        for flush in 1..=flushes {
            sizes.insert(0, Some(FLUSH_BYTES));
            while let Some(runs) = choose(&sizes) {
                let merged: u64 = sizes[runs.clone()].iter().flatten().sum();
                written += merged;
                sizes.splice(runs, [Some(merged)]);
            }
            assert!(sizes.len() < usual_runs(flush * FLUSH_BYTES));
        }
        assert!(written <= 7 * flushes * FLUSH_BYTES);
    }
}
